package reconcile

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const (
	// mendTime is how long a fault from before a run gets to clear, as the run may have mended it.
	mendTime = time.Minute
	// startTime is that for pods, which may have images to pull.
	startTime = 5 * time.Minute
	// healthTimeout allows for the CCM to take its lead and for the CNI to start.
	healthTimeout = 10 * time.Minute
)

// unplannedFaults returns the faults that no step of the plan is about.
func (p *Planned) unplannedFaults(ctx context.Context) (faults []api.Finding, err error) {
	r := p.preview
	if !r.running() || r.Intent.oneNode() {
		return nil, nil
	}
	planned := p.releases.set.Parts()
	relabelled := map[string]bool{}
	for _, change := range r.nodeChanges {
		planned[change.Node] = !slices.Contains([]roll.Action{roll.None, roll.Unknown, roll.Live}, change.Action)
		relabelled[change.Node] = change.Action == roll.Live
	}
	found := r.decision.Live.Clone()
	for _, pool := range r.file.Pools() {
		for _, node := range found.Launched() {
			// The restricted labels have a step of their own.
			if node.Pool == pool.Name && labelPatch(r.registered()[node.Name], machineconfig.RestrictedLabels(pool)) != nil {
				relabelled[node.Name] = true
			}
		}
	}
	if r.Intent.reaches(Installed) && r.kubernetesAnswered() && !p.releases.set.Installing() {
		kubeClient, err := r.observedCluster().Kube(ctx)
		if err != nil {
			return nil, err
		}
		found.Workloads = cluster.Probe(cluster.ReadWorkloads(ctx, kubeClient, r.file))
	}
	faults, err = faultsOf(found)
	return slices.DeleteFunc(append(faults, r.decision.Faults()...), func(f api.Finding) bool {
		mended := planned[f.Subject] || f.Code == api.NodeUnlikePool && relabelled[f.Subject]
		return mended || r.Intent.Until == Active && f.Code != api.ServerDown
	}), err
}

// faultsOf judges only the machines if the workloads were not asked for. The error is that of reading them.
func faultsOf(found *cluster.State) ([]api.Finding, error) {
	if errors.Is(found.Workloads.Err, cluster.ErrNotAsked) {
		return health.OfMachines(health.Check(found)), nil
	}
	return health.Check(found), found.Workloads.Err
}

// currentFaults reads the cluster as the run has left it.
func (a *Applied) currentFaults(ctx context.Context) ([]api.Finding, error) {
	found := cluster.Observe(ctx, a.Cluster(), cluster.Scope{Planned: a.Layout.Nodes, Talos: true, Kube: true, Workloads: a.pass.Intent.reaches(Installed)})
	if found.KubeErr != nil {
		return nil, found.KubeErr
	}
	return faultsOf(found)
}

// CheckOldFaults ends a run whose plan had faults, if they are still there. That spares the long waits that follow.
func (a *Applied) CheckOldFaults(ctx context.Context, old []api.Finding) error {
	changed := len(a.Changes) > 0
	// Only a plan finds an invalid config, and no step of it has touched that node.
	invalid := slices.ContainsFunc(old, func(f api.Finding) bool { return f.Code == api.InvalidConfig })
	if len(old) == 0 || invalid || a.pass.Intent.Until == Active {
		return health.Err(old)
	}
	start := time.Now()
	return a.awaitFaults(ctx, func(faults []api.Finding) ([]api.Finding, bool) {
		faults = slices.DeleteFunc(faults, func(f api.Finding) bool {
			return !slices.ContainsFunc(old, func(o api.Finding) bool { return o.Subject == f.Subject })
		})
		var limit time.Duration
		switch starting := !slices.ContainsFunc(faults, func(f api.Finding) bool { return !health.MayBeStarting(f) }); {
		case changed && starting:
			limit = startTime
		case changed || starting:
			limit = mendTime
		}
		return faults, time.Since(start) >= limit
	})
}

// AwaitHealth keeps a run from ending well while a node or one of the cluster's workloads is not.
func (a *Applied) AwaitHealth(ctx context.Context) error {
	return a.awaitFaults(ctx, func(faults []api.Finding) ([]api.Finding, bool) { return faults, false })
}

// awaitFaults waits until pick finds no fault, or says that they are final.
func (a *Applied) awaitFaults(ctx context.Context, pick func([]api.Finding) (faults []api.Finding, final bool)) error {
	task := a.pass.Target.Report.Task("", "health")
	return task.Run(func() error {
		return wait.For(ctx, "the cluster to be healthy", healthTimeout, func(ctx context.Context) (string, error) {
			faults, err := a.currentFaults(ctx)
			if kube.Transient(err) || errors.Is(err, context.DeadlineExceeded) {
				return err.Error(), nil
			} else if err != nil {
				return "", err
			}
			faults, final := pick(faults)
			if final || len(faults) == 0 {
				return "", health.Err(faults)
			}
			task.Status("%.160s", faults[0])
			return faults[0].String(), nil
		})
	})
}
