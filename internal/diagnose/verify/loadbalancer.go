package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// BackendImage answers the test requests. It is published for amd64 and arm64.
const BackendImage = "registry.k8s.io/e2e-test-images/agnhost:2.63.0"

// DefaultTimeout allows for an amphora, which can take several minutes to boot.
const DefaultTimeout = 10 * time.Minute

const (
	annotationPrefix   = "loadbalancer.openstack.org/"
	internalAnnotation = "service.beta.kubernetes.io/openstack-internal-load-balancer"
)

// LoadBalancerOptions tunes LoadBalancer. The zero value is usable.
type LoadBalancerOptions struct {
	// Annotations go on the Service.
	Annotations map[string]string
	// Internal asks for a load balancer without a floating IP.
	Internal bool
	// Image replaces BackendImage with a mirror of it.
	Image string
	// Keep leaves everything in place.
	Keep bool
	// ExternalTrafficPolicy is Cluster, the default, or Local, in any letter case.
	ExternalTrafficPolicy string
	// Timeout limits the wait for the answers, and defaults to DefaultTimeout.
	// Removal has a timeout of its own.
	Timeout time.Duration
}

func (o LoadBalancerOptions) local() bool { return strings.EqualFold(o.ExternalTrafficPolicy, "Local") }

// Validate refuses options with which the check could not be made or undone.
func (o LoadBalancerOptions) Validate() error {
	var all []error
	if policy := o.ExternalTrafficPolicy; policy != "" && !o.local() && !strings.EqualFold(policy, "Cluster") {
		all = append(all, problem.Usage("unknown external traffic policy %q", policy).Next("Use Cluster or Local."))
	}
	if strings.ContainsAny(o.Image, " \t\r\n") {
		all = append(all, problem.Usage("%q is not an image reference", o.Image).Next("Name a mirror of %s.", BackendImage))
	}
	for _, key := range slices.Sorted(maps.Keys(o.Annotations)) {
		value, why := o.Annotations[key], ""
		switch {
		case len(validation.IsQualifiedName(strings.ToLower(key))) > 0:
			why = "it is not a valid annotation name"
		case key == internalAnnotation && o.Internal && value != "true":
			why = "it contradicts --internal"
		case key == annotationPrefix+"load-balancer-id":
			why = "the check would change a load balancer that is not its own"
		case key == annotationPrefix+"keep-floatingip" && value != "false":
			why = "the floating IP would be left behind"
		case key == annotationPrefix+"proxy-protocol" && value != "false", key == annotationPrefix+"default-tls-container-ref":
			why = "the check speaks plain HTTP"
		default:
			continue
		}
		all = append(all, problem.Usage("the annotation %q cannot be used: %s", key, why).Next("Leave it out. Nothing was changed."))
	}
	return errors.Join(all...)
}

// loadBalancerCheck is one run of the load balancer check.
type loadBalancerCheck struct {
	*run
	options LoadBalancerOptions
	// answer is what the backend serves: this run's nonce, over and over.
	answer   string
	evidence api.LoadBalancerEvidence
	// members are the nodes that a load balancer may use.
	members []corev1.Node
	// floating tells whether the address is a floating IP rather than the VIP.
	floating bool
}

// LoadBalancer checks that a Service of type LoadBalancer gets an Octavia load
// balancer which carries requests to the right pods, and that deleting the
// Service removes it again.
func LoadBalancer(ctx context.Context, target *cluster.Target, options LoadBalancerOptions) api.CheckResult {
	if err := options.Validate(); err != nil {
		return Stopped(api.LoadBalancerCheck, err)
	}
	return runCheck(ctx, target, api.LoadBalancerCheck, cmp.Or(options.Timeout, DefaultTimeout), func(r *run) (string, error) {
		t := &loadBalancerCheck{run: r, options: options, answer: newAnswer()}
		t.evidence.Namespace = newNamespace()
		if err := t.prepare(ctx); err != nil {
			return "", err
		}
		err := t.testNamespace().use(ctx, t.exercise)
		return fmt.Sprintf("%s answered through %s", problem.Count(t.evidence.Requests, "request"), t.evidence.Address), err
	})
}

// prepare finds out, before anything is made, whether the check could be finished.
func (t *loadBalancerCheck) prepare(ctx context.Context) error {
	if t.cloud.LoadBalancer == nil {
		return notApplicable("this cloud has no Octavia")
	}
	if err := t.await(ctx, single(t.probeCCM)); err != nil {
		return err
	}
	// The login may lack the right to read Octavia.
	_, err := t.findInOctavia(ctx, t.evidence.Namespace)
	return cmp.Or(err, t.cloud.Require(openstack.Network))
}

func (t *loadBalancerCheck) probeCCM(ctx context.Context) (*pendingFinding, error) {
	fault, state, err := t.readCCM(ctx)
	switch {
	case err != nil:
		return nil, err
	case state.LoadBalancing != nil && !state.LoadBalancing.Enabled:
		return nil, notApplicable("load balancing is turned off in the cloud controller manager")
	case fault != nil:
		return fault, nil
	}
	return t.findMembers(ctx)
}

// exercise starts the backend before it asks for a load balancer, so that a
// backend which cannot start costs no cloud resources.
func (t *loadBalancerCheck) exercise(ctx context.Context) error {
	if err := t.createBackend(ctx); err != nil {
		return err
	}
	if err := t.await(ctx, single(t.probeBackend)); err != nil {
		return err
	}
	if err := t.createService(ctx); err != nil {
		return err
	}
	if err := t.await(ctx, single(t.probeService)); err != nil {
		return err
	}
	return t.await(ctx, single(t.probeTraffic))
}

// findMembers applies the service controller's rule for choosing nodes.
func (t *loadBalancerCheck) findMembers(ctx context.Context) (*pendingFinding, error) {
	nodes, err := t.kube.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	if err := t.findFutureNodes(ctx); err != nil {
		return nil, err
	}
	excluded := func(node corev1.Node) bool {
		value, labelled := node.Labels[corev1.LabelNodeExcludeBalancers]
		return labelled && value != "false" || node.DeletionTimestamp != nil
	}
	total := len(nodes)
	t.members = slices.DeleteFunc(nodes, excluded)
	t.futureNodes = slices.DeleteFunc(t.futureNodes, excluded)
	switch {
	case total == 0:
		return pendingFor(noGrace, "cluster", api.NoEligibleNodes, "no Node has registered").
			next("Run `kubectl openstack-talos verify-nodes`."), nil
	case len(t.members)+len(t.futureNodes) == 0:
		return pendingFor(noGrace, "cluster", api.NoEligibleNodes,
			"every node has the label %s, which Talos puts on control planes", corev1.LabelNodeExcludeBalancers).
			next("Add a worker, or delete the label in the machine config with `$patch: delete`. Talos undoes `kubectl label`."), nil
	}
	return nil, nil
}
