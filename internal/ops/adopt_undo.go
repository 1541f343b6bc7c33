package ops

import (
	"context"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/openstack/lease"
	"github.com/openstack-talos/openstack-talos/internal/reconcile"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/controller"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// UndoAdoption takes our record off an adopted cluster, which goes on running, and sets its secrets aside.
// It also undoes an adoption that was interrupted. It can be stopped at any instant and run again.
func (c *Cluster) UndoAdoption(ctx context.Context, opts api.UndoOptions) (_ *api.Removal, err error) {
	store, err := c.Store(ctx)
	if err != nil {
		return nil, Unchanged{Err: err}
	}
	removal, _, err := c.planUndo(ctx, store)
	if err == nil && opts.DryRun {
		return removal, nil
	}
	if err == nil && store != nil && opts.Approve != nil {
		err = opts.Approve(removal)
	}
	if err != nil {
		return nil, Unchanged{Err: err}
	}
	defer c.logRun("adopt-undo")(&err)
	err = c.exclusively(ctx, lease.Options{Command: "adopt-undo", Break: opts.BreakLease, EvenIfFull: true}, store == nil, func(ctx context.Context) (err error) {
		if store == nil {
			return nil
		}
		var steps *graph.Graph
		if removal, steps, err = c.planUndo(ctx, store); err != nil {
			return Unchanged{Err: err}
		}
		steps.Log(ctx, c.Options.Log)
		if err := steps.Run(ctx, c.Report); err != nil {
			return err
		}
		// With these, an `up` could build a second cluster that admits this one's nodes.
		removal.SecretsDir, err = store.SetAside(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	return removal, nil
}

// planUndo takes a nil store for a cluster that has no state.
func (c *Cluster) planUndo(ctx context.Context, store *state.Store) (*api.Removal, *graph.Graph, error) {
	project, err := c.Project(ctx, store)
	if err != nil {
		return nil, nil, err
	}
	observed, err := infra.Observe(ctx, project)
	if err != nil {
		return nil, nil, err
	}
	removal, steps := &api.Removal{Cluster: c.Name, Changes: []api.Change{}, Kept: []api.Kept{}}, &graph.Graph{}
	switch {
	case store == nil && len(observed.OtherIDs) > 0:
		return nil, nil, c.NameTaken(nil, observed.OtherIDs)
	case !observed.Adopted() && !c.Spec.Adopted:
		return nil, nil, problem.New("the cluster %s was not adopted", c.Name).Next("`down` removes a cluster that `up` built.")
	case store == nil:
		return removal, steps, nil
	}
	if err := c.refuseController(ctx, store, observed); err != nil {
		return nil, nil, err
	}
	kept, err := infra.PlanRelease(steps, observed)
	removal.ID, removal.Changes, removal.Kept = store.ClusterID, reconcile.ChangesOf(steps), append(removal.Kept, kept...)
	return removal, steps, err
}

// refuseController keeps a controller from staying behind, where it would go on building servers. A silent cluster is judged by its file.
func (c *Cluster) refuseController(ctx context.Context, store *state.Store, observed *infra.Observed) error {
	if !observed.Bootstrap().Done {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	var runs bool
	kubeClient, err := c.Via(cluster.RouteOf(store.Secrets, observed)).Kube(ctx)
	if err == nil {
		runs, err = controller.HasPods(ctx, kubeClient)
	}
	if runs || err != nil && c.Spec.NeedsController() {
		return problem.New("the cluster %s runs the controller, which would go on changing it", c.Name).
			Next("Take autoscale, repair, backup and kubernetes.kubeletCertificates out of the file, and run `up` first.")
	}
	return nil
}
