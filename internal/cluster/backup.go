package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster/archive"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// backupGrace is how long a backup that is due may take, with the retries that a roll of the control planes calls for.
const backupGrace = 15 * time.Minute

// readLastBackup asks the store of the file for the newest scheduled backup. The result has no URL if there is none.
func readLastBackup(ctx context.Context, t *Target, cloud *infra.Observed) (api.Backup, error) {
	if cloud == nil {
		return api.Backup{}, errors.New("the cloud was not read")
	}
	ctx, cancel := context.WithTimeout(ctx, 3*wait.CallTimeout)
	defer cancel()
	store, err := t.Bucket(ctx, t.Spec.Backup.To)
	if err != nil {
		return api.Backup{}, err
	}
	last, err := archive.Archive{Store: store, Owner: cloud.Owner, Site: archive.SiteOf(cloud.ProjectID, cloud.Region)}.LastScheduled(ctx)
	if last == nil {
		return api.Backup{}, err
	}
	return api.Backup{URL: store.URL(last.Name), Time: last.Time, Due: t.Spec.Backup.Next(last.Time)}, err
}

// backupReport returns the controller's, or nil if it has made none with its present settings.
func (c *Controller) backupReport() *controllerconfig.BackupReport {
	if c == nil {
		return nil
	}
	report, err := controllerconfig.ReadStatus[controllerconfig.BackupReport](c.Status, controllerconfig.StatusBackup)
	if err != nil || report == nil || report.Settings != c.Settings {
		return nil
	}
	return report
}

// describeBackup takes the store's word, and the controller's where the store could not be read. It returns nil for a
// cluster that has no backups.
func describeBackup(stored Probed[api.Backup], report *controllerconfig.BackupReport, now time.Time) *api.Backup {
	asked := !errors.Is(stored.Err, ErrNotAsked)
	if !asked && report == nil {
		return nil
	}
	b := stored.Value
	if asked && stored.Err != nil {
		b.Problem = problem.Cause(stored.Err)
	}
	if report != nil {
		b.Error = report.Error
		if stored.Err != nil {
			b.URL, b.Time, b.Due = report.URL, report.Time, report.Due
		}
	}
	if b.URL != "" {
		b.AgeSeconds = new(max(int64(now.Sub(b.Time).Seconds()), 0))
	}
	b.Overdue = now.After(b.Due.Add(backupGrace))
	return &b
}
