package infra

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/attributestags"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/loss"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// To shelve a server, Nova presses its power button, which Talos takes for a shutdown without a drain.
// So the cluster need not answer, and no disruption budget holds the last nodes up.

const (
	// tagStopped is on the state group from before the first server is shelved until the cluster runs again.
	tagStopped = "stopped"
	// metaShelvedFrom is the zone of a server for which Nova chose one, and would choose anew.
	metaShelvedFrom = "shelved-from"

	statusShutOff   = "SHUTOFF"
	statusShelved   = "SHELVED"
	statusOffloaded = "SHELVED_OFFLOADED"

	// shelveTimeout includes the way of a whole disk to Glance, or back.
	shelveTimeout = 2 * time.Hour
	// mostActionTries bounds the calls that Nova refuses or leaves unanswered while the server stays idle.
	mostActionTries = 8
	// unshelveZoneSince is the microversion from which an unshelve takes a zone.
	unshelveZoneSince = "2.77"
)

// ErrStopped is the cause of a refusal to work on a stopped cluster.
var ErrStopped = errors.New("is stopped")

// Stopped reports whether `stop` has begun, and no `start` has ended since.
func (s *Observed) Stopped() bool { return slices.Contains(s.tags(), tagStopped) }

// RefuseStopped returns nil unless the cluster is stopped.
func (s *Observed) RefuseStopped() error {
	if !s.Stopped() {
		return nil
	}
	return problem.New("the cluster %s %w", s.Owner.Name, ErrStopped).Next("Run `kubectl openstack-talos start` first.")
}

// RecordStopped sets or clears the record.
func (s *Observed) RecordStopped(ctx context.Context, stopped bool) error {
	id := s.securityGroup(roleNode).ID
	if stopped {
		return attributestags.Add(ctx, s.Network, "security-groups", id, tagStopped).ExtractErr()
	}
	return gone(attributestags.Delete(ctx, s.Network, "security-groups", id, tagStopped).ExtractErr())
}

// AllServers returns the fixed and the scaled servers that have run, or may yet.
func (s *Observed) AllServers() []Server {
	return xslices.Filter(slices.Concat(s.Servers, s.Scaled), func(server Server) bool { return !server.useless() })
}

// Shelved reports whether the server is shelved, and not on its way there or back.
func (s *Server) Shelved() bool {
	return (s.Status == statusShelved || s.Status == statusOffloaded) && s.TaskState == ""
}

// Awake reports whether the server runs, and is not about to be shelved.
func (s *Server) Awake() bool {
	return openstack.ServerRuns(s.Status) && !strings.HasPrefix(s.TaskState, "shelving")
}

// A transition takes servers from one state to another.
type transition struct {
	operation api.Operation
	// first tells the servers that go first. The others wait until those have begun.
	first func(Server) bool
	// begun also holds once done does.
	begun, done func(*Server) bool
	send        func(context.Context, *Server) error
	// dropped explains a request that Nova took, and gave up on without a word.
	dropped string
}

// PlanShelving adds to g the steps that shelve the cluster's servers, for Graph.RunAll. The workers go
// first, so that their pods end while the API answers. It returns warnings, and makes no call.
func PlanShelving(g *graph.Graph, observed *Observed) (warnings []string, refusals error) {
	var todo []Server
	for _, server := range observed.AllServers() {
		switch {
		case server.Shelved():
		case server.Locked:
			refusals = errors.Join(refusals, problem.New("the server %s is locked", server.Name).Next("Run `openstack server unlock %s`.", server.ID))
		case server.Status == "VERIFY_RESIZE":
			refusals = errors.Join(refusals, problem.New("the server %s waits for a resize or a migration to be confirmed", server.Name).
				Next("Run `openstack server resize confirm %s`.", server.ID))
		case server.cannotBeShelved():
			warnings = append(warnings, "Nova shelves no server in "+server.Status+", so "+server.Name+" stays as it is")
		default:
			todo = append(todo, server)
		}
	}
	b := newBuilder(observed.Project)
	b.planTransition(g, todo, transition{
		operation: api.OperationShelve, send: b.shelve, done: (*Server).Shelved,
		first: func(server Server) bool { return !isControlPlane(server) },
		// An upload of the disk can take long. Control planes that waited for it would evict the pods meanwhile.
		begun:   func(server *Server) bool { return server.Shelved() || strings.HasPrefix(server.TaskState, "shelving_") },
		dropped: "Nova gave up shelving it, as it does when Glance has no room for its disk",
	})
	return warnings, refusals
}

// ShelvingLosses names the ephemeral disks of the servers that are still to be shelved. Nova keeps only the root disk.
func (s *Observed) ShelvingLosses() []api.Loss {
	var nodes []string
	for _, server := range s.AllServers() {
		if server.Flavor.Ephemeral > 0 && !server.Shelved() && !server.cannotBeShelved() {
			nodes = append(nodes, "of "+server.NodeName())
		}
	}
	losses := loss.Of("shelving", api.Destroys, "ephemeral disk", nodes)
	for i := range losses {
		losses[i].Next = "That is the flavor's second disk, which Talos uses only if a patch tells it to. Move its data, or accept the loss with --delete-local-data."
	}
	return losses
}

func (s *Server) cannotBeShelved() bool { return s.Status == statusError || s.Status == "RESCUE" }

// PlanWaking is PlanShelving's opposite. The control planes go first, so that they get what room there is.
func PlanWaking(g *graph.Graph, observed *Observed) {
	b := newBuilder(observed.Project)
	todo := xslices.Filter(observed.AllServers(), func(server Server) bool {
		return strings.HasPrefix(server.Status, statusShelved) || server.Status == statusShutOff || strings.HasPrefix(server.TaskState, "shelving")
	})
	b.planTransition(g, todo, transition{
		operation: api.OperationUnshelve, send: b.wake, done: (*Server).Awake, first: isControlPlane,
		begun:   func(server *Server) bool { return server.Awake() || server.TaskState == "spawning" },
		dropped: "Nova gave up starting it, as it does when no host in its zone has room",
	})
}

func (b *builder) planTransition(g *graph.Graph, todo []Server, t transition) {
	first := graph.NewKey("first servers")
	for _, server := range todo {
		// A failure is told by the second step, so that one server holds up no other.
		var failure error
		asked := false
		begin := graph.Step{
			ID: graph.NewKey("begin").For(server.ID), Action: graph.Update, Resource: api.ResourceServer, Operation: t.operation,
			Name: server.NodeName(), Detail: string(t.operation), Disruptive: t.operation == api.OperationShelve, Group: "servers",
			Run: func(ctx context.Context, task *progress.Task) error {
				if failure = b.drive(ctx, task, server.ID, t, t.begun, &asked); failure != nil {
					task.Result("not begun")
				}
				return ctx.Err()
			},
		}
		if t.first(server) {
			begin.Also = first
		} else {
			begin.After = []graph.Key{first}
		}
		g.Add(begin)
		g.Add(graph.Step{
			Action: graph.Wait, Kind: "Nova's work on", Name: server.NodeName(), Group: "Nova's work", After: []graph.Key{begin.ID},
			Run: func(ctx context.Context, task *progress.Task) error {
				if failure != nil {
					return failure
				}
				return b.drive(ctx, task, server.ID, t, t.done, &asked)
			},
		})
	}
}

// drive sends the request once the server is idle, unless that was done, and waits for the goal.
func (b *builder) drive(ctx context.Context, task *progress.Task, id string, t transition, goal func(*Server) bool, asked *bool) error {
	tries := 0
	idle := func(server *Server) bool {
		return server != nil && server.TaskState == "" && server.Status != statusBuild
	}
	return b.servers.until(ctx, id, "Nova to "+string(t.operation)+" the server", shelveTimeout, func(server *Server) (_ string, err error) {
		// A list may lag, and Nova's silence counts as a failure.
		if *asked && idle(server) && !goal(server) {
			if server, err = GetServer(ctx, b.Session, id); err != nil {
				return "", err
			}
		}
		switch {
		case server == nil || server.Deleting():
			task.Result("deleted meanwhile")
			return "", nil
		case goal(server):
			task.Result("%s", cmp.Or(server.TaskState, server.Status))
			return "", nil
		case server.Status == statusError:
			return "", problem.New("Nova put it in ERROR%s", server.reason()).Next("Give the cloud's operator its ID, %s.", id)
		case !idle(server):
		case *asked:
			return "", problem.New("%s", t.dropped).Next("Try again later. `openstack server event list %s` shows what failed.", id)
		default:
			err = t.send(ctx, server)
			*asked, tries = err == nil, tries+1
			// The next look shows whether it took effect, or what came between.
			if err != nil && (!openstack.IsConflict(err) && !openstack.IsAmbiguous(err) || tries == mostActionTries) {
				return "", err
			}
			b.servers.stir()
		}
		pending := strings.TrimSpace(server.Status + " " + server.TaskState)
		task.Status("%s", pending)
		return pending, nil
	})
}

func (b *builder) shelve(ctx context.Context, server *Server) error {
	if server.AskedZone() == "" && server.Zone != server.metadata(metaShelvedFrom) {
		if err := b.setMetadata(ctx, server.ID, map[string]string{metaShelvedFrom: server.Zone}); err != nil {
			return err
		}
	}
	return servers.Shelve(ctx, b.Compute, server.ID).ExtractErr()
}

// wake asks for the server's former zone, to which its volumes and its Node's labels are tied.
func (b *builder) wake(ctx context.Context, server *Server) error {
	if server.Status == statusShutOff {
		return servers.Start(ctx, b.Compute, server.ID).ExtractErr()
	}
	if zone := server.metadata(metaShelvedFrom); zone != "" && server.Status == statusOffloaded {
		newer := *b.Compute
		newer.Microversion = unshelveZoneSince
		err := servers.Unshelve(ctx, &newer, server.ID, servers.UnshelveOpts{AvailabilityZone: zone}).ExtractErr()
		// An older Nova knows no such request, and any refuses a zone that is gone.
		if status := openstack.Status(err); status != http.StatusNotAcceptable && status != http.StatusBadRequest {
			return err
		}
	}
	return servers.Unshelve(ctx, b.Compute, server.ID, servers.UnshelveOpts{}).ExtractErr()
}
