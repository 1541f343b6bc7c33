package verify

import (
	"context"
	"slices"
	"time"

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/workload"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// podAnnotations keep a test pod's node from being consolidated. That ends by itself, as a run may be killed or keep its pods.
func podAnnotations() map[string]string { return map[string]string{kube.DoNotDisrupt: "1h"} }

// findFutureNodes notes one node of each kind that a pending test pod could bring about.
func (r *run) findFutureNodes(ctx context.Context) error {
	if !r.mayScale {
		return nil
	}
	pools, err := r.kube.NodePools(ctx)
	if err != nil && !apierrors.IsForbidden(err) {
		return err
	}
	r.futureNodes = xslices.Map(pools, func(pool kube.NodePool) corev1.Node { return pool.Spec.Template })
	return nil
}

// waitsForNode reports whether a test pod has no node, in a cluster that can make one.
func (r *run) waitsForNode(pod *corev1.Pod) bool {
	fault := workload.Diagnose(pod)
	return len(r.futureNodes) > 0 && fault != nil && fault.Cause == workload.Unschedulable
}

// probeNewNode says how the node for a pending test pod is getting on. The run's deadline moves once by the time that a node may take.
func (r *run) probeNewNode(ctx context.Context, otherwise *pendingFinding) (*pendingFinding, error) {
	controller, err := cluster.ReadController(ctx, r.kube)
	if apierrors.IsForbidden(err) {
		otherwise.gracePeriod = untilTimeout
		return otherwise, nil
	} else if err != nil {
		return nil, err
	}
	fault, coming := analyzeNewNode(&cluster.State{Spec: r.file, Time: time.Now(), Controller: cluster.Probe(controller, nil)}, otherwise)
	if coming && !r.extended {
		r.deadline = r.deadline.Add(kube.StartTime)
		r.extended = true
	}
	return fault, nil
}

// analyzeNewNode also reports whether a node is on its way. Otherwise is the scheduler's word on the pod.
func analyzeNewNode(s *cluster.State, otherwise *pendingFinding) (_ *pendingFinding, coming bool) {
	// This allows for a controller that has just started, and for a new node to lose its last taints.
	const gracePeriod = 2 * time.Minute
	subject, code := otherwise.Subject, otherwise.Code
	for _, claim := range s.Controller.Value.Claims {
		conditions := claim.Status.Conditions
		if claim.DeletionTimestamp == nil && conditions.True("Launched") && !conditions.True("Initialized") {
			return pendingFor(untilTimeout, subject, code, "it waits for the new node of NodeClaim %s", claim.Name).
				next("`kubectl openstack-talos doctor` says why that does not start."), true
		}
	}
	causes := slices.DeleteFunc(health.Controller(s), func(f api.Finding) bool { return f.Code == api.RepairHeld })
	if len(causes) > 0 {
		return pendingFor(gracePeriod, subject, code, "it needs a new node, and gets none: %s", causes[0]).next("%s", causes[0].Next), false
	}
	otherwise.gracePeriod = gracePeriod
	otherwise.Next += " If its pool is at autoscale.max, raise that."
	return otherwise, false
}
