package infra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/pagination"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

const (
	statusActive = "ACTIVE"
	statusBuild  = "BUILD"
	statusError  = "ERROR"

	// A first boot on a host includes fetching the image.
	bootTimeout         = 30 * time.Minute
	serverDeleteTimeout = 15 * time.Minute
)

var stepRemoveServers = graph.NewKey("remove servers")

// extractServers does without servers.ExtractServersInto, which builds a second tree of maps from the whole page.
func extractServers(page pagination.Page) ([]Server, error) {
	var body struct{ Servers []Server }
	err := page.(servers.ServerPage).ExtractInto(&body)
	return body.Servers, err
}

// Nova takes tags in the create call from this microversion on.
func (p Project) tagsServers() bool { return p.ComputeAtLeast(52) }

// ListServers returns the servers of a project, whoever made them, whose names match a regular expression. "" matches all.
func ListServers(ctx context.Context, session *openstack.Session, name string) ([]Server, error) {
	found, err := openstack.List(ctx, servers.List(session.Compute, servers.ListOpts{Name: name}), extractServers)
	return slices.DeleteFunc(found, func(server Server) bool { return server.Status == "DELETED" }), err
}

func (p Project) listServers(ctx context.Context) ([]Server, error) {
	// The name is a DNS label, so it means itself in Nova's regular expression.
	opts := servers.ListOpts{Name: "^" + p.Owner.Name + "-"}
	if p.tagsServers() {
		opts = servers.ListOpts{Tags: p.Owner.Tag()}
	}
	return listWhere(ctx, servers.List(p.Compute, opts), extractServers, p.isOwnServer)
}

func (p Project) isOwnServer(server Server) bool {
	return p.owns(server.mark(), server.ProjectID) && server.Status != "DELETED"
}

// GetServer returns a server, whoever made it, or nil if it is gone.
func GetServer(ctx context.Context, session *openstack.Session, id string) (*Server, error) {
	var server Server
	if err := servers.Get(ctx, session.Compute, id).ExtractInto(&server); err != nil || server.Status == "DELETED" {
		return nil, gone(err)
	}
	return &server, nil
}

// observeUnlistedServers finds, by their ports, servers that lost their tag or
// name, or that a lagging list left out.
func (s *Observed) observeUnlistedServers(ctx context.Context) error {
	s.serverIDs = map[string]bool{}
	for _, server := range s.Servers {
		s.serverIDs[server.ID] = true
	}
	for i, port := range s.Ports {
		if !s.heldByStranger(port) {
			continue
		}
		server, err := GetServer(ctx, s.Session, port.DeviceID)
		switch {
		case err != nil:
			return err
		case server == nil:
			s.Ports[i].DeviceID = ""
		case s.isOwnServer(*server):
			s.Servers, s.serverIDs[server.ID] = append(s.Servers, *server), true
		}
	}
	slices.SortFunc(s.Servers, compareServers)
	return nil
}

func compareServers(a, b Server) int {
	return cmp.Or(strings.Compare(a.NodeName(), b.NodeName()), strings.Compare(a.ID, b.ID))
}

func (s *Observed) ownsServer(id string) bool { return s.serverIDs[id] }

// Launched returns the servers that have run, or may yet.
func (s *Observed) Launched() []Server {
	return xslices.Filter(s.Servers, func(server Server) bool { return !server.useless() })
}

func (l *Layout) planServers() {
	for _, node := range l.Nodes {
		step := graph.Step{ID: StepServer(node), Also: StepWorkers, Resource: api.ResourceServer, Name: node.Name, Group: "servers"}
		if node.Pool.ControlPlane {
			step.Also = StepControlPlanes
		}
		switch {
		case node.server == nil:
			step.Action, step.Detail, step.Needs = graph.Create, node.describe(), node.Pool.Needs()
			step.After = append(AfterAddresses(), stepRemoveServers, l.portStep(node), node.Pool.Image.Step)
			if node.group != nil {
				step.After = slices.Insert(step.After, 0, node.group.step())
			}
			step.Run = func(ctx context.Context, task *progress.Task) error {
				if err := l.createNode(ctx, node); err != nil {
					return err
				}
				return l.awaitServer(ctx, task, node)
			}
		case node.Status == statusBuild:
			step.Action = graph.Wait
			step.Run = func(ctx context.Context, task *progress.Task) error { return l.awaitServer(ctx, task, node) }
		default:
			continue
		}
		l.graph.Add(step)
	}
}

func (n *Node) describe() string {
	text := n.Pool.Flavor + ", local disk"
	if n.Pool.VolumeGiB > 0 {
		text = fmt.Sprintf("%s, %d GiB volume", n.Pool.Flavor, n.Pool.VolumeGiB)
	}
	if n.Zone != "" {
		text += ", zone " + n.Zone
	}
	return text
}

func (l *Layout) createNode(ctx context.Context, node *Node) error {
	if err := l.creating.take(ctx); err != nil {
		return err
	}
	defer l.creating.free()
	userData, err := l.desired.UserData(node, l.Addresses())
	if err != nil {
		return err
	}
	node.ServerID, err = l.createServer(ctx, blueprint{
		Template: l.Template(node.Pool), name: node.Name, zone: node.Zone, flavorID: node.Pool.FlavorID, volumeGiB: node.Pool.VolumeGiB,
		notes: map[string]string{metaFloatingIP: node.FloatingIP}, portIDs: append([]string{node.portID}, node.extraPortIDs...), userData: userData,
	}, node.group, l.observed.ownsServer)
	if err != nil && node.pinned && strings.Contains(err.Error(), "availability zone") {
		return problem.New("%w", err).Next("%s", node.wayOutOfZone())
	}
	return err
}

func (n *Node) wayOutOfZone() string {
	return "It is built in the zone " + n.Zone + " for the volumes that are tied to it. Run the command again once that zone has room. " +
		"To build it elsewhere, pass --delete-local-data, and take the zone out of its pool's zones if it is there. The volumes stay in Cinder."
}

func (l *Layout) awaitServer(ctx context.Context, task *progress.Task, node *Node) error {
	return l.servers.until(ctx, node.ServerID, "the server to be ACTIVE", bootTimeout, func(server *Server) (string, error) {
		if server == nil {
			return "", errors.New("it was deleted while it was being built")
		}
		node.Status = server.Status
		switch node.Status {
		case statusActive:
			node.PlacedIn = server.Zone
			task.Result("%s", node.Address)
			return "", nil
		case statusError:
			if server.abandonedVolume() != "" {
				return "", problem.New("Cinder did not deliver its boot volume to Nova%s", server.reason()).
					Next("The next `up` deletes that volume and replaces the server. If it fails again, use another volumeType or a flavor with a disk, " +
						"or ask the cloud's operator to look at Cinder and at Nova's block_device_allocate_retries.")
			}
			next := "Try another flavor or zone, or ask the cloud's operator. The next `up` replaces this server, as it never ran."
			if node.pinned && strings.Contains(server.Fault.Message, "No valid host") {
				next = node.wayOutOfZone()
			}
			return "", problem.New("Nova put it in ERROR%s", server.reason()).Next("%s", next)
		}
		task.Status("%s", strings.TrimSpace(server.Status+" "+server.TaskState))
		return server.Status, nil
	})
}

func (c *changes) removeServers() {
	for _, server := range c.observed.Servers {
		if c.claimed(server.ID) || !server.NeverRan() && !server.Deleting() && !c.teardown {
			continue
		}
		step := graph.Step{
			ID: stepRemoveServers, Also: removal(server.ID), Action: graph.Delete, Resource: api.ResourceServer, Name: server.Name, Group: "servers",
			After: []graph.Key{marking(server.ID)},
			Needs: map[string]int{QuotaServers: -1, QuotaCores: -server.Flavor.VCPUs, QuotaRAM: -server.Flavor.RAM},
			Run:   func(ctx context.Context, task *progress.Task) error { return c.deleteServer(ctx, task, server) },
		}
		if isControlPlane(server) {
			step.After = append(step.After, stepTakeOver)
		}
		if !c.teardown && !server.Deleting() {
			step.Kind, step.Detail = "failed server", "it never ran"+server.reason()
			c.removeAbandonedVolume(server)
		}
		c.graph.Add(step)
	}
}

func isControlPlane(server Server) bool { return server.Pool() == spec.ControlPlanePool }

// ControlPlaneServers returns the control planes among the servers.
func ControlPlaneServers(servers []Server) []Server { return xslices.Filter(servers, isControlPlane) }

// afterServers names the steps that delete the servers which pass the test.
func (s *Observed) afterServers(test func(Server) bool) []graph.Key {
	return xslices.Map(xslices.Filter(s.Servers, test), func(server Server) graph.Key { return removal(server.ID) })
}

// AfterControlPlanes are the steps of a teardown after which the cluster's controllers can make nothing more.
func (s *Observed) AfterControlPlanes() []graph.Key { return s.afterServers(isControlPlane) }

func (c *changes) deleteServer(ctx context.Context, task *progress.Task, server Server) error {
	if err := gone(servers.Delete(ctx, c.Compute, server.ID).Err); openstack.IsConflict(err) {
		return problem.New("%w", err).Next("If it is locked, run `openstack server unlock %s` and try again.", server.ID)
	} else if err != nil {
		return err
	}
	err := c.servers.until(ctx, server.ID, "the server to be gone", serverDeleteTimeout, func(now *Server) (string, error) {
		switch {
		case now == nil:
			return "", nil
		case now.Status == "SOFT_DELETED":
			return c.forceDelete(ctx, server.ID)
		case now.Status == statusError && server.Status != statusError && server.Status != statusBuild && now.TaskState == "":
			return "", problem.New("Nova could not delete it%s", now.reason()).Next("Try again, or give the cloud's operator its ID, %s.", server.ID)
		}
		return now.Status + now.reason(), nil
	})
	return deleted(task, err)
}

// forceDelete is for a cloud that would keep a deleted server's ports and volume in use for days.
func (c *changes) forceDelete(ctx context.Context, id string) (pending string, err error) {
	// The call shares its path with those that open a server's disk, so the controller's access rules leave it out.
	barred := c.ApplicationCredential != nil && len(c.ApplicationCredential.AccessRules) > 0
	if c.leaveToCloud == nil || !barred {
		err = gone(servers.ForceDelete(ctx, c.Compute, id).Err)
		barred = openstack.IsForbidden(err)
	}
	if c.leaveToCloud == nil || !barred {
		return "SOFT_DELETED", err
	}
	c.leaveToCloud(id)
	return "", nil
}

// StepServer is the ID of the step that builds a node's server, or waits for it.
func StepServer(node *Node) graph.Key { return graph.NewKey("server").For(node.Name) }

// Console returns the end of a server's console log, or all of it for 0 lines.
func (p Project) Console(ctx context.Context, serverID string, lines int) (string, error) {
	return servers.ShowConsoleOutput(ctx, p.Compute, serverID, servers.ShowConsoleOutputOpts{Length: lines}).Extract()
}
