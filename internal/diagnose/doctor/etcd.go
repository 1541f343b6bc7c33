package doctor

import (
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// analyzeEtcd goes by the health that each control plane gives its own member.
func (e *collector) analyzeEtcd(a *analysis) {
	var ailing []*machine
	var states, members []string
	healthy, started := false, false
	for _, m := range e.controlPlanes() {
		etcd := m.services["etcd"]
		healthy, started, members = healthy || etcd.Healthy, started || etcd.Running(), append(members, m.members...)
		if m.answered() && !etcd.Healthy {
			ailing, states = append(ailing, m), append(states, m.name+": "+describe("etcd", etcd))
		}
	}
	switch {
	case healthy:
		for i, m := range ailing {
			a.about(m, new(finding(api.EtcdMemberDown, m.name, "its etcd has not joined, or is not healthy",
				"Read `talosctl --nodes ADDRESS logs etcd`. Control planes must reach the cluster's endpoint, and each other on TCP 2379 and 2380.", states[i])))
		}
	case len(ailing) == 0 || a.planeDown || a.etcdCut:
	case started || e.Own != nil && e.Own.Observed != nil && e.Own.Observed.Bootstrap().Done:
		a.halt(finding(api.EtcdNoQuorum, "etcd", "no member is healthy, so Kubernetes has no storage",
			"Bring a majority of the control planes back. If they are lost, recover etcd from a snapshot"+
				e.either(" with `talosctl openstack etcd restore FILE`", "")+". Do not bootstrap again.", states...))
	case !a.pathCut:
		a.halt(finding(api.NotBootstrapped, "etcd", "no control plane has started it",
			e.either("Run `kubectl openstack-talos up`, which goes on from here.", "If the cluster is new, run `talosctl bootstrap` on exactly one control plane."), states...))
	}
	// Only a complete list of the machines can show that one is gone.
	if !e.cluster.answered && (e.Cloud == nil || e.Own == nil) {
		return
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(members))) {
		short, _, _ := strings.Cut(name, ".")
		if name != "" && !slices.ContainsFunc(e.machines, func(m *machine) bool { return strings.EqualFold(strings.Split(m.name, ".")[0], short) }) {
			a.add(finding(api.EtcdStaleMember, "etcd member "+name, "no node has its name, and it still counts towards the quorum",
				e.either(runUp, "If its machine is gone for good, run `talosctl etcd remove-member ID`.")))
		}
	}
}
