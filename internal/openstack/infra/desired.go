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
func (d *Desired) Subnet() netip.Prefix {
	if d.Existing != nil {
		return d.Existing.CIDR
	}
	return netip.MustParsePrefix(d.Spec.Network.CIDR)
}

// Named is a cloud resource that the user named.
type Named struct{ ID, Name string }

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
