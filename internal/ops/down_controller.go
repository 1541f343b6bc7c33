package ops

import (
	"context"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/controller"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// The controller is stopped in three ways, as each may fail: its pod ends, its credential goes, and it builds nothing under the lease of `down`.
var (
	stepStopController   = graph.NewKey("stop the controller")
	stepRevokeController = graph.NewKey("revoke the controller's credential")
)

// planController adds the end of the controller's pod, and says that its backups stay.
func (t *teardown) planController(steps *graph.Graph) {
	if backup := t.Spec.Backup; backup != nil {
		t.keep(api.Kept{Kind: "backups", Name: backup.To, ID: backup.To, Reason: "a restore from them needs the cluster's secrets"})
	}
	kubeClient := t.controlled
	if kubeClient == nil {
		return
	}
	steps.Add(graph.Step{
		ID: stepStopController, Action: graph.Update, Resource: api.ResourceController, Detail: "stop it first",
		Run: func(ctx context.Context, task *progress.Task) error {
			if err := controller.Stop(ctx, kubeClient); err != nil && ctx.Err() == nil {
				task.Warn("the controller was not seen to stop: %v", err)
			}
			return ctx.Err()
		},
	})
	steps.Delay(stepRevokeController, stepStopController)
}

// stopController runs those of the steps that stop it, and returns a new plan, as it may have built or deleted a server meanwhile.
func (t *teardown) stopController(ctx context.Context, steps *graph.Graph) (*graph.Graph, error) {
	first := &graph.Graph{}
	for _, step := range steps.Steps() {
		if step.ID == stepStopController || step.ID == stepRevokeController {
			first.Add(*step)
		}
	}
	if len(first.Steps()) == 0 {
		return steps, nil
	}
	// A credential that stays is in the new plan, where its failure holds up nothing but the end.
	if err := first.RunAll(ctx, t.Report); ctx.Err() != nil {
		return nil, err
	}
	t.controlled = nil
	return t.plan(ctx, true)
}

// grew reports whether the cloud holds something that a plan lacked. A launch that was
// under way when the lease was taken may have made it, and so caused that plan to fail.
func (t *teardown) grew(ctx context.Context, failed *graph.Graph) bool {
	if !t.Spec.ControllerBuildsWorkers() || ctx.Err() != nil {
		return false
	}
	now, err := t.plan(ctx, true)
	known := titles(failed.Steps())
	return err == nil && slices.ContainsFunc(titles(now.Steps()), func(title string) bool { return !slices.Contains(known, title) })
}
