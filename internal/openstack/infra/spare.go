package infra

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
)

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
			err := problem.New("Nova would delete the volumes %s with it, and this login may not look at them", problem.List(ids)).
				Next("Detach those that hold data with `openstack server remove volume %s VOLUME`, or use a login that may list volumes.", server.ID)
			t.blockers = append(t.blockers, blocker{"server", server.Name + " (" + server.ID + ")", err, []graph.Key{removal(server.ID)}})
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
	for _, held := range s.Volumes {
		if held.ID != volume.ID || !held.DeleteOnTermination {
			continue
		}
		if at := first(volume.Attachments, func(a volumes.Attachment) bool { return a.ServerID == s.ID && a.Device != "" }); at != nil {
			return !rootDevice.MatchString(at.Device)
		}
		// Cinder knows no device while a server is being built, or is shelved.
		return slices.Contains(s.DoomedVolumes(), volume.ID) && (s.volumeGiB() == 0 || volume.Bootable != "true")
	}
	return false
}

func (t *Teardown) spare(server Server, volume volumes.Volume) {
	name := cmp.Or(volume.Name, volume.ID)
	t.spared[volume.ID] = true
	t.keep("volume", name, volume.ID, "it holds data, and is detached so as not to go with its server")
	if server.Locked {
		return // It stays as it is, though Nova would let an administrator detach.
	}
	t.graph.Add(graph.Step{
		ID: marking(server.ID), Action: graph.Delete, Kind: "volume attachment", Name: name, Detail: "on " + server.Name + "; the volume stays",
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
		if err := t.observed.DetachVolume(ctx, serverID, volume.ID); err != nil {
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
