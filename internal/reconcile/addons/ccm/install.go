package ccm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
)

// draft is what Install would apply, but for a credential that is yet to be made.
type draft struct {
	found      *site
	credential *credential
	secret     *corev1.Secret
	chart      *helm.Release
}

func draftInstall(ctx context.Context, kubeClient *kube.Client, session *openstack.Session, o Options) (*draft, error) {
	s, err := prepare(ctx, session, o)
	if err != nil {
		return nil, err
	}
	d := &draft{}
	if d.found, err = survey(ctx, kubeClient); err != nil {
		return nil, err
	}
	if err := d.found.admit(ctx, kubeClient, o); err != nil {
		return nil, err
	}
	d.credential, err = s.chooseFor(ctx, d.found)
	if err = errors.Join(err, s.lookUp(ctx)); err != nil {
		return nil, err
	}
	if _, err := s.render(ctx, d.credential, o.versionIn(d.found)); err != nil {
		return nil, err
	}
	d.secret, d.chart, err = s.build(d.credential, o.versionIn(d.found))
	return d, err
}

// Plan says what Install would change. It changes nothing itself.
func Plan(ctx context.Context, kubeClient *kube.Client, session *openstack.Session, o Options) (plan addons.Plan, err error) {
	d, err := draftInstall(ctx, kubeClient, session, o)
	if err != nil {
		return plan, err
	}
	found, c := d.found, d.credential
	var release helm.Comparison
	if !o.SecretOnly {
		if release, err = d.chart.Compare(ctx, kubeClient); err != nil {
			return plan, err
		}
	}
	var changes []string
	switch {
	case c.replaces != nil:
		changes = append(changes, "replace the cluster's credential, which "+string(c.replaces.flaw))
	case c.origin == toMake:
		changes = append(changes, "make an application credential for the cluster")
	case found.secret == nil:
		changes = append(changes, "add Secret "+SecretName)
	case updated(found.secret, d.secret) != nil:
		changes = append(changes, "update Secret "+SecretName)
	}
	if c.origin == toMake {
		bound, err := strangers(ctx, kubeClient)
		if err != nil {
			return plan, err
		}
		if len(bound) > 0 {
			changes = append(changes, "its access rules also bind "+problem.List(bound))
		}
	}
	if handoverIn(found.secret) != nil {
		changes = append(changes, "finish the change of credential")
	}
	stale, err := unused(ctx, session, o.ClusterName, found.uid, c.login.ApplicationCredentialID)
	if err != nil {
		return plan, err
	}
	for _, old := range stale {
		changes = append(changes, "delete unused application credential "+old.Name)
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
	var found *site
	if err := addons.Retry(ctx, func(ctx context.Context) (err error) {
		if found, err = survey(ctx, kubeClient); err != nil {
			return err
		}
		return found.admit(ctx, kubeClient, o)
	}); err != nil {
		return err
	}
	c, err := s.credential(ctx, found, task)
	if err != nil {
		return err
	}
	s.warnOfImage(task.Reporter, o.versionIn(found))
	secret, chart, err := s.build(c, o.versionIn(found))
	if err != nil {
		return err
	}
	manager := addon(chart.Secrets)
	if !o.SecretOnly {
		manager.Release = chart
	}
	manager.Before = func(ctx context.Context, kubeClient *kube.Client) error {
		return shareSecret(ctx, kubeClient, secret, o.SecretOnly)
	}
	changed, err := manager.Apply(ctx, task, kubeClient)
	if err != nil {
		return err
	}
	_, err = s.settle(ctx, kubeClient, found.uid, task, !changed, chart.Secrets)
	return err
}

// credential chooses the credential and, once all else is known to be in order, makes it.
func (s *setup) credential(ctx context.Context, found *site, task *progress.Task) (*credential, error) {
	c, err := s.chooseFor(ctx, found)
	if err = errors.Join(err, s.lookUp(ctx)); err != nil {
		return nil, err
	}
	if _, err := s.render(ctx, c, s.options.versionIn(found)); err != nil {
		return nil, err
	}
	if c.origin == toMake {
		task.Status("making the cluster's application credential")
	}
	if c, err = s.obtain(ctx, c, found.uid, task.Reporter, heldIn(found.secret)...); err != nil {
		return nil, err
	}
	if c.origin != supplied {
		keepTrust(c.login, found.secret)
	}
	c.warn(task.Reporter)
	if own := s.session.ApplicationCredential; c.origin == kept && c.owner == "" && own != nil && own.ID != c.login.ApplicationCredentialID {
		task.Notice("the cluster keeps its credential, which still works. `ccm install --new-credential` replaces it")
	}
	return c, nil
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
			return problem.New("the record of Helm release %s is gone, though its CCM runs", ReleaseName).Next("Install it again, which restores the record, and then uninstall.")
		}
		// A run that was stopped may have left the Secret or a credential.
		task.Result("not installed")
		return removeSecret(ctx, kubeClient, session, found, task)
	}
	// With another CCM in charge, no Service depends on ours.
	if !force && found.foreign() == nil {
		services, err := balanced(ctx, kubeClient)
		if err != nil {
			return err
		}
		if len(services) > 0 {
			var names []string
			for _, service := range services {
				names = append(names, service.Namespace+"/"+service.Name)
			}
			return problem.New("without the CCM, the load balancers of these Services would be neither updated nor deleted: %s", problem.List(names)).
				Next("Delete the Services first, or pass --force to leave their load balancers behind.")
		}
	}
	if err := addon(nil).Remove(ctx, task, kubeClient); err != nil {
		return err
	}
	if err := awaitGone(ctx, kubeClient, found.workloads); err != nil {
		return err
	}
	if found.foreign() == nil {
		// A recent lease would make the next install look for a CCM outside the cluster.
		err := kubeClient.Clientset.CoordinationV1().Leases(Namespace).Delete(ctx, leaseName, metav1.DeleteOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return removeSecret(ctx, kubeClient, session, found, task)
}

// removeSecret deletes the Secret last, as it is the only record of the credential.
func removeSecret(ctx context.Context, kubeClient *kube.Client, session *openstack.Session, found *site, task *progress.Task) error {
	pods, err := kubeClient.Clientset.CoreV1().Pods(Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp == nil && readsSecret(pod.Spec) {
			task.Warn("Secret %s and its credential stay, as pod %s uses them. Uninstall again once it is gone", SecretName, pod.Name)
			return nil
		}
	}
	if session != nil && mayManage(session) {
		if err := deleteAll(ctx, session, found.uid, madeIn(found.secret)); err != nil {
			return err
		}
	}
	if found.secret == nil {
		return nil
	}
	warnLeft(task.Reporter, session, madeIn(found.secret))
	err = kubeClient.Clientset.CoreV1().Secrets(Namespace).Delete(ctx, SecretName, *metav1.NewPreconditionDeleteOptions(string(found.secret.UID)))
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("deleting Secret %s: %w", SecretName, err)
	}
	return nil
}

// BalancerAnnotation is where the CCM notes the ID of a Service's load balancer.
const BalancerAnnotation = "loadbalancer.openstack.org/load-balancer-id"

// balanced lists the Services that a CCM has taken charge of.
func balanced(ctx context.Context, kubeClient *kube.Client) ([]corev1.Service, error) {
	services, err := kubeClient.Clientset.CoreV1().Services(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing Services: %w", err)
	}
	return slices.DeleteFunc(services.Items, func(service corev1.Service) bool {
		return service.Spec.LoadBalancerClass != nil || !slices.Contains(service.Finalizers, "service.kubernetes.io/load-balancer-cleanup")
	}), nil
}
