package infra

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog/firewall"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// shortIdleMilliseconds is the timeout of a listener below which users notice it.
const shortIdleMilliseconds = int(5 * time.Minute / time.Millisecond)

// front is what answers at the endpoint's address.
type front struct {
	backend Backend
	// fixed is its own address, and portID the port that has it, if there is one.
	fixed  netip.Addr
	portID string
	// servesTalos says that it passes on the Talos API, as far as the cloud tells.
	servesTalos bool
}

func (v *surveyor) controlPlanes() []FoundNode {
	return xslices.Filter(v.Nodes, func(node FoundNode) bool { return node.ControlPlane })
}

func (v *surveyor) findEndpoint(ctx context.Context) error {
	addresses := xslices.Filter(v.in.Endpoint, func(address netip.Addr) bool {
		return address.Is4() && (address.IsGlobalUnicast() || v.floatingIPAt(address) != nil)
	})
	addresses = slices.SortedFunc(slices.Values(addresses), netip.Addr.Compare)
	if len(addresses) == 0 && v.in.SharedIP.Is4() {
		addresses = []netip.Addr{v.in.SharedIP}
	}
	if len(addresses) == 0 {
		return problem.New("the endpoint in the machine configs has no IPv4 address that leads to the cluster from here").
			Next("If it is a DNS name, run `adopt` on a machine that resolves it.")
	}
	used := addresses[0]
	found, err := v.findFront(ctx, used, addresses)
	if err != nil {
		return err
	}
	v.Endpoint.Adopted, v.Endpoint.Backend, v.Endpoint.Mode = true, found.backend, spec.ModeDirect
	v.Addresses.Private, v.Addresses.Public = used, used
	if found.backend == BackendSharedIP {
		v.Addresses.Private = found.fixed
	}
	// A user who works from within the network goes on doing so.
	within := used == found.fixed && len(v.in.TalosEndpoints) > 0 && len(xslices.Filter(v.in.TalosEndpoints, v.Addresses.Subnet.Contains)) == len(v.in.TalosEndpoints)
	if ip := cmp.Or(v.floatingIPAt(used), v.floatingIPOn(found.portID)); ip != nil && found.backend != BackendExternal {
		v.adopt(tagFloatingIP, "floating IP", ip.FloatingIP, ip.ID, "the endpoint's address")
		if !within {
			v.Addresses.Public, _ = netip.ParseAddr(ip.FloatingIP)
			v.Network.External = v.networkName(ip.FloatingNetworkID)
			v.Endpoint.Mode = spec.ModeVIP
		}
	}
	if v.Endpoint.Floating() && found.backend == BackendLoadBalancer {
		v.Endpoint.Mode = spec.ModeLoadBalancer
	}
	v.record = append(v.record, tagPrivate+v.Addresses.Private.String(), tagPublic+v.Addresses.Public.String())
	v.findTalosPath(found)
	return nil
}

func (v *surveyor) floatingIPAt(address netip.Addr) *floatingips.FloatingIP {
	return pick.First(v.floatingIPs, func(ip floatingips.FloatingIP) bool { return ip.FloatingIP == address.String() })
}

// findFront follows an address of the endpoint through its floating IP, if it is one.
func (v *surveyor) findFront(ctx context.Context, address netip.Addr, all []netip.Addr) (front, error) {
	found := front{fixed: address}
	port := pick.First(v.ports, func(port ports.Port) bool { return addressOn(port, v.subnetID) == address.String() })
	if ip := v.floatingIPAt(address); ip != nil {
		found.fixed, _ = netip.ParseAddr(ip.FixedIP)
		found.portID = ip.PortID
	} else if port != nil {
		found.portID = port.ID
	}
	if found.fixed.IsValid() && found.fixed == v.in.SharedIP {
		found.backend = BackendSharedIP
		if reserved := pick.First(v.ports, func(port ports.Port) bool { return port.ID == found.portID && port.DeviceID == "" }); reserved != nil {
			v.adopt(tagPort, "port", cmp.Or(reserved.Name, found.fixed.String()), reserved.ID, "it reserves the address that the control planes share")
		} else if found.portID == "" {
			v.note("no port reserves the shared address %s, so Neutron may give it to a new node unless it lies outside the subnet's allocation pools", found.fixed)
		}
		return found, nil
	}
	if v.in.SharedIP.IsValid() {
		v.note("the control planes share the address %s, which is not the endpoint; the port of a new one may not use it", v.in.SharedIP)
	}
	if balanced, err := v.findBalancer(ctx, &found); balanced || err != nil {
		return found, err
	}
	leadsTo := func(node FoundNode) bool {
		return slices.ContainsFunc(all, func(address netip.Addr) bool {
			return slices.ContainsFunc(v.portsOf(node.ServerID), func(port ports.Port) bool {
				ip := v.floatingIPAt(address)
				return hasAddress(address)(port) || ip != nil && ip.PortID == port.ID
			})
		})
	}
	found.backend = BackendExternal
	if slices.ContainsFunc(v.controlPlanes(), leadsTo) {
		found.backend = BackendNode
	}
	var holders []string
	for i, node := range v.Nodes {
		if node.ControlPlane && (found.backend == BackendExternal || leadsTo(node)) {
			v.Nodes[i].holdsEndpoint, holders = true, append(holders, node.Name)
		}
	}
	what := "is a control plane's own address"
	if found.backend == BackendExternal {
		what = "is none of the project's load balancers, or one that this login may not read"
	}
	v.note("the endpoint %s %s. New control planes are not put behind it, and %s cannot be replaced", address, what, problem.List(holders))
	return found, nil
}

func (v *surveyor) findBalancer(ctx context.Context, found *front) (bool, error) {
	if v.LoadBalancer == nil {
		return false, nil
	}
	listed, err := v.listProjectLoadBalancers(ctx, "")
	if openstack.IsForbidden(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	for _, lb := range listed {
		if lb.VipPortID != found.portID && (found.portID != "" || lb.VipAddress != found.fixed.String()) {
			continue
		}
		inside, err := v.readBalancing(ctx, &lb)
		if err != nil {
			return false, err
		}
		// Private addresses repeat between networks.
		if lb.VipPortID == found.portID || slices.ContainsFunc(inside.members(), v.isControlPlane) {
			found.backend, found.portID = BackendLoadBalancer, lb.VipPortID
			found.servesTalos = v.sendsToControlPlanes(inside, firewall.PortTalos)
			return true, v.adoptBalancer(lb, inside)
		}
	}
	return false, nil
}

func (v *surveyor) isControlPlane(member pools.Member) bool {
	return slices.ContainsFunc(v.controlPlanes(), func(node FoundNode) bool { return node.Address == member.Address })
}

func (v *surveyor) sendsToControlPlanes(inside balancing, port int) bool {
	listener := inside.listenerOn(port)
	return listener != nil && slices.ContainsFunc(cmp.Or(inside.poolOf(*listener), &pools.Pool{}).Members, v.isControlPlane)
}

func (v *surveyor) adoptBalancer(lb loadbalancers.LoadBalancer, inside balancing) error {
	name := cmp.Or(lb.Name, lb.ID)
	switch {
	case !usable(lb):
		return problem.New("the endpoint's load balancer %s is in %s, so it takes no new members", name, lb.ProvisioningStatus).
			Next("Try `openstack loadbalancer failover %s`, or ask the cloud's operator.", lb.ID)
	case !v.sendsToControlPlanes(inside, firewall.PortKubernetes):
		return problem.New("the endpoint's load balancer %s does not pass port %d to the control planes' addresses in %s", name, firewall.PortKubernetes, v.Addresses.Subnet).
			Next("Give it a TCP listener on that port, with the control planes as members. Its other listeners may stay.")
	}
	v.Endpoint.Provider = lb.Provider
	v.adopt(tagBalancer, "load balancer", name, lb.ID, "the endpoint; only its members change, as control planes come and go")
	for _, port := range []int{firewall.PortKubernetes, firewall.PortTalos} {
		if listener := inside.listenerOn(port); listener != nil && lb.Provider != ProviderOVN {
			if idle := min(listener.TimeoutClientData, listener.TimeoutMemberData); idle > 0 && idle < shortIdleMilliseconds {
				v.note("the load balancer %s closes idle connections to port %d after %s, which cuts watches and logs; "+
					"`openstack loadbalancer listener set --timeout-client-data %d --timeout-member-data %[4]d %s` ends that",
					name, port, time.Duration(idle)*time.Millisecond, idleMilliseconds, listener.ID)
			}
		}
	}
	slices.SortFunc(inside.pools, func(a, b pools.Pool) int { return cmp.Compare(a.ID, b.ID) })
	for _, pool := range inside.pools {
		title := cmp.Or(pool.Name, pool.ID)
		member := pick.First(pool.Members, func(member pools.Member) bool {
			return v.isControlPlane(member) && slices.Contains([]int{firewall.PortKubernetes, firewall.PortTalos, firewall.PortTrustd}, member.ProtocolPort)
		})
		if member == nil {
			if len(pool.Members) > 0 {
				v.note("the members of the pool %s of the load balancer %s stay yours to change when nodes come and go", title, name)
			}
			continue
		}
		v.record = append(v.record, fmt.Sprintf("%s%s:%d", tagPool, pool.ID, member.ProtocolPort))
		if pool.MonitorID == "" {
			v.note("the pool %s of the load balancer %s has no health monitor, so some requests fail while a control plane reboots", title, name)
		}
		for _, node := range v.controlPlanes() {
			if !slices.ContainsFunc(pool.Members, func(member pools.Member) bool { return member.Address == node.Address }) {
				v.note("%s is not in the pool %s of the load balancer %s, and the next `up` adds it", node.Name, title, name)
			}
		}
	}
	v.record = append(v.record, recordOf(tagMember, xslices.Map(v.controlPlanes(), func(node FoundNode) string { return node.Address })...)...)
	return nil
}

// findTalosPath chooses the way that the user takes, or else the best that the cloud shows.
func (v *surveyor) findTalosPath(found front) {
	uses := func(address string) bool {
		return slices.ContainsFunc(v.in.TalosEndpoints, func(used netip.Addr) bool { return used.String() == address })
	}
	controlPlanes := v.controlPlanes()
	floating := xslices.Filter(controlPlanes, func(node FoundNode) bool { return node.FloatingIP != "" })
	usesEndpoint := uses(v.Addresses.Public.String()) && (found.servesTalos || found.backend != BackendLoadBalancer)
	switch {
	case usesEndpoint && found.servesTalos:
		v.Endpoint.talos = talosAtEndpoint
	case slices.ContainsFunc(controlPlanes, func(node FoundNode) bool { return uses(node.Address) }):
		v.Endpoint.talos = talosAtFixed
	case slices.ContainsFunc(floating, func(node FoundNode) bool { return uses(node.FloatingIP) }):
		v.Endpoint.talos = talosAtFloating
	case usesEndpoint || found.servesTalos:
		v.Endpoint.talos = talosAtEndpoint
	case len(floating) > 0:
		v.Endpoint.talos = talosAtFloating
	default:
		v.Endpoint.talos = talosAtFixed
		v.note("the talosconfig's endpoints are not the cloud's, as with a VPN. Commands reach Talos at the nodes' addresses in %s, "+
			"so route those, or set endpoint.socks5", v.Addresses.Subnet)
	}
	if v.Endpoint.talos == talosAtEndpoint && found.backend == BackendSharedIP {
		v.note("Talos is reached only at the shared address, which is down while etcd is, so a restore needs another way to the nodes")
	}
	if v.Endpoint.talos == talosAtFloating {
		v.Network.External = v.networkName(v.floatingIPOn(floating[0].port.ID).FloatingNetworkID)
	}
	v.noteEach("%s: %s", func(node FoundNode) []string {
		if node.FloatingIP == "" || node.holdsEndpoint {
			return nil
		}
		if node.ControlPlane && v.Endpoint.talos == talosAtFloating {
			return []string{"the floating IP is released with its node, and a new control plane gets another"}
		}
		return []string{"the floating IP is released with its node, and a new node gets none"}
	})
}

// TalosEndpoints returns what Observed.TalosAccess will give after the adoption.
func (s *Survey) TalosEndpoints() []string {
	l := &Layout{desired: &Desired{Endpoint: s.Endpoint}, addresses: s.Addresses}
	var controlPlanes []*Node
	for _, node := range s.Nodes {
		if node.ControlPlane {
			controlPlanes = append(controlPlanes, &Node{Address: node.Address, FloatingIP: node.FloatingIP})
		}
	}
	return l.TalosEndpoints(controlPlanes)
}
