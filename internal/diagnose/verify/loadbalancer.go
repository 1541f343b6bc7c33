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
	// Removal has a limit of its own.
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
	return runCheck(ctx, target, api.LoadBalancerCheck, cmp.Or(options.Timeout, DefaultTimeout), func(r *run, result *api.CheckResult) {
		if r.cloud.LoadBalancer == nil {
			result.Outcome, result.Summary = api.CheckNotApplicable, "this cloud has no Octavia, so nothing was tested"
			return
		}
		t := &loadBalancerCheck{run: r, options: options, answer: newAnswer()}
		t.evidence.Namespace = newNamespace()

		var manager ccmState
		findings, err := t.await(ctx, func(ctx context.Context) (fault *pendingFinding, err error) {
			if manager, err = readCCM(ctx, t.kube); err != nil || manager.loadBalancingOff {
				return nil, err
			}
			if manager.fault != nil {
				return manager.fault, nil
			}
			return t.findMembers(ctx)
		})
		if err != nil || len(findings) > 0 {
			conclude(result, findings, err)
			return
		}
		if manager.loadBalancingOff {
			result.Outcome, result.Summary = api.CheckNotApplicable, "load balancing is turned off in the cloud controller manager, so nothing was tested"
			return
		}
		t.attempt(ctx, result)
	})
}

func (t *loadBalancerCheck) attempt(ctx context.Context, result *api.CheckResult) {
	// Without the right to read Octavia the check could not be finished, so find out before making anything.
	_, err := t.findInOctavia(ctx, t.evidence.Namespace)
	if err == nil {
		err = t.cloud.Require(openstack.Network)
	}
	if err != nil {
		conclude(result, nil, err)
		return
	}
	if made, removed := t.testNamespace().use(ctx, result, t.exercise); made {
		t.evidence.Removed = removed
		result.LoadBalancer = &t.evidence
	}
	if result.Outcome == api.CheckPassed {
		result.Summary = fmt.Sprintf("%s answered through %s", problem.Count(t.evidence.Requests, "request"), t.evidence.Address)
	}
}

// exercise starts the backend before it asks for a load balancer, so that a
// backend which cannot start costs no cloud resources.
func (t *loadBalancerCheck) exercise(ctx context.Context) ([]api.Finding, error) {
	if err := t.createBackend(ctx); err != nil {
		return nil, err
	}
	if findings, err := t.await(ctx, t.probeBackend); err != nil || len(findings) > 0 {
		return findings, err
	}
	if err := t.createService(ctx); err != nil {
		return nil, err
	}
	if findings, err := t.await(ctx, t.probeService); err != nil || len(findings) > 0 {
		return findings, err
	}
	return t.await(ctx, t.probeTraffic)
}

// findMembers applies the service controller's rule for choosing nodes.
func (t *loadBalancerCheck) findMembers(ctx context.Context) (*pendingFinding, error) {
	nodes, err := t.kube.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	total := len(nodes)
	t.members = slices.DeleteFunc(nodes, func(node corev1.Node) bool {
		value, labelled := node.Labels[corev1.LabelNodeExcludeBalancers]
		return labelled && value != "false" || node.DeletionTimestamp != nil
	})
	switch {
	case total == 0:
		return pendingFor(noGrace, "cluster", api.NoEligibleNodes, "no Node has registered").
			next("Run `kubectl openstack-talos verify-nodes`."), nil
	case len(t.members) == 0:
		return pendingFor(noGrace, "cluster", api.NoEligibleNodes,
			"every node has the label %s, which Talos puts on control planes", corev1.LabelNodeExcludeBalancers).
			next("Add a worker, or delete the label in the machine config with `$patch: delete`. Talos undoes `kubectl label`."), nil
	}
	return nil, nil
}
