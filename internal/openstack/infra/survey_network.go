package infra

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/routers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/rules"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog/firewall"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// mostOtherPorts is how many IDs fit into one value of a server's metadata.
const mostOtherPorts = 6

func (v *surveyor) network(id string) openstack.NetworkInfo {
	return *cmp.Or(pick.First(v.networks, func(n openstack.NetworkInfo) bool { return n.ID == id }), &openstack.NetworkInfo{ID: id})
}

func (v *surveyor) networkName(id string) string {
	return nameFor(id, v.networks, func(n openstack.NetworkInfo) (id, name string) { return n.ID, n.Name })
}

// findNetwork looks for the IPv4 subnet that all nodes are on, first among those of the kubelets' addresses.
func (v *surveyor) findNetwork(ctx context.Context) error {
	portOn := func(node FoundNode, subnetID string) *ports.Port {
		return pick.First(append(v.portsAt(node.server, node.Machine), v.portsOf(node.ServerID)...), func(port ports.Port) bool {
			return subnetID != "" && ipv4Of(port).SubnetID == subnetID
		})
	}
	first := v.Nodes[0]
	common := pick.First(append(v.portsAt(first.server, first.Machine), v.portsOf(first.ServerID)...), func(port ports.Port) bool {
		return !slices.ContainsFunc(v.Nodes, func(node FoundNode) bool { return portOn(node, ipv4Of(port).SubnetID) == nil })
	})
	if common == nil {
		return problem.New("the nodes have no IPv4 subnet in common, and a cluster.yaml describes only such clusters").
			Next("Move the nodes to one subnet first, or go on with the commands that need no file, such as `ccm install` and `verify`.")
	}
	v.subnetID = ipv4Of(*common).SubnetID
	for i, node := range v.Nodes {
		v.Nodes[i].port = *portOn(node, v.subnetID)
		v.Nodes[i].Address = addressOn(v.Nodes[i].port, v.subnetID)
	}
	found, err := v.listIPv4Subnets(ctx, common.NetworkID)
	if err != nil {
		return err
	}
	subnet := pick.First(found, func(subnet subnets.Subnet) bool { return subnet.ID == v.subnetID })
	if subnet == nil {
		return problem.New("this login cannot see the nodes' subnet, %s", v.subnetID).Next("Ask the owner of the network to share it with the project.")
	}
	if v.Addresses.Subnet, err = netip.ParsePrefix(subnet.CIDR); err != nil {
		return err
	}
	v.Network.Existing = v.networkName(common.NetworkID)
	if len(found) > 1 {
		v.Network.Subnet = nameFor(subnet.ID, found, func(s subnets.Subnet) (id, name string) { return s.ID, s.Name })
	}
	return v.adoptNetwork(ctx, v.network(common.NetworkID))
}

// adoptNetwork leaves out one that is there for others too. That is only used.
func (v *surveyor) adoptNetwork(ctx context.Context, network openstack.NetworkInfo) error {
	if network.ProjectID != v.ProjectID || network.Shared || network.External {
		return nil
	}
	v.adopt(tagNetwork, "network", network.Name, network.ID, "the nodes' network, with the subnet "+v.Addresses.Subnet.String())
	for _, port := range v.ports {
		if port.NetworkID != network.ID || !isRouterInterface(port) {
			continue
		}
		router, err := routers.Get(ctx, v.Project.Network, port.DeviceID).Extract()
		if err == nil && cmp.Or(router.ProjectID, router.TenantID) == v.ProjectID {
			v.adopt(tagRouter, "router", router.Name, router.ID, "the router of that network")
		} else if gone(err) != nil && !openstack.IsForbidden(err) {
			return err
		}
	}
	return nil
}

func (v *surveyor) floatingIPOn(portID string) *floatingips.FloatingIP {
	return pick.First(v.floatingIPs, func(ip floatingips.FloatingIP) bool { return portID != "" && ip.PortID == portID })
}

func (v *surveyor) describePorts(node *FoundNode) {
	v.adopt("", "port", cmp.Or(node.port.Name, node.Address), node.port.ID, "of "+node.Name)
	if ip := v.floatingIPOn(node.port.ID); ip != nil {
		node.FloatingIP = ip.FloatingIP
		v.adopt("", "floating IP", ip.FloatingIP, ip.ID, "of "+node.Name)
	}
	for _, port := range v.portsOf(node.ServerID) {
		if port.ID == node.port.ID {
			continue
		}
		name := v.networkName(port.NetworkID)
		if port.NetworkID == node.port.NetworkID || slices.Contains(node.Shape.Networks, name) {
			v.note("%s has several ports on the network %s, and a new node gets one", node.Name, name)
		} else {
			node.Shape.Networks = append(node.Shape.Networks, name)
		}
		if len(port.SecurityGroups) > 0 && !sameSet(v.usersGroups(port), v.usersGroups(node.port)) {
			v.note("ports on the network %s have security groups of their own, and a new node has its pool's on all ports", name)
		}
		if v.floatingIPOn(port.ID) != nil {
			v.note("ports on the network %s have floating IPs, which a new node does not get", name)
		}
		if len(node.otherPortIDs) < mostOtherPorts {
			node.otherPortIDs = append(node.otherPortIDs, port.ID)
			v.adopt("", "port", cmp.Or(port.Name, port.ID), port.ID, "of "+node.Name+", on "+name)
		}
	}
	// Neutron does not tell the order of a server's ports, and like nodes must get a like list.
	slices.Sort(node.Shape.Networks)
}

func (v *surveyor) findStaticNetworks(ctx context.Context) error {
	further := xslices.FlatMap(v.Nodes, func(node FoundNode) []string { return node.Shape.Networks })
	for _, network := range v.networks {
		name := v.networkName(network.ID)
		if !slices.Contains(further, name) {
			continue
		}
		found, err := v.listIPv4Subnets(ctx, network.ID)
		if err != nil {
			return err
		}
		if len(found) > 0 && !slices.ContainsFunc(found, func(subnet subnets.Subnet) bool { return subnet.EnableDHCP }) {
			v.StaticNetworks = append(v.StaticNetworks, name)
		}
	}
	return nil
}

func (p Project) listIPv4Subnets(ctx context.Context, networkID string) ([]subnets.Subnet, error) {
	return openstack.List(ctx, subnets.List(p.Network, subnets.ListOpts{NetworkID: networkID, IPVersion: 4}), subnets.ExtractSubnets)
}

func (v *surveyor) group(id string) groups.SecGroup {
	return *cmp.Or(pick.First(v.groups, func(g groups.SecGroup) bool { return g.ID == id }), &groups.SecGroup{ID: id, Stateful: true})
}

// usersGroups leaves out ours, and those that the CCM puts on each node for a Service.
func (v *surveyor) usersGroups(port ports.Port) []string {
	return pick.Distinct(xslices.Filter(port.SecurityGroups, func(id string) bool {
		_, _, ours := owner.Parse(v.group(id).Description)
		return !ours && !serviceGroup.MatchString(v.group(id).Description)
	}))
}

func (v *surveyor) findGroups(context.Context) error {
	open, filtered := split(v.Nodes, func(node FoundNode) bool { return len(node.port.SecurityGroups) == 0 })
	switch security := v.network(v.Nodes[0].port.NetworkID).PortSecurity; {
	case len(open) > 0 && len(filtered) > 0:
		return problem.New("the ports of %s have no security group and the others do, so new nodes could not reach all of them",
			problem.List(xslices.Map(open, func(node FoundNode) string { return node.Name }))).
			Next("Turn port security on for those ports, with the groups that the others have.")
	case security != nil && !*security && len(filtered) > 0:
		return problem.New("the nodes' ports have security groups, but their network has port security off, so new nodes would have none").
			Next("Run `openstack network set --enable-port-security %s`, which changes no port that exists.", v.Nodes[0].port.NetworkID)
	case len(open) > 0 && (security == nil || *security):
		v.Network.Rules = []spec.Rule{{Protocol: "any", From: []string{firewall.Anyone}}}
		v.note("the nodes' ports have port security off. New nodes have it on, with a rule in network.rules that admits all, and may send only from their own addresses")
	}
	for i, node := range v.Nodes {
		for _, id := range v.usersGroups(node.port) {
			v.Nodes[i].Shape.SecurityGroups = append(v.Nodes[i].Shape.SecurityGroups, v.adoptGroup(v.group(id)))
		}
		slices.Sort(v.Nodes[i].Shape.SecurityGroups)
	}
	for _, etherType := range []rules.RuleEtherType{rules.EtherType4, rules.EtherType6} {
		if !v.allAllow(filtered, rules.DirEgress, etherType, firewall.Rule{}, netip.Prefix{}) {
			v.closedEgress = append(v.closedEgress, string(etherType))
		}
	}
	v.Endpoint.nodePorts = strings.Join(xslices.Filter([]string{"tcp", "udp"}, func(protocol string) bool {
		nodePorts := firewall.Rule{Protocol: protocol, Low: firewall.FirstNodePort, High: firewall.LastNodePort}
		return v.allAllow(filtered, rules.DirIngress, rules.EtherType4, nodePorts, v.Addresses.Subnet)
	}), ",")
	v.noteEach("%s: the port may use the addresses %s, and that of a new node may not", func(node FoundNode) []string {
		pairs := xslices.Map(node.port.AllowedAddressPairs, func(pair ports.AddressPair) string { return strings.TrimSuffix(pair.IPAddress, "/32") })
		return xslices.Filter(pairs, func(address string) bool { return address != v.in.SharedIP.String() })
	})
	return nil
}

// adoptGroup returns what the file calls the group.
func (v *surveyor) adoptGroup(group groups.SecGroup) string {
	if !group.Stateful {
		err := problem.New("the security group %s is stateless, and Neutron lets no port have that kind beside the cluster's own groups", group.Name).
			Next("Give the nodes stateful groups with the same rules first.")
		if !slices.ContainsFunc(v.refusals, func(known error) bool { return known.Error() == err.Error() }) {
			v.refuse(err)
		}
	}
	if group.ProjectID == v.ProjectID && group.Name != "default" {
		v.adopt(tagGroup, "security group", group.Name, group.ID, "it goes on deciding who reaches the nodes")
	}
	// The cluster's own groups are about to get such names.
	if strings.HasSuffix(group.Name, "-"+roleNode) || strings.HasSuffix(group.Name, "-"+roleControlPlane) {
		return group.ID
	}
	return nameFor(group.ID, v.groups, func(g groups.SecGroup) (id, name string) { return g.ID, g.Name })
}

// allAllow reports whether each node has one rule of the user's that covers the traffic, for a whole range, or for anyone if that is zero.
func (v *surveyor) allAllow(nodes []FoundNode, direction rules.RuleDirection, etherType rules.RuleEtherType, wanted firewall.Rule, peers netip.Prefix) bool {
	covers := func(stored rules.SecGroupRule) bool {
		rule := parseRule(stored, nil)
		peer, err := netip.ParsePrefix(rule.Peer)
		return stored.Direction == string(direction) && stored.EtherType == string(etherType) &&
			(rule.Protocol == "" || rule.Protocol == wanted.Protocol) && (rule.High == 0 || rule.Low <= wanted.Low && wanted.High <= rule.High) &&
			err == nil && (peer.Bits() == 0 || peer.Bits() <= peers.Bits() && peer.Contains(peers.Addr()))
	}
	return !slices.ContainsFunc(nodes, func(node FoundNode) bool {
		return !slices.ContainsFunc(v.usersGroups(node.port), func(id string) bool { return slices.ContainsFunc(v.group(id).Rules, covers) })
	})
}
