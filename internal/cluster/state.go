package cluster

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// ErrNotAsked is the error of every part of a State that is outside its Scope.
var ErrNotAsked = errors.New("it was not asked")

// Probed is the answer to one question, or the reason why there is none.
type Probed[T any] struct {
	Value T
	Err   error
}

// Probe wraps what a read returned.
func Probe[T any](value T, err error) Probed[T] { return Probed[T]{Value: value, Err: err} }

// State is a cluster at one moment, as the cloud, Talos and Kubernetes see it.
// Any part may be unreadable. It is read once, and not changed after it is handed on.
type State struct {
	// Spec is nil for a cluster that was built elsewhere.
	Spec *spec.Cluster
	// Time is when it was read.
	Time time.Time
	// Certs are the signing keys that the nodes should have, or nil if those are not known.
	Certs *secrets.Certs
	Cloud Probed[*infra.Observed]
	// Nodes holds the cluster's servers in the cloud's order, the fixed before the scaled, and then by name the Nodes that have none of them.
	Nodes []Node
	// TalosErr is set if no control plane could be read, and KubeErr if Kubernetes could not.
	TalosErr, KubeErr error
	// JoinsErr is set if it is not known which nodes are Invited.
	JoinsErr error

	Etcd      Probed[etcd.Members]
	Volumes   Probed[Volumes]
	Workloads Probed[[]Workload]
	// Controller holds nil for a cluster that neither has nor needs one.
	Controller Probed[*Controller]
	// Backup is nil if the cluster has no scheduled backups, or if that was not asked.
	Backup *api.Backup

	// Observe leaves these two to its caller, as the package that installs the CCM reads them.
	CCM               Probed[CCM]
	CredentialRefused bool
}

// Node is one machine of a cluster, as far as each of the three APIs knows it.
type Node struct {
	// Pool is "" for a node that has no server of ours.
	Name, Pool   string
	ControlPlane bool
	// Address is the fixed address, or "".
	Address string
	// Launched marks a fixed server of ours that has not failed to build, and is not being deleted, and each machine that a Search finds.
	Launched bool
	// Scaled is nil for a fixed node. A scaled one is the controller's: it is never Launched, so no run changes it or waits for it.
	Scaled *Scaled
	// Invited marks a worker whose bootstrap token has not been revoked.
	Invited bool

	// Server holds nil if the node has no server of ours.
	Server Probed[*infra.Server]
	Talos  Probed[Machine]
	// Kube holds nil if no Node has registered.
	Kube Probed[*corev1.Node]
}

// Machine is what Talos says of a node. Of a cluster built elsewhere, Version, Extensions and Config are not read.
type Machine struct {
	Version    string
	Extensions talos.Extensions
	Boot       talos.Boot
	Config     config.Provider
	// Services and TimeSynced are read only by a Search.
	Services   map[string]talos.Service
	TimeSynced bool
}

// Status returns Nova's status of the node's server, or "" if it has none.
func (n *Node) Status() string {
	if n.Server.Value == nil {
		return ""
	}
	return n.Server.Value.Status
}

// Ready reports whether the node has a Node that is Ready.
func (n *Node) Ready() bool { return n.Kube.Value != nil && kube.NodeReady(*n.Kube.Value) }

// Runs reports whether the node should be able to answer: its server runs, or it has none.
func (n *Node) Runs() bool { return n.Server.Value == nil || openstack.ServerRuns(n.Status()) }

// All returns every node, whatever its server does and whoever built it.
func (s *State) All() []*Node {
	nodes := make([]*Node, len(s.Nodes))
	for i := range nodes {
		nodes[i] = &s.Nodes[i]
	}
	return nodes
}

// Launched returns the fixed nodes that are expected to work.
func (s *State) Launched() []*Node {
	return slices.DeleteFunc(s.All(), func(node *Node) bool { return !node.Launched })
}

// ByName returns the nodes sorted by name.
func ByName(nodes []*Node) []*Node {
	return slices.SortedStableFunc(slices.Values(nodes), func(a, b *Node) int { return cmp.Compare(a.Name, b.Name) })
}

// Node returns the launched node of that name, or nil.
func (s *State) Node(name string) *Node {
	return pick.First(s.Nodes, func(node Node) bool { return node.Launched && node.Name == name })
}

// KubeNodes returns the registered Nodes by name.
func (s *State) KubeNodes() map[string]corev1.Node {
	objects := map[string]corev1.Node{}
	for _, node := range s.Nodes {
		if node.Kube.Value != nil {
			objects[node.Name] = *node.Kube.Value
		}
	}
	return objects
}

// OutsideEtcd names the control planes that etcd does not list, if its list could be read.
func (s *State) OutsideEtcd() []string {
	var names []string
	for _, node := range s.Launched() {
		if node.ControlPlane && s.Etcd.Err == nil && s.Etcd.Value.Find(node.Name) == nil {
			names = append(names, node.Name)
		}
	}
	slices.Sort(names)
	return names
}

// ForChanges returns a copy in which Kubernetes counts as unreadable unless the joins and
// the volumes are known too, as no node may be changed without them.
func (s *State) ForChanges() *State {
	strict := s.Clone()
	strict.KubeErr = cmp.Or(s.KubeErr, s.JoinsErr, s.Volumes.Err)
	return strict
}

// Clone returns a copy whose fields and nodes may be replaced. What those point to stays shared.
func (s *State) Clone() *State {
	clone := *s
	clone.Nodes = slices.Clone(s.Nodes)
	return &clone
}

// RefOf names a control plane for the Talos API.
func RefOf(observed *infra.Observed, server infra.Server) talos.NodeRef {
	return talos.NodeRef{Name: server.NodeName(), Address: observed.Address(server)}
}

// RefsOf names planned nodes for Talos, once their servers exist.
func RefsOf(nodes []*infra.Node) []talos.NodeRef {
	return xslices.Map(nodes, func(node *infra.Node) talos.NodeRef {
		return talos.NodeRef{Name: node.Name, Address: node.Address, ServerID: node.ServerID}
	})
}
