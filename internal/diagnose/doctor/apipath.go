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

	"github.com/openstack-talos/openstack-talos/internal/base/dial"
	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/talos"
)

// apiPath is an address at which this machine reaches an API, and what lies behind it in the cloud.
type apiPath struct {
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

func (p *apiPath) String() string { return net.JoinHostPort(p.host, strconv.Itoa(p.port)) }

// proxied reports whether a load balancer answers connections itself, whatever its members do.
func (p *apiPath) proxied() bool { return p.balancer != nil && p.balancer.Provider != "ovn" }

func isAddress(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil
}

// apiPaths returns a path for the URL of the Kubernetes API, which may be "", and for each endpoint of Talos.
func apiPaths(kubeHost string, talosEndpoints []string) (paths []*apiPath) {
	add := func(address string, usualPort int, kubernetes bool) {
		host, port, err := net.SplitHostPort(address)
		if err != nil {
			host = strings.Trim(address, "[]")
		}
		number, _ := strconv.Atoi(port)
		paths = append(paths, &apiPath{host: host, port: cmp.Or(number, usualPort), kubernetes: kubernetes})
	}
	if server, err := url.Parse(kubeHost); err == nil && server.Host != "" {
		add(server.Host, 443, true)
	}
	for _, endpoint := range talosEndpoints {
		add(strings.TrimPrefix(endpoint, "https://"), talos.Port, false)
	}
	return paths
}

// viaProxy reports whether connections do not leave from this machine's own address.
func (e *collector) viaProxy() bool {
	file := e.target.Spec
	return file != nil && file.Endpoint.SOCKS5 != "" || e.kube != nil && e.kube.Config.Proxy != nil
}

// probeTCP tells a connection that is dropped from one that is refused.
func (e *collector) probeTCP(ctx context.Context, p *apiPath) {
	ctx, cancel := context.WithTimeout(ctx, e.timeout())
	defer cancel()
	conn, err := e.target.Dial(ctx, "tcp", p.String())
	if err == nil {
		_ = conn.Close()
		return
	}
	failure, ok := errors.AsType[net.Error](err)
	p.dropped = ok && failure.Timeout()
	to, err := netip.ParseAddrPort(p.String())
	if !p.dropped || e.viaProxy() || err != nil {
		return
	}
	// Connecting a UDP socket sends nothing, and shows which address the route would use.
	if route, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(to)); err == nil {
		if local, err := netip.ParseAddrPort(route.LocalAddr().String()); err == nil {
			p.source = local.Addr()
			p.exact = !dial.IsPrivate(p.source)
		}
		_ = route.Close()
	}
}

// trace follows the path's address through floating IP, router and load balancer to the servers' ports.
func (e *collector) trace(ctx context.Context, p *apiPath) (err error) {
	address := p.host
	if !isAddress(address) {
		found, err := net.DefaultResolver.LookupNetIP(ctx, "ip4", address)
		if err != nil {
			return err
		}
		address = found[0].Unmap().String()
	}
	s, port := &e.inventory, e.inventory.portAt(address, "")
	p.floating = pick.First(s.floatingIPs, func(ip floatingips.FloatingIP) bool { return ip.FloatingIP == address })
	if p.floating != nil && p.floating.RouterID != "" {
		// The router may be another project's.
		if router, err := routers.Get(ctx, e.session.Network, p.floating.RouterID).Extract(); err == nil {
			p.router = router
		} else if !openstack.IsNotFound(err) && !openstack.IsForbidden(err) {
			return err
		}
	}
	p.balancer = pick.First(s.balancers, func(lb loadbalancers.LoadBalancer) bool {
		return p.floating != nil && lb.VipPortID == p.floating.PortID || port != nil && lb.VipPortID == port.ID
	})
	switch {
	case p.balancer != nil:
		err = e.traceBalancer(ctx, p)
	case port != nil && port.DeviceID != "":
		p.backends = []*ports.Port{port}
	case port != nil && len(port.FixedIPs) > 0: // It reserves an address that the control planes share.
		for i, holder := range s.ports {
			if holder.NetworkID == port.NetworkID && slices.ContainsFunc(holder.AllowedAddressPairs, func(pair ports.AddressPair) bool {
				return strings.TrimSuffix(pair.IPAddress, "/32") == port.FixedIPs[0].IPAddress
			}) {
				p.backends = append(p.backends, &s.ports[i])
			}
		}
	case p.floating == nil && e.target.Spec == nil:
		return fmt.Errorf("%s is no address of the project %s", p.host, e.session.ProjectName)
	}
	p.traced = err == nil
	return err
}

func (e *collector) traceBalancer(ctx context.Context, p *apiPath) error {
	octavia := e.session.LoadBalancer
	all, err := openstack.List(ctx, listeners.List(octavia, listeners.ListOpts{LoadbalancerID: p.balancer.ID}), listeners.ExtractListeners)
	if err != nil {
		return err
	}
	p.listener = pick.First(all, func(l listeners.Listener) bool {
		// Octavia drops the filters after the first page.
		return l.ProtocolPort == p.port && slices.Contains(l.Loadbalancers, listeners.LoadBalancerID{ID: p.balancer.ID})
	})
	if p.listener == nil || p.listener.DefaultPoolID == "" {
		return nil
	}
	p.members, err = openstack.List(ctx, pools.ListMembers(octavia, p.listener.DefaultPoolID, nil), pools.ExtractMembers)
	for _, member := range p.members {
		if port := e.inventory.portAt(member.Address, member.SubnetID); port != nil {
			p.backends = append(p.backends, port)
		}
	}
	return err
}

// admitted returns the ranges from which a port's groups admit a TCP port, and
// whether any rule at all covers it. Where we cannot tell, it admits anyone.
func (s *inventory) admitted(port *ports.Port, number int) (ranges []string, covered bool) {
	const anyone = "0.0.0.0/0"
	if len(port.SecurityGroups) == 0 {
		return []string{anyone}, true
	}
	for _, id := range port.SecurityGroups {
		group := pick.First(s.groups, func(group groups.SecGroup) bool { return group.ID == id })
		if group == nil {
			return []string{anyone}, true
		}
		for _, rule := range group.Rules {
			if !openstack.RuleOpensTCP(rule, number) {
				continue
			}
			covered = true
			if rule.RemoteGroupID == "" && rule.EtherType != "IPv6" {
				ranges = append(ranges, cmp.Or(rule.RemoteIPPrefix, anyone))
			}
		}
	}
	return ranges, covered
}

// allowList returns who may use the path, and where that is set. It is "" if anyone may.
func (a *analysis) allowList(p *apiPath) (ranges []string, where string) {
	if !p.proxied() {
		for _, port := range p.backends {
			some, _ := a.inventory.admitted(port, p.backendPort())
			ranges, where = append(ranges, some...), "the security groups"
		}
	} else if p.listener != nil && len(p.listener.AllowedCIDRs) > 0 {
		ranges, where = p.listener.AllowedCIDRs, "the load balancer's listener"
	}
	if slices.Contains(ranges, "0.0.0.0/0") {
		return nil, ""
	}
	return pick.Distinct(ranges), where
}

func (p *apiPath) backendPort() int {
	if len(p.members) > 0 {
		return p.members[0].ProtocolPort
	}
	return p.port
}
