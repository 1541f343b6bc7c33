package backups

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster/archive"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/store/bucket"
	"github.com/openstack-talos/openstack-talos/internal/talos/backup"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// errRestoring puts a backup off. One of a half restored cluster would become the latest, and thin out the good ones.
var errRestoring = errors.New("a restore of etcd is not finished")

// catchUp takes a backup unless the store has a current one, and then thins the older ones.
func (s *scheduler) catchUp(ctx context.Context, settings *controllerconfig.Settings, about client.Object) error {
	wanted := settings.Backup
	if wanted.Next(time.Now()).IsZero() {
		return fmt.Errorf("this version of the controller cannot follow the schedule %q", wanted.Schedule)
	}
	store, err := bucket.Open(ctx, wanted.To, bucket.Access{S3: wanted.S3, Swift: s.swift})
	if err != nil {
		return err
	}
	backups := archive.Archive{Store: store, Owner: settings.Owner, Site: wanted.Site}
	last, err := backups.LastScheduled(ctx)
	if err != nil {
		return err
	}
	s.report.URL, s.report.Time, s.report.Due = "", time.Time{}, time.Time{}
	if last != nil {
		s.report.URL, s.report.Time, s.report.Due = store.URL(last.Name), last.Time, wanted.Next(last.Time)
	}
	if time.Now().Before(s.report.Due) {
		return nil
	}
	if err := s.checkNoRestore(ctx, wanted.To); err != nil {
		return err
	}
	talosClient, err := s.connectTalos(ctx)
	if err != nil {
		return err
	}
	defer talosClient.Close()
	started := time.Now().UTC().Truncate(time.Second)
	name := backups.ScheduledName(started)
	taken, err := backups.Save(ctx, s.logWarning, talosClient, backup.Request{Recipients: wanted.Recipients}, name)
	if err != nil {
		// Its advice is for the command `etcd snapshot`.
		return errors.New(problem.Cause(err))
	}
	s.report.URL, s.report.Time, s.report.Due = taken.Path, started, wanted.Next(started)
	s.metrics.bytes.Set(float64(taken.Bytes))
	s.metrics.duration.Set(time.Since(started).Seconds())

	deleted, err := backups.Thin(ctx, wanted.Keep, name)
	s.cluster.Log.Info("stored a backup", "url", taken.Path, "node", taken.Node, "bytes", taken.Bytes, "thinned", len(deleted))
	// The backup stands, and the next one thins again.
	if err != nil {
		s.cluster.Log.Warn("old backups were not deleted", "error", err)
		s.cluster.Events.Event(about, corev1.EventTypeWarning, "BackupsNotThinned", problem.OneLine(err))
	}
	return nil
}

func (s *scheduler) swift(ctx context.Context) (*gophercloud.ServiceClient, error) {
	fleet, err := s.cluster.Fleet(ctx)
	if err != nil {
		return nil, err
	}
	return fleet.Swift()
}

// checkNoRestore reads the cloud's record. A backup to S3 goes ahead without it, as it is needed most while OpenStack is down.
func (s *scheduler) checkNoRestore(ctx context.Context, to string) error {
	ctx, cancel := context.WithTimeout(ctx, 3*wait.CallTimeout)
	defer cancel()
	var restore infra.Restore
	fleet, err := s.cluster.Fleet(ctx)
	if err == nil {
		restore, err = infra.ObserveRestore(ctx, fleet.Project)
	}
	switch {
	case restore.Snapshot != "":
		return errRestoring
	case err != nil && strings.HasPrefix(to, "swift://"):
		return fmt.Errorf("looking for an unfinished restore: %w", err)
	}
	return nil
}

func (s *scheduler) logWarning(event api.Event) {
	if event.Kind == api.EventWarning {
		s.cluster.Log.Warn(event.Detail)
	}
}
