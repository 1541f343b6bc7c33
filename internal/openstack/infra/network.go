package infra

import (
	"context"
	"slices"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

var stepRemoveNetworks = graph.NewKey("remove networks")

func (p Project) listNetworks(ctx context.Context) ([]networks.Network, error) {
	found, err := openstack.List(ctx, networks.List(p.Network, networks.ListOpts{Description: p.Owner.String()}), networks.ExtractNetworks)
	return where(found, func(n networks.Network) bool { return p.owns(n.Description, n.ProjectID) }), err
}

func (p Project) listSubnets(ctx context.Context) ([]subnets.Subnet, error) {
	found, err := openstack.List(ctx, subnets.List(p.Network, subnets.ListOpts{Description: p.Owner.String()}), subnets.ExtractSubnets)
	return where(found, func(s subnets.Subnet) bool { return p.owns(s.Description, s.ProjectID) }), err
}

func (s *Observed) observeNetworks(ctx context.Context) (err error) {
	s.Networks, err = s.listNetworks(ctx)
	return err
}

func (s *Observed) observeSubnets(ctx context.Context) (err error) {
	s.Subnets, err = s.listSubnets(ctx)
	return err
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
		l.refuse("network.existing", "the cluster's nodes are on another network or subnet than the file names")
	}
}

func (l *Layout) planOwnNetwork() {
	if found := inUse(l.observed.Networks, func(n networks.Network) bool { return len(n.Subnets) > 0 }); found != nil {
		l.networkID = l.claim(found.ID)
		if !found.AdminStateUp {
			l.graph.Add(graph.Step{
				ID: stepNetwork, Action: graph.Update, Resource: ResourceNetwork, Name: found.Name, Detail: enablesIt,
				Run: func(ctx context.Context, _ *progress.Task) error {
					return networks.Update(ctx, l.observed.Network, found.ID, networks.UpdateOpts{AdminStateUp: new(true)}).Err
				},
			})
		}
		return
	}
	name := l.observed.Owner.Name
	l.graph.Add(graph.Step{
		ID: stepNetwork, Action: graph.Create, Resource: ResourceNetwork, Name: name,
		After: []graph.Key{stepStateGroup}, Needs: map[string]int{QuotaNetworks: 1},
		Run: func(ctx context.Context, _ *progress.Task) error {
			made, err := create(ctx, l.changes, func(ctx context.Context) (*networks.Network, error) {
				return networks.Create(ctx, l.observed.Network, networks.CreateOpts{Name: name, Description: l.observed.Owner.String()}).Extract()
			}, finder(l.observed.listNetworks, anyOne))
			if err == nil {
				l.networkID = l.claim(made.ID)
			}
			return err
		},
	})
}

func (l *Layout) planSubnet() {
	wanted := l.desired.Spec.Network
	var pools []subnets.AllocationPool
	for _, pool := range wanted.AllocationPools {
		pools = append(pools, subnets.AllocationPool(pool))
	}
	step := graph.Step{ID: stepSubnet, Kind: "subnet", Name: l.observed.Owner.Name, After: []graph.Key{stepNetwork}}
	onNetwork := func(s subnets.Subnet) bool { return s.NetworkID == l.networkID }

	found := first(l.observed.Subnets, onNetwork)
	if found == nil {
		step.Action, step.Detail, step.Needs = graph.Create, wanted.CIDR, map[string]int{QuotaSubnets: 1, QuotaPorts: 1} // DHCP takes a port.
		step.Run = func(ctx context.Context, task *progress.Task) error {
			made, err := create(ctx, l.changes, func(ctx context.Context) (*subnets.Subnet, error) {
				return subnets.Create(ctx, l.observed.Network, subnets.CreateOpts{
					Name: step.Name, Description: l.observed.Owner.String(), NetworkID: l.networkID, IPVersion: gophercloud.IPv4,
					CIDR: wanted.CIDR, DNSNameservers: wanted.Nameservers, AllocationPools: pools,
				}).Extract()
			}, finder(l.observed.listSubnets, onNetwork))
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
		l.refuse("network.cidr", "the subnet is %s, and the file says %s", found.CIDR, wanted.CIDR)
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
		step.Run = func(ctx context.Context, _ *progress.Task) error {
			return subnets.Update(ctx, l.observed.Network, found.ID, update).Err
		}
		l.graph.Add(step)
	}
}

// removeNetworks takes the subnets with their network, as Neutron does.
func (c *changes) removeNetworks() {
	for _, network := range c.observed.Networks {
		if c.claimed(network.ID) {
			continue
		}
		detail := ""
		if subnet := first(c.observed.Subnets, func(s subnets.Subnet) bool { return s.NetworkID == network.ID }); subnet != nil {
			detail = "with its subnet " + subnet.CIDR
		}
		c.remove(graph.Step{
			ID: stepRemoveNetworks, Also: removal(network.ID), Resource: ResourceNetwork, Name: network.Name, Detail: detail,
			After: append(c.observed.afterNetworkUsers(), stepRemoveRouters),
		}, func(ctx context.Context) error { return c.deleteNetwork(ctx, network.ID) })
	}
}

func sameSet[T comparable](a, b []T) bool {
	lacks := func(in []T) func(T) bool { return func(item T) bool { return !slices.Contains(in, item) } }
	return !slices.ContainsFunc(a, lacks(b)) && !slices.ContainsFunc(b, lacks(a))
}
