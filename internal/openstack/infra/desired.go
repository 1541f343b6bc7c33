package infra

import (
	"cmp"
	"net/netip"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/siderolabs/gen/xslices"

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
	// LeastDiskGiB and LeastRAM are what Talos and the image need of any flavor.
	LeastDiskGiB, LeastRAM int
	Image                  *Image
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

// Membership is what was decided about the servers of a running cluster. The zero
// value keeps them all, and fills each pool to the file's count.
type Membership struct {
	// ToRemove holds, by server ID, those that go. Their names are not reused.
	ToRemove map[string]bool
	// Serving holds those of them that are still healthy members of etcd. They
	// stay behind the endpoint until their turn, as they may be all that it has.
	Serving map[string]bool
	// Waiting holds those that a limited run leaves exactly as they are.
	Waiting map[string]bool
	// Sizes overrides the count of the pools that it names.
	Sizes map[string]int
	// Zones holds, by pool, the zones in which its first new nodes must be.
	Zones map[string][]string
	// AnyZone frees new nodes from the zones that an earlier run had there.
	AnyZone bool
	// Versions are what new nodes get.
	Versions Versions
	// Restoring allows control planes to be made for a cluster that has lost them all.
	Restoring bool
}

// size is how many nodes a pool is to have.
func (m Membership) size(pool string, count int) int {
	if size, ok := m.Sizes[pool]; ok {
		return size
	}
	return count
}

// Missing returns how many servers a pool of that count lacks.
func (m Membership) Missing(observed *Observed, pool string, count int) int {
	staying := xslices.Filter(observed.Launched(), func(server Server) bool { return server.Pool() == pool && !m.ToRemove[server.ID] })
	return m.size(pool, count) - len(staying)
}

// NewNodeVersions returns what new nodes get: the decided versions, else those on record.
func (m Membership) NewNodeVersions(observed *Observed) Versions {
	versions := observed.Versions()
	versions.Talos = cmp.Or(m.Versions.Talos, versions.Talos)
	versions.Kubernetes = cmp.Or(m.Versions.Kubernetes, versions.Kubernetes)
	return versions
}
