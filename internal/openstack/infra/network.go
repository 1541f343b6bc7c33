package infra

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

var stepRemoveNetworks = graph.NewKey("remove networks")

func (p Project) listNetworks(ctx context.Context) ([]networks.Network, error) {
	return listWhere(ctx, networks.List(p.Network, networks.ListOpts{Description: p.Owner.String()}), networks.ExtractNetworks,
		func(n networks.Network) bool { return p.owns(n.Description, n.ProjectID) })
}

func (p Project) listSubnets(ctx context.Context) ([]subnets.Subnet, error) {
	return listWhere(ctx, subnets.List(p.Network, subnets.ListOpts{Description: p.Owner.String()}), subnets.ExtractSubnets,
		func(s subnets.Subnet) bool { return p.owns(s.Description, s.ProjectID) })
}

func (l *Layout) planNetwork() {
	l.addresses.Subnet = l.desired.Subnet()
	if existing := l.desired.Existing; existing != nil {
		l.networkID, l.SubnetID = existing.ID, existing.SubnetID
	} else {
		l.planOwnNetwork()
		l.planSubnet()
	}
	moved := slices.ContainsFunc(l.observed.Ports, func(port ports.Port) bool {
		return portRole(port) != roleExtra && addressOn(port, l.SubnetID) == ""
	})
	if moved && len(l.observed.Launched()) > 0 {
		l.refuse(Refusal(l.desired.Spec, "network.existing", "the cluster's nodes are on another network or subnet than the file names"))
	}
}

func (l *Layout) planOwnNetwork() {
	if found := inUse(l.observed.Networks, func(n networks.Network) bool { return len(n.Subnets) > 0 }); found != nil {
		l.networkID = l.claim(found.ID)
		if !found.AdminStateUp {
			l.add(graph.Step{
				ID: stepNetwork, Action: graph.Update, Resource: api.ResourceNetwork, Name: found.Name, Detail: enablesIt,
			}, func(ctx context.Context) error {
				return networks.Update(ctx, l.Network, found.ID, networks.UpdateOpts{AdminStateUp: new(true)}).Err
			})
		}
		return
	}
	name := l.Owner.Name
	l.add(graph.Step{
		ID: stepNetwork, Action: graph.Create, Resource: api.ResourceNetwork, Name: name,
		After: []graph.Key{stepStateGroup}, Needs: map[string]int{QuotaNetworks: 1},
	}, func(ctx context.Context) error {
		made, err := create(ctx, l, func(ctx context.Context) (*networks.Network, error) {
			return networks.Create(ctx, l.Network, networks.CreateOpts{Name: name, Description: l.Owner.String()}).Extract()
		}, finder(l.listNetworks, anyOne))
		if err == nil {
			l.networkID = l.claim(made.ID)
		}
		return err
	})
}

func (l *Layout) planSubnet() {
	wanted := l.desired.Spec.Network
	pools := xslices.Map(wanted.AllocationPools, func(pool spec.AllocationPool) subnets.AllocationPool { return subnets.AllocationPool(pool) })
	step := graph.Step{ID: stepSubnet, Resource: api.ResourceSubnet, Name: l.Owner.Name, After: []graph.Key{stepNetwork}}
	onNetwork := func(s subnets.Subnet) bool { return s.NetworkID == l.networkID }

	found := pick.First(l.observed.Subnets, onNetwork)
	if found == nil {
		step.Action, step.Detail, step.Needs = graph.Create, wanted.CIDR, map[string]int{QuotaSubnets: 1, QuotaPorts: 1} // DHCP takes a port.
		step.Run = func(ctx context.Context, task *progress.Task) error {
			made, err := create(ctx, l, func(ctx context.Context) (*subnets.Subnet, error) {
				return subnets.Create(ctx, l.Network, subnets.CreateOpts{
					Name: step.Name, Description: l.Owner.String(), NetworkID: l.networkID, IPVersion: gophercloud.IPv4,
					CIDR: wanted.CIDR, DNSNameservers: wanted.Nameservers, AllocationPools: pools,
				}).Extract()
			}, finder(l.listSubnets, onNetwork))
			if err == nil {
				l.SubnetID = l.claim(made.ID)
				task.Result("%s", wanted.CIDR)
			}
			return err
		}
		l.graph.Add(step)
		return
	}

	l.SubnetID = l.claim(found.ID)
	if found.CIDR != wanted.CIDR {
		l.refuse(Refusal(l.desired.Spec, "network.cidr", "the subnet is %s, and the file says %s", found.CIDR, wanted.CIDR))
	}
	var update subnets.UpdateOpts
	if !found.EnableDHCP {
		update.EnableDHCP, step.Detail = new(true), "DHCP"
	}
	// Where the file is silent, what the cloud filled in stays.
	if len(wanted.Nameservers) > 0 && !slices.Equal(found.DNSNameservers, wanted.Nameservers) {
		update.DNSNameservers, step.Detail = &wanted.Nameservers, "nameservers"
	}
	if len(pools) > 0 && !sameSet(found.AllocationPools, pools) {
		update.AllocationPools, step.Detail = pools, "allocation pools"
	}
	if step.Detail != "" {
		step.Action = graph.Update
		l.add(step, func(ctx context.Context) error {
			return subnets.Update(ctx, l.Network, found.ID, update).Err
		})
	}
}

// removeNetworks takes the subnets with their network, as Neutron does.
func (c *changes) removeNetworks() {
	for _, network := range c.observed.Networks {
		if c.claimed(network.ID) {
			continue
		}
		detail := ""
		if subnet := pick.First(c.observed.Subnets, func(s subnets.Subnet) bool { return s.NetworkID == network.ID }); subnet != nil {
			detail = "with its subnet " + subnet.CIDR
		}
		c.remove(graph.Step{
			ID: stepRemoveNetworks, Also: removal(network.ID), Resource: api.ResourceNetwork, Name: network.Name, Detail: detail,
			After: append(c.observed.afterNetworkUsers(), stepRemoveRouters),
		}, func(ctx context.Context) error { return c.deleteNetwork(ctx, network.ID) })
	}
}

func (s *Observed) networkIDs() []string {
	return xslices.Map(s.Networks, func(network networks.Network) string { return network.ID })
}

// OVN sends the health checks for a whole subnet from one port, named after that subnet. It leaves the
// port behind if its address is part of one that any monitor in the cloud uses, as 10.0.0.2 is of 10.0.0.25.
const monitorPortPrefix = "ovn-lb-hm-"

// vipPortName holds the ID of the load balancer for which Octavia made the port.
var vipPortName = regexp.MustCompile(`^(?:octavia-lb|ovn-lb-vip)-([0-9a-f-]{36})$`)

func (s *Observed) isMonitorPort(port ports.Port) bool {
	subnetID, ok := strings.CutPrefix(port.Name, monitorPortPrefix)
	return ok && port.ProjectID == s.ProjectID && s.ownsSubnet(subnetID)
}

// deleteNetwork answers a conflict by clearing what Octavia has left behind, or else by naming the ports that cause it.
func (c *changes) deleteNetwork(ctx context.Context, id string) error {
	conflict := networks.Delete(ctx, c.Network, id).Err
	if !openstack.IsConflict(conflict) {
		return conflict
	}
	found, err := c.queryPorts(ctx, portQuery{"network_id": {id}})
	// DHCP and metadata ports go with the network.
	users := xslices.Filter(found, func(port ports.Port) bool {
		return !strings.HasPrefix(port.DeviceOwner, "network:d") || c.observed.isMonitorPort(port)
	})
	if err != nil || len(users) == 0 {
		return conflict
	}
	// Any other port may be that of a load balancer which needs its monitors.
	onlyMonitors := !slices.ContainsFunc(users, func(port ports.Port) bool { return !c.observed.isMonitorPort(port) })
	var names []string
	for _, port := range users {
		if onlyMonitors || c.outlivedLoadBalancer(ctx, port) {
			if err := gone(ports.Delete(ctx, c.Network, port.ID).Err); err != nil {
				return fmt.Errorf("the port %s (%s), which Octavia left on it: %w", port.Name, port.ID, err)
			}
			continue
		}
		// Someone attached it to a node. Waiting will not take it away, as it did those that Nova made.
		if port.DeviceID == "" && !c.servicePort(port) && !c.Owner.On(port.Description) {
			return problem.New("the port %s (%s) is on it, and is not the cluster's: %s", cmp.Or(port.Name, "without a name"), port.ID, conflict.Error()).
				Next("Delete that port.")
		}
		names = append(names, strings.TrimSpace(port.Name+" ("+describePort(port)+")"))
	}
	if len(names) == 0 {
		return networks.Delete(ctx, c.Network, id).Err
	}
	err = fmt.Errorf("%w: %s", conflict, problem.List(names))
	if slices.ContainsFunc(users, func(port ports.Port) bool { return !c.servicePort(port) }) {
		return err
	}
	return releasing{err}
}

// outlivedLoadBalancer is true of the port for an address that Octavia made before it refused or lost the load balancer.
func (c *changes) outlivedLoadBalancer(ctx context.Context, port ports.Port) bool {
	match := vipPortName.FindStringSubmatch(port.Name)
	return match != nil && port.ProjectID == c.ProjectID && c.LoadBalancer != nil &&
		openstack.IsNotFound(loadbalancers.Get(ctx, c.LoadBalancer, match[1]).Err)
}

// keepMonitorPorts names the port that OVN has left on a subnet which is not the cluster's. Others may need it there.
func (t *Teardown) keepMonitorPorts() {
	subnetID := t.observed.SubnetID()
	byOVN := slices.ContainsFunc(t.found.loadBalancers, func(lb loadbalancers.LoadBalancer) bool {
		return lb.Provider == ProviderOVN && slices.Contains(t.leavingPorts, lb.VipPortID)
	})
	if !byOVN || subnetID == "" || t.observed.ownsSubnet(subnetID) {
		return
	}
	t.add(graph.Step{
		ID: graph.NewKey("look for monitor ports"), Action: graph.Wait, Kind: "last look for OVN's ports",
		After: []graph.Key{stepRemoveLate, stepRemoveLoadBalancers},
	}, func(ctx context.Context) error {
		found, err := t.queryPorts(ctx, portQuery{"name": {monitorPortPrefix + subnetID}})
		for _, port := range found {
			t.keep("port", port.Name, port.ID, "OVN keeps it for the health monitors of all load balancers on that subnet; delete it if there is none")
		}
		return err
	})
}
