package doctor

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
)

// probeWorkloads applies the rules that `status` and `plan` go by.
func (e *collector) probeWorkloads(ctx context.Context, nodes []corev1.Node) (err error) {
	var own Own
	if e.Own != nil {
		own = *e.Own
	}
	byName := map[string]corev1.Node{}
	for _, node := range nodes {
		byName[node.Name] = node
	}
	e.cluster.faults, err = health.Workloads(ctx, e.Kube, own.File)
	e.cluster.faults = append(health.UnlikePools(byName, own.Pools), e.cluster.faults...)
	return err
}

// analyzeWorkloads speaks only while the nodes and the CCM are well, as pods fail with them.
func (e *collector) analyzeWorkloads(a *analysis) {
	if len(a.explained) > 0 || a.pathCut || a.noEgress || a.halted || len(e.cluster.ccm) > 0 {
		return
	}
	for _, fault := range e.cluster.faults {
		if fault.Subject != health.CCM {
			a.add(finding(Code(fault.Code), fault.Subject, fault.Cause, fault.Next))
		}
	}
}
