package reconcile

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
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
)

// unplannedFaults returns the faults that no step of the plan is about.
func (r *run) unplannedFaults(ctx context.Context) (faults []api.Finding, err error) {
	if r.decision == nil || r.opts.request.Node != "" || r.recovery != nil {
		return nil, nil
	}
	planned := map[string]bool{cluster.PartCCM: r.found.ccmChange != "", cluster.PartCSI: r.found.csi.change != "" || r.found.csi.remove}
	// No Node is Ready, and few pods run, until these two are installed.
	installing := false
	for _, node := range r.found.nodes {
		installing = installing || r.found.ccmChange != "" && verify.Tainted(&node)
	}
	for _, w := range r.releases.work {
		if w.CNI {
			planned[cluster.PartCNI], installing = true, installing || w.Action == graph.Create || !w.Ready
		} else {
			planned[cluster.PartAddon(w.Name)] = true
		}
	}
	relabelled := map[string]bool{}
	for _, change := range r.nodeChanges {
		planned[change.Node] = !slices.Contains([]roll.Action{roll.None, roll.Unknown, roll.Live}, change.Action)
		relabelled[change.Node] = change.Action == roll.Live
	}
	found := r.decision.Live.Clone()
	for _, pool := range r.Spec.Pools() {
		for _, node := range found.Launched() {
			// The restricted labels have a step of their own.
			if node.Pool == pool.Name && labelPatch(r.found.nodes[node.Name], machineconfig.RestrictedLabels(pool)) != nil {
				relabelled[node.Name] = true
			}
		}
	}
	if r.opts.Until <= Installed && r.found.answered && !installing {
		kubeClient, err := r.Via(cluster.RouteOf(r.secrets, r.observed)).Kube(ctx)
		if err != nil {
			return nil, err
		}
		found.Workloads = cluster.Probe(cluster.ReadWorkloads(ctx, kubeClient, r.Spec))
	}
	faults, err = faultsOf(found)
	return slices.DeleteFunc(append(faults, r.decision.Faults()...), func(f api.Finding) bool {
		mended := planned[f.Subject] || f.Code == api.NodeUnlikePool && relabelled[f.Subject]
		return mended || r.opts.Until == Active && f.Code != api.ServerDown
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
func (r *run) currentFaults(ctx context.Context) ([]api.Finding, error) {
	addresses := r.layout.Addresses()
	target := r.Via(cluster.Route{
		Secrets: r.secrets, Public: addresses.Public.String(), Private: addresses.Private.String(),
		TalosEndpoints: r.layout.TalosEndpoints(r.layout.ControlPlanes()),
	})
	found := cluster.Observe(ctx, target, cluster.Scope{Planned: r.layout.Nodes, Talos: true, Kube: true, Workloads: r.opts.Until <= Installed})
	if found.KubeErr != nil {
		return nil, found.KubeErr
	}
	return faultsOf(found)
}

// checkOldFaults ends a run whose plan had faults, if they are still there. That spares the long waits that follow.
func (r *run) checkOldFaults(ctx context.Context, old []api.Finding, changed bool) error {
	// Only a plan finds an invalid config, and no step of it has touched that node.
	invalid := slices.ContainsFunc(old, func(f api.Finding) bool { return f.Code == api.InvalidConfig })
	if len(old) == 0 || invalid || r.opts.Until == Active {
		return health.Err(old)
	}
	start := time.Now()
	return r.awaitFaults(ctx, func(faults []api.Finding) ([]api.Finding, bool) {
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

// awaitHealth keeps a run from ending well while a node or one of the cluster's workloads is not.
func (r *run) awaitHealth(ctx context.Context) error {
	return r.awaitFaults(ctx, func(faults []api.Finding) ([]api.Finding, bool) { return faults, false })
}

// awaitFaults waits until pick finds no fault, or says that they are final.
func (r *run) awaitFaults(ctx context.Context, pick func([]api.Finding) (faults []api.Finding, final bool)) error {
	task := r.Report.Task("", "health")
	return task.Run(func() error {
		return wait.For(ctx, "the cluster to be healthy", nodesProofWait, func(ctx context.Context) (string, error) {
			faults, err := r.currentFaults(ctx)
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
