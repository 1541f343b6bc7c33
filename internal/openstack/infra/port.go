package infra

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// A node's own port has no role.
const (
	roleAPI   = "api"
	roleExtra = "extra"
	// attributeScaled is in the mark of a scaled node's ports.
	attributeScaled = "scaled"

	// portsPerCall keeps a bulk call to some seconds, and lets the first servers start early.
	portsPerCall = 25
)

var stepRemovePorts = graph.NewKey("remove ports")

func portRole(port ports.Port) string { return owner.Attribute(port.Description, "role") }

// portMark is the description of a port with that role.
func (p Project) portMark(role string, scaled bool) string {
	var attributes []string
	if role != "" {
		attributes = []string{"role", role}
	}
	if scaled {
		attributes = append(attributes, attributeScaled, "true")
	}
	return p.Owner.With(attributes...)
}

func addressOn(port ports.Port, subnetID string) string {
	for _, ip := range port.FixedIPs {
		if ip.SubnetID == subnetID {
			return ip.IPAddress
		}
	}
	return ""
}

// ipv4Of skips the address that Neutron adds by itself on a network with SLAAC, and may list first.
func ipv4Of(port ports.Port) ports.IP {
	for _, ip := range port.FixedIPs {
		if !strings.Contains(ip.IPAddress, ":") {
			return ip
		}
	}
	return ports.IP{}
}

// portQuery lists ports by filters that may have several values, of which any matches.
type portQuery url.Values

func (q portQuery) ToPortListQuery() (string, error) { return "?" + url.Values(q).Encode(), nil }

func (p Project) queryPorts(ctx context.Context, query portQuery) ([]ports.Port, error) {
	return openstack.List(ctx, ports.List(p.Network, query), ports.ExtractPorts)
}

// ownPorts returns the cluster's ports among those of a query.
func (p Project) ownPorts(ctx context.Context, query portQuery) ([]ports.Port, error) {
	found, err := p.queryPorts(ctx, query)
	found = xslices.Filter(found, func(port ports.Port) bool { return p.owns(port.Description, port.ProjectID) })
	slices.SortFunc(found, comparePorts)
	return found, err
}

// ownPort returns a port, or nil if it is gone or is not the cluster's.
func (p Project) ownPort(ctx context.Context, id string) (*ports.Port, error) {
	port, err := ports.Get(ctx, p.Network, id).Extract()
	if err != nil || !p.owns(port.Description, cmp.Or(port.ProjectID, port.TenantID)) {
		return nil, gone(err)
	}
	return port, nil
}

func (p Project) listPorts(ctx context.Context) ([]ports.Port, error) {
	return p.ownPorts(ctx, portQuery{"description": {
		p.portMark("", false), p.portMark(roleAPI, false), p.portMark(roleExtra, false), p.portMark("", true), p.portMark(roleExtra, true),
	}})
}

func (p Project) portsNamed(ctx context.Context, names ...string) ([]ports.Port, error) {
	found, err := p.ownPorts(ctx, portQuery{"name": pick.Distinct(names)})
	return xslices.Filter(found, func(port ports.Port) bool { return slices.Contains(names, port.Name) }), err
}

func comparePorts(a, b ports.Port) int { return strings.Compare(a.Name+a.ID, b.Name+b.ID) }

// observeUnlistedPorts asks for each server's port that the list lacks.
// A list can lag, and the server would then seem to have lost its port.
func (s *Observed) observeUnlistedPorts(ctx context.Context) error {
	for _, server := range s.Launched() {
		if s.forRemoval || server.metadata(metaPort) == "" || s.portOf(&server) != nil {
			continue
		}
		port, err := s.ownPort(ctx, server.metadata(metaPort))
		if err != nil {
			return err
		}
		if port != nil {
			s.Ports = append(s.Ports, *port)
		}
	}
	slices.SortFunc(s.Ports, comparePorts)
	return nil
}

// planVIP reserves the endpoint's private address on a port of its own, so that
// it outlives whatever answers there.
func (l *Layout) planVIP() {
	// The nodes' configs hold the address, so only the same one will do.
	recorded := l.observed.sharedMetadata(metaPrivate)
	l.addresses.Private, _ = netip.ParseAddr(recorded)
	if endpoint := l.desired.Endpoint; endpoint.Backend == BackendNode || endpoint.Provider == ProviderOVN {
		return
	}
	use := func(port ports.Port) (err error) {
		l.vipPortID = l.claim(port.ID)
		l.addresses.Private, err = netip.ParseAddr(addressOn(port, l.SubnetID))
		return err
	}
	candidates := xslices.Filter(l.observed.Ports, func(port ports.Port) bool {
		address := addressOn(port, l.SubnetID)
		return portRole(port) == roleAPI && address != "" && (recorded == "" || address == recorded)
	})
	found := inUse(candidates, func(port ports.Port) bool { return l.observed.balancesOn(port.ID) })
	if found != nil && use(*found) == nil {
		return
	}
	name := l.Owner.Name + "-api"
	l.graph.Add(graph.Step{
		ID: stepVIP, Action: graph.Create, Resource: api.ResourcePort, Name: name, Detail: "the endpoint's private address",
		After: []graph.Key{stepStateGroup, stepSubnet}, Needs: map[string]int{QuotaPorts: 1},
		Run: func(ctx context.Context, task *progress.Task) error {
			made, err := l.createPorts(ctx, []ports.CreateOpts{{
				Name: name, Description: l.portMark(roleAPI, false), NetworkID: l.networkID,
				FixedIPs: []ports.IP{{SubnetID: l.SubnetID, IPAddress: recorded}}, SecurityGroups: &[]string{},
			}})
			if err != nil {
				return err
			}
			task.Result("%s", addressOn(made[0], l.SubnetID))
			return use(made[0])
		},
	})
}

// wantedPorts describes a node's ports. The first is on the nodes' subnet.
func (l *Layout) wantedPorts(node *Node) []ports.CreateOpts {
	wanted := l.nodePorts(l.nics(node.Pool), node.Name, node.Zone, false)
	if l.holdsSharedIP(node.Pool) {
		wanted[0].AllowedAddressPairs = []ports.AddressPair{{IPAddress: l.addresses.Private.String()}}
	}
	return wanted
}

func (l *Layout) holdsSharedIP(pool *Pool) bool {
	return pool.ControlPlane && l.desired.Endpoint.Backend == BackendSharedIP && (l.desired.Existing == nil || !l.desired.Existing.Unfiltered)
}

// portStep is the ID of the steps that get the node's ports ready.
func (l *Layout) portStep(node *Node) graph.Key {
	if node.Pool.ControlPlane {
		return stepControlPlanePorts
	}
	return graph.NewKey("worker ports").For(strconv.Itoa(slices.Index(l.Nodes, node) / portsPerCall))
}

func (l *Layout) planPorts() {
	batches, order := map[graph.Key][]*Node{}, []graph.Key{}
	for _, node := range l.Nodes {
		node.extraPortIDs = make([]string, len(node.Pool.Networks))
		lacking := node.port == nil
		for i, network := range node.Pool.Networks {
			extra := pick.First(l.observed.Ports, func(p ports.Port) bool {
				return portRole(p) == roleExtra && p.Name == node.Name && p.NetworkID == network.ID && (p.DeviceID == "" || l.observed.ownsServer(p.DeviceID))
			})
			if extra != nil && (node.server == nil || extra.DeviceID == "") {
				node.extraPortIDs[i] = l.claim(extra.ID)
			}
			lacking = lacking || extra == nil
		}
		if node.port != nil {
			l.setPort(node, *node.port)
			l.planPortUpdate(node)
		}
		if id := l.portStep(node); lacking && node.server == nil {
			if batches[id] == nil {
				order = append(order, id)
			}
			batches[id] = append(batches[id], node)
		}
	}
	if private := l.addresses.Private; l.desired.Endpoint.Backend == BackendNode && !l.desired.Endpoint.Adopted && private.IsValid() &&
		!slices.ContainsFunc(slices.Concat(l.Nodes, l.Leaving), func(n *Node) bool { return n.Address == private.String() }) {
		l.refuse(problem.New("the port with the endpoint's address, %s, was deleted", private).
			Next("The nodes know no other. Remove the cluster with `down` and build it anew."))
	}
	for _, id := range order {
		l.planPortBatch(batches[id])
	}
	// Whatever a running server holds stays, whether or not the file still names its network.
	for _, port := range l.observed.Ports {
		if port.DeviceID != "" && (l.claimed(port.DeviceID) || !l.observed.ownsServer(port.DeviceID)) {
			l.claim(port.ID)
		}
		// It may be a node whose metadata was edited, and a successor would put it out of etcd.
		if portRole(port) == "" && l.observed.heldByStranger(port) {
			l.refuse(problem.New("the cluster's port %s is used by the server %s, which lacks the cluster's ownership label",
				port.Name, port.DeviceID).
				Next("If that is a node, put its metadata back, with %s%s set to %q. Otherwise detach the port from it.", metaPrefix, metaOwner, l.Owner))
		}
	}
}

func heldByServer(port ports.Port) bool {
	return strings.HasPrefix(port.DeviceOwner, "compute:") && port.DeviceID != ""
}

func (s *Observed) heldByStranger(port ports.Port) bool {
	return heldByServer(port) && !s.ownsServer(port.DeviceID)
}

func (l *Layout) setPort(node *Node, port ports.Port) {
	node.portID, node.Address = port.ID, addressOn(port, l.SubnetID)
	if l.desired.Endpoint.Backend == BackendNode && node == l.Nodes[0] && !l.addresses.Private.IsValid() {
		l.addresses.Private, _ = netip.ParseAddr(node.Address)
	}
}

// addPortStep adds a step that makes or changes the node's ports, after what those refer to.
func (l *Layout) addPortStep(node *Node, step graph.Step) {
	step.ID, step.Group = l.portStep(node), "ports"
	step.After = append([]graph.Key{stepStateGroup, stepControlPlaneGroup}, step.After...)
	if l.holdsSharedIP(node.Pool) {
		step.After = append(step.After, stepVIP)
	}
	l.graph.Add(step)
}

func (l *Layout) planPortBatch(nodes []*Node) {
	count := 0
	for _, node := range nodes {
		if node.port == nil {
			count++
		}
		count += len(xslices.Filter(node.extraPortIDs, func(id string) bool { return id == "" }))
	}
	name := nodes[0].Name
	if len(nodes) > 1 {
		name = fmt.Sprintf("%s and %d more", name, len(nodes)-1)
	}
	l.addPortStep(nodes[0], graph.Step{
		Action: graph.Create, Resource: api.ResourcePort, Kind: "ports", Lead: "ports of", Name: name, Count: len(nodes),
		After: []graph.Key{stepSubnet}, Needs: map[string]int{QuotaPorts: count},
		Run: func(ctx context.Context, _ *progress.Task) error {
			var wanted []ports.CreateOpts
			var uses []func(ports.Port) error
			for _, node := range nodes {
				own := l.wantedPorts(node)
				if node.port == nil {
					wanted, uses = append(wanted, own[0]), append(uses, func(port ports.Port) error {
						l.setPort(node, port)
						// Some releases of Neutron, Zed among them, drop the address pairs of a bulk call.
						return l.fixPort(ctx, node, &port)
					})
				}
				for i, opts := range own[1:] {
					if node.extraPortIDs[i] == "" {
						wanted, uses = append(wanted, opts), append(uses, func(port ports.Port) error {
							node.extraPortIDs[i] = port.ID
							return nil
						})
					}
				}
			}
			made, err := l.createPorts(ctx, wanted)
			for i, port := range made {
				err = cmp.Or(err, uses[i](port))
			}
			return err
		},
	})
}

// portUpdate only ever adds to a port, as the CCM attaches groups of its own.
func portUpdate(port *ports.Port, wanted ports.CreateOpts, rename bool) (opts ports.UpdateOpts, what []string) {
	if rename && port.Name != wanted.Name {
		opts.Name, what = &wanted.Name, append(what, "takes over the free port "+port.Name)
	}
	lacking := xslices.Filter(*wanted.SecurityGroups, func(id string) bool { return !slices.Contains(port.SecurityGroups, id) })
	if len(lacking) > 0 {
		opts.SecurityGroups, what = new(append(lacking, port.SecurityGroups...)), append(what, "security groups")
	}
	if !port.AdminStateUp {
		opts.AdminStateUp, what = new(true), append(what, enablesIt)
	}
	for _, vip := range wanted.AllowedAddressPairs {
		if !slices.ContainsFunc(port.AllowedAddressPairs, func(pair ports.AddressPair) bool { return covers(pair, vip.IPAddress) }) {
			opts.AllowedAddressPairs, what = new(append([]ports.AddressPair{vip}, port.AllowedAddressPairs...)), append(what, "the shared address")
		}
	}
	return opts, what
}

// covers reports whether a pair, which may hold a range, allows the address.
func covers(pair ports.AddressPair, address string) bool {
	allowed, _ := netip.ParsePrefix(pair.IPAddress)
	parsed, _ := netip.ParseAddr(address)
	return pair.IPAddress == address || allowed.Contains(parsed)
}

func (l *Layout) portUpdate(node *Node, port *ports.Port) (ports.UpdateOpts, []string) {
	if node.server.Adopted() && len(port.SecurityGroups) == 0 {
		return ports.UpdateOpts{}, nil // It has port security off, and takes neither groups nor pairs.
	}
	return portUpdate(port, l.wantedPorts(node)[0], node.server == nil)
}

func (l *Layout) fixPort(ctx context.Context, node *Node, port *ports.Port) error {
	if opts, what := l.portUpdate(node, port); len(what) > 0 {
		return ports.Update(ctx, l.Network, port.ID, opts).Err
	}
	return nil
}

func (l *Layout) planPortUpdate(node *Node) {
	_, what := l.portUpdate(node, node.port)
	if len(what) == 0 || l.desired.Membership.Waiting[node.ServerID] {
		return
	}
	l.addPortStep(node, graph.Step{
		Action: graph.Update, Resource: api.ResourcePort, Name: node.Name, Detail: strings.Join(what, ", "),
		Run: func(ctx context.Context, _ *progress.Task) error {
			now, err := ports.Get(ctx, l.Network, node.portID).Extract()
			if err != nil {
				return err
			}
			return l.fixPort(ctx, node, now)
		},
	})
}

func (c *changes) removePorts() {
	for _, port := range c.observed.Ports {
		if c.claimed(port.ID) {
			continue
		}
		// A server that is being built does not hold its ports yet.
		users := c.observed.afterServers(func(server Server) bool {
			return server.ID == port.DeviceID || server.metadata(metaPort) == port.ID || server.NodeName() == port.Name
		})
		after := c.inTeardown(users, stepRemoveServers)
		if portRole(port) == roleAPI {
			after = xslices.Map(c.observed.LoadBalancers, func(lb loadbalancers.LoadBalancer) graph.Key { return removal(lb.ID) })
		}
		c.remove(graph.Step{ID: stepRemovePorts, Also: removal(port.ID), Resource: api.ResourcePort, Name: port.Name, Group: "ports", After: after},
			func(ctx context.Context) error { return ports.Delete(ctx, c.Network, port.ID).Err })
	}
}

// afterPorts names the steps that delete the ports which pass the test.
func (s *Observed) afterPorts(test func(ports.Port) bool) []graph.Key {
	return xslices.Map(xslices.Filter(s.Ports, test), func(port ports.Port) graph.Key { return removal(port.ID) })
}

// afterNetworkUsers are the steps after which nothing of the cluster is on its own networks.
func (s *Observed) afterNetworkUsers() []graph.Key {
	onOurs := s.afterPorts(func(port ports.Port) bool { return slices.Contains(s.networkIDs(), port.NetworkID) })
	return append(onOurs, stepRemoveLate, stepRemoveLoadBalancers)
}

// AfterPorts are the steps that must be done before a node's ports and the load
// balancer may be changed from outside this package.
func AfterPorts() []graph.Key { return append(AfterEndpoint(), stepRemoveServers, stepRemovePorts) }

// FreePort reports whether a node of that name has a port but no server.
func (s *Observed) FreePort(name string) bool {
	return slices.ContainsFunc(s.Ports, func(port ports.Port) bool {
		given, _, _ := strings.Cut(port.Name, "@")
		return given == name && portRole(port) == "" && port.DeviceID == ""
	})
}

// HasUnbuiltNode reports whether an earlier run has begun a node in a zone of its choice, and got no server to run there.
func (s *Observed) HasUnbuiltNode() bool {
	launched := s.Launched()
	return slices.ContainsFunc(s.Ports, func(port ports.Port) bool {
		return strings.Contains(port.Name, "@") && !slices.ContainsFunc(launched, func(server Server) bool { return server.ID == port.DeviceID })
	})
}

// portOf returns the port that the server was built on, or nil.
func (s *Observed) portOf(server *Server) *ports.Port {
	id := server.metadata(metaPort)
	builtOn := func(port ports.Port) bool { return port.ID == id }
	return cmp.Or(pick.First(s.Ports, builtOn), pick.First(s.scaledPorts, builtOn))
}

// Address returns the fixed address of one of the cluster's servers, or "".
func (s *Observed) Address(server Server) string {
	return ipv4Of(*cmp.Or(s.portOf(&server), &ports.Port{})).IPAddress
}

// SubnetID returns the subnet that the nodes are on, or "" while there is no port.
func (s *Observed) SubnetID() string {
	for _, port := range slices.Concat(s.Ports, s.scaledPorts) {
		if id := ipv4Of(port).SubnetID; id != "" && portRole(port) == "" {
			return id
		}
	}
	return ""
}

func (s *Observed) ownsPort(id string) bool {
	return slices.ContainsFunc(s.Ports, func(port ports.Port) bool { return port.ID == id })
}

func describePort(port ports.Port) string {
	if port.DeviceID == "" {
		return port.ID
	}
	return fmt.Sprintf("%s, of %s %s", port.ID, cmp.Or(port.DeviceOwner, "device"), port.DeviceID)
}
