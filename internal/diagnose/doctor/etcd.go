package doctor

import (
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// analyzeEtcd goes by the health that each control plane gives its own member, which is known even without a quorum.
func (a *analysis) analyzeEtcd() {
	var states []string
	var healthy, started bool
	for _, node := range a.controlPlanes() {
		service := serviceOf(node, "etcd")
		healthy = healthy || service.Healthy
		started = started || service.Running()
		if node.Talos.Err == nil && !service.Healthy {
			states = append(states, node.Name+": "+describe(node, "etcd"))
		}
	}
	switch {
	case healthy:
		for _, node := range a.controlPlanes() {
			a.about(node, a.analyzeMember(node))
		}
		a.analyzeStaleMembers()
	case len(states) == 0 || a.controlPlaneDown || a.etcdCut:
	case started || a.plan.bootstrapped:
		a.halt(finding(api.EtcdNoQuorum, "etcd", "no member is healthy, so Kubernetes has no storage",
			"Bring a majority of the control planes back. If they are lost, recover etcd from a snapshot"+
				a.either(" with `"+infra.RestoreCommand(a.Spec)+"`", "")+". Do not bootstrap again.", states...))
	case !a.pathCut:
		a.halt(finding(api.NotBootstrapped, "etcd", "no control plane has started it",
			a.either(finishUp, "If the cluster is new, run `talosctl bootstrap` on exactly one control plane."), states...))
	}
}

// analyzeMember also finds a control plane that has not joined, which the health rule does not see in the member list.
func (a *analysis) analyzeMember(node *cluster.Node) *Finding {
	fault := a.take(node, api.EtcdMemberDown)
	var evidence string
	switch {
	case node.Talos.Err != nil:
		return nil
	case !serviceOf(node, "etcd").Healthy:
		evidence = describe(node, "etcd")
	case fault != nil:
		evidence = fault.Cause
	default:
		return nil
	}
	return finding(api.EtcdMemberDown, node.Name, "its etcd has not joined, or is not healthy",
		"Read `talosctl --nodes ADDRESS logs etcd`. Control planes must reach the cluster's endpoint, and each other on TCP 2379 and 2380.",
		node.Name+": "+evidence)
}

func (a *analysis) analyzeStaleMembers() {
	// Only a complete list of the machines can show that one is gone.
	if a.KubeErr != nil && a.Cloud.Err != nil {
		return
	}
	for _, member := range a.Etcd.Value {
		isNode := func(node cluster.Node) bool { return strings.EqualFold(shortName(node.Name), shortName(member.Name)) }
		if member.Name != "" && !slices.ContainsFunc(a.Nodes, isNode) {
			a.add(finding(api.EtcdStaleMember, "etcd member "+member.Name, "no node has its name, and it still counts towards the quorum",
				a.either(runUp, "If its machine is gone for good, run `talosctl etcd remove-member ID`.")))
		}
	}
}

func shortName(host string) string {
	short, _, _ := strings.Cut(host, ".")
	return short
}
