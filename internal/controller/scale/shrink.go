package scale

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpenter "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/utils/pdb"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
)

// shrink drains the nodes that a pool has above its limit, which to Karpenter only forbids new ones.
// It takes those that Karpenter could take itself, and waits for the others.
func (k poolKeeper) shrink(ctx context.Context, pool string, limit int) error {
	usage := k.nodes.NodePoolResourcesFor(pool)[resources.Node]
	if usage.Value() <= int64(limit) || !k.nodes.Synced(ctx) {
		return nil
	}
	// A node that is being replaced does not count beside its replacement.
	nodes := slices.DeleteFunc(k.nodes.DeepCopyNodes().Active(), func(node *state.StateNode) bool {
		return node.NodeClaim == nil || node.Labels()[karpenter.NodePoolLabelKey] != pool ||
			conditions(node.NodeClaim).IsTrue(karpenter.ConditionTypeDisruptionReason)
	})
	budgets, err := pdb.NewLimits(ctx, k.Cache)
	if err != nil {
		return err
	}
	slices.SortFunc(nodes, func(a, b *state.StateNode) int { return cmp.Compare(worth(a), worth(b)) })
	excess := len(nodes) - limit
	var failures []error
	for _, node := range nodes {
		if excess <= 0 {
			break
		}
		if node.Annotations()[karpenter.DoNotDisruptAnnotationKey] == "true" {
			continue
		}
		if _, err := node.ValidatePodsDisruptable(ctx, k.Cache, budgets, clock.RealClock{}, k.recorder); err != nil {
			k.warn(node.NodeClaim, "AboveMax", "The pool has more nodes than its max, and this one cannot go: "+err.Error())
			continue
		}
		if err := client.IgnoreNotFound(k.release(ctx, node.NodeClaim)); err != nil {
			failures = append(failures, err)
			continue
		}
		k.Log.Info("draining a node, as its pool is above its max", "claim", node.NodeClaim.Name, "pool", pool)
		k.nodes.MarkForDeletion(node.ProviderID())
		excess--
	}
	return errors.Join(failures...)
}

// worth ranks nodes by what their removal disturbs: first those that are not in use yet, then by their number of pods.
func worth(node *state.StateNode) int64 {
	if !node.Initialized() {
		return -1
	}
	requests := node.PodRequests()
	return requests.Pods().Value()
}
