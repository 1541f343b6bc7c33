package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/routers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"

	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/talos"
)

// gate is an address at which this machine reaches an API, and what lies behind it in the cloud.
type gate struct {
	host       string
	port       int
	kubernetes bool

	// dropped says that a connection got no answer at all, as from a firewall.
	dropped bool
	// source is this machine's address, and exact says that no NAT should change it.
	source netip.Addr
	exact  bool

	floating *floatingips.FloatingIP
	router   *routers.Router
	balancer *loadbalancers.LoadBalancer
	listener *listeners.Listener
	members  []pools.Member
	backends []*ports.Port
	// traced says that the fields above are complete.
	traced bool
}

func (g *gate) String() string { return net.JoinHostPort(g.host, strconv.Itoa(g.port)) }

// proxied reports whether a load balancer answers connections itself, whatever its members do.
func (g *gate) proxied() bool { return g.balancer != nil && g.balancer.Provider != "ovn" }

func isAddress(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil
}

func gatesOf(target Target) (gates []*gate) {
	add := func(address string, usualPort int, kubernetes bool) {
		host, port, err := net.SplitHostPort(address)
		if err != nil {
			host = strings.Trim(address, "[]")
		}
		number, _ := strconv.Atoi(port)
		gates = append(gates, &gate{host: host, port: cmp.Or(number, usualPort), kubernetes: kubernetes})
	}
	if target.Kube != nil {
		if server, err := url.Parse(target.Kube.Config.Host); err == nil && server.Host != "" {
			add(server.Host, 443, true)
		}
	}
	for _, endpoint := range target.TalosEndpoints {
		add(strings.TrimPrefix(endpoint, "https://"), talos.Port, false)
	}
	return gates
}

func (e *collector) knock(ctx context.Context, g *gate) {
	ctx, cancel := context.WithTimeout(ctx, e.timeout())
	defer cancel()
	conn, err := e.Dial(ctx, "tcp", g.String())
	if err == nil {
		_ = conn.Close()
		return
	}
	failure, ok := errors.AsType[net.Error](err)
	g.dropped = ok && failure.Timeout()
	to, err := netip.ParseAddrPort(g.String())
	if !g.dropped || e.Proxied || err != nil {
		return
	}
	// Connecting a UDP socket sends nothing, and shows which address the route would use.
	if route, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(to)); err == nil {
		if local, err := netip.ParseAddrPort(route.LocalAddr().String()); err == nil {
			g.source = local.Addr()
			g.exact = !g.source.IsPrivate() && !netip.MustParsePrefix("100.64.0.0/10").Contains(g.source)
		}
		_ = route.Close()
	}
}

// trace follows the gate's address through floating IP, router and load balancer to the servers' ports.
func (e *collector) trace(ctx context.Context, g *gate) (err error) {
	address := g.host
	if !isAddress(address) {
		found, err := net.DefaultResolver.LookupNetIP(ctx, "ip4", address)
		if err != nil {
			return err
		}
		address = found[0].Unmap().String()
	}
	s, port := &e.site, e.site.portAt(address, "")
	g.floating = find(s.floatingIPs, func(ip floatingips.FloatingIP) bool { return ip.FloatingIP == address })
	if g.floating != nil && g.floating.RouterID != "" {
		// The router may be another project's.
		if router, err := routers.Get(ctx, e.Cloud.Network, g.floating.RouterID).Extract(); err == nil {
			g.router = router
		} else if !openstack.IsNotFound(err) && !openstack.IsForbidden(err) {
			return err
		}
	}
	g.balancer = find(s.balancers, func(lb loadbalancers.LoadBalancer) bool {
		return g.floating != nil && lb.VipPortID == g.floating.PortID || port != nil && lb.VipPortID == port.ID
	})
	switch {
	case g.balancer != nil:
		err = e.traceBalancer(ctx, g)
	case port != nil && port.DeviceID != "":
		g.backends = []*ports.Port{port}
	case port != nil && len(port.FixedIPs) > 0: // It reserves an address that the control planes share.
		for i, holder := range s.ports {
			if holder.NetworkID == port.NetworkID && slices.ContainsFunc(holder.AllowedAddressPairs, func(pair ports.AddressPair) bool {
				return strings.TrimSuffix(pair.IPAddress, "/32") == port.FixedIPs[0].IPAddress
			}) {
				g.backends = append(g.backends, &s.ports[i])
			}
		}
	case g.floating == nil && e.Own == nil:
		return fmt.Errorf("%s is no address of the project %s", g.host, e.Cloud.ProjectName)
	}
	g.traced = err == nil
	return err
}

func (e *collector) traceBalancer(ctx context.Context, g *gate) error {
	octavia := e.Cloud.LoadBalancer
	all, err := openstack.List(ctx, listeners.List(octavia, listeners.ListOpts{LoadbalancerID: g.balancer.ID}), listeners.ExtractListeners)
	if err != nil {
		return err
	}
	g.listener = find(all, func(l listeners.Listener) bool {
		// Octavia drops the filters after the first page.
		return l.ProtocolPort == g.port && slices.Contains(l.Loadbalancers, listeners.LoadBalancerID{ID: g.balancer.ID})
	})
	if g.listener == nil || g.listener.DefaultPoolID == "" {
		return nil
	}
	g.members, err = openstack.List(ctx, pools.ListMembers(octavia, g.listener.DefaultPoolID, nil), pools.ExtractMembers)
	for _, member := range g.members {
		if port := e.site.portAt(member.Address, member.SubnetID); port != nil {
			g.backends = append(g.backends, port)
		}
	}
	return err
}

// admitted returns the ranges from which a port's groups admit a TCP port, and
// whether any rule at all covers it. Where we cannot tell, it admits anyone.
func (s *site) admitted(port *ports.Port, number int) (ranges []string, covered bool) {
	const anyone = "0.0.0.0/0"
	if len(port.SecurityGroups) == 0 {
		return []string{anyone}, true
	}
	for _, id := range port.SecurityGroups {
		group := find(s.groups, func(group groups.SecGroup) bool { return group.ID == id })
		if group == nil {
			return []string{anyone}, true
		}
		for _, rule := range group.Rules {
			if rule.Direction != "ingress" || !slices.Contains([]string{"", "any", "0", "tcp", "6"}, rule.Protocol) ||
				rule.PortRangeMax != 0 && (number < rule.PortRangeMin || number > rule.PortRangeMax) {
				continue
			}
			if covered = true; rule.RemoteGroupID == "" && rule.EtherType != "IPv6" {
				ranges = append(ranges, cmp.Or(rule.RemoteIPPrefix, anyone))
			}
		}
	}
	return ranges, covered
}

// allowList returns who may pass the gate, and where that is set. It is "" if anyone may.
func (e *collector) allowList(g *gate) (ranges []string, where string) {
	if g.proxied() {
		if g.listener != nil && len(g.listener.AllowedCIDRs) > 0 {
			ranges, where = g.listener.AllowedCIDRs, "the load balancer's listener"
		}
	} else {
		for _, port := range g.backends {
			some, _ := e.site.admitted(port, g.backendPort())
			ranges, where = append(ranges, some...), "the security groups"
		}
	}
	if slices.Contains(ranges, "0.0.0.0/0") {
		return nil, ""
	}
	return slices.Compact(slices.Sorted(slices.Values(ranges))), where
}

func (g *gate) backendPort() int {
	if len(g.members) > 0 {
		return g.members[0].ProtocolPort
	}
	return g.port
}
