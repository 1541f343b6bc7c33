package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/pagination"
	"golang.org/x/sync/errgroup"

	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// inventory is the part of a project in which the cluster is looked for.
type inventory struct {
	servers     []infra.Server
	ports       []ports.Port
	groups      []groups.SecGroup
	floatingIPs []floatingips.FloatingIP
	balancers   []loadbalancers.LoadBalancer
}

// probeCloud finds the cluster's servers, and the way from its addresses to them.
func (e *collector) probeCloud(ctx context.Context) {
	if e.Cloud == nil {
		e.note(e.CloudErr, areaServers, areaNetwork, areaConsoles)
		e.addNamed()
		return
	}
	ctx, cancel := context.WithTimeout(ctx, e.CloudTimeout())
	defer cancel()
	if e.Own != nil {
		e.useObserved(e.Own.Observed)
	} else {
		e.note(e.readProject(ctx), areaServers, areaNetwork)
	}
	if len(e.paths) == 0 && e.Own == nil {
		e.note(errors.New("the cluster's endpoint is not known"), areaNetwork)
	}
	var traces errgroup.Group
	for _, p := range e.paths {
		traces.Go(func() error { return e.trace(ctx, p) })
	}
	e.note(traces.Wait(), areaNetwork)
	if e.Own == nil {
		for _, p := range e.paths {
			for _, port := range p.backends {
				if m := e.addServer(port.DeviceID); m != nil {
					m.controlPlane = m.controlPlane || p.kubernetes
				}
			}
		}
		e.addNamed()
	}
}

func (e *collector) useObserved(observed *infra.Observed) {
	e.inventory = inventory{observed.Servers, observed.Ports, observed.SecurityGroups, slices.Concat(observed.FloatingIPs, observed.OtherFloatingIPs()), observed.LoadBalancers}
	for _, server := range observed.Servers {
		e.machines = append(e.machines, &machine{
			name: server.NodeName(), address: observed.Address(server), server: &server, controlPlane: server.Pool() == spec.ControlPlanePool,
		})
	}
	slices.SortFunc(e.machines, func(a, b *machine) int { return cmp.Compare(a.name, b.name) })
	e.note(nil, areaServers)
}

func (e *collector) readProject(ctx context.Context) error {
	if err := e.Cloud.Require(openstack.Compute, openstack.Network); err != nil {
		return err
	}
	s, neutron, project := &e.inventory, e.Cloud.Network, e.Cloud.ProjectID
	var reads errgroup.Group
	reads.Go(func() (err error) {
		s.servers, err = openstack.List(ctx, servers.List(e.Cloud.Compute, nil), func(page pagination.Page) (all []infra.Server, err error) {
			err = servers.ExtractServersInto(page, &all)
			return all, err
		})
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
	if octavia := e.Cloud.LoadBalancer; octavia != nil {
		reads.Go(func() (err error) {
			s.balancers, err = openstack.List(ctx, loadbalancers.List(octavia, loadbalancers.ListOpts{ProjectID: project}), loadbalancers.ExtractLoadBalancers)
			e.note(err, areaNetwork)
			return nil
		})
	}
	return reads.Wait()
}

// find returns the first item that passes the test, or nil.
func find[T any](items []T, test func(T) bool) *T {
	if i := slices.IndexFunc(items, test); i >= 0 {
		return &items[i]
	}
	return nil
}

// portAt returns the port with that address. Without a subnet the address must be
// unique, as private networks repeat them.
func (s *inventory) portAt(address, subnetID string) *ports.Port {
	if ip := find(s.floatingIPs, func(ip floatingips.FloatingIP) bool { return ip.FloatingIP == address }); ip != nil {
		return find(s.ports, func(port ports.Port) bool { return port.ID == ip.PortID })
	}
	var found []*ports.Port
	for i, port := range s.ports {
		if slices.ContainsFunc(port.FixedIPs, func(ip ports.IP) bool { return ip.IPAddress == address && cmp.Or(subnetID, ip.SubnetID) == ip.SubnetID }) {
			found = append(found, &s.ports[i])
		}
	}
	if len(found) != 1 {
		return nil
	}
	return found[0]
}

// addServer returns the machine of a server, or nil if the project has no such server.
func (e *collector) addServer(id string) *machine {
	if known := find(e.machines, func(m *machine) bool { return m.server != nil && m.server.ID == id }); known != nil {
		return *known
	}
	server := find(e.inventory.servers, func(server infra.Server) bool { return server.ID == id })
	if server == nil {
		return nil
	}
	m := &machine{name: server.Name, server: server}
	if port := find(e.inventory.ports, func(port ports.Port) bool { return port.DeviceID == id && len(port.FixedIPs) > 0 }); port != nil {
		m.address = port.FixedIPs[0].IPAddress
	}
	e.machines = append(e.machines, m)
	return m
}

// addNamed adds the machines that the user named.
func (e *collector) addNamed() {
	for _, name := range e.Nodes {
		var m *machine
		for _, server := range e.inventory.servers {
			if port := e.inventory.portAt(name, ""); server.Name == name || server.ID == name || port != nil && port.DeviceID == server.ID {
				m = e.addServer(server.ID)
			}
		}
		switch {
		case m != nil:
		case isAddress(name):
			e.machines = append(e.machines, &machine{name: name, address: name})
		default:
			e.note(fmt.Errorf("no server %q was found", name), areaServers)
		}
	}
}

// joinNodes adds what Kubernetes knows to the machines.
func (e *collector) joinNodes() {
	for _, node := range e.cluster.nodes {
		m := e.addServer(node.serverID)
		if m == nil {
			known := find(e.machines, func(m *machine) bool { return m.name == node.name || m.server == nil && m.address == node.address })
			if known == nil {
				known = new(&machine{})
				e.machines = append(e.machines, *known)
			}
			m = *known
		}
		if m.name, m.ready, m.controlPlane = node.name, node.ready, m.controlPlane || node.controlPlane; !m.asked {
			m.address = cmp.Or(node.address, m.address)
		}
	}
	if len(e.machines) == 0 {
		for _, address := range e.Fallback {
			e.machines = append(e.machines, &machine{name: address, address: address})
		}
	}
	if e.Own == nil && !e.cluster.answered && len(e.Nodes) == 0 {
		e.note(errors.New("without Kubernetes, only those behind the endpoint are known; name others with --nodes"), areaServers)
	} else if e.Own == nil && slices.ContainsFunc(e.machines, func(m *machine) bool { return m.server == nil }) {
		e.note(errors.New("not every node has a server in this project"), areaServers)
	} else if e.Cloud != nil {
		e.note(nil, areaServers)
	}
}
