package preflight

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
)

func identifyNetwork(n openstack.NetworkInfo) (id, name string) { return n.ID, n.Name }

func asExisting(n openstack.NetworkInfo) infra.ExistingNetwork {
	return infra.ExistingNetwork{Named: infra.Named{ID: n.ID, Name: n.Name}, Unfiltered: n.PortSecurity != nil && !*n.PortSecurity}
}

// attachable returns the networks on which the project may make ports.
func (c *check) attachable(all []openstack.NetworkInfo) []openstack.NetworkInfo {
	return slices.DeleteFunc(slices.Clone(all), func(n openstack.NetworkInfo) bool {
		return n.External && !n.Shared && n.ProjectID != c.observed.ProjectID
	})
}

// networkTraits are what the nodes' network allows.
type networkTraits struct {
	// noFloating says why the nodes can have no floating IPs, or is "".
	noFloating string
	// noRouterAPI means that Neutron cannot even list routers and floating IPs.
	noRouterAPI bool
	// owned networks take allowed address pairs; by default policy, others do not.
	owned bool
	// unrouted says that the nodes' subnet has no router, as far as this login and the file tell.
	unrouted bool
}

// resolveNetwork reports false if the nodes' network could not be settled.
func (c *check) resolveNetwork(ctx context.Context) (traits networkTraits, _ bool) {
	wanted := c.file.Network
	all, err := c.observed.ListNetworks(ctx)
	if c.add(err) {
		return traits, false
	}
	offered, err := openstack.List(ctx, extensions.List(c.observed.Network), extensions.ExtractExtensions)
	if c.add(err) {
		return traits, false
	}
	offers := func(alias string) bool {
		return slices.ContainsFunc(offered, func(e extensions.Extension) bool { return e.Alias == alias })
	}
	if !offers("standard-attr-tag") && !c.observed.Bootstrap().Begun() {
		c.add(problem.New("this Neutron cannot tag security groups, where a cluster records that etcd was started").
			Next("Ask the cloud's operator for the extension standard-attr-tag."))
	}
	externals, ok := c.externalNetworks(ctx, all)
	if !ok {
		return traits, false
	}
	traits.owned = true
	if !offers("router") {
		traits.noRouterAPI, traits.noFloating = true, "this cloud has no routers or floating IPs"
	} else if len(externals) == 0 {
		traits.noFloating = "this cloud has no external network with IPv4"
	}

	implied := c.observed.ExternalNetworkID()
	if wanted.Existing == "" {
		if traits.noFloating != "" {
			c.wrong("network", traits.noFloating+", so a new network would have no way out", "Set network.existing. "+problem.Suggest("", namesOf(c.attachable(all))))
			return traits, false
		}
		if len(c.observed.Subnets) == 0 && len(wanted.Nameservers) == 0 {
			c.warn("the subnet will have no nameservers; if the cloud supplies none, set network.nameservers")
		}
		isOurs := func(n openstack.NetworkInfo) bool {
			return len(c.observed.Networks) > 0 && n.ID == c.observed.Networks[0].ID
		}
		if ours := pick.First(all, isOurs); ours != nil {
			c.MTU = ours.MTU
		}
	} else {
		existing := choose(c, "network.existing", "network", wanted.Existing, c.attachable(all), identifyNetwork)
		if existing == nil || !c.resolveSubnet(ctx, *existing) {
			return traits, false
		}
		c.MTU, traits.owned = existing.MTU, existing.ProjectID == c.observed.ProjectID
		var routing openstack.Routing
		if !traits.noRouterAPI {
			routing, err = c.observed.RoutingOf(ctx, existing.ID, c.desired.Existing.SubnetID)
			c.add(err)
		}
		isGateway := func(n openstack.NetworkInfo) bool { return n.ID == routing.ExternalID }
		if slices.ContainsFunc(all, isGateway) && !slices.ContainsFunc(externals, isGateway) {
			routing.ExternalID = "" // That network has no IPv4.
		}
		if traits.noFloating == "" {
			implied = cmp.Or(routing.ExternalID, implied)
			switch {
			case implied != "":
			case traits.owned && !routing.Foreign:
				traits.noFloating = "no router connects the network " + existing.Name + " to an external one"
			case wanted.External == "":
				// Another project's router cannot be read, so the file's word counts.
				traits.noFloating = "this login sees no router of the network " + existing.Name + " (if it has one, set network.external)"
			}
		}
		traits.unrouted = !routing.Attached && traits.noFloating != ""
	}
	if traits.noFloating != "" {
		if wanted.External != "" {
			c.wrong("network.external", traits.noFloating, "Leave the field out, and the nodes are reached at their own addresses.")
		}
		return traits, true
	}
	return traits, c.resolveExternal(externals, implied)
}

// externalNetworks returns those that can give floating IPs. It reports false if the file names another.
func (c *check) externalNetworks(ctx context.Context, all []openstack.NetworkInfo) ([]openstack.NetworkInfo, bool) {
	externals := xslices.Filter(all, func(n openstack.NetworkInfo) bool { return n.External })
	if len(externals) == 0 || c.observed.ExternalNetworkID() != "" && c.observed.PublicAddress() != "" {
		return externals, true // The choice is made.
	}
	v6, err := c.observed.IPv6Subnets(ctx)
	if c.unreadable("whether the external networks have IPv4", err) {
		return externals, true
	}
	usable := slices.DeleteFunc(slices.Clone(externals), func(n openstack.NetworkInfo) bool { return v6.All(n.Subnets) })
	given := c.file.Network.External
	isGiven := func(n openstack.NetworkInfo) bool { return given != "" && (n.ID == given || n.Name == given) }
	if slices.ContainsFunc(externals, isGiven) && !slices.ContainsFunc(usable, isGiven) {
		c.wrong("network.external", "the network "+given+" has only IPv6 subnets, and floating IPs need IPv4", problem.Suggest("", namesOf(usable)))
		return nil, false
	}
	return usable, true
}

func namesOf(networks []openstack.NetworkInfo) []string {
	return xslices.Map(networks, func(n openstack.NetworkInfo) string { return cmp.Or(n.Name, n.ID) })
}

func (c *check) resolveSubnet(ctx context.Context, existing openstack.NetworkInfo) bool {
	found, err := openstack.List(ctx, subnets.List(c.observed.Network, subnets.ListOpts{NetworkID: existing.ID, IPVersion: 4}), subnets.ExtractSubnets)
	if c.add(err) {
		return false
	}
	// A subnet that is added later must not make the cluster's own ambiguous.
	inUse := slices.IndexFunc(found, func(s subnets.Subnet) bool { return len(c.observed.Launched()) > 0 && s.ID == c.observed.SubnetID() })
	var subnet *subnets.Subnet
	switch {
	case c.file.Network.Subnet != "":
		subnet = choose(c, "network.subnet", "IPv4 subnet", c.file.Network.Subnet, found, func(s subnets.Subnet) (id, name string) { return s.ID, s.Name })
	case len(found) == 1 || inUse >= 0:
		subnet = &found[max(inUse, 0)]
	case len(found) == 0:
		c.wrong("network.existing", "the network "+existing.Name+" has no IPv4 subnet that this login can see", "Name another network.")
	default:
		names := xslices.Map(found, func(s subnets.Subnet) string { return fmt.Sprintf("%s (%s)", cmp.Or(s.Name, s.ID), s.CIDR) })
		c.wrong("network.subnet", fmt.Sprintf("the network %s has %d subnets", existing.Name, len(found)), "Set network.subnet to one of: "+problem.List(names)+".")
	}
	if subnet == nil {
		return false
	}
	if inUse >= 0 && subnet.ID != found[inUse].ID {
		c.add(infra.Refusal(c.file, "network.subnet", "the nodes are on the subnet %s", cmp.Or(found[inUse].Name, found[inUse].ID)))
		return false
	}
	usable := asExisting(existing)
	usable.CIDR, err = netip.ParsePrefix(subnet.CIDR)
	if c.add(err) {
		return false
	}
	usable.SubnetID, c.desired.Existing = subnet.ID, &usable
	for field, text := range map[string]string{"kubernetes.podCIDR": c.file.Kubernetes.PodCIDR, "kubernetes.serviceCIDR": c.file.Kubernetes.ServiceCIDR} {
		if netip.MustParsePrefix(text).Overlaps(usable.CIDR) {
			c.wrong(field, fmt.Sprintf("%s overlaps the nodes' subnet, %s", text, subnet.CIDR), "Choose another range.")
		}
	}
	if len(c.observed.Servers) == 0 && len(subnet.DNSNameservers)+len(c.file.Network.Nameservers) == 0 {
		c.warn("the subnet %s has no nameservers; if the cloud supplies none, set network.nameservers", cmp.Or(subnet.Name, subnet.ID))
	}
	if usable.Unfiltered {
		c.warn("the network %s has port security off, so no security group protects the nodes", existing.Name)
		for _, pool := range c.file.Pools() {
			if len(pool.SecurityGroups) > 0 && len(pool.Networks) == 0 {
				c.wrong(pool.Field+".securityGroups", "the network "+existing.Name+" has port security off, and takes no security groups", "Leave the field out.")
			}
		}
	}
	return true
}

func (c *check) resolveExternal(externals []openstack.NetworkInfo, implied string) bool {
	routed := implied
	if address := c.file.Endpoint.FloatingIP; address != "" {
		c.desired.FloatingIP = c.resolveFloatingIP(address)
		if c.desired.FloatingIP != nil {
			implied = cmp.Or(implied, c.desired.FloatingIP.FloatingNetworkID)
		}
	}
	var external *openstack.NetworkInfo
	switch given := cmp.Or(c.file.Network.External, implied); {
	case given != "":
		external = choose(c, "network.external", "external network", given, externals, identifyNetwork)
	case len(externals) == 1:
		external = &externals[0]
	default:
		c.wrong("network.external", fmt.Sprintf("this cloud has %d external networks", len(externals)),
			"Set network.external. "+problem.Suggest("", namesOf(externals)))
	}
	if external == nil {
		return false
	}
	c.desired.External = asExisting(*external).Named
	if c.desired.Existing != nil && routed != "" && routed != external.ID {
		c.wrong("network.external", fmt.Sprintf("the network %s is not routed to %s", c.desired.Existing.Name, external.Name),
			"Leave the field out, and the router's own external network is used.")
	}
	if ip := c.desired.FloatingIP; ip != nil && ip.FloatingNetworkID != external.ID {
		c.wrong("endpoint.floatingIP", fmt.Sprintf("%s is not on the external network %s", ip.FloatingIP, external.Name), "Name an address of that network.")
	}
	return true
}

func (c *check) resolveFloatingIP(address string) *floatingips.FloatingIP {
	if slices.ContainsFunc(c.observed.FloatingIPs, func(ip floatingips.FloatingIP) bool { return ip.FloatingIP == address || ip.ID == address }) {
		c.wrong("endpoint.floatingIP", address+" was allocated for this cluster, and is released with it",
			"To keep it, clear its description with `openstack floating ip set --description '' "+address+"`. Otherwise leave the field out.")
		return nil
	}
	return choose(c, "endpoint.floatingIP", "floating IP", address, c.observed.OtherFloatingIPs,
		func(ip floatingips.FloatingIP) (id, name string) { return ip.ID, ip.FloatingIP })
}

// resolveAttachments finds the user's own networks and security groups that pools name.
func (c *check) resolveAttachments(ctx context.Context) {
	var all []openstack.NetworkInfo
	var groupsOnOffer []groups.SecGroup
	var err error
	for _, pool := range c.desired.Pools {
		if len(pool.NodePool.Networks) > 0 && all == nil {
			all, err = c.observed.ListNetworks(ctx)
			if c.add(err) {
				return
			}
		}
		for i, name := range pool.NodePool.Networks {
			if found := choose(c, element(pool.Field+".networks", i), "network", name, c.attachable(all), identifyNetwork); found != nil {
				pool.Networks = append(pool.Networks, asExisting(*found))
				c.checkFurtherSubnets(ctx, element(pool.Field+".networks", i), name, found.ID)
			}
		}
		if len(pool.SecurityGroups) > 0 && groupsOnOffer == nil {
			groupsOnOffer, err = openstack.List(ctx, groups.List(c.observed.Network, groups.ListOpts{}), groups.ExtractGroups)
			if c.add(err) {
				return
			}
		}
		for i, name := range pool.SecurityGroups {
			named := func(g groups.SecGroup) (id, name string) { return g.ID, g.Name }
			if found := choose(c, element(pool.Field+".securityGroups", i), "security group", name, groupsOnOffer, named); found != nil {
				pool.SecurityGroupIDs = append(pool.SecurityGroupIDs, found.ID)
			}
		}
	}
}

// checkFurtherSubnets refuses a second default route that no config can rank below the first.
// Without DHCP, Talos takes a subnet's routes from Nova, and gives them the metric of the nodes' own network.
func (c *check) checkFurtherSubnets(ctx context.Context, field, name, networkID string) {
	found, err := openstack.List(ctx, subnets.List(c.observed.Network, subnets.ListOpts{NetworkID: networkID, IPVersion: 4}), subnets.ExtractSubnets)
	if c.add(err) {
		return
	}
	if len(found) > 0 && !slices.ContainsFunc(found, func(s subnets.Subnet) bool { return s.EnableDHCP }) {
		c.StaticNetworks = append(c.StaticNetworks, name)
	}
	for _, subnet := range found {
		toAnywhere := slices.ContainsFunc(subnet.HostRoutes, func(route subnets.HostRoute) bool { return route.DestinationCIDR == "0.0.0.0/0" })
		if subnet.EnableDHCP || subnet.GatewayIP == "" && !toAnywhere {
			continue
		}
		cause := fmt.Sprintf("the subnet %s has a default route and no DHCP, so a node might send all its traffic there", cmp.Or(subnet.Name, subnet.CIDR))
		next := "Run `openstack subnet set --dhcp " + subnet.ID + "`, or take away its gateway and any host route to 0.0.0.0/0."
		// A cluster that is on the network already must stay open to repair and restore.
		if slices.ContainsFunc(c.observed.Ports, func(port ports.Port) bool { return port.NetworkID == networkID }) {
			c.warn("%s. %s", cause, next)
		} else {
			c.wrong(field, cause, next)
		}
	}
}
