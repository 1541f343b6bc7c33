package infra

import (
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/catalog/firewall"
)

// The resources by which other packages tell this package's steps apart. Their values stand in a plan's JSON.
const (
	ResourceNetwork             graph.Resource = "network"
	ResourceRouter              graph.Resource = "router"
	ResourceRouterInterface     graph.Resource = "router interface"
	ResourceRules               graph.Resource = "security group rules"
	ResourceLoadBalancer        graph.Resource = "load balancer"
	ResourceLoadBalancerAddress graph.Resource = "load balancer address"
	ResourceAssociation         graph.Resource = "floating IP association"
	ResourceServer              graph.Resource = "server"
	ResourceVolume              graph.Resource = "volume"
)

// MissingRules is the Effect of a step on ResourceRules: what the security group lacks.
type MissingRules []firewall.Rule

// Egress reports whether the nodes cannot send.
func (m MissingRules) Egress() bool {
	return slices.ContainsFunc(m, func(r firewall.Rule) bool { return r.Egress })
}

// TCP reports whether a rule is missing whose range starts at one of those ports.
func (m MissingRules) TCP(ports ...int) bool {
	return slices.ContainsFunc(m, func(r firewall.Rule) bool { return r.Protocol == "tcp" && slices.Contains(ports, r.Low) })
}

// StaleMembers is the Effect of a step on ResourceLoadBalancer if only the members of its pools
// differ, as they do when a control plane comes or goes.
type StaleMembers struct{}
