package openstack

import (
	"context"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/routers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/rules"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	"github.com/gophercloud/gophercloud/v2/pagination"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
)

// IPv6Subnets holds the IDs of the IPv6 subnets that a login can see.
type IPv6Subnets map[string]bool

// IPv6Subnets lists them.
func (s *Session) IPv6Subnets(ctx context.Context) (IPv6Subnets, error) {
	found, err := List(ctx, subnets.List(s.Network, subnets.ListOpts{IPVersion: 6}), subnets.ExtractSubnets)
	ids := IPv6Subnets{}
	for _, subnet := range found {
		ids[subnet.ID] = subnet.IPVersion == 6
	}
	return ids, err
}

// All reports whether a network with those subnets has no IPv4, and so no floating IPs.
// Many clouds hide an external network's subnets, and a hidden one may be IPv4.
func (v6 IPv6Subnets) All(subnetIDs []string) bool {
	return len(subnetIDs) > 0 && !slices.ContainsFunc(subnetIDs, func(id string) bool { return !v6[id] })
}

// Routing is what a login can see of a subnet's routers.
type Routing struct {
	// Attached says that the subnet has a router, and Foreign that it has one which this login cannot read.
	Attached, Foreign bool
	// ExternalID is the network that the subnet is routed to, or "".
	ExternalID string
}

// RoutingOf needs Neutron's router extension. On another project's network it may see nothing.
func (s *Session) RoutingOf(ctx context.Context, networkID, subnetID string) (Routing, error) {
	var routing Routing
	all, err := List(ctx, routers.List(s.Network, routers.ListOpts{}), routers.ExtractRouters)
	if err != nil {
		return routing, err
	}
	// Asking by owner keeps the list short on a network with thousands of ports.
	for _, owner := range []string{"network:router_interface", "network:ha_router_replicated_interface", "network:router_interface_distributed"} {
		found, err := List(ctx, ports.List(s.Network, ports.ListOpts{NetworkID: networkID, DeviceOwner: owner}), ports.ExtractPorts)
		if err != nil {
			return routing, err
		}
		for _, port := range found {
			if !slices.ContainsFunc(port.FixedIPs, func(ip ports.IP) bool { return ip.SubnetID == subnetID }) {
				continue
			}
			router := pick.First(all, func(r routers.Router) bool { return r.ID == port.DeviceID })
			routing.Attached, routing.Foreign = true, routing.Foreign || router == nil
			if router != nil && router.GatewayInfo.NetworkID != "" {
				return Routing{Attached: true, ExternalID: router.GatewayInfo.NetworkID}, nil
			}
		}
	}
	return routing, nil
}

// RuleOpensTCP reports whether a security group rule lets connections in to a TCP port, from whatever source it names.
// Neutron keeps a protocol as it was given: by name, by number, or not at all.
func RuleOpensTCP(rule rules.SecGroupRule, port int) bool {
	coversTCP := slices.Contains([]string{"", "any", "0", "tcp", "6"}, rule.Protocol)
	coversPort := rule.PortRangeMax == 0 || rule.PortRangeMin <= port && port <= rule.PortRangeMax
	return rule.Direction == "ingress" && coversTCP && coversPort
}

// NetworkInfo is a network with the fields of Neutron's extensions that matter for choosing one.
type NetworkInfo struct {
	ID           string   `json:"id"`
	Name         string   `json:"name"`
	ProjectID    string   `json:"project_id"`
	External     bool     `json:"router:external"`
	Shared       bool     `json:"shared"`
	Subnets      []string `json:"subnets"`
	MTU          int      `json:"mtu"`
	PortSecurity *bool    `json:"port_security_enabled"`
}

// ListNetworks returns every network that the project can see.
func (s *Session) ListNetworks(ctx context.Context) ([]NetworkInfo, error) {
	return List(ctx, networks.List(s.Network, nil), func(page pagination.Page) (found []NetworkInfo, err error) {
		err = networks.ExtractNetworksInto(page, &found)
		return found, err
	})
}
