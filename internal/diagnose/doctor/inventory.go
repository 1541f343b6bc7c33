package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/siderolabs/gen/xslices"
	"golang.org/x/sync/errgroup"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
)

// inventory is the part of a project in which the cluster is looked for.
type inventory struct {
	// servers are read only for a cluster built elsewhere. The State has those of any other.
	servers     []infra.Server
	ports       []ports.Port
	groups      []groups.SecGroup
	floatingIPs []floatingips.FloatingIP
	balancers   []loadbalancers.LoadBalancer
}

// probeCloud reads the way from the cluster's addresses to its servers.
func (e *collector) probeCloud(ctx context.Context) {
	if e.cloudErr != nil {
		e.note(e.cloudErr, areaServers, areaNetwork, areaConsoles)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, e.CloudTimeout())
	defer cancel()
	observed := e.input.Observed
	if observed != nil {
		e.inventory = inventory{
			ports: observed.Ports, groups: observed.FilteringGroups(), balancers: observed.LoadBalancers,
			floatingIPs: slices.Concat(observed.FloatingIPs, observed.OtherFloatingIPs),
		}
	} else {
		e.note(e.readProject(ctx), areaServers, areaNetwork)
	}
	if len(e.paths) == 0 && observed == nil {
		e.note(errors.New("the cluster's endpoint is not known"), areaNetwork)
	}
	var traces errgroup.Group
	for _, p := range e.paths {
		traces.Go(func() error { return e.trace(ctx, p) })
	}
	e.note(traces.Wait(), areaNetwork)
}

func (e *collector) readProject(ctx context.Context) error {
	if err := e.session.Require(openstack.Compute, openstack.Network); err != nil {
		return err
	}
	s, neutron, project := &e.inventory, e.session.Network, e.session.ProjectID
	var reads errgroup.Group
	reads.Go(func() (err error) {
		s.servers, err = infra.ListServers(ctx, e.session, "")
		return err
	})
	reads.Go(func() (err error) {
		s.ports, err = openstack.List(ctx, ports.List(neutron, ports.ListOpts{ProjectID: project}), ports.ExtractPorts)
		return err
	})
	reads.Go(func() (err error) {
		s.groups, err = openstack.List(ctx, groups.List(neutron, groups.ListOpts{ProjectID: project}), groups.ExtractGroups)
		return err
	})
	reads.Go(func() (err error) {
		s.floatingIPs, err = openstack.List(ctx, floatingips.List(neutron, floatingips.ListOpts{ProjectID: project}), floatingips.ExtractFloatingIPs)
		if openstack.IsNotFound(err) { // A Neutron without routers has no such path.
			return nil
		}
		return err
	})
	if octavia := e.session.LoadBalancer; octavia != nil {
		reads.Go(func() (err error) {
			s.balancers, err = openstack.List(ctx, loadbalancers.List(octavia, loadbalancers.ListOpts{ProjectID: project}), loadbalancers.ExtractLoadBalancers)
			e.note(err, areaNetwork)
			return nil
		})
	}
	return reads.Wait()
}

// portAt returns the port with that address. Without a subnet the address must be
// unique, as private networks repeat them.
func (s *inventory) portAt(address, subnetID string) *ports.Port {
	if ip := pick.First(s.floatingIPs, func(ip floatingips.FloatingIP) bool { return ip.FloatingIP == address }); ip != nil {
		return pick.First(s.ports, func(port ports.Port) bool { return port.ID == ip.PortID })
	}
	found := xslices.Filter(s.ports, func(port ports.Port) bool {
		return slices.ContainsFunc(port.FixedIPs, func(ip ports.IP) bool { return ip.IPAddress == address && cmp.Or(subnetID, ip.SubnetID) == ip.SubnetID })
	})
	if len(found) != 1 {
		return nil
	}
	return &found[0]
}

// knownMachines returns the servers behind the endpoint, and the machines that the user named.
func (e *collector) knownMachines() []cluster.Node {
	var nodes []cluster.Node
	for _, server := range e.inventory.servers {
		var behind, controlPlane bool
		for _, p := range e.paths {
			if slices.ContainsFunc(p.backends, func(port *ports.Port) bool { return port.DeviceID == server.ID }) {
				behind = true
				controlPlane = controlPlane || p.kubernetes
			}
		}
		if behind || slices.ContainsFunc(e.input.Nodes, func(name string) bool { return e.inventory.names(name, server) }) {
			node := cluster.Found(server.Name, e.inventory.addressOf(server), &server)
			node.ControlPlane = controlPlane
			nodes = append(nodes, node)
		}
	}
	for _, name := range e.input.Nodes {
		switch {
		case slices.ContainsFunc(e.inventory.servers, func(server infra.Server) bool { return e.inventory.names(name, server) }):
		case isAddress(name):
			nodes = append(nodes, cluster.Found(name, name, nil))
		default:
			e.note(fmt.Errorf("no server %q was found", name), areaServers)
		}
	}
	return nodes
}

// names reports whether text is the server's name, ID or address.
func (s *inventory) names(text string, server infra.Server) bool {
	port := s.portAt(text, "")
	return server.Name == text || server.ID == text || port != nil && port.DeviceID == server.ID
}

// addressOf returns the server's first fixed address, or "".
func (s *inventory) addressOf(server infra.Server) string {
	if port := pick.First(s.ports, func(port ports.Port) bool { return port.DeviceID == server.ID && len(port.FixedIPs) > 0 }); port != nil {
		return port.FixedIPs[0].IPAddress
	}
	return ""
}
