// Package roll owns changes to the nodes of a running cluster: which node gets
// which change, in what order, and the gates that keep etcd's quorum and the
// workloads' budgets while it happens.
//
// Nothing is remembered between runs but two marks: one on a server whose
// removal has begun, and one on a Node that is cordoned for a change. All else
// follows again from the file and the cluster, so a stopped roll simply goes on.
package roll

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Request asks for one thing to be done to one node, and for all other changes to wait.
type Request struct {
	Node string
	// Action is Replace or Reboot.
	Action api.NodeAction
}

// Input is what is known before anything is decided.
type Input struct {
	File     *spec.Cluster
	Observed *infra.Observed
	Live     *cluster.State
	// Settings holds, by pool, what a new server would record.
	Settings map[string]map[string]string
	// Schematics holds, by pool, the IDs that stand for the file's extensions. Without any, none is compared.
	Schematics map[string][]string
	Request    Request
	Secrets    *secrets.Bundle
	// Only is nil unless the roll is bounded.
	Only *Selection
	// Outdated holds, by node, a reason for a new server that an earlier Compare found.
	Outdated map[string]string
	// MayStrand says that the user accepts volumes which no node can mount.
	MayStrand bool
}

// existingNode is a node that has a server, and what is decided of it.
type existingNode struct {
	api.NodeChange
	*cluster.Node
	server *infra.Server
	// pool is the zero value if the file no longer has it.
	pool spec.NodePool
	// talos is the version that it is to run.
	talos string
	// unrendered says why Talos cannot use the config that it holds, or is "".
	unrendered string
	// changesManifests says that the file gives Talos other manifests than its config does.
	changesManifests bool
	// unfit says why its config takes a new server, or is "".
	unfit     string
	origin    machineconfig.Origin
	joinState joinState
}

func (m *existingNode) leaving() bool {
	return m.Action == api.NodeReplace || m.Action == api.NodeRemove
}

// Decision is what happens to each node.
type Decision struct {
	Input
	// Membership is for the preflight and for infra.Plan.
	Membership infra.Membership
	// Components are the versions that new nodes start with: the lowest that run.
	Components machineconfig.Components
	// Postponed says why changes to nodes must wait for the next pass, or is "".
	Postponed string
	// NeedsKubernetes says that they wait for its API.
	NeedsKubernetes bool
	Warnings        []string
	// Unfit holds, by node, why Compare found that it needs a new server. Decide must then be called again.
	Unfit map[string]string

	existing []*existingNode
	byName   map[string]*existingNode
	// scaled is the scaled node that a Request replaces, or nil. None is among the existing ones.
	scaled *existingNode
	// objects are the Nodes of Live, by name.
	objects map[string]corev1.Node
	// kubernetes is the version to upgrade to, or "".
	kubernetes string
}

// Decide chooses the nodes that stay and those that go. It makes no call.
func Decide(in Input) (*Decision, error) {
	// Compare revises what was read of a node, and the observation must stay as it is.
	in.Live = in.Live.Clone()
	d := &Decision{Input: in, byName: map[string]*existingNode{}}
	d.Membership = infra.Membership{ToRemove: map[string]bool{}, Serving: map[string]bool{}, Sizes: map[string]int{}, Zones: map[string][]string{}}
	d.objects = in.Live.KubeNodes()
	pools := map[string]spec.NodePool{}
	for _, pool := range in.File.Pools() {
		pools[pool.Name] = pool
	}
	for _, node := range in.Live.Launched() {
		m := &existingNode{NodeChange: api.NodeChange{Node: node.Name, Action: api.NodeNone}, Node: node, server: node.Server.Value, pool: pools[node.Pool]}
		if m.Talos.Err != nil {
			m.Action, m.Reason = api.NodeUnknown, m.Talos.Err.Error()
		}
		m.joinState = d.joinStateOf(m)
		d.existing = append(d.existing, m)
		d.byName[m.Name] = m
	}
	d.Warnings = d.spentNodePatches()
	refusals := d.settleVersions()

	switch {
	case in.Live.TalosErr != nil:
		d.Postponed = "the Talos API does not answer: " + in.Live.TalosErr.Error()
		d.freeze()
	case in.Request.Node != "":
		d.freeze()
		refusals = errors.Join(refusals, d.grant())
	case in.Only != nil:
		d.applySelection()
	default:
		d.chooseLeaving()
	}
	if in.Live.KubeErr != nil && slices.ContainsFunc(d.existing, (*existingNode).leaving) {
		d.postponeForKubernetes()
		d.freeze()
	}
	for _, m := range d.existing {
		if m.leaving() {
			d.Membership.ToRemove[m.server.ID], m.LocalVolumes = true, in.Live.Volumes.Value.Local[m.Name]
			d.Membership.Serving[m.server.ID] = in.Live.Etcd.Value.Healthy(m.Name)
		}
	}
	d.keepZones()
	return d, refusals
}

func (d *Decision) postponeForKubernetes() {
	d.NeedsKubernetes = true
	d.Postponed = cmp.Or(d.Postponed, "nodes are to change, and the Kubernetes API does not answer: "+d.Live.KubeErr.Error())
}

// freeze keeps every pool as it is.
func (d *Decision) freeze() {
	for _, pool := range d.File.Pools() {
		d.Membership.Sizes[pool.Name] = len(d.inPool(pool.Name))
	}
	for _, m := range d.existing {
		if m.leaving() {
			m.Action, m.Reason = api.NodeNone, ""
		}
	}
}

func (d *Decision) inPool(name string) []*existingNode {
	return xslices.Filter(d.existing, func(m *existingNode) bool { return m.Pool == name })
}

// grant carries out a Request.
func (d *Decision) grant() error {
	name := d.Request.Node
	m := d.byName[name]
	names := slices.Collect(maps.Keys(d.byName))
	for _, node := range d.Live.Scaled() {
		if node.Name == name && node.Server.Value != nil {
			return d.grantScaled(node)
		}
		names = append(names, node.Name)
	}
	switch {
	case m == nil && d.Request.Action == api.NodeReplace && d.Observed.FreePort(name):
		// Its server was deleted, so only the gap is to be filled.
		pool := strings.TrimPrefix(name[:strings.LastIndex(name, "-")], d.File.Name+"-")
		d.Membership.Sizes[pool]++
	case m == nil:
		return problem.Usage("the cluster %s has no node %q", d.File.Name, name).Next("%s", problem.Suggest(name, pick.Distinct(names)))
	case m.pool.Name == "":
		return problem.New("the pool of %s is not in the file", name).Next("Run `up` to remove the pool.")
	case d.Request.Action == api.NodeReboot && m.Talos.Err != nil:
		return problem.New("%s cannot be told to reboot: %w", name, m.Talos.Err).Next("Use `openstack server reboot %s`, or replace it.", m.server.ID)
	default:
		m.Action, m.Reason = d.Request.Action, "asked for"
		// A rerun finds the successor already there.
		if (m.server.MarkedForRemoval() || !m.server.Markable()) && d.Membership.Sizes[m.pool.Name] > m.pool.Count {
			d.Membership.Sizes[m.pool.Name]--
		}
	}
	return nil
}

func (d *Decision) chooseLeaving() {
	for _, m := range d.existing {
		if m.pool.Name == "" {
			m.Action, m.Reason = api.NodeRemove, "its pool is gone from the file"
		} else if reason := d.outdated(m); reason != "" {
			m.Action, m.Reason = api.NodeReplace, reason
		}
	}
	for _, pool := range d.File.Pools() {
		all := d.inPool(pool.Name)
		staying := slices.DeleteFunc(slices.Clone(all), (*existingNode).leaving)
		for len(staying) > pool.Count {
			m := d.mostExpendable(staying)
			m.Action, m.Reason = api.NodeRemove, fmt.Sprintf("the pool shrinks to %d", pool.Count)
			staying = slices.DeleteFunc(staying, (*existingNode).leaving)
		}
		staying = d.spread(pool, staying)
		// Those for which no successor is built are not replaced.
		successors := pool.Count - len(staying)
		for _, m := range all {
			if m.Action == api.NodeReplace {
				successors--
				if successors < 0 {
					m.Action = api.NodeRemove
				}
			}
		}
	}
}

// shape is what a server is built with, and only a new server can change.
var shape = []string{"flavor", "disk", "volumeType", "antiAffinity", "networks", "securityGroups", "talos.architecture", "talos.image", "talos.imageFile"}

// outdated says why a node needs a new server, or returns "".
func (d *Decision) outdated(m *existingNode) string {
	if m.server.MarkedForRemoval() {
		return "its removal has begun"
	}
	reasons := append(d.edits(m, shape...), d.editsBeforeJoin(m)...)
	if zone := cmp.Or(m.server.AskedZone(), m.server.Zone); len(m.pool.Zones) > 0 && !slices.Contains(m.pool.Zones, zone) {
		reasons = append(reasons, "the zone "+zone+" is not among its pool's")
	}
	if reason := d.Outdated[m.Name]; reason != "" {
		reasons = append(reasons, reason)
	}
	if d.gainsGuestAgent(m) {
		reasons = append(reasons, "only a new server has the guest agent's device")
	}
	if upgrade := d.upgradeOf(m); upgrade != "" && (len(reasons) > 0 || m.pool.Upgrade == spec.UpgradeReplace) {
		reasons = append(reasons, upgrade)
	}
	return strings.Join(reasons, "; ")
}

// edits describes how the file differs from what the server has on record.
func (d *Decision) edits(m *existingNode, fields ...string) (edits []string) {
	for _, field := range fields {
		switch was, is := m.server.Setting(field), d.Settings[m.pool.Name][field]; {
		case was == is:
		case strings.HasPrefix(was, infra.HashedSetting) || strings.HasPrefix(is, infra.HashedSetting):
			edits = append(edits, field+" changed")
		default:
			edits = append(edits, fmt.Sprintf("%s %s → %s", field, cmp.Or(was, "unset"), cmp.Or(is, "unset")))
		}
	}
	return edits
}

// spread moves nodes into zones that were added. It touches only nodes that were
// built for other zones, so that an uneven pool does not roll for ever.
func (d *Decision) spread(pool spec.NodePool, staying []*existingNode) []*existingNode {
	if len(pool.Zones) == 0 {
		return staying
	}
	// Each zone gets its share, and only so many zones one more.
	share, extra := pool.Count/len(pool.Zones), pool.Count%len(pool.Zones)
	for _, zone := range pool.Zones {
		here := xslices.Filter(staying, func(m *existingNode) bool { return cmp.Or(m.server.AskedZone(), m.server.Zone) == zone })
		most := share
		if len(here) > share && extra > 0 {
			most, extra = share+1, extra-1
		}
		movable := xslices.Filter(here, func(m *existingNode) bool { return len(d.edits(m, "zones")) > 0 })
		for over := len(here) - most; over > 0 && len(movable) > 0; over-- {
			m := d.mostExpendable(movable)
			m.Action, m.Reason = api.NodeReplace, "the pool is spread over "+strings.Join(pool.Zones, ", ")
			movable = slices.DeleteFunc(movable, (*existingNode).leaving)
		}
	}
	return slices.DeleteFunc(staying, (*existingNode).leaving)
}

// mostExpendable picks the node whose loss costs least.
func (d *Decision) mostExpendable(members []*existingNode) *existingNode {
	perZone := map[string]int{}
	for _, m := range members {
		perZone[m.server.Zone]++
	}
	sole := d.soleHosts(members)
	rank := func(m *existingNode) []int {
		return []int{
			count(len(d.Live.Volumes.Value.Local[m.Name]) == 0), count(!sole[m.Name]), count(!d.serves(m)), count(d.objects[m.Name].Spec.Unschedulable),
			count(m.Address != d.Observed.PrivateAddress()), perZone[m.server.Zone], count(!d.Live.Etcd.Value.Leads(m.Name)),
		}
	}
	return slices.MaxFunc(members, func(a, b *existingNode) int { return slices.Compare(rank(a), rank(b)) })
}

func count(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

// serves is as far as the plan could see.
func (d *Decision) serves(m *existingNode) bool { return health.Serves(d.Live, m.Node) }

// interrupted reports whether an earlier run was at work on the node.
func (d *Decision) interrupted(m *existingNode) bool {
	return d.objects[m.Name].Annotations[keys.Changing] != ""
}
