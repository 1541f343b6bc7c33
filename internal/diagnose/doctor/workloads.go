package doctor

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
)

// probeWorkloads applies the rules that `status` and `plan` go by.
func (e *collector) probeWorkloads(ctx context.Context, nodes []corev1.Node) (err error) {
	var own Own
	if e.Own != nil {
		own = *e.Own
	}
	found := &cluster.State{Spec: own.File, KubeErr: cluster.ErrNotAsked, TalosErr: cluster.ErrNotAsked}
	if own.Observed != nil {
		for _, server := range own.Observed.Launched() {
			node := cluster.Node{Name: server.NodeName(), Pool: server.Pool(), Launched: true}
			node.Talos.Err = cluster.ErrNotAsked
			node.Kube.Value = find(nodes, func(object corev1.Node) bool { return object.Name == node.Name })
			found.Nodes = append(found.Nodes, node)
		}
	}
	found.Workloads = cluster.Probe(cluster.ReadWorkloads(ctx, e.Kube, own.File))
	e.cluster.faults = health.Check(found)
	return found.Workloads.Err
}

// analyzeWorkloads speaks only while the nodes and the CCM are well, as pods fail with them.
func (e *collector) analyzeWorkloads(a *analysis) {
	if len(a.explained) > 0 || a.pathCut || a.noEgress || a.halted || len(e.cluster.ccm) > 0 {
		return
	}
	for _, fault := range e.cluster.faults {
		if fault.Subject != cluster.PartCCM {
			a.add(fault)
		}
	}
}
