package infra

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servergroups"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// serverGroup is the group that a new server joins. Its ID is set by the end of its step.
type serverGroup struct {
	id, name string
	// members and full are what the groupPicker knows.
	members int
	full    bool
}

func (p Project) serverGroupName(pool, policy string, part int) string {
	return p.Owner.With("pool", pool, "policy", policy, "part", strconv.Itoa(part))
}

func isGroupOf(name, pool, policy string) bool {
	return owner.Attribute(name, "pool") == pool && owner.Attribute(name, "policy") == policy
}

func (g *serverGroup) step() graph.Key { return graph.NewKey("server group").For(g.name) }

// listServerGroups goes by name, the only text that a server group has.
func (p Project) listServerGroups(ctx context.Context) ([]servergroups.ServerGroup, error) {
	return listWhere(ctx, servergroups.List(p.Compute, nil), servergroups.ExtractServerGroups,
		func(g servergroups.ServerGroup) bool { return p.owns(g.Name, g.ProjectID) })
}

// planServerGroups fills each pool's groups in turn, up to the member quota.
func (l *Layout) planServerGroups() {
	for _, group := range l.observed.ServerGroups {
		// A group whose members all leave would be left empty.
		if slices.ContainsFunc(group.Members, func(id string) bool { return l.claimed(id) && !l.desired.Membership.ToRemove[id] }) {
			l.claim(group.ID)
		}
	}
	for _, pool := range l.desired.Pools {
		if pool.AntiAffinity == spec.AntiAffinityNone {
			continue
		}
		for _, node := range l.Nodes {
			grouped := slices.ContainsFunc(slices.Concat(l.observed.ServerGroups, l.observed.adoptedGroups), func(g servergroups.ServerGroup) bool {
				return slices.Contains(g.Members, node.ServerID)
			})
			if node.Pool == pool && openstack.ServerRuns(node.Status) && !grouped && !node.server.Adopted() {
				l.warn("the server group of %s was deleted, and Nova lets only new servers join one, so it may come to share a host", node.Name)
			}
		}
		waiting := xslices.Filter(l.Nodes, func(n *Node) bool { return n.Pool == pool && n.server == nil })
		waiting = l.joinAdoptedGroups(pool, waiting)
		for part := 0; len(waiting) > 0; part++ {
			name := l.serverGroupName(pool.Name, pool.AntiAffinity, part)
			named := func(g servergroups.ServerGroup) bool { return g.Name == name }
			group, room := &serverGroup{name: name}, cmp.Or(l.desired.GroupSize, math.MaxInt)
			if found := inUse(xslices.Filter(l.observed.ServerGroups, named), func(g servergroups.ServerGroup) bool { return l.claimed(g.ID) }); found != nil {
				room -= len(xslices.Filter(found.Members, l.claimed))
				if room > 0 {
					group.id = l.claim(found.ID)
				}
			} else {
				l.planServerGroup(group, pool)
			}
			for ; room > 0 && len(waiting) > 0; room-- {
				waiting[0].group, waiting = group, waiting[1:]
			}
		}
	}
}

func (l *Layout) planServerGroup(group *serverGroup, pool *Pool) {
	step := graph.Step{
		ID: group.step(), Action: graph.Create, Resource: api.ResourceServerGroup, Name: serverGroupTitle(group.name), Detail: novaPolicy(pool.AntiAffinity),
		Group: "server groups", After: []graph.Key{stepStateGroup},
	}
	optional := l.desired.groupIsOptional(pool)
	if !optional {
		step.Needs = map[string]int{QuotaServerGroups: 1}
	}
	step.Run = func(ctx context.Context, task *progress.Task) error {
		err := l.createServerGroup(ctx, group, pool.AntiAffinity)
		if optional && openstack.IsOverQuota(err) {
			task.Warn("the quota of server groups is full, so new nodes of the pool %s may come to share a host", pool.Name)
			return nil
		}
		return err
	}
	l.graph.Add(step)
}

func novaPolicy(antiAffinity string) string {
	if antiAffinity == spec.AntiAffinityHard {
		return "anti-affinity"
	}
	return "soft-anti-affinity"
}

// policyOf allows for the list that Nova gave before microversion 2.64.
func policyOf(group servergroups.ServerGroup) string {
	if group.Policy != nil {
		return *group.Policy
	}
	return cmp.Or(group.Policies...)
}

// createServerGroup gives a group its ID.
func (b *builder) createServerGroup(ctx context.Context, group *serverGroup, antiAffinity string) error {
	opts := servergroups.CreateOpts{Name: group.name, Policy: novaPolicy(antiAffinity)}
	if !b.ComputeAtLeast(64) {
		opts.Policy, opts.Policies = "", []string{opts.Policy}
	}
	made, err := create(ctx, b, func(ctx context.Context) (*servergroups.ServerGroup, error) {
		return servergroups.Create(ctx, b.Compute, opts).Extract()
	}, finder(b.listServerGroups, func(g servergroups.ServerGroup) bool { return g.Name == group.name }))
	if err == nil {
		group.id = b.claim(made.ID)
	}
	return err
}

func serverGroupTitle(name string) string {
	cluster, attributes, ok := owner.Parse(name)
	if !ok {
		return name
	}
	title := cluster.Name + "-" + attributes["pool"]
	if attributes["part"] != "0" {
		title += " (part " + attributes["part"] + ")"
	}
	return title
}

func (c *changes) removeServerGroups() {
	for _, group := range c.observed.ServerGroups {
		if !c.claimed(group.ID) {
			// A server cannot join a group later, so the group must outlive it in case the run is stopped.
			after := c.observed.afterServers(func(server Server) bool { return slices.Contains(group.Members, server.ID) })
			c.remove(graph.Step{
				ID: StepRemoveServerGroups, Resource: api.ResourceServerGroup, Name: serverGroupTitle(group.Name), Group: "server groups",
				After: c.inTeardown(after, stepTakeOver, stepRemoveServers),
			}, func(ctx context.Context) error { return servergroups.Delete(ctx, c.Compute, group.ID).Err })
		}
	}
}
