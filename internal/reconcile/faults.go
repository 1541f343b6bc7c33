package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const (
	// clearTime is how long a fault from before a run gets to clear, as the run may have fixed it.
	clearTime = time.Minute
	// startTime is that for pods, which may have images to pull.
	startTime = 5 * time.Minute
	// healthTimeout allows for the CCM to take its lead and for the CNI to start.
	healthTimeout = 10 * time.Minute
)

// AwaitHealth keeps a run from succeeding while a node or one of the cluster's workloads is unhealthy.
func (a *Applied) AwaitHealth(ctx context.Context) error { return a.awaitFaults(ctx, nil) }

// CheckOldFaults ends a run whose plan had faults, if they are still there. That spares the long waits that follow.
func (a *Applied) CheckOldFaults(ctx context.Context, old []api.Finding) error {
	// Only a plan finds an invalid config, and no step of it has touched that node.
	invalid := slices.ContainsFunc(old, func(f api.Finding) bool { return f.Code == api.InvalidConfig })
	if len(old) == 0 || invalid || a.pass.Intent.Until == api.Active {
		return health.Err(old)
	}
	return a.awaitFaults(ctx, old)
}

// timeToClear returns how long faults from before a run are waited for, by whether the run has changed anything.
func timeToClear(faults []api.Finding, changed bool) time.Duration {
	starting := !slices.ContainsFunc(faults, func(f api.Finding) bool { return !health.MayBeStarting(f) })
	switch {
	case changed && starting:
		return startTime
	case changed || starting:
		return clearTime
	}
	return 0
}

// awaitFaults observes the cluster until it has no fault. Given old ones, it
// waits only for the faults of their subjects, and no longer than timeToClear.
func (a *Applied) awaitFaults(ctx context.Context, old []api.Finding) error {
	scope := cluster.Scope{Planned: a.Layout.Nodes, Talos: true, Kube: true, Workloads: a.pass.Intent.reaches(api.Installed)}
	unrelated := func(f api.Finding) bool {
		return old != nil && !slices.ContainsFunc(old, func(o api.Finding) bool { return o.Subject == f.Subject })
	}
	start := time.Now()
	task := a.pass.Target.Report.Task("", "health")
	return task.Run(func() error {
		return wait.For(ctx, "the cluster to be healthy", healthTimeout, func(ctx context.Context) (string, error) {
			// Each poll has connections of its own, as the last ones may lead to a node that has since gone.
			found := cluster.Observe(ctx, a.Cluster(), scope)
			faults, unread := faultsOf(found)
			if err := cmp.Or(found.KubeErr, unread); err != nil {
				return kube.Pending(err, kube.TimedOut)
			}
			faults = slices.DeleteFunc(faults, unrelated)
			// The controller moves pods, which may then wait for a new node.
			changed := len(a.Changes) > 0 || a.pass.file.Scales() && slices.ContainsFunc(faults, health.MayBeStarting)
			if len(faults) == 0 || old != nil && time.Since(start) >= timeToClear(faults, changed) {
				return "", health.Err(faults)
			}
			task.Status("%.160s", faults[0])
			return faults[0].String(), nil
		})
	})
}

// unplannedFaults returns the faults that no step of the plan is about. The error is that of reading the workloads.
func (p *Plan) unplannedFaults(ctx context.Context) ([]api.Finding, error) {
	r := p.preview
	if !r.running() || r.Intent.oneNode() {
		return nil, nil
	}
	found := r.decision.Live.Clone()
	if r.reader() {
		found = r.State.Clone() // The decision rests on assumptions.
	}
	unread := errors.Is(found.Workloads.Err, cluster.ErrNotAsked) && !r.reader()
	// No Node is Ready, and few pods run, until the CCM and the CNI are installed.
	if unread && r.Intent.reaches(api.Installed) && r.kubernetesAnswered() && !p.releases.set.Installing() {
		kubeClient, err := r.observedCluster().Kube(ctx)
		if err != nil {
			return nil, err
		}
		found.Workloads = cluster.Probe(cluster.ReadWorkloads(ctx, kubeClient, r.file))
	}
	faults, err := faultsOf(found)
	faults = append(faults, r.decision.Faults()...)

	planned := p.releases.set.Parts()
	planned[cluster.PartController] = r.controllerChanges
	for _, change := range r.nodeChanges {
		planned[change.Node] = !slices.Contains([]api.NodeAction{api.NodeNone, api.NodeUnknown, api.NodeLive}, change.Action)
	}
	relabelled := relabelledNodes(found, r.nodeChanges)
	return slices.DeleteFunc(faults, func(f api.Finding) bool {
		fixed := planned[f.Subject] || f.Code == api.NodeUnlikePool && relabelled[f.Subject]
		return fixed || r.Intent.Until == api.Active && f.Code != api.ServerDown
	}), err
}

// relabelledNodes names the nodes whose labels a plan may change: by a live change, or by the step for the restricted labels.
func relabelledNodes(found *cluster.State, changes []api.NodeChange) map[string]bool {
	relabelled := map[string]bool{}
	for _, change := range changes {
		relabelled[change.Node] = change.Action == api.NodeLive
	}
	objects := found.KubeNodes()
	for _, pool := range found.Spec.Pools() {
		for _, node := range found.Launched() {
			if node.Pool == pool.Name && kube.LabelPatch(objects[node.Name], machineconfig.RestrictedLabels(pool)) != nil {
				relabelled[node.Name] = true
			}
		}
	}
	return relabelled
}

// faultsOf judges only the machines if the workloads were not asked for. The error is that of reading them.
func faultsOf(found *cluster.State) ([]api.Finding, error) {
	if errors.Is(found.Workloads.Err, cluster.ErrNotAsked) {
		return health.OfMachines(health.Check(found)), nil
	}
	return health.Check(found), found.Workloads.Err
}
