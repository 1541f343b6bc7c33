package infra

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

// An adopted CCM's cluster name may be one that other clusters use too, such as "kubernetes". So a description that
// ends in it shows nothing by itself. A load balancer is the cluster's if it also sends to its nodes, and to no other server.

// adoptedService returns the NAMESPACE/NAME in a description that ends in an adopted CCM's name, or "".
func (s *Observed) adoptedService(form *regexp.Regexp, description string) string {
	if match := form.FindStringSubmatch(description); match != nil && match[2] == s.tags().value(tagCCM) {
		return match[1]
	}
	return ""
}

// sendsToNodes reports whether some members are the cluster's nodes, and none is another port of the project.
func (s *Observed) sendsToNodes(lb loadbalancers.LoadBalancer, members []pools.Member) bool {
	var ours bool
	for _, member := range members {
		subnetID := cmp.Or(member.SubnetID, lb.VipSubnetID)
		holder := pick.First(s.projectPorts, func(port ports.Port) bool { return addressOn(port, subnetID) == member.Address })
		if holder != nil && !s.ownsPort(holder.ID) && !s.ownsServer(holder.DeviceID) {
			return false
		}
		ours = ours || holder != nil
	}
	return ours
}

// observeAdoptedServices finds the load balancers that are proven the cluster's.
func (s *Surroundings) observeAdoptedServices(ctx context.Context) error {
	for _, lb := range s.loadBalancers {
		if s.adoptedService(serviceLoadBalancer, lb.Description) == "" {
			continue
		}
		inside, err := s.readBalancing(ctx, &lb)
		if err != nil {
			return err
		}
		if s.sendsToNodes(lb, inside.members()) {
			s.proven = append(s.proven, lb.ID)
		}
	}
	return nil
}

// inheritServices gives the cluster's unique name to what the adopted CCM is proven to have made for it. The usual
// rules then apply, and still do in a later run, when the nodes that were the proof are gone.
func (t *Teardown) inheritServices() {
	observed, adopted := t.observed, t.observed.CCMName()
	if adopted == t.Owner.CloudName() {
		return
	}
	renamed := func(description string) string { return strings.TrimSuffix(description, adopted) + t.Owner.CloudName() }
	t.found.loadBalancers = slices.Clone(t.found.loadBalancers)
	var vipPorts []string
	for i, lb := range t.found.loadBalancers {
		service := observed.adoptedService(serviceLoadBalancer, lb.Description)
		proven := slices.Contains(t.found.proven, lb.ID)
		if !proven && t.serviceOf(serviceLoadBalancer, lb.Description) == "" {
			if _, exists := t.opts.Services[service]; exists {
				t.keep("load balancer", lb.Name, lb.ID, "it may be that of the Service "+service+", but it does not send to this cluster's nodes alone")
			}
			continue
		}
		vipPorts = append(vipPorts, lb.VipPortID)
		t.found.loadBalancers[i].Tags = xslices.Filter(lb.Tags, func(tag string) bool { return !strings.HasPrefix(tag, servicePrefix+adopted+"_") })
		if proven {
			description := renamed(lb.Description)
			t.redescribeBalancer(lb.ID, description)
			t.takeOverAdopted("load balancer", lb.Name, func(ctx context.Context) error {
				return loadbalancers.Update(ctx, t.LoadBalancer, lb.ID, loadbalancers.UpdateOpts{Description: &description}).Err
			})
		}
	}
	observed.OtherFloatingIPs = slices.Clone(observed.OtherFloatingIPs)
	for i, ip := range observed.OtherFloatingIPs {
		if observed.adoptedService(serviceFloatingIP, ip.Description) != "" && slices.Contains(vipPorts, ip.PortID) {
			observed.OtherFloatingIPs[i].Description = renamed(ip.Description)
		}
	}
	observed.otherGroups = slices.Clone(observed.otherGroups)
	for i, group := range observed.otherGroups {
		users := xslices.Filter(observed.projectPorts, inGroup(group))
		if observed.adoptedService(serviceGroup, group.Description) == "" || len(users) == 0 || len(xslices.Filter(users, t.leaves)) < len(users) {
			continue
		}
		description := renamed(group.Description)
		observed.otherGroups[i].Description = description
		t.takeOverAdopted("security group", group.Name, func(ctx context.Context) error {
			return groups.Update(ctx, t.Network, group.ID, groups.UpdateOpts{Description: &description}).Err
		})
	}
}

// takeOverAdopted goes on if the cloud refuses: this run deletes the resource all the same.
func (t *Teardown) takeOverAdopted(kind, name string, describe func(context.Context) error) {
	t.add(graph.Step{ID: stepTakeOver, Action: graph.Wait, Kind: "taking over the " + kind, Name: name}, func(ctx context.Context) error {
		if err := gone(describe(ctx)); !openstack.IsConflict(err) && !openstack.IsForbidden(err) {
			return err
		}
		return nil
	})
}

// redescribeBalancer changes a description in the teardown's copy of the observation.
func (t *Teardown) redescribeBalancer(id, description string) {
	t.found.loadBalancers = xslices.Map(t.found.loadBalancers, func(lb loadbalancers.LoadBalancer) loadbalancers.LoadBalancer {
		if lb.ID == id {
			lb.Description = description
		}
		return lb
	})
}
