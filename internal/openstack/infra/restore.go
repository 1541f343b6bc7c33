package infra

import (
	"context"
	"maps"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Restore is the cloud's record of an unfinished restore of etcd. The zero
// value says that there is none. It is written once the old control planes are gone,
// so all that exist beside it were built for a restore.
type Restore struct {
	// Snapshot starts the checksum of the file.
	Snapshot string
	// Chosen is the server that holds the whole file, and may have been told to recover etcd from it.
	Chosen string
}

// Restore returns the record.
func (s *Observed) Restore() Restore {
	held := s.tags()
	return Restore{Snapshot: held.value(tagRestoreOf), Chosen: held.value(tagRestoreOn)}
}

// ObserveRestore reads only the record.
func ObserveRestore(ctx context.Context, project Project) (Restore, error) {
	s := &Observed{Project: project}
	err := s.observeSecurityGroups(ctx)
	return s.Restore(), err
}

// UnfinishedRestore is the refusal of every other change while a restore is on record, or nil.
func (s *Observed) UnfinishedRestore() error {
	if sum := s.Restore().Snapshot; sum != "" {
		return problem.New("a restore of etcd from the snapshot with the checksum %s is not finished", sum).
			Next("Run `talosctl openstack etcd restore` again with that snapshot's file or URL, or remove the cluster with `down`.")
	}
	return nil
}

// RestoreCommand is what brings back the cluster of a file, which may be nil.
func RestoreCommand(file *spec.Cluster) string {
	if file != nil && file.Backup != nil {
		return "talosctl openstack etcd restore latest"
	}
	return "talosctl openstack etcd restore FILE"
}

// RecordRestore replaces the record in one call, and keeps every other tag.
// It may be called once the steps of AfterAddresses are done.
func (l *Layout) RecordRestore(ctx context.Context, record Restore) error {
	var tags []string
	if record.Snapshot != "" {
		tags = append(tags, tagRestoreOf+record.Snapshot)
	}
	if record.Chosen != "" {
		tags = append(tags, tagRestoreOn+record.Chosen)
	}
	return l.retagStateGroup(ctx, tags, tagRestore)
}

// OwnDiscovery reports whether a restore built the cluster anew, and so with a discovery key of its own.
func (s *Observed) OwnDiscovery() bool { return slices.Contains(s.tags(), tagOwnDiscovery) }

// RecordOwnDiscovery may be called once the steps of AfterAddresses are done.
func (l *Layout) RecordOwnDiscovery(ctx context.Context) error {
	return l.tagStateGroup(ctx, tagOwnDiscovery)
}

// ForRestore returns the observation as it will be once those servers are gone, for
// planning their successors. These take over the ports, and with them the
// floating IPs and the places in the load balancer. The port with the endpoint's
// address, if that is a node's, is taken first.
func (s *Observed) ForRestore(old []Server, endpoint string) *Observed {
	goes := func(id string) bool {
		return slices.ContainsFunc(old, func(server Server) bool { return server.ID == id })
	}
	after := *s
	after.Servers = xslices.Filter(s.Servers, func(server Server) bool { return !goes(server.ID) })
	isEndpoint := func(port ports.Port) bool {
		return slices.ContainsFunc(port.FixedIPs, func(ip ports.IP) bool { return ip.IPAddress == endpoint })
	}
	after.Ports = slices.Concat(xslices.Filter(s.Ports, isEndpoint), slices.DeleteFunc(slices.Clone(s.Ports), isEndpoint))
	after.adopted = maps.Clone(s.adopted)
	for i, port := range after.Ports {
		if !goes(port.DeviceID) {
			continue
		}
		after.Ports[i].DeviceID = ""
		if s.adopted[port.ID] {
			// Nova may delete it with its server, so no successor is to take it for one of ours by its name.
			after.Ports[i].Name = "of an adopted server"
			delete(after.adopted, port.ID)
		}
	}
	return &after
}

// ServerExists asks Nova about any server of the project.
func (p Project) ServerExists(ctx context.Context, id string) (bool, error) {
	server, err := GetServer(ctx, p.Session, id)
	return server != nil && server.ProjectID == p.ProjectID, err
}

// Orphans returns the load balancers and volumes that were made for the cluster's
// workloads and that it does not know. services holds the NAMESPACE/NAME of its
// Services of type LoadBalancer, and ids what they and its PersistentVolumes refer to.
func (p Project) Orphans(ctx context.Context, services, ids map[string]bool) ([]api.Kept, error) {
	orphans := []api.Kept{}
	if p.LoadBalancer != nil {
		found, err := p.listProjectLoadBalancers(ctx, "")
		if err != nil && !openstack.IsForbidden(err) {
			return nil, err
		}
		for _, lb := range found {
			if service := p.serviceOf(serviceLoadBalancer, lb.Description); service != "" && !services[service] && !ids[lb.ID] {
				orphans = append(orphans, api.Kept{Kind: "load balancer", Name: lb.Name, ID: lb.ID, Reason: "made for the Service " + service})
			}
		}
	}
	found, err := p.listVolumes(ctx)
	if err != nil && !openstack.IsForbidden(err) {
		return nil, err
	}
	for _, volume := range found {
		if volume.Metadata[volumeCluster] != p.Owner.CloudName() || ids[volume.ID] {
			continue
		}
		reason := "made for a PersistentVolume"
		if claim := volume.Metadata["csi.storage.k8s.io/pvc/name"]; claim != "" {
			reason = "made for the claim " + volume.Metadata["csi.storage.k8s.io/pvc/namespace"] + "/" + claim
		}
		orphans = append(orphans, api.Kept{Kind: "volume", Name: volume.Name, ID: volume.ID, Reason: reason})
	}
	return orphans, nil
}
