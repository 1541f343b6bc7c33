package infra

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/snapshots"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/volumeattach"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const (
	// volumeCluster is where the Cinder CSI driver notes the cluster that a volume was made for.
	volumeCluster = "cinder.csi.openstack.org/cluster"

	volumeTimeout = 15 * time.Minute
)

var rootDevice = regexp.MustCompile(`^/dev/(v|s|xv|h)da$`)

var stepRemoveVolumes = graph.NewKey("remove volumes")

func (p Project) listVolumes(ctx context.Context) ([]volumes.Volume, error) {
	if p.Volume == nil {
		return nil, nil
	}
	return openstack.List(ctx, volumes.List(p.Volume, nil), volumes.ExtractVolumes)
}

func (s *Surroundings) observeVolumes(ctx context.Context, project Project) (err error) {
	s.volumes, err = project.listVolumes(ctx)
	if openstack.IsForbidden(err) {
		s.CinderRefusal = err
		return nil
	} else if err != nil || len(s.volumes) == 0 {
		return err
	}
	found, err := openstack.List(ctx, snapshots.List(project.Volume, nil), snapshots.ExtractSnapshots)
	s.snapshotted = map[string]bool{}
	for _, snapshot := range found {
		s.snapshotted[snapshot.VolumeID] = true
	}
	if openstack.IsForbidden(err) {
		return nil // Cinder still refuses to delete a volume that has some.
	}
	return err
}

func (t *Teardown) removeVolumes() {
	// doomed are the volumes that Nova deletes with their servers.
	doomed, attached := map[string]bool{}, map[string]bool{}
	serverOf := map[string]string{}
	for _, server := range t.observed.Servers {
		for _, volume := range server.Volumes {
			doomed[volume.ID], attached[volume.ID], serverOf[volume.ID] = volume.DeleteOnTermination && !t.spared[volume.ID], true, server.ID
		}
		if id := server.abandonedVolume(); id != "" {
			serverOf[id] = server.ID
			if t.found.CinderRefusal != nil {
				t.keep("volume", id, id, "Nova gave up on it for "+server.Name+", and this login may not look at it")
			}
		}
	}
	var theirServers []graph.Key
	leaving := map[string]bool{}
	for _, volume := range t.found.volumes {
		id, name := volume.ID, cmp.Or(volume.Name, volume.ID)
		marked := volume.Metadata[metaPrefix+metaOwner] == t.bootMark(id)
		// Any other disk could be detached to save it, and so must not keep a mark.
		root := slices.ContainsFunc(volume.Attachments, func(a volumes.Attachment) bool { return rootDevice.MatchString(a.Device) })
		abandoned := serverOf[id] != "" && !attached[id] && unused(volume)
		goes := doomed[id] && root || marked && !attached[id] || abandoned
		ours := volume.Metadata[volumeCluster] == t.Owner.CloudName()
		elsewhere := slices.ContainsFunc(volume.Attachments, func(a volumes.Attachment) bool { return !t.observed.ownsServer(a.ServerID) })
		if serverOf[id] != "" && marked != goes {
			// Once the server is gone, nothing else would tell a later run that a volume which Nova left behind was the cluster's.
			t.add(graph.Step{
				ID: marking(serverOf[id]), Action: graph.Wait, Kind: "marking", Name: fmt.Sprintf("boot volume %.8s", id), Group: "marking boot volumes",
			}, func(ctx context.Context) error { return t.setBootMark(ctx, id, goes) })
		}
		step := graph.Step{
			ID: stepRemoveVolumes, Action: graph.Delete, Resource: api.ResourceVolume, Name: name, Group: "volumes", After: []graph.Key{removal(serverOf[id])},
			Run: func(ctx context.Context, task *progress.Task) error { return t.deleteVolume(ctx, task, id) },
		}
		switch {
		case (goes || doomed[id] || ours && t.opts.DeleteVolumes) && t.found.snapshotted[id]:
			t.keep("volume", name, id, "it has snapshots, which would have to go first")
		case (ours || marked) && elsewhere && !doomed[id]:
			t.keep("volume", name, id, "it is attached to a server that is not the cluster's")
		case goes && !attached[id]:
			step.Resource, step.Detail = api.ResourceBootVolume, "which Nova left behind"
			step.After = []graph.Key{marking(serverOf[id])}
			t.graph.Add(step)
		case goes:
			leaving[id] = true
			theirServers = append(theirServers, step.After...)
		case doomed[id]:
			step.Detail = fmt.Sprintf("%d GiB of data, which you set to go with its server", volume.Size)
			t.add(step, func(context.Context) error { return nil }) // Nova deletes it.
		case ours && t.opts.DeleteVolumes:
			step.Detail, step.After = fmt.Sprintf("%d GiB of data", volume.Size), append(step.After, t.observed.AfterControlPlanes()...)
			t.graph.Add(step)
		case ours:
			t.keep("volume", name, id, "it holds data; --delete-volumes deletes it")
		case attached[id]:
			t.keep("volume", name, id, "you attached it, or set it to outlive its server")
		}
	}
	if len(leaving) > 0 {
		t.graph.Add(graph.Step{
			ID: graph.NewKey("boot volumes"), Action: graph.Delete, Resource: api.ResourceBootVolume, Count: len(leaving),
			Kind: "boot volumes", Name: fmt.Sprintf("(%d)", len(leaving)),
			Detail: "they go with their servers", After: theirServers,
			Run: func(ctx context.Context, task *progress.Task) error { return t.awaitBootVolumes(ctx, task, leaving) },
		})
	}
}

// marking is the ID of the steps that see to a server's volumes before it goes.
func marking(serverID string) graph.Key { return graph.NewKey("volumes of").For(serverID) }

func (c *changes) deleteVolume(ctx context.Context, task *progress.Task, id string) error {
	err := wait.For(ctx, "the volume to be gone", volumeTimeout, func(ctx context.Context) (string, error) {
		volume, err := volumes.Get(ctx, c.Volume, id).Extract()
		if err != nil {
			return "", gone(err)
		}
		switch volume.Status {
		case "error_deleting":
			return "", problem.New("Cinder could not delete the volume %s", id).Next("Give the cloud's operator that ID.")
		case "available", "error", "error_extending", "error_restoring":
			// Snapshots are data too, so the delete does not cascade.
			if err := gone(volumes.Delete(ctx, c.Volume, id, nil).Err); err != nil {
				if now, again := volumes.Get(ctx, c.Volume, id).Extract(); again == nil && now.Status == volume.Status {
					return "", problem.New("volume %s: %w", id, err).Next("If it has snapshots, delete them first.")
				}
			}
		case "deleting":
		default:
			task.Status("Cinder deletes nothing that is %s", volume.Status)
		}
		return volume.Status, nil
	})
	if wait.IsTimeout(err) && ctx.Err() == nil {
		return problem.New("%w", err).Next("Give the cloud's operator its ID, %s.", id)
	}
	return deleted(task, err)
}

// DetachVolume has Nova begin to detach a volume.
func (p Project) DetachVolume(ctx context.Context, serverID, volumeID string) error {
	return gone(volumeattach.Delete(ctx, p.Compute, serverID, volumeID).Err)
}

// detachTimeout outlasts Nova's own attempts to have a guest give a disk up.
const detachTimeout = 5 * time.Minute

// spareVolumes detaches the data volumes that Nova would delete with their servers.
func (t *Teardown) spareVolumes() {
	if t.opts.DeleteVolumes {
		return
	}
	t.spared = map[string]bool{}
	for _, server := range t.observed.Servers {
		if ids := server.DoomedVolumes(); len(ids) > 0 && t.found.CinderRefusal != nil {
			t.blockServer(server, problem.New("Nova would delete the volumes %s with it, and this login may not look at them", problem.List(ids)).
				Next("Detach those that hold data with `openstack server remove volume %s VOLUME`, or use a login that may list volumes.", server.ID))
		}
		for _, volume := range t.found.volumes {
			if server.wouldLose(volume) {
				t.spare(server, volume)
			}
		}
	}
}

// wouldLose reports whether Nova deletes the volume with the server, and it is not the boot volume.
func (s *Server) wouldLose(volume volumes.Volume) bool {
	if !slices.Contains(s.Volumes, AttachedVolume{ID: volume.ID, DeleteOnTermination: true}) {
		return false
	}
	for _, at := range volume.Attachments {
		if at.ServerID == s.ID && at.Device != "" {
			return !rootDevice.MatchString(at.Device)
		}
	}
	// Cinder knows no device while a server is being built, or is shelved.
	return slices.Contains(s.DoomedVolumes(), volume.ID) && (s.volumeGiB() == 0 || volume.Bootable != "true")
}

func (t *Teardown) spare(server Server, volume volumes.Volume) {
	name := cmp.Or(volume.Name, volume.ID)
	t.spared[volume.ID] = true
	t.keep("volume", name, volume.ID, "it holds data, and is detached so as not to go with its server")
	if server.Locked {
		return // It stays as it is, though Nova would let an administrator detach.
	}
	t.graph.Add(graph.Step{
		ID: marking(server.ID), Action: graph.Delete, Resource: api.ResourceVolumeAttachment, Name: name, Detail: "on " + server.Name + "; the volume stays",
		Run: func(ctx context.Context, task *progress.Task) error {
			if err := t.detach(ctx, server.ID, volume); err != nil {
				return problem.New("it was not detached, and Nova would delete it with %s: %w", server.Name, err).
					Next("Detach it with `openstack server remove volume %s %s`, or give up the cluster's data volumes with --delete-volumes.", server.ID, volume.ID)
			}
			task.Result("detached")
			return nil
		},
	})
}

func (t *Teardown) detach(ctx context.Context, serverID string, volume volumes.Volume) error {
	// Nova refuses to be asked twice.
	if volume.Status != "detaching" {
		if err := t.DetachVolume(ctx, serverID, volume.ID); err != nil {
			return err
		}
	}
	return t.servers.until(ctx, serverID, "the volume to be detached", detachTimeout, func(now *Server) (string, error) {
		if now != nil && now.Holds(volume.ID) {
			return "attached", nil
		}
		return "", nil
	})
}
