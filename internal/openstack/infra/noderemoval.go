package infra

import (
	"context"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// MarkedForRemoval reports whether an earlier run began to remove the server, or was told to replace it.
func (s *Server) MarkedForRemoval() bool { return s.metadata(metaLeaving) != "" }

// MarkForRemoval records on a server that it goes, so that any later run finishes that.
// One that cannot be marked goes without.
func (p Project) MarkForRemoval(ctx context.Context, server Server) error {
	if !server.Markable() {
		return nil
	}
	return p.setMetadata(ctx, server.ID, map[string]string{metaLeaving: "true"})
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
			Address: l.observed.Address(*server), FloatingIP: server.metadata(metaFloatingIP), server: server,
			outOfPool: server.MarkedForRemoval() && !l.desired.Membership.Serving[server.ID],
		}
		if port := portsByID[server.metadata(metaPort)]; port != nil {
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
