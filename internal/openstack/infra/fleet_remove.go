package infra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
)

// Remove deletes a worker's server with its boot volume and ports, and returns once they are gone.
func (f *Fleet) Remove(ctx context.Context, server Server) error {
	return f.remove(ctx, server, func() error {
		name := server.NodeName()
		if len(f.inventory.named(name)) > 0 {
			return nil // It was a duplicate, and the other has the ports.
		}
		held, err := f.portsNamed(ctx, name, portName(name, server.AskedZone()))
		if err != nil {
			return err
		}
		held = xslices.Filter(held, func(port ports.Port) bool {
			return isScaledPort(port) == (server.Claim() != "") && portRole(port) != roleAPI
		})
		return f.deleteFreePorts(ctx, held)
	})
}

// Vacate deletes a fixed worker's server with its boot volume, and leaves its port as a Vacancy.
func (f *Fleet) Vacate(ctx context.Context, server Server) error {
	if server.Claim() != "" {
		return fmt.Errorf("%s is a scaled node, which leaves no vacancy", server.NodeName())
	}
	return f.remove(ctx, server, func() error {
		if !f.inventory.departureOf(server.ID).soft {
			return nil
		}
		return f.renewPort(ctx, server.metadata(metaPort))
	})
}

// renewPort replaces a soft-deleted server's port, which Nova would take from a successor when it reclaims that server.
func (f *Fleet) renewPort(ctx context.Context, id string) error {
	old, err := f.ownPort(ctx, id)
	if old == nil {
		return err
	}
	// The old one goes first, as a lost reply would have it taken for the new one. Without either, `up` builds the node.
	if err := f.deleteFreePorts(ctx, []ports.Port{*old}); err != nil {
		return err
	}
	nic := NIC{NetworkID: old.NetworkID, SubnetID: ipv4Of(*old).SubnetID, SecurityGroupIDs: old.SecurityGroups}
	_, err = f.createPorts(ctx, f.nodePorts([]NIC{nic}, old.Name, "", false))
	return err
}

// remove deletes a worker's server, as it is now, and then calls after.
func (f *Fleet) remove(ctx context.Context, server Server, after func() error) error {
	if !f.isOwnServer(server) || isControlPlane(server) || server.Adopted() {
		return fmt.Errorf("the server %s (%s) is not one of the cluster's workers", server.Name, server.ID)
	}
	if err := f.atWork.lock(ctx, server.NodeName()); err != nil {
		return err
	}
	defer f.atWork.unlock(server.NodeName())
	now, err := f.Server(ctx, server.ID)
	switch {
	case err != nil:
	case now != nil:
		err = f.deleteServers(ctx, *now)
	case !f.inventory.isGone(server.ID):
		err = fmt.Errorf("the server %s (%s) no longer has the cluster's ownership label", server.Name, server.ID)
	case server.volumeGiB() > 0:
		err = f.deleteLeftVolumes(ctx, server.names)
	}
	if err != nil {
		return err
	}
	return after()
}

// removalOf prepares the removal of a part of the cluster.
func (f *Fleet) removalOf(part *Observed) *Teardown {
	part.Project = f.Project
	t := newTeardown(&graph.Graph{}, &Surroundings{Observed: part})
	t.servers = f.servers
	t.currentVolumes = func(ctx context.Context) ([]volumes.Volume, error) {
		found, err := f.volumes.get(ctx, volumesMaxAge)
		if err != nil {
			return nil, err
		}
		return xslices.Filter(found.volumes, func(volume volumes.Volume) bool {
			return !slices.ContainsFunc(volume.Attachments, func(at volumes.Attachment) bool { return f.inventory.departureOf(at.ServerID).soft })
		}), nil
	}
	t.leaveToCloud = func(id string) { f.inventory.noteGone(id, true) }
	return t
}

// volumesMaxAge lets the waits for many boot volumes share their lists.
const volumesMaxAge = 500 * time.Millisecond

// readVolumes gives a removal those volumes that pass the test.
func (f *Fleet) readVolumes(ctx context.Context, t *Teardown, test func(volumes.Volume) bool) error {
	found, err := f.volumes.get(ctx, 0)
	if err != nil {
		return err
	}
	t.found.volumes, t.found.snapshotted, t.found.CinderRefusal = xslices.Filter(found.volumes, test), found.snapshotted, found.CinderRefusal
	return nil
}

// deleteServers deletes servers with their boot volumes. Data volumes that Nova would delete too are detached first.
func (f *Fleet) deleteServers(ctx context.Context, doomed ...Server) error {
	if len(doomed) == 0 {
		return nil
	}
	t := f.removalOf(&Observed{Servers: doomed})
	if slices.ContainsFunc(doomed, func(server Server) bool { return server.volumeGiB() > 0 || len(server.DoomedVolumes()) > 0 }) {
		err := f.readVolumes(ctx, t, func(volume volumes.Volume) bool {
			return slices.ContainsFunc(doomed, func(server Server) bool { return server.names(volume.ID) })
		})
		if err != nil {
			return err
		}
	}
	t.spareVolumes()
	t.blockLocked()
	if len(t.blockers) > 0 {
		return fmt.Errorf("the server %s cannot be deleted: %w", t.blockers[0].name, t.blockers[0].err)
	}
	t.removeVolumes()
	t.removeServers()
	f.servers.stir()
	return t.graph.Run(ctx, nil)
}

// deleteLeftVolumes deletes the marked boot volumes that have outlived their servers, among those that pass the test.
func (f *Fleet) deleteLeftVolumes(ctx context.Context, test func(id string) bool) error {
	t := f.removalOf(&Observed{})
	err := f.readVolumes(ctx, t, func(volume volumes.Volume) bool {
		return test(volume.ID) && len(volume.Attachments) == 0 && (volume.Status == "available" || volume.Status == "error")
	})
	if err != nil {
		return err
	}
	t.removeVolumes()
	return t.graph.RunAll(ctx, nil)
}

// Tidy deletes what a stopped Launch or Remove has left of scaled nodes: ports, boot volumes, duplicate servers and empty
// server groups. It spares the nodes for which wanted is true, and those that this Fleet is at work on.
// Of a wanted node whose server runs, it deletes only the copies.
func (f *Fleet) Tidy(ctx context.Context, wanted func(node string) bool) error {
	return f.tidy(ctx, anyOne, wanted)
}

// TidyPool is Tidy for one pool, in which no node is launched any more.
func (f *Fleet) TidyPool(ctx context.Context, pool string) error {
	return f.tidy(ctx, func(name string) bool { return name == pool }, func(string) bool { return false })
}

func (f *Fleet) tidy(ctx context.Context, concerns func(pool string) bool, wanted func(node string) bool) error {
	servers, err := f.Servers(ctx, 0)
	if err != nil {
		return err
	}
	held, err := f.listPorts(ctx)
	if err != nil {
		return err
	}
	known := xslices.ToSetFunc(servers, func(server Server) string { return server.ID })
	untidy, building := map[string][]ports.Port{}, map[string]bool{}
	for _, port := range held {
		name, _, _ := strings.Cut(port.Name, "@")
		switch _, bound := known[port.DeviceID]; {
		case bound || portRole(port) == roleAPI:
		case isScaledPort(port):
			untidy[name] = append(untidy[name], port)
		default:
			building[f.poolOf(name)] = true // An `up` makes a node's port and group long before its server.
		}
	}
	for i, server := range servers {
		name := server.NodeName()
		if _, listed := untidy[name]; !listed && i > 0 && servers[i-1].NodeName() == name {
			untidy[name] = nil
		}
		// Nova does not count it as a member of its group until it is scheduled.
		building[server.Pool()] = building[server.Pool()] || server.Status == statusBuild
	}
	var errs []error
	for name, spare := range untidy {
		if concerns(f.poolOf(name)) {
			errs = append(errs, f.tidyNode(ctx, name, spare, wanted))
		}
	}
	return errors.Join(append(errs, f.deleteLeftVolumes(ctx, anyOne), f.groups.removeEmpty(ctx, func(pool string) bool {
		return !concerns(pool) || building[pool] || slices.ContainsFunc(f.atWork.names(), func(node string) bool { return f.poolOf(node) == pool })
	}))...)
}

// tidyNode deletes a scaled node's duplicate servers, and those of the spare ports that it will never use.
func (f *Fleet) tidyNode(ctx context.Context, name string, spare []ports.Port, wanted func(string) bool) error {
	if f.atWork.try(name) != nil {
		return nil
	}
	defer f.atWork.unlock(name)
	twins := bestFirst(f.inventory.named(name))
	if len(twins) == 0 && wanted(name) || len(twins) > 0 && twins[0].NeverRan() {
		return nil
	}
	copies := xslices.Filter(twins, func(server Server) bool {
		return server.NeverRan() && server.Claim() != "" && server.Claim() == twins[0].Claim()
	})
	if err := f.deleteServers(ctx, copies...); err != nil {
		return err
	}
	var current []ports.Port
	for _, listed := range spare {
		// A launch may have come and gone since the list.
		port, err := f.ownPort(ctx, listed.ID)
		if err != nil {
			return err
		}
		if port != nil && (len(twins) == 0 || twins[0].metadata(metaPort) != port.ID) {
			current = append(current, *port)
		}
	}
	return f.deleteFreePorts(ctx, current)
}
