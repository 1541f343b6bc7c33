package ccm

import (
	"context"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
)

// draftInstall returns what Install would apply, but for a credential that is yet to be made.
func draftInstall(ctx context.Context, kubeClient *kube.Client, session *openstack.Session, o Options) (*draft, error) {
	s, err := prepare(ctx, session, o)
	if err != nil {
		return nil, err
	}
	if err := s.admit(ctx, kubeClient); err != nil {
		return nil, err
	}
	return s.draft(ctx)
}

// draft chooses the credential, and sees that all renders with it.
func (s *setup) draft(ctx context.Context) (*draft, error) {
	c, err := s.config.Choose(ctx, s.found.Secret)
	if err != nil {
		return nil, err
	}
	d, _, err := s.render(ctx, c)
	return d, err
}

// Plan says what Install would change. It changes nothing itself.
func Plan(ctx context.Context, kubeClient *kube.Client, session *openstack.Session, o Options) (plan addons.Plan, err error) {
	d, err := draftInstall(ctx, kubeClient, session, o)
	if err != nil {
		return plan, err
	}
	var release helm.Comparison
	if !o.SecretOnly {
		if release, err = d.helm.Compare(ctx, kubeClient); err != nil {
			return plan, err
		}
	}
	changes, err := d.config.Changes(ctx, d.found.Cluster, d.credential, d.secret)
	if err != nil {
		return plan, err
	}
	if release.Change != "" {
		if dropped := d.dropped(); len(dropped) > 0 {
			changes = append(changes, "drop "+strings.Join(dropped, ", "))
		}
		changes = append(changes, release.Change)
	}
	if len(changes) > 0 {
		plan.Action, plan.Detail = graph.Update, strings.Join(changes, "; ")
	}
	return plan, nil
}

// Install brings the CCM to the cluster and waits until it runs. It can be
// repeated, and stopped at any instant.
func Install(ctx context.Context, kubeClient *kube.Client, session *openstack.Session, o Options, task *progress.Task) error {
	s, err := prepare(ctx, session, o)
	if err != nil {
		return err
	}
	if err := addons.Retry(ctx, func(ctx context.Context) error { return s.admit(ctx, kubeClient) }); err != nil {
		return err
	}
	d, err := s.draft(ctx)
	if err != nil {
		return err
	}
	// The credential is made only now that all else is known to be in order.
	in := s.found.Cluster
	c, err := s.config.Obtain(ctx, task, in, d.credential)
	if err != nil {
		return err
	}
	s.warnOfImage(task.Reporter)
	if d, err = s.build(c); err != nil {
		return err
	}
	in.CCM.Release = d.helm
	if o.SecretOnly {
		in.CCM.Chart = nil
	}
	in.CCM.Before = func(ctx context.Context, kubeClient *kube.Client) error {
		return cloudconfig.Write(ctx, kubeClient, d.secret, o.SecretOnly)
	}
	changed, err := in.CCM.Apply(ctx, task, kubeClient)
	if err != nil {
		return err
	}
	_, err = s.config.Settle(ctx, task, in, !changed)
	return err
}

// Rotate replaces the credential of our CCM; see cloudconfig.Rotate. The session must be of the cluster's project.
func Rotate(ctx context.Context, kubeClient *kube.Client, session *openstack.Session, o Options, task *progress.Task) (*cloudconfig.Rotation, error) {
	var found *installation
	if err := addons.Retry(ctx, func(ctx context.Context) (err error) {
		found, err = survey(ctx, kubeClient)
		return err
	}); err != nil {
		return nil, err
	}
	found.handedOver = found.Secret != nil
	if other := found.foreign(); other != nil {
		return nil, problem.New("the CCM here, %s, was installed another way", other).Next("Change its credential with the tool that installed it.")
	}
	if len(found.workloads) == 0 || cloudconfig.SettingsIn(found.Secret) == nil {
		return nil, problem.New("this cluster has no CCM with a readable Secret %s, and so no credential to replace", cloudconfig.SecretName).
			Next("Run `up` or `ccm install`.")
	}
	o.ClusterName = found.clusterName()
	return cloudconfig.Rotate(ctx, task, session, found.Cluster, o.Desired)
}

// Uninstall removes the CCM that we installed, its Secret and the credential that we made.
// Unless forced, it refuses while Services have load balancers. The session may be nil,
// and the credential is then only named.
func Uninstall(ctx context.Context, kubeClient *kube.Client, session *openstack.Session, force bool, task *progress.Task) error {
	found, err := survey(ctx, kubeClient)
	if err != nil {
		return err
	}
	if !found.installed() {
		switch other := found.foreign(); {
		case other != nil:
			return problem.New("the CCM here, %s, was installed another way", other).Next("Remove it with the tool that installed it.")
		case len(found.workloads) > 0:
			return problem.New("the record of Helm release %s is gone, though its CCM runs", ReleaseName).
				Next("Install it again, which restores the record, and then uninstall.")
		}
		// A run that was stopped may have left the Secret or a credential.
		task.Result("not installed")
		return cloudconfig.Remove(ctx, task, session, found.Cluster)
	}
	// With another CCM in charge, no Service depends on ours.
	if !force && found.foreign() == nil {
		services, err := balanced(ctx, kubeClient)
		if err != nil {
			return err
		}
		if len(services) > 0 {
			names := xslices.Map(services, func(service corev1.Service) string { return service.Namespace + "/" + service.Name })
			return problem.New("without the CCM, the load balancers of these Services would be neither updated nor deleted: %s", problem.List(names)).
				Next("Delete the Services first, or pass --force to leave their load balancers behind.")
		}
	}
	if err := found.CCM.Remove(ctx, task, kubeClient); err != nil {
		return err
	}
	if err := awaitGone(ctx, kubeClient, found.workloads); err != nil {
		return err
	}
	if found.foreign() == nil {
		// A recent lease would make the next install look for a CCM outside the cluster.
		err := kubeClient.CoordinationV1().Leases(Namespace).Delete(ctx, leaseName, metav1.DeleteOptions{})
		if kube.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return cloudconfig.Remove(ctx, task, session, found.Cluster)
}

// BalancerAnnotation is where the CCM notes the ID of a Service's load balancer.
const BalancerAnnotation = "loadbalancer.openstack.org/load-balancer-id"

// balanced lists the Services that a CCM has taken charge of.
func balanced(ctx context.Context, kubeClient *kube.Client) ([]corev1.Service, error) {
	services, err := kubeClient.Services(ctx)
	return slices.DeleteFunc(services, func(service corev1.Service) bool {
		return service.Spec.LoadBalancerClass != nil || !slices.Contains(service.Finalizers, "service.kubernetes.io/load-balancer-cleanup")
	}), err
}
