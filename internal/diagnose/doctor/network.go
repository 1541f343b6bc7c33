package doctor

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog/firewall"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// analyzeBalancers names what Octavia itself calls wrong with the endpoint.
func (a *analysis) analyzeBalancers() {
	for _, lb := range a.inventory.balancers {
		if a.Spec == nil && !slices.ContainsFunc(a.paths, func(p *apiPath) bool { return p.balancer != nil && p.balancer.ID == lb.ID }) {
			continue
		}
		subject, status := "load balancer "+lb.Name, fmt.Sprintf("Octavia: %s is %s, %s", lb.ID, lb.ProvisioningStatus, lb.OperatingStatus)
		switch {
		case lb.ProvisioningStatus == "ERROR":
			a.cut(finding(api.LoadBalancerError, subject, "Octavia has put it into ERROR",
				a.either("Run `kubectl openstack-talos up`, which replaces it.", "Make it anew on the same address.")+
					" Only the cloud's operator can read why it failed.", status))
		case strings.HasPrefix(lb.ProvisioningStatus, "PENDING_"):
			a.add(finding(api.LoadBalancerPending, subject, "Octavia has not finished its work on it",
				"A few minutes are usual. After that, only the cloud's operator can free it.", status))
			a.pathCut = a.pathCut || lb.ProvisioningStatus != "PENDING_UPDATE"
		}
	}
}

// broken says what keeps a load balancer from passing the path's port on, or "".
func (p *apiPath) broken() string {
	switch {
	case p.balancer == nil || !p.traced:
		return ""
	case !p.balancer.AdminStateUp:
		return "it is disabled"
	case p.listener == nil || !p.listener.AdminStateUp:
		return fmt.Sprintf("it has no enabled listener on port %d", p.port)
	case p.listener.ProvisioningStatus == "ERROR":
		return fmt.Sprintf("its listener on port %d is in ERROR", p.port)
	case len(p.members) == 0:
		return fmt.Sprintf("it has no members for port %d", p.port)
	}
	return ""
}

// analyzeInventory stands in for the plan on a cluster built elsewhere, and names only what is sure to be wrong.
func (a *analysis) analyzeInventory() {
	for _, p := range a.paths {
		switch {
		case p.floating != nil && p.floating.PortID == "":
			a.cut(finding(api.FloatingIPDetached, "floating IP "+p.floating.FloatingIP, "it is not attached to any port",
				"Attach it with `openstack floating ip set --port PORT "+p.floating.FloatingIP+"`."))
		case p.router != nil && !p.router.AdminStateUp:
			a.cut(finding(api.NoRoute, "router "+p.router.Name, "it is disabled", "Run `openstack router set --enable "+p.router.ID+"`."))
			a.noEgress = true
		case p.broken() != "" && !a.has(api.LoadBalancerError, api.LoadBalancerPending):
			a.cut(finding(api.LoadBalancerBroken, "load balancer "+p.balancer.Name, p.broken(), "See `openstack loadbalancer status show "+p.balancer.ID+"`."))
		}
	}
	for _, node := range a.byName() {
		// A node may be reached past its groups, as through KubeSpan or a VPN.
		if port := a.inventory.portAt(node.Address, ""); port != nil && !looksHealthy(node) {
			a.analyzePorts(node, port)
		}
	}
}

// analyzePorts finds the TCP ports that a node must offer, and that no rule of its security groups covers.
func (a *analysis) analyzePorts(node *cluster.Node, port *ports.Port) {
	needed, controlPlanes := []int{firewall.PortTalos}, len(a.controlPlanes())
	for _, p := range a.paths {
		if p.kubernetes && node.ControlPlane {
			needed = append(needed, p.backendPort())
		}
	}
	if node.ControlPlane && controlPlanes < len(a.Nodes) {
		needed = append(needed, firewall.PortTrustd)
	}
	if node.ControlPlane && controlPlanes > 1 {
		needed = append(needed, firewall.PortEtcdClient, firewall.PortEtcdPeer)
	}
	for _, number := range needed {
		if _, covered := a.inventory.admitted(port, number); !covered {
			a.etcdCut = a.etcdCut || number == firewall.PortEtcdPeer
			a.cut(finding(api.PortClosed, node.Name, fmt.Sprintf("no rule of its security groups admits TCP port %d", number),
				fmt.Sprintf("Run `openstack security group rule create --protocol tcp --dst-port %d --remote-ip CIDR %s`.", number, port.SecurityGroups[0])))
		}
	}
}

// analyzeCaller blames the allow-list for connections that vanish on a path with nothing else wrong.
func (a *analysis) analyzeCaller() {
	if a.pathCut {
		return
	}
	// Without a proxy in front, a control plane that is down drops connections just the same.
	alive := slices.ContainsFunc(a.controlPlanes(), func(node *cluster.Node) bool { return strings.Contains(a.consoles[node.Name], talosPrefix) })
	for _, p := range a.paths {
		ranges, where := a.allowList(p)
		listed := slices.ContainsFunc(ranges, func(text string) bool {
			prefix, err := netip.ParsePrefix(text)
			return err == nil && prefix.Contains(p.source)
		})
		to, _ := netip.ParseAddr(p.host)
		if !p.dropped || where == "" || listed && (p.exact || to.IsPrivate()) || !p.exact && !p.proxied() && !alive {
			continue
		}
		cause := "this machine's public address is probably outside the allow-list"
		if p.exact {
			cause = fmt.Sprintf("this machine's address, %s, is outside the allow-list", p.source)
		}
		a.cut(finding(api.CallerNotAllowed, "endpoint "+p.host, cause,
			a.either("Add your address to endpoint.allow and run `kubectl openstack-talos up`", "Add your address to "+where)+
				", or connect from an allowed network.",
			fmt.Sprintf("port %d does not answer, and is open only to %s in %s", p.port, cmp.Or(problem.List(ranges), "other servers"), where)))
	}
}
