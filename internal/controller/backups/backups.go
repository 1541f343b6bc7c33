// Package backups owns the controller's scheduled backups of etcd. The store is the record of what was taken, so a
// restart neither doubles a backup nor loses one.
package backups

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/controller/managed"
)

const (
	// The pause after a failure doubles from firstPause to longestPause.
	firstPause   = 2 * time.Second
	longestPause = 5 * time.Minute
	// restorePause is the time between two looks at an unfinished restore.
	restorePause = 15 * time.Second
	// attemptTimeout covers the snapshot, its upload and the thinning.
	attemptTimeout = 90 * time.Minute
)

// scheduler decides when a backup is taken, and reports how that went. Its one request is never handled twice at once.
type scheduler struct {
	cluster  *managed.Cluster
	accounts dynamic.ResourceInterface
	metrics  *metrics
	// report is the last one made. Until its time is due, or the settings change, the store is not asked.
	report controllerconfig.BackupReport
}

// Register adds this part to a manager that has not started.
func Register(_ context.Context, mgr manager.Manager, cluster *managed.Cluster) error {
	objects, err := dynamic.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	s := &scheduler{cluster: cluster, accounts: talosAccounts(objects), metrics: newMetrics()}
	// A new key or login ends the pause after a failure.
	inputs := []string{controllerconfig.SettingsSecret, controllerconfig.LoginSecret, controllerconfig.TalosSecret}
	once := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, secret client.Object) []reconcile.Request {
		if slices.Contains(inputs, secret.GetName()) {
			return []reconcile.Request{{}}
		}
		return nil
	})
	return errors.Join(s.metrics.register(), builder.ControllerManagedBy(mgr).Named("backups").Watches(&corev1.Secret{}, once).Complete(s))
}

// Reconcile takes a backup if one is due, and comes back when the next is.
func (s *scheduler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	secret, err := s.cluster.Secret(ctx, controllerconfig.SettingsSecret)
	if err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	settings, err := controllerconfig.Decode[controllerconfig.Settings](secret)
	if err != nil || settings.Backup == nil {
		return reconcile.Result{}, err
	}
	if checksum := controllerconfig.Checksum(secret); s.report.Settings != checksum {
		s.report = controllerconfig.BackupReport{Settings: checksum, Worked: cmp.Or(s.report.Worked, s.reported(ctx).Worked)}
	}
	pause := time.Until(s.report.Due)
	if pause <= 0 {
		pause = s.attempt(ctx, settings, secret)
	}
	s.metrics.observe(s.report)
	if err := s.cluster.Report(ctx, controllerconfig.StatusBackup, s.report); err != nil {
		s.cluster.Log.Warn("the backup's report is not written", "error", err)
		pause = min(pause, restorePause)
	}
	return reconcile.Result{RequeueAfter: pause}, nil
}

// reported returns the report in the status, which may be an earlier process's. It is empty if none can be read.
func (s *scheduler) reported(ctx context.Context) *controllerconfig.BackupReport {
	status, _ := s.cluster.Status(ctx)
	report, _ := controllerconfig.ReadStatus[controllerconfig.BackupReport](status, controllerconfig.StatusBackup)
	return cmp.Or(report, &controllerconfig.BackupReport{})
}

// attempt brings the store up to date, notes the outcome in the report, and returns the pause until the next attempt.
// Events are recorded on about.
func (s *scheduler) attempt(ctx context.Context, settings *controllerconfig.Settings, about client.Object) time.Duration {
	bounded, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	err := s.catchUp(bounded, settings, about)
	switch {
	case err == nil:
		s.report.Error, s.report.Failures, s.report.Worked = "", 0, settings.Backup.Checksum()
		// A backup may take longer than the schedule leaves it.
		return max(time.Until(s.report.Due), time.Second)
	case errors.Is(err, errRestoring), ctx.Err() != nil:
		s.report.Error, s.report.Failures = err.Error(), 0
		return restorePause
	}
	s.report.Error = problem.OneLine(err)
	s.report.Failures++
	s.metrics.failures.Inc()
	s.cluster.Log.Error("no backup was stored", "error", s.report.Error)
	s.cluster.Events.Event(about, corev1.EventTypeWarning, "BackupFailed", s.report.Error)
	return retryPause(s.report.Failures)
}

func retryPause(failures int) time.Duration {
	return min(firstPause<<min(failures-1, 16), longestPause)
}
