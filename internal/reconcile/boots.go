package reconcile

import (
	"context"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/internal/talos"
)

// mayBeBooting leaves out the nodes that the plan saw running, and old ones that it could not read.
func (r *run) mayBeBooting(node *infra.Node) bool {
	switch {
	case !node.MayAnswer():
		return false
	case node.IsNew() || !r.observed.Bootstrap().Done:
		return true
	case r.decision == nil: // A restore, which sees to the old workers itself.
		return node.Pool.ControlPlane
	}
	if found := r.decision.Live.Node(node.Name); found != nil && found.Talos.Err == nil {
		return !found.Talos.Value.Boot.Done()
	}
	_, registered := r.found.nodes[node.Name]
	return r.found.answered && !registered
}

// awaitBoots waits for the stage running, without which Talos would reboot a node that looks well.
func (r *run) awaitBoots(ctx context.Context, task *progress.Task) error {
	booting := slices.DeleteFunc(slices.Clone(r.layout.Nodes), func(node *infra.Node) bool { return !r.mayBeBooting(node) })
	if len(booting) == 0 {
		return nil
	}
	err := r.steps().WithTalos(r.layout.ControlPlanes(), func(ctx context.Context, _ *progress.Task, talosClient *talos.Client) error {
		return wait.For(ctx, "the nodes to finish their boot", steps.StartTimeout, func(ctx context.Context) (string, error) {
			for ; len(booting) > 0; booting = booting[1:] {
				if pending, err := roll.Booting(ctx, talosClient.Node(booting[0].Address), booting[0].Name); pending != "" || err != nil {
					task.Status("%.160s", pending)
					return pending, err
				}
			}
			return "", nil
		})
	})(ctx, task)
	if wait.IsTimeout(err) {
		return problem.New("%w", err).Next("Talos reboots a node 70 minutes into a boot. Give the service what it waits for, or drop its extension, and run `up` again.")
	}
	return err
}
