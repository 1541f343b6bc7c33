package infra

import (
	"cmp"
	"context"
	"errors"
	"slices"

	servertags "github.com/gophercloud/gophercloud/v2/openstack/compute/v2/tags"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/attributestags"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

var (
	stepBeginRelease = graph.NewKey("begin the release")
	stepLeaveGroups  = graph.NewKey("leave the groups")
)

// PlanRelease adds to g the steps that undo an adoption, and returns what stays of our making. They can be stopped at any instant,
// and planned again. Nodes that were built since go on running, and become the user's, with the groups that they need. It makes no call.
func PlanRelease(g *graph.Graph, observed *Observed) ([]api.Kept, error) {
	if err := observed.checkRelease(); err != nil || !observed.Adopted() {
		return nil, err
	}
	// The steps that g holds already come first.
	before := xslices.Map(g.Steps(), func(step *graph.Step) graph.Key { return step.ID })
	t := newTeardown(g, &Surroundings{Observed: observed})
	handover := slices.Contains(observed.tags(), tagHandover) || slices.ContainsFunc(observed.Launched(), func(server Server) bool { return !server.Adopted() })
	l := &Layout{changes: t.changes, nodeGroupID: observed.securityGroup(roleNode).ID}
	t.add(graph.Step{ID: stepBeginRelease, Action: graph.Wait, Kind: "start of the release", After: before}, func(ctx context.Context) error {
		var tags []string
		if handover {
			tags = []string{tagHandover}
		}
		return l.retagStateGroup(ctx, tags, tagDone, tagHandover)
	})
	first := len(g.Steps())
	for _, server := range observed.Servers {
		if server.Adopted() || !server.useless() {
			t.releaseServer(server)
		}
	}
	t.releaseAddresses()
	if handover {
		t.handOverGroups()
	} else {
		t.leaveGroups(anyOne)
	}
	t.removeUnclaimed()
	g.Delay(stepRemoveGroups, stepLeaveGroups)
	var others []graph.Key
	for _, step := range g.Steps()[first:] {
		step.After = append(step.After, stepBeginRelease)
		if step.ID != stepRemoveStateGroup {
			others = append(others, step.ID)
		}
	}
	g.Delay(stepRemoveStateGroup, others...)
	return t.Kept, nil
}

func (s *Observed) checkRelease() error {
	if _, recorded := s.Endpoint(); recorded && !s.Adopted() {
		return problem.New("the cluster %s was built by this plugin, and not adopted", s.Owner.Name).Next("`down` removes it.")
	}
	if err := s.RefuseStopped(); err != nil {
		return err
	}
	errs := []error{s.UnfinishedRestore()}
	if len(s.Scaled) > 0 {
		errs = append(errs, problem.New("the controller has built %s, which nothing would look after", problem.Count(len(s.Scaled), "node")).
			Next("Take autoscale out of the file, raise the pools' counts as you need, and run `up` first."))
	}
	for _, server := range s.Launched() {
		errs = append(errs, server.checkWritable())
	}
	return errors.Join(errs...)
}

// checkWritable refuses a server whose metadata Nova will not change.
func (s *Server) checkWritable() error {
	switch {
	case s.Locked:
		return problem.New("the server %s is locked, so Nova takes no metadata for it", s.Name).Next("Run `openstack server unlock %s`.", s.ID)
	case !s.Markable():
		return problem.New("the server %s is %s, so Nova takes no metadata for it", s.Name, s.Status).Next("Bring it back, or take it out of the cluster and delete it.")
	}
	return nil
}

func (t *Teardown) releaseServer(server Server) {
	t.claim(server.ID)
	if server.Deleting() {
		return
	}
	detail := "let go"
	if !server.Adopted() {
		detail = "built since the adoption; it goes on running, and is now yours"
		t.keep("server", server.Name, server.ID, detail)
	}
	t.add(graph.Step{Action: graph.Update, Resource: api.ResourceServer, Name: server.Name, Detail: detail, Group: "servers"}, func(ctx context.Context) error {
		if t.tagsServers() {
			if err := gone(servertags.Delete(ctx, t.Compute, server.ID, t.Owner.Tag()).ExtractErr()); err != nil {
				return err
			}
		}
		return gone(t.changeMetadata(ctx, server.ID, nil))
	})
}

// releaseAddresses takes the mark off the ports and floating IPs that are in use. The others are deleted.
func (t *Teardown) releaseAddresses() {
	observed := t.observed
	for _, port := range observed.Ports {
		// An earlier run may have let go of the server already.
		used := t.claimed(port.DeviceID) || port.DeviceID != "" && !observed.ownsServer(port.DeviceID)
		if !used || observed.adopted[port.ID] {
			continue
		}
		t.add(graph.Step{Action: graph.Update, Resource: api.ResourcePort, Name: port.Name, Detail: "now yours", Group: "ports"}, func(ctx context.Context) error {
			return gone(ports.Update(ctx, t.Network, port.ID, ports.UpdateOpts{Description: new("")}).Err)
		})
		t.claim(port.ID)
	}
	t.giveBackFloatingIPs(anyOne)
	for _, ip := range observed.FloatingIPs {
		used := observed.isIngress(ip) || ip.PortID != "" && (t.claimed(ip.PortID) || !observed.ownsPort(ip.PortID))
		if used && !t.claimed(ip.ID) {
			t.keep("floating IP", ip.FloatingIP, t.claim(ip.ID), "it is now yours")
			t.describeFloatingIP(graph.Step{Action: graph.Update, Resource: api.ResourceFloatingIP, Name: ip.FloatingIP, Detail: "now yours"}, ip.ID, "")
		}
	}
}

// handOverGroups leaves the groups to the user, as old and new nodes reach each other through them.
func (t *Teardown) handOverGroups() {
	for _, group := range t.observed.ServerGroups {
		if len(group.Members) > 0 {
			t.keep("server group", group.Name, t.claim(group.ID), "it holds nodes that stay, and Nova cannot rename it")
		}
	}
	for _, group := range t.observed.SecurityGroups {
		role := owner.Attribute(group.Description, "role")
		if t.observed.securityGroup(role).ID != group.ID {
			continue
		}
		// Its name is freed for a later adoption.
		name := group.Name + "s"
		t.keep("security group", name, t.claim(group.ID), "the nodes reach each other through it; it is now yours")
		step := graph.Step{Action: graph.Update, Resource: api.ResourceSecurityGroup, Name: group.Name, Detail: "now yours, as " + name}
		if role == roleNode {
			step.ID = stepRemoveStateGroup
		}
		t.add(step, func(ctx context.Context) error {
			if err := groups.Update(ctx, t.Network, group.ID, groups.UpdateOpts{Name: name, Description: new("")}).Err; err != nil || len(group.Tags) == 0 {
				return err
			}
			return attributestags.DeleteAll(ctx, t.Network, "security-groups", group.ID).ExtractErr()
		})
	}
}

// leaveGroups takes our groups off those of the user's ports that pass the test, and returns their IDs.
func (t *Teardown) leaveGroups(test func(ports.Port) bool) (left []string) {
	ours := xslices.Map(t.observed.SecurityGroups, func(group groups.SecGroup) string { return group.ID })
	for _, port := range t.observed.projectPorts {
		goes := t.observed.ownsPort(port.ID) && !t.claimed(port.ID)
		if goes || !test(port) || !slices.ContainsFunc(t.observed.SecurityGroups, func(group groups.SecGroup) bool { return inGroup(group)(port) }) {
			continue
		}
		left = append(left, port.ID)
		t.add(graph.Step{
			ID: stepLeaveGroups, Action: graph.Update, Resource: api.ResourcePort, Name: cmp.Or(port.Name, port.ID), Detail: "leaves the cluster's security groups", Group: "ports",
		}, func(ctx context.Context) error { return gone(t.regroup(ctx, port.ID, nil, ours)) })
	}
	return left
}
