package verify

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const (
	servicePort    = 80
	serviceSubject = "test Service"
)

func (t *loadBalancerCheck) createService(ctx context.Context) error {
	annotations := map[string]string{}
	maps.Copy(annotations, t.options.Annotations)
	if t.options.Internal {
		annotations[internalAnnotation] = "true"
	}
	policy := corev1.ServiceExternalTrafficPolicyCluster
	if t.options.local() {
		policy = corev1.ServiceExternalTrafficPolicyLocal
	}
	return create(ctx, "the test Service", t.kube.CoreV1().Services(t.evidence.Namespace).Create, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: backendName, Labels: backendLabels(), Annotations: annotations},
		Spec: corev1.ServiceSpec{
			Type:                  corev1.ServiceTypeLoadBalancer,
			Selector:              backendLabels(),
			ExternalTrafficPolicy: policy,
			Ports:                 []corev1.ServicePort{{Name: "http", Port: servicePort, TargetPort: intstr.FromInt32(backendPort)}},
		},
	})
}

// probeService is satisfied once the Service has the address of its own Octavia load balancer.
func (t *loadBalancerCheck) probeService(ctx context.Context) (*pendingFinding, error) {
	service, err := t.kube.CoreV1().Services(t.evidence.Namespace).Get(ctx, backendName, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading the test Service: %w", err)
	}
	t.evidence.NodePort = int(service.Spec.Ports[0].NodePort)
	balancer, err := t.findInOctavia(ctx, t.evidence.Namespace)
	if err != nil {
		return nil, err
	}
	if balancer != nil {
		t.evidence.ID, t.evidence.Provider = balancer.ID, balancer.Provider
	}
	if len(service.Status.LoadBalancer.Ingress) == 0 {
		events, err := t.listEvents(ctx, t.evidence.Namespace, "involvedObject.kind=Service")
		if err != nil {
			return nil, err
		}
		return analyzePending(balancer, events), nil
	}

	// With the hostname annotation, the status holds a name that nothing resolves yet.
	ingress := service.Status.LoadBalancer.Ingress[0]
	address := cmp.Or(ingress.IP, service.Annotations[annotationPrefix+"load-balancer-address"], ingress.Hostname)
	t.evidence.Address = address
	const rival = "Another controller, such as MetalLB, may serve Services here. If not, choose the cluster's project with --os-cloud."
	if balancer == nil {
		return pendingFor(15*time.Second, serviceSubject, api.NotInOctavia, "it has the address %s, but this project has no load balancer for it", address).
			next(rival), nil
	}
	t.floating = address != balancer.VipAddress
	if !t.floating {
		return nil, nil
	}
	attached, err := openstack.List(ctx, floatingips.List(t.cloud.Network, floatingips.ListOpts{PortID: balancer.VipPortID}), floatingips.ExtractFloatingIPs)
	if err != nil {
		return nil, fmt.Errorf("listing floating IPs: %w", err)
	}
	if !slices.ContainsFunc(attached, func(ip floatingips.FloatingIP) bool { return ip.FloatingIP == address }) {
		return pendingFor(15*time.Second, serviceSubject, api.NotInOctavia, "its address %s does not belong to its load balancer %s", address, balancer.ID).
			next(rival), nil
	}
	return nil, nil
}

// findInOctavia returns the load balancer of the test Service in a namespace,
// or nil. It goes by name, since the CCM notes the ID on the Service only when
// it is done. The namespace's random suffix makes the name unique.
func (t *loadBalancerCheck) findInOctavia(ctx context.Context, namespace string) (*loadbalancers.LoadBalancer, error) {
	ours := func(lb loadbalancers.LoadBalancer) bool {
		return strings.HasPrefix(lb.Name, "kube_service_") && strings.HasSuffix(lb.Name, "_"+namespace+"_"+backendName) &&
			lb.ProvisioningStatus != "DELETED"
	}
	if t.evidence.ID != "" && namespace == t.evidence.Namespace {
		known, err := loadbalancers.Get(ctx, t.cloud.LoadBalancer, t.evidence.ID).Extract()
		if err != nil && !openstack.IsNotFound(err) {
			return nil, fmt.Errorf("reading load balancer %s: %w", t.evidence.ID, err)
		}
		if err == nil && ours(*known) {
			return known, nil
		}
	}
	all, err := openstack.List(ctx, loadbalancers.List(t.cloud.LoadBalancer, nil), loadbalancers.ExtractLoadBalancers)
	if err != nil {
		return nil, fmt.Errorf("listing load balancers: %w", err)
	}
	return pick.First(all, ours), nil
}

// analyzePending says why a Service has no address.
func analyzePending(balancer *loadbalancers.LoadBalancer, events []corev1.Event) *pendingFinding {
	var failure, status string
	for _, event := range events {
		if event.Reason == "SyncLoadBalancerFailed" {
			failure = event.Message
		}
	}
	if balancer != nil {
		status = balancer.ProvisioningStatus
	}
	refused := func(gracePeriod time.Duration) *pendingFinding {
		return pendingFor(gracePeriod, serviceSubject, api.NoAddress, "the CCM reports: %s", gist(failure))
	}
	const operator = "Octavia gives a project no reason. Ask the cloud's operator to look in its log: " +
		"common causes are no room for an amphora and a broken amphora image."
	switch {
	case status == "ERROR":
		return pendingFor(noGrace, serviceSubject, api.OctaviaError, "its load balancer %s went into ERROR in Octavia", balancer.ID).next(operator)
	// The CCM deletes a load balancer in ERROR so quickly that often only the event is left.
	case containsAny(failure, "ERROR state"):
		return pendingFor(noGrace, serviceSubject, api.OctaviaError, "its load balancer went into ERROR in Octavia: %s", gist(failure)).next(operator)
	case containsAny(failure, "Quota has been met", "Quota exceeded", "OverQuota"):
		return pendingFor(noGrace, serviceSubject, api.QuotaExceeded, "the cloud refuses its load balancer: %s", gist(failure)).
			next("The check needs one load balancer, its ports and a floating IP. Free some, or have the quota raised.")
	case strings.HasPrefix(status, "PENDING_"):
		return pendingFor(untilTimeout, serviceSubject, api.NoAddress, "its load balancer is %s in Octavia", status).
			next("On a slow cloud, raise --timeout. If it stays pending, give the cloud's operator the ID %s.", balancer.ID)
	case containsAny(failure, "ExternalGatewayForFloatingIPNotFound"):
		return refused(noGrace).next("Set floating-network-id in the CCM's cloud.conf to the external network of the nodes' router.")
	case isRefusal(failure):
		return refused(10 * time.Second).next("Check the annotations, the roles and access rules of the CCM's credential, " +
			"and lb-provider, lb-method and the IDs in its cloud.conf.")
	case failure != "":
		return refused(2 * time.Minute).next("The CCM's log in kube-system has the rest. " +
			"Run `kubectl openstack-talos verify-nodes` too, as members need a ProviderID.")
	case len(events) == 0 && balancer == nil:
		return pendingFor(90*time.Second, serviceSubject, api.NoAddress, "the CCM has not taken it up").
			next("Check in the CCM's log that it holds the leader lease and has started its service controller.")
	}
	return pendingFor(untilTimeout, serviceSubject, api.NoAddress, "the CCM is at work on it, and reports no error").
		next("Raise --timeout, or read the CCM's log in kube-system.")
}

func (t *loadBalancerCheck) testNamespace() *testNamespace {
	return &testNamespace{
		run: t.run, check: api.LoadBalancerCheck, namespace: t.evidence.Namespace, keep: t.options.Keep,
		holds: "load balancer", notRemoved: api.NotRemoved, later: "The CCM goes on by itself. Check later with `openstack loadbalancer list`.",
		remains: t.probeRemains,
		record: func(removed bool) {
			t.evidence.Removed = removed
			t.result.LoadBalancer = &t.evidence
		},
		release: func(ctx context.Context, namespace string) {
			_ = t.kube.CoreV1().Services(namespace).Delete(ctx, backendName, metav1.DeleteOptions{})
		},
	}
}

func (t *loadBalancerCheck) probeRemains(ctx context.Context, subject, name string) (*pendingFinding, error) {
	// The Service is read first: while it exists, the CCM may still make a load balancer.
	_, err := t.kube.CoreV1().Services(name).Get(ctx, backendName, metav1.GetOptions{})
	released := apierrors.IsNotFound(err)
	if err != nil && !released {
		return nil, fmt.Errorf("reading the test Service: %w", err)
	}
	balancer, err := t.findInOctavia(ctx, name)
	const logs = "The CCM keeps trying, and its log in kube-system says what stops it."
	switch {
	case err != nil:
		return nil, err
	case balancer != nil && released && balancer.ProvisioningStatus != "PENDING_DELETE":
		return pendingFor(15*time.Second, subject, api.NotRemoved, "its Service is gone, but load balancer %s is not", balancer.ID).
			next("Run `openstack loadbalancer delete --cascade %s`, and release its floating IP.", balancer.ID), nil
	case balancer != nil:
		return pendingFor(untilTimeout, subject, api.NotRemoved, "it is being deleted, and load balancer %s is still %s", balancer.ID, balancer.ProvisioningStatus).
			next(logs), nil
	case !released:
		return pendingFor(2*time.Minute, subject, api.NotRemoved, "it is being deleted, and the CCM has not released its Service").next(logs), nil
	}
	ips, err := openstack.List(ctx, floatingips.List(t.cloud.Network, floatingips.ListOpts{}), floatingips.ExtractFloatingIPs)
	if err != nil && !openstack.IsNotFound(err) { // A cloud without routers has no such resource.
		return nil, fmt.Errorf("listing floating IPs: %w", err)
	}
	left := pick.First(ips, func(ip floatingips.FloatingIP) bool {
		return strings.Contains(ip.Description, " service "+name+"/"+backendName+" ")
	})
	if left != nil {
		return pendingFor(10*time.Second, subject, api.NotRemoved, "its load balancer is gone, but floating IP %s is not", left.FloatingIP).
			next("Run `openstack floating ip delete %s`.", left.ID), nil
	}
	return nil, nil
}
