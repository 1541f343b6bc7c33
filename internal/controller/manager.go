package controller

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/openstack-talos/openstack-talos/internal/base/buildinfo"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/controller/backups"
	"github.com/openstack-talos/openstack-talos/internal/controller/certs"
	"github.com/openstack-talos/openstack-talos/internal/controller/heal"
	"github.com/openstack-talos/openstack-talos/internal/controller/managed"
	"github.com/openstack-talos/openstack-talos/internal/controller/scale"
)

// A part is one job of the controller.
type part struct {
	name     string
	wanted   func(*controllerconfig.Settings) bool
	register func(context.Context, manager.Manager, *managed.Cluster) error
}

func parts() []part {
	return []part{
		{"scaling", func(s *controllerconfig.Settings) bool { return s.Karpenter && !s.Paused }, scale.Register},
		{"repair", func(s *controllerconfig.Settings) bool { return s.Repair.Enabled && !s.Paused }, heal.Register},
		{"kubelet certificates", func(s *controllerconfig.Settings) bool { return s.KubeletCertificates }, certs.Register},
		{"backups", func(s *controllerconfig.Settings) bool { return s.Backup != nil }, backups.Register},
	}
}

// run returns errRestart once the settings ask for other parts.
func run(ctx context.Context, o options, log *slog.Logger) error {
	withKarpenter, err := scale.Options(o.featureGates)
	if err != nil {
		return problem.Usage("--feature-gates: %w", err)
	}
	config, err := restConfig(o)
	if err != nil {
		return err
	}
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	settings, err := readSettings(ctx, kube)
	if err != nil {
		return err
	}
	mgr, err := newManager(config, o, func() context.Context { return withKarpenter(context.Background()) })
	if err != nil {
		return err
	}
	cluster := &managed.Cluster{
		Cache: mgr.GetClient(), Kube: kube, Log: log, TalosEndpoints: o.talosEndpoints,
		// Karpenter takes only this kind of recorder.
		Events: mgr.GetEventRecorderFor(program), //nolint:staticcheck,nolintlint // The linter does not always see the deprecation.
	}
	ctx, stop := context.WithCancelCause(withKarpenter(ctx))
	defer stop(nil)
	if err := watchSettings(mgr, cluster, settings, stop); err != nil {
		return err
	}
	for _, p := range parts() {
		if !p.wanted(settings) {
			continue
		}
		log.Info("starting "+p.name, "cluster", settings.Owner.Name, "version", buildinfo.Version())
		if err := p.register(ctx, mgr, cluster); err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
	}
	err = mgr.Start(ctx)
	if cause := context.Cause(ctx); errors.Is(cause, errRestart) {
		return cause
	}
	return err
}

func restConfig(o options) (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = o.kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: o.context}).ClientConfig()
	if err != nil {
		return nil, problem.Usage("there is no way to a cluster: %w", err).Next("Give --kubeconfig FILE.")
	}
	config.UserAgent = program + "/" + buildinfo.Version()
	// The API server's own fairness limits it better than a fixed rate.
	config.QPS = -1
	return config, nil
}

func readSettings(ctx context.Context, kube kubernetes.Interface) (*controllerconfig.Settings, error) {
	secret, err := kube.CoreV1().Secrets(controllerconfig.Namespace).Get(ctx, controllerconfig.SettingsSecret, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, problem.New("this cluster has no settings for the controller").
			Next("Check the kubeconfig's context. Set autoscale, repair or backup in cluster.yaml, and run `up`.")
	} else if err != nil {
		return nil, fmt.Errorf("reading the settings: %w", err)
	}
	return controllerconfig.Decode[controllerconfig.Settings](secret)
}

func newManager(config *rest.Config, o options, base manager.BaseContextFunc) (manager.Manager, error) {
	only := func(namespace string) cache.ByObject {
		return cache.ByObject{Namespaces: map[string]cache.Config{namespace: {}}}
	}
	mgr, err := manager.New(config, manager.Options{
		BaseContext: base, Metrics: metrics.Options{BindAddress: o.metricsAddress}, HealthProbeBindAddress: o.healthAddress,

		LeaderElection: true, LeaderElectionID: controllerconfig.LeaderLease, LeaderElectionNamespace: controllerconfig.Namespace,
		LeaderElectionReleaseOnCancel: true,
		// The leader outlasts an API server that restarts.
		LeaseDuration: new(time.Minute), RenewDeadline: new(45 * time.Second), RetryPeriod: new(2 * time.Second),

		Cache: cache.Options{
			DefaultTransform: trim,
			ByObject: map[client.Object]cache.ByObject{
				&corev1.Secret{}:        only(controllerconfig.Namespace),
				&corev1.ConfigMap{}:     only(controllerconfig.Namespace),
				&coordinationv1.Lease{}: only(corev1.NamespaceNodeLease),
			},
		},
	})
	if err != nil {
		return nil, err
	}
	synced := func(request *http.Request) error {
		if !mgr.GetCache().WaitForCacheSync(request.Context()) {
			return errors.New("the cluster has not been read yet")
		}
		return nil
	}
	return mgr, errors.Join(mgr.AddHealthzCheck("ping", healthz.Ping), mgr.AddReadyzCheck("cache", synced))
}
