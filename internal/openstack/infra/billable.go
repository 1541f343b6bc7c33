package infra

import (
	"context"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Billable lists what a stopped cluster holds of the things that clouds charge for. What cannot be read is named as unchecked.
func (s *Observed) Billable(ctx context.Context) (billable []api.Billable) {
	note := func(item api.Billable, err error) {
		if err != nil {
			item = api.Billable{Resource: item.Resource, Unchecked: true, Detail: problem.Cause(err)}
		}
		if item.Count > 0 || item.Unchecked {
			billable = append(billable, item)
		}
	}
	note(s.serversOnHosts(), nil)
	note(s.billableVolumes(ctx))
	note(s.shelvedDisks(ctx))
	balancers, vipPorts, err := s.billableLoadBalancers(ctx)
	note(balancers, err)
	addresses := api.Billable{Resource: api.ResourceFloatingIP, Count: len(s.FloatingIPs)}
	for _, ip := range s.OtherFloatingIPs {
		onServer := slices.ContainsFunc(s.AllServers(), func(server Server) bool { return server.HasAddress(ip.FloatingIP) })
		if onServer || s.ownsPort(ip.PortID) || ip.PortID != "" && slices.Contains(vipPorts, ip.PortID) || s.serviceOf(serviceFloatingIP, ip.Description) != "" {
			addresses.Count++
		}
	}
	note(addresses, nil)
	note(api.Billable{Resource: api.ResourceRouter, Count: len(s.Routers)}, nil)
	return billable
}

// serversOnHosts counts those that Nova has not offloaded. An operator may have it do that later, or never.
func (s *Observed) serversOnHosts() api.Billable {
	var statuses []string
	for _, server := range s.AllServers() {
		if server.Status != statusOffloaded {
			statuses = append(statuses, server.Status)
		}
	}
	return api.Billable{Resource: api.ResourceServer, Count: len(statuses), Detail: "still on their hosts: " + problem.List(pick.Distinct(statuses))}
}

func (s *Observed) billableVolumes(ctx context.Context) (api.Billable, error) {
	item := api.Billable{Resource: api.ResourceVolume, Detail: "boot and data volumes"}
	found, err := s.listVolumes(ctx)
	servers := s.AllServers()
	for _, volume := range found {
		if volume.Metadata[volumeCluster] == s.Owner.CloudName() || slices.ContainsFunc(servers, func(server Server) bool { return server.Holds(volume.ID) }) {
			item.Count, item.GiB = item.Count+1, item.GiB+volume.Size
		}
	}
	return item, err
}

// shelvedDisks are the images in which Nova keeps the disks of servers that have no boot volume.
func (s *Observed) shelvedDisks(ctx context.Context) (api.Billable, error) {
	item := api.Billable{Resource: api.ResourceImage, Detail: "the nodes' local disks, which the project's members can read"}
	if s.Image == nil {
		return item, nil
	}
	found, err := openstack.List(ctx, images.List(s.Image, images.ListOpts{Owner: s.ProjectID, Limit: 500}), images.ExtractImages)
	var bytes int64
	for _, image := range found {
		if id, _ := image.Properties["instance_uuid"].(string); s.ownsServer(id) && strings.HasSuffix(image.Name, "-shelved") {
			item.Count, bytes = item.Count+1, bytes+image.SizeBytes
		}
	}
	item.GiB = int((bytes + 1<<30 - 1) >> 30)
	return item, err
}

func (s *Observed) billableLoadBalancers(ctx context.Context) (item api.Billable, vipPorts []string, _ error) {
	item = api.Billable{Resource: api.ResourceLoadBalancer, Count: len(s.LoadBalancers), Detail: "of the endpoint and the Services"}
	for _, lb := range s.LoadBalancers {
		vipPorts = append(vipPorts, lb.VipPortID)
	}
	if s.LoadBalancer == nil {
		return item, vipPorts, nil
	}
	found, err := s.listProjectLoadBalancers(ctx, "")
	for _, lb := range found {
		// An adopted CCM's cluster name may be another cluster's too.
		adopted := s.adoptedService(serviceLoadBalancer, lb.Description) != "" && lb.VipSubnetID == s.SubnetID()
		if ours, _ := s.usersOf(lb); ours || adopted {
			item.Count, vipPorts = item.Count+1, append(vipPorts, lb.VipPortID)
		}
	}
	return item, vipPorts, err
}
