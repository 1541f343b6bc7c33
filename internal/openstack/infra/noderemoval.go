package infra

import (
	"context"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/pick"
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
func (l *Layout) claimLeaving(leaving []*Server) {
	for _, server := range leaving {
		pool := &Pool{NodePool: spec.NodePool{Name: server.Pool(), ControlPlane: isControlPlane(*server)}}
		if known := pick.First(l.desired.Pools, func(p *Pool) bool { return p.Name == pool.Name }); known != nil {
			pool = *known
		}
		node := &Node{
			Name: server.NodeName(), Zone: server.Zone, Pool: pool, ServerID: l.claim(server.ID), Status: server.Status,
			Address: l.observed.Address(*server), FloatingIP: server.metadata(metaFloatingIP), server: server,
			outOfPool: server.MarkedForRemoval() && !l.desired.Membership.Serving[server.ID],
		}
		if port := l.observed.portOf(server); port != nil {
			node.portID = l.claim(port.ID)
		}
		for _, ip := range l.floatingIPsOf(node) {
			l.claim(ip.ID)
		}
		l.Leaving = append(l.Leaving, node)
	}
}

func (l *Layout) floatingIPsOf(node *Node) []floatingips.FloatingIP {
	return xslices.Filter(l.observed.FloatingIPs, func(ip floatingips.FloatingIP) bool { return ip.FloatingIP == node.FloatingIP })
}

// partialTeardown prepares the removal of some servers. It asks Cinder only if one of them boots from a volume.
func partialTeardown(ctx context.Context, part *Observed) (*Teardown, error) {
	t := newTeardown(&graph.Graph{}, &Surroundings{Observed: part})
	if !slices.ContainsFunc(part.Servers, func(server Server) bool { return server.volumeGiB() > 0 }) {
		return t, nil
	}
	return t, t.found.observeVolumes(ctx, part.Project)
}

// DeleteNode deletes a leaving node's server, boot volume, ports and floating IP.
// Volumes that were attached to it later stay.
func (l *Layout) DeleteNode(ctx context.Context, task *progress.Task, node *Node) error {
	task.Status("deleting the server")
	if err := l.observed.inherit(ctx, *node.server); err != nil {
		return err
	}
	_, inherited := l.observed.belongings(*node.server)
	t, err := partialTeardown(ctx, &Observed{
		Project: l.Project, Servers: []Server{*node.server}, FloatingIPs: append(l.floatingIPsOf(node), inherited...),
		Ports: xslices.Filter(l.observed.Ports, func(port ports.Port) bool { return port.ID == node.portID || port.DeviceID == node.ServerID }),
	})
	if err != nil {
		return err
	}
	t.servers = l.servers
	for _, volume := range node.server.Volumes {
		if volume.DeleteOnTermination && t.found.snapshotted[volume.ID] {
			task.Warn("the volume %s of %s stays, as it has snapshots", volume.ID, node.Name)
		}
	}
	t.removeVolumes()
	t.removeUnclaimed()
	return t.graph.Run(ctx, nil)
}

// DeleteServers deletes servers with their boot volumes, and leaves their ports.
func (s *Observed) DeleteServers(ctx context.Context, report progress.Reporter, old []Server) error {
	for _, server := range old {
		if err := s.inherit(ctx, server); err != nil {
			return err
		}
	}
	t, err := partialTeardown(ctx, &Observed{Project: s.Project, Servers: old})
	if err != nil {
		return err
	}
	// What other servers left behind may be stuck, and must not hold these up.
	t.found.volumes = xslices.Filter(t.found.volumes, func(volume volumes.Volume) bool {
		return volume.Status == "available" || slices.ContainsFunc(old, func(server Server) bool { return server.names(volume.ID) })
	})
	t.removeVolumes()
	t.removeServers()
	return t.graph.Run(ctx, report)
}
