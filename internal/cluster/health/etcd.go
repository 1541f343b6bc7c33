package health

import (
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// etcdMemberDown leaves out a learner, which is still catching up.
func etcdMemberDown(s *cluster.State, node *cluster.Node) *api.Finding {
	member := s.Etcd.Value.Find(node.Name)
	if member == nil || member.Healthy || member.Learner {
		return nil
	}
	return replaceIfLasting(api.EtcdMemberDown, node, "its etcd member is not healthy: "+member.Problem)
}
