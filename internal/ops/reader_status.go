package ops

import (
	"context"
	"errors"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
	"github.com/openstack-talos/openstack-talos/internal/reconcile"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// statusAsReader is Status without the cluster's secrets. It calls no cluster running that it could not ask.
func (c *Cluster) statusAsReader(ctx context.Context) (*api.Status, error) {
	r, err := c.read(ctx, c.Options.Talosconfig, true)
	if err != nil {
		return nil, err
	}
	observed, seen := r.observed, r.seen
	status := &api.Status{Cluster: c.Name, State: api.StateAbsent, Project: observed.ProjectName, Region: observed.Region, Nodes: []api.Node{}}
	if observed.Empty() {
		return status, nil
	}
	if seen == nil {
		seen = cluster.Observe(ctx, r.Target, cluster.Scope{Cloud: observed})
	}
	// With neither the store nor the controller's report, nothing says that a backup is overdue.
	if backup := seen.Backup; backup != nil && backup.Problem != "" && backup.URL == "" && backup.Error == "" {
		r.skip(api.PartBackups, "the age of the last backup: "+backup.Problem, "With a reader's kubeconfig, the controller's report tells it.")
		seen.Backup = nil
	}
	status.ID, status.Nodes, status.Backup, status.Unchecked = observed.Owner.ClusterID, describeNodes(seen), seen.Backup, r.unchecked
	c.describeCloud(ctx, status, observed)
	if status.State, status.Reason = c.stateInCloud(observed); status.State != api.StateRunning {
		return status, nil
	}

	status.Drift = &api.Drift{Changes: []api.Change{}}
	plan, err := r.plan(ctx, reconcile.Intent{Until: api.Installed})
	if err != nil {
		status.Drift.Problem = err.Error()
	}
	if plan != nil {
		status.Drift.Changes, status.Unchecked = plan.Summary.Changes, plan.Summary.Unchecked
	}
	if seen.TalosErr == nil {
		describeMachines(status, seen)
	}
	answered := seen.KubeErr == nil
	if answered {
		readCCM(ctx, status, r.Target, seen)
		if err := seen.KubeErr; err != nil {
			status.Unchecked = append(status.Unchecked, api.Unchecked{Part: api.PartKubernetes, Reason: "the CCM's health: " + problem.Cause(err), Next: useKubeconfig})
		}
		// The credential is in a Secret.
		seen.KubeErr, status.Credential = nil, nil
		describeController(status, seen)
	}
	status.Faults = slices.Concat(r.faults, health.CheckAll(seen))
	switch causes := health.Causes(seen, status.Faults); {
	case !answered && len(r.faults) > 0 && !errors.Is(seen.KubeErr, cluster.ErrNotAsked):
		status.State, status.Reason = api.StateUnreachable, seen.KubeErr.Error()
	case len(causes) > 0:
		status.State, status.Reason = api.StateDegraded, causes[0].String()
	case !answered:
		status.State, status.Reason = api.StateUnknown, "the cloud shows no fault, and Kubernetes could not be asked"
	}
	return status, ctx.Err()
}
