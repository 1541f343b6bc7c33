package infra

import (
	"context"
	"fmt"
	"regexp"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
)

// When Cinder is slow to fill a boot volume, Nova gives up, fails to delete it, and
// keeps its ID nowhere but in the text of the server's fault.
var unfinishedVolume = regexp.MustCompile(`Volume ([0-9a-f-]{36}) did not finish being created`)

// abandonedVolume returns the ID of the boot volume that Nova gave up on, or "".
func (s *Server) abandonedVolume() string {
	match := unfinishedVolume.FindStringSubmatch(s.Fault.Message)
	if match == nil || s.Status != statusError || s.volumeGiB() == 0 || len(s.Volumes) > 0 {
		return ""
	}
	return match[1]
}

// names reports whether the volume is attached to the server, or was abandoned for it.
func (s *Server) names(volumeID string) bool {
	for _, volume := range s.Volumes {
		if volume.ID == volumeID {
			return true
		}
	}
	return s.abandonedVolume() == volumeID
}

// unused reports whether a volume is as Nova made it. One that was named or attached since has found an owner.
func unused(volume volumes.Volume) bool { return volume.Name == "" && len(volume.Attachments) == 0 }

// removeAbandonedVolume comes before a failed server's removal, which takes the only record of the volume along.
func (c *changes) removeAbandonedVolume(server Server) {
	id := server.abandonedVolume()
	if id == "" || c.observed.Volume == nil {
		return
	}
	needs := server.Frees()
	for _, quota := range []string{QuotaServers, QuotaCores, QuotaRAM} {
		delete(needs, quota)
	}
	c.graph.Add(graph.Step{
		ID: marking(server.ID), Action: graph.Delete, Kind: "boot volume", Name: id, Detail: "which Nova left behind", Group: "volumes", Needs: needs,
		Run: func(ctx context.Context, task *progress.Task) error {
			err := c.deleteAbandonedVolume(ctx, task, id)
			if err == nil || ctx.Err() != nil {
				return err
			}
			// A volume that is stuck must not keep the cluster from being built.
			task.Warn("the boot volume %s of %s stays for now, and `down` tries again: %v", id, server.Name, err)
			task.Result("it stays")
			return nil
		},
	})
}

func (c *changes) deleteAbandonedVolume(ctx context.Context, task *progress.Task, id string) error {
	volume, err := volumes.Get(ctx, c.observed.Volume, id).Extract()
	if err != nil {
		return gone(err)
	}
	if !unused(*volume) {
		task.Result("it stays, as someone has put it to use")
		return nil
	}
	if err := c.setBootMark(ctx, id, true); err != nil {
		return err
	}
	return c.deleteVolume(ctx, task, id)
}

// keepDoubtfulVolumes names the volumes that look abandoned, and whose servers, with the proof, are gone.
func (t *Teardown) keepDoubtfulVolumes() {
	for _, volume := range t.found.volumes {
		image := volume.VolumeImageMetadata["image_id"]
		fromOurImage := image != "" && slices.ContainsFunc(t.observed.Servers, func(server Server) bool { return server.metadata(metaImage) == image })
		proven := volume.Metadata[metaPrefix+metaOwner] != "" ||
			slices.ContainsFunc(t.observed.Servers, func(server Server) bool { return server.names(volume.ID) })
		if fromOurImage && !proven && unused(volume) && (volume.Status == "available" || volume.Status == "error") {
			reason := fmt.Sprintf("it may be a boot volume of %d GiB that Nova left behind, but nothing proves it the cluster's", volume.Size)
			t.keep("volume", volume.ID, volume.ID, reason)
		}
	}
}
