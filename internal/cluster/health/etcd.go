package health

import (
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// EtcdMember returns what keeps a control plane from counting towards etcd's quorum, or nil.
func EtcdMember(members etcd.Members, name string) *api.Finding {
	member := members.Find(name)
	switch {
	case member == nil:
		return replaceIfLasting(api.EtcdMemberDown, name, "it has not joined etcd")
	case !member.Healthy:
		return replaceIfLasting(api.EtcdMemberDown, name, "its etcd member is not healthy: "+member.Problem)
	}
	return nil
}

// etcdMemberDown leaves out a node that is still joining or catching up, which `up` waits for.
func etcdMemberDown(s *cluster.State, node *cluster.Node) *api.Finding {
	if member := s.Etcd.Value.Find(node.Name); member == nil || member.Learner {
		return nil
	}
	return EtcdMember(s.Etcd.Value, node.Name)
}

// etcdIncomplete wants every member healthy, also one that has no server, and every control plane a member.
func etcdIncomplete(s *cluster.State) []api.Finding {
	if s.TalosErr != nil {
		return nil
	}
	if s.Etcd.Err != nil {
		return []api.Finding{{Code: api.EtcdNoQuorum, Cause: s.Etcd.Err.Error(), Next: "`doctor` looks for the cause."}}
	}
	names := xslices.Map(s.Etcd.Value, func(member api.EtcdMember) string { return member.Name })
	var findings []api.Finding
	for _, name := range append(names, s.OutsideEtcd()...) {
		if finding := EtcdMember(s.Etcd.Value, name); finding != nil {
			findings = append(findings, *finding)
		}
	}
	return findings
}
