// Package infra owns a cluster's OpenStack resources: it observes them, and
// plans the steps that bring them to what is wanted, or to nothing.
//
// Each kind of resource has one file. Planning claims the observed resources
// that the cluster uses and adds steps for those it lacks; whatever bears the
// cluster's mark and is left unclaimed is removed. Tearing down claims nothing.
package infra

import (
	"net/netip"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Desired is a cluster.yaml with its names resolved on one cloud.
type Desired struct {
	Spec     *spec.Cluster
	Endpoint Endpoint
	// BalancerFlavorID and BalancerZone are Octavia's, or "" for its defaults.
	BalancerFlavorID, BalancerZone string
	// OtherProviders are those of Octavia that the endpoint could have had.
	OtherProviders []string
	// External is the network of the router and the floating IPs, if there is one.
	External Named
	// Existing is the user's network, or nil if the cluster has its own.
	Existing *ExistingNetwork
	// FloatingIP is the user's address for the endpoint, or nil.
	FloatingIP *floatingips.FloatingIP
	Pools      []*Pool
	// GroupSize is the most members that a server group may have, or 0 for any number.
	GroupSize int
	Versions  Versions
	// Membership says which of the servers stay.
	Membership Membership
	// KeepProtection is for a run other than `up`, which must not lift the deletion protection.
	KeepProtection bool

	// UserData makes what a server boots with.
	UserData func(*Node, Addresses) ([]byte, error)
	// NewSuffix ends the name of a new node.
	NewSuffix func() string
}

// Subnet is the range of the nodes' addresses.
func (w *Desired) Subnet() netip.Prefix {
	if w.Existing != nil {
		return w.Existing.CIDR
	}
	return netip.MustParsePrefix(w.Spec.Network.CIDR)
}

// Named is a cloud resource that the user named.
type Named struct{ ID, Name string }

// Backend is what holds the private address of the Kubernetes API.
type Backend string

// The fronts.
const (
	BackendLoadBalancer Backend = "loadBalancer"
	// BackendSharedIP is an address that Talos moves between the control planes.
	BackendSharedIP Backend = "sharedIP"
	// BackendNode is the first control plane itself, where neither of the others can be had.
	BackendNode Backend = "node"
)

// ProviderOVN is the Octavia provider that keeps the client's address.
const ProviderOVN = "ovn"

// Endpoint is how the APIs are reached. It is recorded in the cloud and then sticks.
type Endpoint struct {
	Mode    spec.Mode
	Backend Backend
	// Provider is Octavia's, if the front is a load balancer.
	Provider string
}

// Floating reports whether the APIs are behind floating IPs.
func (e Endpoint) Floating() bool { return e.Mode != spec.ModeDirect }

// Proxied reports whether connections reach the nodes from a load balancer's
// own address, so that only its listeners can tell who the client is.
func (e Endpoint) Proxied() bool {
	return e.Backend == BackendLoadBalancer && e.Provider != ProviderOVN
}

// ExistingNetwork is a network that is used but never changed.
type ExistingNetwork struct {
	Named
	SubnetID string
	CIDR     netip.Prefix
	// Unfiltered networks have port security off, and take no security groups.
	Unfiltered bool
}

// Pool is a pool of nodes. Flavor and image are resolved only if it needs a new
// server, as a cloud may retire both under a running cluster.
type Pool struct {
	spec.NodePool
	FlavorID   string
	VCPUs, RAM int
	// VolumeGiB is the size of the boot volume, or 0 for the flavor's disk.
	VolumeGiB int
	Image     *Image
	// Networks and SecurityGroupIDs are the user's own.
	Networks         []ExistingNetwork
	SecurityGroupIDs []string
	// Settings is what a server is built with and cannot change, by field of
	// cluster.yaml. It is recorded on the server, so a value must be no secret.
	Settings map[string]string
}

// Image is a Glance image, whose ID is set by the end of its step.
type Image struct {
	ID   string
	Step graph.Key
}

// Versions are what the nodes run.
type Versions struct {
	Talos, Kubernetes string
	// Contract is the layout of the machine configs.
	Contract string
}

// Addresses are what certificates and machine configs are made from.
type Addresses struct {
	Subnet netip.Prefix
	// Private is the endpoint that the nodes use.
	Private netip.Addr
	// Public is the endpoint's floating IP, or Private if it has none.
	Public netip.Addr
}

// The quotas that steps use up, named as the user reads them.
const (
	QuotaServers        = "servers"
	QuotaCores          = "cores"
	QuotaRAM            = "RAM (MiB)"
	QuotaServerGroups   = "server groups"
	QuotaNetworks       = "networks"
	QuotaSubnets        = "subnets"
	QuotaRouters        = "routers"
	QuotaPorts          = "ports"
	QuotaFloatingIPs    = "floating IPs"
	QuotaSecurityGroups = "security groups"
	QuotaRules          = "security group rules"
	QuotaVolumes        = "volumes"
	QuotaVolumeGiB      = "volume space (GiB)"
	QuotaLoadBalancers  = "load balancers"
	QuotaListeners      = "listeners"
	QuotaPools          = "load balancer pools"
	QuotaMembers        = "load balancer members"
	QuotaMonitors       = "health monitors"
)

// OfType names a volume quota that counts one volume type.
func OfType(quota, volumeType string) string { return quota + " of type " + volumeType }
