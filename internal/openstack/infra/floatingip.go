package infra

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

var stepRemoveFloatingIPs = graph.NewKey("remove floating IPs")

func (p Project) listAllFloatingIPs(ctx context.Context) ([]floatingips.FloatingIP, error) {
	found, err := openstack.List(ctx, floatingips.List(p.Network, floatingips.ListOpts{ProjectID: p.ProjectID}), floatingips.ExtractFloatingIPs)
	// A Neutron without the router extension has no such path.
	return xslices.Filter(found, func(ip floatingips.FloatingIP) bool { return ip.ProjectID == p.ProjectID }), gone(err)
}

func (s *Observed) observeFloatingIPs(ctx context.Context) error {
	found, err := s.listAllFloatingIPs(ctx)
	for _, ip := range found {
		if s.owns(ip.Description, ip.ProjectID) {
			s.FloatingIPs = append(s.FloatingIPs, ip)
		} else {
			s.OtherFloatingIPs = append(s.OtherFloatingIPs, ip)
		}
	}
	return err
}

func (s *Observed) holds(address string) bool {
	return slices.ContainsFunc(slices.Concat(s.FloatingIPs, s.OtherFloatingIPs), func(ip floatingips.FloatingIP) bool { return ip.FloatingIP == address })
}

// PublicAddress returns the address at which the APIs are reached, or were last, or "".
func (s *Observed) PublicAddress() string {
	if adopted := s.tags().value(tagPublic); adopted != "" {
		return adopted
	}
	if endpoint, _ := s.Endpoint(); !endpoint.Floating() || len(s.Launched()) == 0 {
		return s.sharedMetadata(metaPublic)
	}
	// The servers' record is that of their birth, and the address may have moved since.
	for _, server := range s.Launched() {
		if address := server.metadata(metaPublic); s.holds(address) {
			return address
		}
	}
	for _, ip := range slices.Concat(s.FloatingIPs, s.OtherFloatingIPs) {
		onEndpoint := s.balancesOn(ip.PortID) || slices.ContainsFunc(s.Ports, func(p ports.Port) bool { return p.ID == ip.PortID && portRole(p) == roleAPI })
		if ip.PortID != "" && onEndpoint || ip.Description == s.Owner.With("role", roleAPI) {
			return ip.FloatingIP
		}
	}
	return s.sharedMetadata(metaPublic)
}

// floating is a floating IP and the port it belongs on.
type floating struct {
	name string
	// description is the mark of the address, and portID its port. Both are
	// known once the steps named beside them are done.
	description      func() string
	afterDescription graph.Key
	portID           *string
	afterPort        []graph.Key
	use              func(address string)
}

func (l *Layout) planEndpointFloatingIP() {
	if !l.desired.Endpoint.Floating() {
		return
	}
	api := floating{
		name: l.Owner.Name + "-api", description: func() string { return l.Owner.With("role", roleAPI) },
		afterDescription: stepStateGroup, portID: &l.vipPortID, afterPort: []graph.Key{stepVIP},
		use: func(address string) { l.addresses.Public, _ = netip.ParseAddr(address) },
	}
	if l.desired.Endpoint.Provider == ProviderOVN {
		// OVN wires up a floating IP only when it sees it attached to a load balancer that exists.
		api.afterPort = append(api.afterPort, stepLoadBalancer)
	}
	recorded := l.observed.PublicAddress()
	found := l.desired.FloatingIP
	if found == nil {
		found = l.findFloatingIP(api, recorded)
	} else if found.PortID != "" && found.PortID != l.vipPortID && !l.observed.ownsPort(found.PortID) && !l.observed.balancesOn(found.PortID) {
		l.refuse(problem.New("%s: %s is attached to the port %s",
			l.desired.Spec.Locate("endpoint.floatingIP"), found.FloatingIP, found.PortID).
			Next("Detach it, or name an address that is free."))
	}
	switch {
	case recorded == "" || found != nil && found.FloatingIP == recorded:
		l.planFloatingIP(api, found)
	case l.observed.holds(recorded):
		l.refuse(problem.New("%s: the endpoint is at %s", l.desired.Spec.Locate("endpoint.floatingIP"), recorded).
			Next("Undo the edit. To move the endpoint, release that address first; `up` then puts the new one into the certificates."))
	case l.running:
		l.warn("the endpoint's floating IP %s was released, so the cluster moves to another address, and its users need a new kubeconfig", recorded)
		l.planFloatingIP(api, found)
	default:
		l.refuse(problem.New("the endpoint's floating IP %s was released, and the nodes' certificates are made for it", recorded).
			Next("Have that address allocated to the project again and set endpoint.floatingIP to it, or remove the cluster with `down`."))
	}

}

// planNodeFloatingIPs gives each control plane an address of its own, if that is where Talos is reached.
func (l *Layout) planNodeFloatingIPs() {
	for _, node := range l.Nodes {
		if node.server.Adopted() {
			node.FloatingIP = node.server.FloatingIP()
			for _, ip := range l.floatingIPsOf(node) {
				l.claim(ip.ID)
			}
		}
		if node.server.Adopted() || !node.Pool.ControlPlane || l.desired.Endpoint.talosPath() != talosAtFloating {
			continue
		}
		own := floating{
			name: node.Name, description: func() string { return l.Owner.With("role", roleNode, "port", node.portID) },
			afterDescription: stepControlPlanePorts, portID: &node.portID,
			use: func(address string) { node.FloatingIP = address },
		}
		if found := l.findFloatingIP(own, node.server.metadata(metaFloatingIP)); found != nil || node.server == nil {
			l.planFloatingIP(own, found)
		} else {
			// A new address would not be in the node's certificate; the other control planes forward its calls.
			l.warn("the floating IP of %s was released, so its Talos API is reached through the other control planes", node.Name)
		}
	}
}

func (l *Layout) findFloatingIP(wanted floating, recorded string) *floatingips.FloatingIP {
	candidates := xslices.Filter(l.observed.FloatingIPs, func(ip floatingips.FloatingIP) bool {
		return ip.Description == wanted.description() && (recorded == "" || ip.FloatingIP == recorded)
	})
	return inUse(candidates, func(ip floatingips.FloatingIP) bool { return ip.PortID != "" })
}

// planFloatingIP allocates and attaches in two steps, as certificates need the
// address long before a router can carry its traffic.
func (l *Layout) planFloatingIP(wanted floating, found *floatingips.FloatingIP) {
	var id string
	l.holdFloatingIP(wanted, found, &id)
	if found != nil && found.PortID != "" && found.PortID == *wanted.portID {
		return
	}
	l.add(graph.Step{
		ID: stepEndpoint, Action: graph.Update, Resource: api.ResourceFloatingIPAssociation, Kind: "floating IP association",
		Lead: "route to", Name: wanted.name, Detail: "attaches the floating IP",
		After: append([]graph.Key{stepFloatingIPs, stepRouter, stepInterface}, wanted.afterPort...),
	}, func(ctx context.Context) error {
		return floatingips.Update(ctx, l.Network, id, floatingips.UpdateOpts{PortID: wanted.portID}).Err
	})
}

// holdFloatingIP claims the address that was found, or allocates one.
func (l *Layout) holdFloatingIP(wanted floating, found *floatingips.FloatingIP, id *string) {
	if found != nil {
		*id = l.claim(found.ID)
		wanted.use(found.FloatingIP)
		return
	}
	l.graph.Add(graph.Step{
		ID: stepFloatingIPs, Action: graph.Create, Resource: api.ResourceFloatingIP, Kind: "floating IP", Name: wanted.name, Detail: "on " + l.desired.External.Name,
		After: []graph.Key{wanted.afterDescription}, Needs: map[string]int{QuotaFloatingIPs: 1},
		Run: func(ctx context.Context, task *progress.Task) error {
			description := wanted.description()
			made, err := create(ctx, l, func(ctx context.Context) (*floatingips.FloatingIP, error) {
				return floatingips.Create(ctx, l.Network, floatingips.CreateOpts{Description: description, FloatingNetworkID: l.desired.External.ID}).Extract()
			}, finder(l.listAllFloatingIPs, func(ip floatingips.FloatingIP) bool { return ip.Description == description }))
			if err == nil {
				*id = l.claim(made.ID)
				wanted.use(made.FloatingIP)
				task.Result("%s", made.FloatingIP)
			}
			return err
		},
	})
}

func (c *changes) removeFloatingIPs() {
	for _, ip := range c.observed.FloatingIPs {
		if !c.claimed(ip.ID) {
			c.removeFloatingIP(ip, owner.Attribute(ip.Description, roleService))
		}
	}
}

// removeFloatingIP keeps the endpoint reachable until the Services' addresses are
// sorted out, and those until no CCM is left to replace them.
func (c *changes) removeFloatingIP(ip floatingips.FloatingIP, service string) {
	step := graph.Step{
		ID: stepRemoveFloatingIPs, Also: removal(ip.ID), Resource: api.ResourceFloatingIP, Kind: "floating IP", Name: ip.FloatingIP, After: []graph.Key{stepTakeOver},
	}
	noCCM := c.inTeardown(c.observed.AfterControlPlanes(), stepRemoveServers)
	if service != "" {
		step.Detail, step.After = "of the Service "+service, append(step.After, noCCM...)
	} else if c.teardown && c.observed.isIngress(ip) {
		step.Detail, step.After = "the ingress address", append(step.After, noCCM...)
	} else if port := owner.Attribute(ip.Description, "port"); c.teardown && port != "" {
		// A node that outlasts the run must stay reachable, and its certificate would lack a new address.
		step.After = append(step.After, c.observed.afterServers(func(server Server) bool { return server.metadata(metaPort) == port })...)
	}
	c.remove(step, func(ctx context.Context) error { return floatingips.Delete(ctx, c.Network, ip.ID).Err })
}

// The ingress address is only held here. The CCM attaches it to the Service that asks
// for it, and releases none that lacks its own description.
const roleIngress = "ingress"

func (s *Observed) isIngress(ip floatingips.FloatingIP) bool {
	return ip.Description == s.Owner.With("role", roleIngress)
}

// ingress picks among duplicates the same one every time, whatever the order of Neutron's list.
func (s *Observed) ingress() *floatingips.FloatingIP {
	held := xslices.Filter(s.FloatingIPs, s.isIngress)
	slices.SortFunc(held, func(a, b floatingips.FloatingIP) int { return strings.Compare(a.ID, b.ID) })
	return inUse(held, func(ip floatingips.FloatingIP) bool { return ip.PortID != "" })
}

// IngressAddress returns the reserved ingress address, or "".
func (s *Observed) IngressAddress() string {
	if ip := s.ingress(); ip != nil {
		return ip.FloatingIP
	}
	return ""
}

// IngressAddress may be called once the steps of AfterAddresses are done.
func (l *Layout) IngressAddress() string { return l.ingressAddress }

func (l *Layout) planIngress() {
	found := l.observed.ingress()
	switch wanted := l.desired.Spec.Ingress.ReserveAddress; {
	case wanted && !l.desired.Endpoint.Floating():
		l.refuse(problem.New("%s: this cluster is reached without floating IPs, so none can be reserved",
			l.desired.Spec.Locate("ingress.reserveAddress")).
			Next("Remove the field. A Service's load balancer then has an address on the nodes' network."))
	case wanted:
		l.holdFloatingIP(floating{
			name: l.Owner.Name + "-ingress", description: func() string { return l.Owner.With("role", roleIngress) },
			afterDescription: stepStateGroup, use: func(address string) { l.ingressAddress = address },
		}, found, new(string))
	case found != nil:
		l.claim(found.ID)
		l.remove(graph.Step{Resource: api.ResourceFloatingIP, Kind: "floating IP", Name: found.FloatingIP, Detail: "the ingress address, which cannot be had back", Disruptive: true},
			func(ctx context.Context) error { return floatingips.Delete(ctx, l.Network, found.ID).Err })
	}
}
