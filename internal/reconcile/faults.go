package reconcile

import (
	"context"
	"errors"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// unplannedFaults returns the faults that no step of the plan is about. The error is that of reading the workloads.
func (p *Plan) unplannedFaults(ctx context.Context) ([]api.Finding, error) {
	r := p.preview
	if !r.running() || r.Intent.oneNode() {
		return nil, nil
	}
	found := r.decision.Live.Clone()
	unread := errors.Is(found.Workloads.Err, cluster.ErrNotAsked)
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
	for _, change := range r.nodeChanges {
		planned[change.Node] = !slices.Contains([]api.NodeAction{api.NodeNone, api.NodeUnknown, api.NodeLive}, change.Action)
	}
	relabelled := relabelledNodes(found, r.nodeChanges)
	return slices.DeleteFunc(faults, func(f api.Finding) bool {
		mended := planned[f.Subject] || f.Code == api.NodeUnlikePool && relabelled[f.Subject]
		return mended || r.Intent.Until == api.Active && f.Code != api.ServerDown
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
			if node.Pool == pool.Name && labelPatch(objects[node.Name], machineconfig.RestrictedLabels(pool)) != nil {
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
