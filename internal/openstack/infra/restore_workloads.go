package infra

import (
	"context"
	"net/url"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/volumeattach"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"

	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

// Holds reports whether the volume is attached to the server.
func (s *Server) Holds(volumeID string) bool {
	for _, volume := range s.Volumes {
		if volume.ID == volumeID {
			return true
		}
	}
	return false
}

// DetachVolume has Nova begin to detach a volume.
func (p Project) DetachVolume(ctx context.Context, serverID, volumeID string) error {
	return gone(volumeattach.Delete(ctx, p.Compute, serverID, volumeID).Err)
}

// BalancerGone reports whether it is certain that the project has no load balancer with that ID. For "" it is false.
func (s *Observed) BalancerGone(ctx context.Context, id string) (bool, error) {
	if id == "" || s.LoadBalancer == nil || s.OctaviaRefusal != nil {
		return false, nil
	}
	found, err := loadbalancers.Get(ctx, s.LoadBalancer, url.PathEscape(id)).Extract()
	switch {
	case openstack.IsNotFound(err), openstack.IsForbidden(err):
		return true, nil
	case err != nil:
		return false, err
	}
	return found.ProjectID != s.ProjectID || found.ProvisioningStatus == "DELETED", nil
}
