package infra

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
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
	return s.Holds(volumeID) || s.abandonedVolume() == volumeID
}

// unused reports whether a volume is as Nova made it. One that was named or attached since has found an owner.
func unused(volume volumes.Volume) bool { return volume.Name == "" && len(volume.Attachments) == 0 }

// removeAbandonedVolume comes before a failed server's removal, which takes the only record of the volume along.
func (c *changes) removeAbandonedVolume(server Server) {
	id := server.abandonedVolume()
	if id == "" || c.Volume == nil {
		return
	}
	needs := volumeNeeds(-1, server.volumeGiB(), server.Setting("volumeType"))
	c.graph.Add(graph.Step{
		ID: marking(server.ID), Action: graph.Delete, Resource: api.ResourceBootVolume, Name: id, Detail: "which Nova left behind", Group: "volumes", Needs: needs,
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
	volume, err := volumes.Get(ctx, c.Volume, id).Extract()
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

// keepDoubtfulVolumes names the volumes that look abandoned, and whose servers, the only record of their owner, are gone.
func (t *Teardown) keepDoubtfulVolumes() {
	for _, volume := range t.found.volumes {
		image := volume.VolumeImageMetadata["image_id"]
		fromOurImage := image != "" && slices.ContainsFunc(t.observed.Servers, func(server Server) bool { return server.metadata(metaImage) == image })
		known := volume.Metadata[metaPrefix+metaOwner] != "" ||
			slices.ContainsFunc(t.observed.Servers, func(server Server) bool { return server.names(volume.ID) })
		if fromOurImage && !known && unused(volume) && (volume.Status == "available" || volume.Status == "error") {
			reason := fmt.Sprintf("it may be a boot volume of %d GiB that Nova left behind, but nothing shows that it is the cluster's", volume.Size)
			t.keep("volume", volume.ID, volume.ID, reason)
		}
	}
}

// bootMark holds the volume's ID, so that it is void on a copy.
func (p Project) bootMark(id string) string { return p.Owner.With("role", "boot", "volume", id) }

func (c *changes) setBootMark(ctx context.Context, id string, goes bool) error {
	text := ""
	if goes {
		text = c.bootMark(id)
	}
	body := map[string]any{"metadata": map[string]string{metaPrefix + metaOwner: text}}
	return wait.For(ctx, "Cinder to take the ownership label", releaseTimeout, func(ctx context.Context) (string, error) {
		// Only this call adds a key and leaves the others.
		address, opts := c.Volume.ServiceURL("volumes", id, "metadata"), &gophercloud.RequestOpts{OkCodes: []int{200}}
		_, err := c.Volume.Post(ctx, address, body, nil, opts) //nolint:bodyclose // gophercloud closes it.
		switch {
		case openstack.IsAmbiguous(err):
			return err.Error(), nil
		case goes && openstack.Status(err) != 0:
			return "", nil // It is deleted all the same.
		}
		return "", gone(err)
	})
}

// awaitBootVolumes sees them go. Nova gives up silently on one that it cannot
// delete, so one that stays available is deleted here.
func (t *Teardown) awaitBootVolumes(ctx context.Context, task *progress.Task, ids map[string]bool) error {
	available := map[string]int{}
	err := wait.Paced(ctx, "the boot volumes to be gone", volumeTimeout, wait.Gently, func(ctx context.Context) (string, error) {
		listed, err := t.currentVolumes(ctx)
		left := xslices.Filter(listed, func(v volumes.Volume) bool { return ids[v.ID] })
		if err != nil || len(left) == 0 {
			return "", err
		}
		for _, volume := range left {
			if volume.Status == "available" || strings.HasPrefix(volume.Status, "error") {
				available[volume.ID]++
				if available[volume.ID] > 5 {
					return "some are left", t.deleteVolume(ctx, task, volume.ID)
				}
			}
		}
		return fmt.Sprintf("%s is %s", left[0].ID, left[0].Status), nil
	})
	return deleted(task, err)
}
