package image

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"

	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
)

// Usage is one of our images, with what needs it.
type Usage struct {
	Image
	// Servers and Volumes are those made from the image, by name or else by ID.
	Servers []string `json:"servers,omitempty"`
	Volumes []string `json:"volumes,omitempty"`
	// Clusters are those whose controller builds its nodes from the image.
	Clusters []string `json:"clusters,omitempty"`
	// Keep is why the image must not be pruned, or empty.
	Keep string `json:"keep,omitempty"`
}

// List returns the images that we uploaded to the project, the oldest first.
func List(ctx context.Context, session *openstack.Session, now time.Time) ([]Usage, error) {
	ours, err := all(ctx, session)
	if err != nil || len(ours) == 0 {
		return []Usage{}, err
	}
	if err := session.Require(openstack.Compute); err != nil {
		return nil, err
	}
	machines, err := openstack.List(ctx, servers.List(session.Compute, nil), servers.ExtractServers)
	if err != nil {
		return nil, fmt.Errorf("list the servers: %w", err)
	}
	var disks []volumes.Volume
	if session.Volume != nil {
		if disks, err = openstack.List(ctx, volumes.List(session.Volume, nil), volumes.ExtractVolumes); err != nil {
			return nil, fmt.Errorf("list the volumes: %w", err)
		}
	}
	clusters, err := templateUsers(ctx, session)
	if err != nil {
		return nil, err
	}
	var usages []Usage
	for _, image := range ours {
		usage := Usage{Image: image, Clusters: clusters[image.ID]}
		for _, server := range machines {
			if server.Image["id"] == image.ID || server.Metadata[ServerKey] == image.ID {
				usage.Servers = append(usage.Servers, cmp.Or(server.Name, server.ID))
			}
		}
		for _, volume := range disks {
			if volume.VolumeImageMetadata["image_id"] == image.ID {
				usage.Volumes = append(usage.Volumes, cmp.Or(volume.Name, volume.ID))
			}
		}
		slices.Sort(usage.Servers)
		slices.Sort(usage.Volumes)
		usage.Keep = usage.reason(now)
		usages = append(usages, usage)
	}
	return usages, nil
}

// templateUsers names, by image, the clusters that have it in a template.
func templateUsers(ctx context.Context, session *openstack.Session) (map[string][]string, error) {
	if session.Network == nil {
		return nil, nil
	}
	listed, err := openstack.List(ctx, groups.List(session.Network, groups.ListOpts{ProjectID: session.ProjectID}), groups.ExtractGroups)
	if err != nil {
		return nil, fmt.Errorf("list the security groups: %w", err)
	}
	users := map[string][]string{}
	for _, group := range listed {
		cluster, _, marked := owner.Parse(group.Description)
		for _, tag := range group.Tags {
			if id, ok := strings.CutPrefix(tag, owner.ImageTag); ok && marked {
				users[id] = append(users[id], cluster.Name)
			}
		}
	}
	return users, nil
}

func (u Usage) reason(now time.Time) string {
	switch {
	case len(u.Servers)+len(u.Volumes)+len(u.Clusters) > 0:
		return "in use"
	case u.protected:
		return "protected"
	case u.shared:
		return "shared" // The servers of other projects cannot be seen.
	case !u.Finished && now.Sub(u.Created) < abandonedAfter:
		return "uploading"
	}
	return ""
}

// Prune deletes those of the chosen images that are still unused, as time has
// passed since they were listed. It returns the deleted ones, also on an error.
func Prune(ctx context.Context, session *openstack.Session, chosen []Usage, now time.Time) (deleted []Usage, err error) {
	usages, err := List(ctx, session, now)
	if err != nil {
		return nil, err
	}
	for _, usage := range usages {
		if usage.Keep != "" || !slices.ContainsFunc(chosen, func(c Usage) bool { return c.ID == usage.ID }) {
			continue
		}
		// Ceph refuses while something that we cannot see was cloned from the image.
		if err := Delete(ctx, session, usage.ID); openstack.IsConflict(err) {
			continue
		} else if err != nil {
			return deleted, err
		}
		deleted = append(deleted, usage)
	}
	return deleted, nil
}
