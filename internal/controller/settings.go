package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/openstack-talos/openstack-talos/internal/base/buildinfo"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/controller/managed"
)

const (
	// loginCheck is how often a login that works is tried again, and loginRetry one that does not.
	loginCheck = 5 * time.Minute
	loginRetry = 20 * time.Second
)

var errRestart = errors.New("the settings ask for other parts")

// settingsWatch tells the plugins which settings are in effect, and whether the login works.
type settingsWatch struct {
	cluster *managed.Cluster
	// started are the settings that chose the running parts.
	started *controllerconfig.Settings
	stop    context.CancelCauseFunc
}

func watchSettings(mgr manager.Manager, cluster *managed.Cluster, started *controllerconfig.Settings, stop context.CancelCauseFunc) error {
	once := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request { return []reconcile.Request{{}} })
	return builder.ControllerManagedBy(mgr).Named("settings").
		Watches(&corev1.Secret{}, once).Watches(&corev1.ConfigMap{}, once).
		Complete(&settingsWatch{cluster, started, stop})
}

func (w *settingsWatch) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	secret, err := w.cluster.Secret(ctx, controllerconfig.SettingsSecret)
	if err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	settings, err := controllerconfig.Decode[controllerconfig.Settings](secret)
	if err == nil && slices.ContainsFunc(parts(), func(p part) bool { return p.wanted(settings) != p.wanted(w.started) }) {
		w.cluster.Log.Info("restarting, as " + errRestart.Error())
		w.stop(errRestart)
		return reconcile.Result{}, nil
	}
	if err == nil {
		err = w.checkLogin(ctx, settings)
	}
	applied := controllerconfig.Applied{Checksum: controllerconfig.Checksum(secret), Version: buildinfo.Version()}
	next := reconcile.Result{RequeueAfter: loginCheck}
	if err != nil {
		applied.Error, next.RequeueAfter = problem.Cause(err), loginRetry
		w.cluster.Log.Error("the settings cannot be used", "error", applied.Error)
	}
	if err := w.cluster.Report(ctx, controllerconfig.StatusApplied, applied); err != nil {
		return reconcile.Result{}, err
	}
	return next, nil
}

// checkLogin costs no call while another part has listed the servers lately.
func (w *settingsWatch) checkLogin(ctx context.Context, settings *controllerconfig.Settings) error {
	readsServers := settings.Karpenter || settings.Repair.Enabled || settings.KubeletCertificates
	fleet, err := w.cluster.Fleet(ctx)
	if apierrors.IsNotFound(err) && !readsServers {
		return nil // Backups to S3 have no login.
	}
	if err == nil && readsServers {
		_, err = fleet.Servers(ctx, loginCheck)
	}
	return err
}
