package infra

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Membership is what was decided about the servers of a running cluster. The zero
// value keeps them all, and fills each pool to the file's count.
type Membership struct {
	// ToRemove holds, by server ID, those that go. Their names are not reused.
	ToRemove map[string]bool
	// Serving holds those of them that are still healthy members of etcd. They
	// stay behind the endpoint until their turn, as they may be all that it has.
	Serving map[string]bool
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
	staying := where(observed.Launched(), func(server Server) bool { return server.Pool() == pool && !m.ToRemove[server.ID] })
	return m.size(pool, count) - len(staying)
}

// MarkedForRemoval reports whether an earlier run began to remove the server, or was told to replace it.
func (s *Server) MarkedForRemoval() bool { return s.metadata(factLeaving) != "" }

// Markable reports whether Nova takes metadata for the server in its present state.
func (s *Server) Markable() bool {
	return !slices.Contains([]string{statusBuild, statusError, "SHELVED", "SHELVED_OFFLOADED", "RESCUE", "VERIFY_RESIZE", "SOFT_DELETED"}, s.Status)
}

// StepServer is the ID of the step that builds a node's server, or waits for it.
func StepServer(node *Node) graph.Key { return graph.NewKey("server").For(node.Name) }

// AfterPorts are the steps that must be done before a node's ports and the load
// balancer may be changed from outside this package.
func AfterPorts() []graph.Key { return append(AfterEndpoint(), stepRemoveServers, stepRemovePorts) }

// IsNew reports whether the node's server is made by this run.
func (n *Node) IsNew() bool { return n.server == nil }

// Setting returns a field of cluster.yaml as the node's server was built with it.
func (n *Node) Setting(field string) string { return n.server.Setting(field) }

// JoinNeeds is the quota that Balance uses up for a node.
func (l *Layout) JoinNeeds(n *Node) map[string]int {
	if !n.Pool.ControlPlane || l.desired.Endpoint.Backend != BackendLoadBalancer {
		return nil
	}
	return map[string]int{QuotaMembers: len(l.apis())}
}

// Frees is the quota that the node's removal gives back, as Step.Needs has it.
func (n *Node) Frees() map[string]int {
	needs := map[string]int{QuotaServers: -1, QuotaCores: -n.server.Flavor.VCPUs, QuotaRAM: -n.server.Flavor.RAM}
	if size := n.server.volumeGiB(); size > 0 {
		needs[QuotaVolumes], needs[QuotaVolumeGiB] = -1, -size
		if volumeType := n.Setting("volumeType"); volumeType != "" {
			needs[OfType(QuotaVolumes, volumeType)], needs[OfType(QuotaVolumeGiB, volumeType)] = -1, -size
		}
	}
	return needs
}

// claimLeaving keeps what belongs to the leaving nodes from being removed out of turn.
func (l *Layout) claimLeaving(leaving []*Server, portsByID map[string]*ports.Port) {
	for _, server := range leaving {
		pool := &Pool{NodePool: spec.NodePool{Name: server.Pool(), ControlPlane: server.Pool() == spec.ControlPlanePool}}
		if known := first(l.desired.Pools, func(p *Pool) bool { return p.Name == pool.Name }); known != nil {
			pool = *known
		}
		node := &Node{
			Name: server.NodeName(), Zone: server.Zone, Pool: pool, ServerID: l.claim(server.ID), Status: server.Status,
			Address: l.observed.Address(*server), FloatingIP: server.metadata(factFloatingIP), server: server,
			outOfPool: server.MarkedForRemoval() && !l.desired.Membership.Serving[server.ID],
		}
		if port := portsByID[server.metadata(factPort)]; port != nil {
			node.portID = l.claim(port.ID)
		}
		for _, ip := range l.observed.FloatingIPs {
			if ip.FloatingIP == node.FloatingIP {
				l.claim(ip.ID)
			}
		}
		l.Leaving = append(l.Leaving, node)
	}
}

// balanced returns the control planes that the load balancer sends traffic to.
func (l *Layout) balanced() []*Node {
	return where(slices.Concat(l.Nodes, l.Leaving), func(n *Node) bool { return n.Pool.ControlPlane && !n.outOfPool })
}

// SetPoolMember puts a control plane into the load balancer, or takes it out. Calls
// must follow the steps of AfterPorts, and each other.
func (l *Layout) SetPoolMember(ctx context.Context, task *progress.Task, node *Node, in bool) error {
	if node.outOfPool = !in; l.desired.Endpoint.Backend != BackendLoadBalancer {
		return nil
	}
	return l.finishLoadBalancer(ctx, task)
}

// MarkForRemoval records on a server that it goes, so that any later run finishes that.
// One that cannot be marked goes without.
func (p Project) MarkForRemoval(ctx context.Context, server Server) error {
	if !server.Markable() {
		return nil
	}
	return p.setFacts(ctx, server.ID, map[string]string{factLeaving: "true"})
}

// RecordUpgrade notes what a node runs after an upgrade in place.
func (l *Layout) RecordUpgrade(ctx context.Context, node *Node, talos string) error {
	facts := map[string]string{factTalos: talos}
	for _, field := range []string{"extensions", "talos.extensions", "talos.tailscale"} {
		facts[factSetting+field] = node.Pool.Settings[field]
	}
	return l.observed.setFacts(ctx, node.ServerID, facts)
}

// setFacts uses PUT, which can be repeated. An empty value reads as no value.
func (p Project) setFacts(ctx context.Context, serverID string, facts map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(facts)) {
		if err := servers.CreateMetadatum(ctx, p.Compute, serverID, servers.MetadatumOpts{factPrefix + key: facts[key]}).Err; err != nil {
			return err
		}
	}
	return nil
}

// DeleteNode deletes a leaving node's server, boot volume, ports and floating IP.
// Volumes that were attached to it later stay.
func (l *Layout) DeleteNode(ctx context.Context, task *progress.Task, node *Node) error {
	own := &Observed{
		Project: l.observed.Project, Servers: []Server{*node.server},
		Ports: where(l.observed.Ports, func(port ports.Port) bool { return port.ID == node.portID || port.DeviceID == node.ServerID }),
	}
	for _, ip := range l.observed.FloatingIPs {
		if ip.FloatingIP == node.FloatingIP {
			own.FloatingIPs = append(own.FloatingIPs, ip)
		}
	}
	task.Status("deleting the server")
	t := &Teardown{changes: newChanges(own, &graph.Graph{}), found: &Surroundings{Observed: own}}
	t.teardown, t.servers = true, l.servers
	if node.server.volumeGiB() > 0 {
		if err := t.found.observeVolumes(ctx, own.Project); err != nil {
			return err
		}
	}
	for _, volume := range node.server.Volumes {
		if volume.DeleteOnTermination && t.found.snapshotted[volume.ID] {
			task.Warn("the volume %s of %s stays, as it has snapshots", volume.ID, node.Name)
		}
	}
	t.removeVolumes()
	t.removeUnclaimed()
	return t.graph.Run(ctx, nil)
}

// Console returns the end of a server's console log, or all of it for 0 lines.
func (p Project) Console(ctx context.Context, serverID string, lines int) (string, error) {
	return servers.ShowConsoleOutput(ctx, p.Compute, serverID, servers.ShowConsoleOutputOpts{Length: lines}).Extract()
}

// FreePort reports whether a node of that name has a port but no server.
func (s *Observed) FreePort(name string) bool {
	return slices.ContainsFunc(s.Ports, func(port ports.Port) bool {
		given, _, _ := strings.Cut(port.Name, "@")
		return given == name && portRole(port) == "" && port.DeviceID == ""
	})
}

// Versions returns what is on record. It is empty while the cluster has no server.
func (s *Observed) Versions() Versions {
	recorded := s.RecordedVersions()
	return Versions{
		Talos:      cmp.Or(recorded.Talos, s.fact(factTalos)),
		Kubernetes: cmp.Or(recorded.Kubernetes, s.fact(factKubernetes)),
		Contract:   cmp.Or(recorded.Contract, s.fact(factContract)),
	}
}

// NewNodeVersions returns what new nodes get: the decided versions, else those on record.
func (m Membership) NewNodeVersions(observed *Observed) Versions {
	versions := observed.Versions()
	versions.Talos = cmp.Or(m.Versions.Talos, versions.Talos)
	versions.Kubernetes = cmp.Or(m.Versions.Kubernetes, versions.Kubernetes)
	return versions
}

// HasUnbuiltNode reports whether an earlier run has begun a node in a zone of its choice, and got no server to run there.
func (s *Observed) HasUnbuiltNode() bool {
	launched := s.Launched()
	return slices.ContainsFunc(s.Ports, func(port ports.Port) bool {
		return strings.Contains(port.Name, "@") && !slices.ContainsFunc(launched, func(server Server) bool { return server.ID == port.DeviceID })
	})
}
