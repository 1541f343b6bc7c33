package infra

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

const (
	// createsAtOnce leaves requests free for other work, as a create can take many seconds.
	createsAtOnce = 10
	// mostGroupRefusals bounds the search for a server group with room, on a cloud that does not tell their size.
	mostGroupRefusals = 50
)

// builder makes the ports and servers of nodes, for a plan's steps and for a Fleet alike.
type builder struct {
	Project
	servers *serverWatch
	groups  *groupPicker
	// creating holds a slot for each server that is being created.
	creating slots
	// created is set once a create has been sent.
	created atomic.Bool
	// claims holds the IDs of the resources that a plan uses. It is nil in a Fleet.
	claims *sync.Map
}

func newBuilder(project Project) *builder {
	b := &builder{Project: project, servers: &serverWatch{project: project, list: project.listServers}, creating: make(slots, createsAtOnce)}
	b.groups = &groupPicker{builder: b, turn: make(slots, 1)}
	return b
}

func (b *builder) noteCreate() { b.created.Store(true) }

// claim records that the cluster uses a resource, and returns its ID.
func (b *builder) claim(id string) string {
	if b.claims != nil {
		b.claims.Store(id, true)
	}
	return id
}

func (b *builder) claimed(id string) bool {
	if b.claims == nil {
		return false
	}
	_, ok := b.claims.Load(id)
	return ok
}

// createPorts makes ports in one call, which Neutron carries out whole or not at all.
func (b *builder) createPorts(ctx context.Context, wanted []ports.CreateOpts) ([]ports.Port, error) {
	inOrder := func(found []ports.Port) *[]ports.Port {
		var ordered []ports.Port
		for _, opts := range wanted {
			port := pick.First(found, func(p ports.Port) bool {
				return p.Name == opts.Name && p.NetworkID == opts.NetworkID && !b.claimed(p.ID)
			})
			if port == nil {
				return nil
			}
			ordered = append(ordered, *port)
		}
		return &ordered
	}
	made, err := create(ctx, b, func(ctx context.Context) (*[]ports.Port, error) {
		var reply struct{ Ports []ports.Port }
		neutron := b.Network
		_, err := neutron.Post(ctx, neutron.ServiceURL("ports"), map[string]any{"ports": wanted}, &reply, nil) //nolint:bodyclose // gophercloud closes it.
		if err != nil {
			return nil, err
		}
		if ordered := inOrder(reply.Ports); ordered != nil {
			return ordered, nil
		}
		return nil, fmt.Errorf("asked for %d ports, Neutron answered with %d others", len(wanted), len(reply.Ports))
	}, func(ctx context.Context) (*[]ports.Port, error) {
		found, err := b.portsNamed(ctx, xslices.Map(wanted, func(opts ports.CreateOpts) string { return opts.Name })...)
		return inOrder(found), err
	})
	if err != nil {
		return nil, err
	}
	for _, port := range *made {
		b.claim(port.ID)
	}
	return *made, nil
}

// createServer asks Nova for a node's server, and returns its ID. planned is the server group that a plan has for it, or nil.
// A plan and the controller fill and delete the same groups, so one that turns out full or gone gives way to another.
// old tells the servers from before, which are not to be taken for the result of an unanswered call.
func (b *builder) createServer(ctx context.Context, node blueprint, planned *serverGroup, old func(id string) bool) (string, error) {
	group := planned
	for attempt := 1; ; attempt++ {
		var err error
		if group == nil {
			group, err = b.groups.join(ctx, node.Pool, node.AntiAffinity)
			if err != nil {
				return "", err
			}
		}
		id, err := b.createServerIn(ctx, node, group.id, old)
		if err == nil {
			return b.claim(id), nil
		}
		b.groups.leave(group, err)
		another := isGroupGone(err) || isGroupFull(err) && node.AntiAffinity != spec.AntiAffinityHard
		if !another || attempt == mostGroupRefusals {
			return "", err
		}
		group = nil
	}
}

func (b *builder) createServerIn(ctx context.Context, node blueprint, groupID string, old func(id string) bool) (string, error) {
	opts := servers.CreateOpts{
		Name: node.name, FlavorRef: node.flavorID, AvailabilityZone: node.zone,
		Networks: xslices.Map(node.portIDs, func(id string) servers.Network { return servers.Network{Port: id} }),
		Metadata: b.serverMetadata(node), UserData: node.userData, ConfigDrive: new(true),
	}
	if b.tagsServers() {
		opts.Tags = []string{b.Owner.Tag()}
	}
	if node.volumeGiB > 0 {
		// A boot volume cannot be marked, so it goes with its server.
		opts.BlockDevice = []servers.BlockDevice{{
			SourceType: servers.SourceImage, UUID: node.ImageID, DestinationType: servers.DestinationVolume,
			VolumeSize: node.volumeGiB, VolumeType: node.VolumeType, DeleteOnTermination: true,
		}}
	} else {
		opts.ImageRef = node.ImageID
	}
	named := func(ctx context.Context) ([]Server, error) { return ListServers(ctx, b.Session, "^"+node.name+"$") }
	made, err := create(ctx, b, func(ctx context.Context) (*Server, error) {
		var server Server
		return &server, servers.Create(ctx, b.Compute, opts, servers.SchedulerHintOpts{Group: groupID}).ExtractInto(&server)
	}, finder(named, func(s Server) bool { return b.isOwnServer(s) && s.metadata(metaPort) == node.portIDs[0] && !old(s.ID) }))
	if err != nil {
		return "", err
	}
	return made.ID, nil
}
