package roll

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// A bounded roll is decided twice. The first Decision holds all that the file asks for, and Select picks
// from it in the order of a whole roll. The second one, made with that Selection, leaves all other nodes alone.

// Scope bounds a roll. The zero value does not.
type Scope struct {
	// Pools are the only ones whose nodes change, unless there is none.
	Pools []string
	// Limit is the most nodes that are made, changed, replaced or removed, unless it is 0.
	Limit int
}

// Bounded reports whether the scope may leave something out.
func (s Scope) Bounded() bool { return len(s.Pools) > 0 || s.Limit > 0 }

// Covers reports whether the pool's nodes may change.
func (s Scope) Covers(pool string) bool { return len(s.Pools) == 0 || slices.Contains(s.Pools, pool) }

// How far an upgrade of Kubernetes may go on the selected nodes. No part may be newer than any API server.
const (
	upToNothing = iota
	upToAPIServers
	upToControlPlanes
	upToWorkers
)

// Selection is the part of a roll that one run does.
type Selection struct {
	Scope
	// Count is how many nodes it makes, changes, replaces or removes.
	Count int
	// Left is the rest.
	Left []api.NodeChange

	room int
	// chosen and left hold the nodes that have a change, by name.
	chosen, left map[string]bool
	// leaving are the chosen nodes that go.
	leaving map[string]api.NodeChange
	sizes   map[string]int
	// reach is one of the upTo constants.
	reach int
	// These say that a node stays on an older version.
	talosLeft, kubernetesLeft bool
	// whole is the Decision that it was picked from.
	whole    *Decision
	warnings []string
}

// Select picks what a scope admits of a Decision that has been compared. spent is what the run has used of the limit.
func (d *Decision) Select(scope Scope, spent int) (*Selection, error) {
	s := &Selection{
		Scope: scope, Left: []api.NodeChange{}, room: cmp.Or(scope.Limit, math.MaxInt) - spent, whole: d,
		chosen: map[string]bool{}, left: map[string]bool{}, leaving: map[string]api.NodeChange{}, sizes: map[string]int{},
	}
	sizes := map[string]int{}
	var order []string
	for _, pool := range d.File.Pools() {
		order, sizes[pool.Name] = append(order, pool.Name), pool.Count
	}
	maps.Copy(sizes, d.Membership.Sizes)
	// Pools that are gone from the file come last, as their pods need the others.
	for _, m := range d.existing {
		if !slices.Contains(order, m.Pool) {
			order = append(order, m.Pool)
		}
	}
	for _, pool := range order {
		s.pickFrom(pool, sizes[pool])
	}
	s.talosLeft = slices.ContainsFunc(d.existing, s.staysOnOldTalos)
	if err := cmp.Or(s.checkTalosOrder(), s.checkWorkersFirst(), s.pickKubernetes()); err != nil {
		return nil, err
	}
	if size := s.sizes[spec.ControlPlanePool]; size%2 == 0 && size != len(d.inPool(spec.ControlPlanePool)) {
		s.warnings = append(s.warnings, fmt.Sprintf("this run leaves etcd with %d members, which outlast no more failures than %d; go on soon", size, size-1))
	}
	return s, nil
}

// admit counts one node of the pool, if there is room for it.
func (s *Selection) admit(pool string) bool {
	admitted := s.Covers(pool) && s.Count < s.room
	s.Count += count(admitted)
	return admitted
}

// take chooses a node, which counts once however much happens to it, or leaves its change for later.
func (s *Selection) take(m *existingNode, change api.NodeChange) bool {
	switch {
	case s.chosen[m.Name] || s.left[m.Name]:
	case s.admit(m.Pool):
		s.chosen[m.Name] = true
	default:
		s.leave(m, change)
	}
	return s.chosen[m.Name]
}

func (s *Selection) leave(m *existingNode, change api.NodeChange) {
	if _, goes := s.leaving[m.Name]; !goes && !s.left[m.Name] {
		s.left[m.Name], s.Left = true, append(s.Left, api.NodeChange{Node: m.Name, Action: change.Action, Reason: change.Reason})
	}
}

// pickFrom takes first what is down or half done, then the new nodes, then those that go, and then those that change in place.
func (s *Selection) pickFrom(pool string, wanted int) {
	d := s.whole
	all := d.inPool(pool)
	urgent := func(m *existingNode) bool { return !d.serves(m) || d.interrupted(m) || m.server.MarkedForRemoval() }
	rank := func(m *existingNode) []int {
		return []int{count(!m.leaving()), d.turn(m), count(m.Action != api.NodeRemove)}
	}
	slices.SortStableFunc(all, func(a, b *existingNode) int { return slices.Compare(rank(a), rank(b)) })
	size := len(all)
	takeAll := func(test func(*existingNode) bool) {
		for _, m := range xslices.Filter(all, test) {
			change := d.pendingChange(m)
			if change.Action == api.NodeNone || !s.take(m, change) || !m.leaving() {
				continue
			}
			// While the pool is too large, those that go get no successor.
			change.Action = api.NodeReplace
			if size > wanted {
				change.Action, size = api.NodeRemove, size-1
			}
			s.leaving[m.Name] = change
		}
	}
	takeAll(urgent)
	for size < wanted && s.admit(pool) {
		size++
	}
	for range wanted - size {
		s.Left = append(s.Left, api.NodeChange{Node: pool, Action: api.NodeCreate})
	}
	takeAll(func(m *existingNode) bool { return !urgent(m) })
	s.sizes[pool] = size
}

// pendingChange is all that the file asks of a node, but for Kubernetes.
func (d *Decision) pendingChange(m *existingNode) api.NodeChange {
	switch {
	case m.Action != api.NodeNone && m.Action != api.NodeUnknown:
		return m.NodeChange
	case m.Kube.Value != nil && kube.LabelPatch(*m.Kube.Value, machineconfig.RestrictedLabels(m.pool)) != nil:
		return api.NodeChange{Node: m.Name, Action: api.NodeLive, Reason: "its labels change"}
	}
	return api.NodeChange{Node: m.Name, Action: api.NodeNone}
}

func (s *Selection) staysOnOldTalos(m *existingNode) bool {
	behind := older(cmp.Or(m.Talos.Value.Version, m.server.TalosVersion()), s.whole.Membership.Versions.Talos)
	return behind && (s.left[m.Name] || m.Action == api.NodeUnknown)
}

// touchesWorkers also holds for a pool that is named and has no fixed node, as its template changes.
func (s *Selection) touchesWorkers() bool {
	for pool, size := range s.sizes {
		members := s.whole.inPool(pool)
		changes := size > len(members) || slices.ContainsFunc(members, func(m *existingNode) bool { return s.chosen[m.Name] })
		if pool != spec.ControlPlanePool && (changes || s.Limit == 0 && s.Covers(pool)) {
			return true
		}
	}
	return false
}

const controlPlanesFirst = "Run `up --pool " + spec.ControlPlanePool + "` first."

// checkTalosOrder keeps a worker from being newer than a control plane.
func (s *Selection) checkTalosOrder() error {
	d := s.whole
	behind := pick.First(d.inPool(spec.ControlPlanePool), s.staysOnOldTalos)
	if behind == nil || !s.touchesWorkers() {
		return nil
	}
	return problem.New("%s: the control planes get Talos %s before any worker, and %s does not run it yet",
		d.File.Locate("talos.version"), d.Membership.Versions.Talos, (*behind).Name).Next(controlPlanesFirst)
}

// checkWorkersFirst keeps a cluster from being left with no node for its workloads.
func (s *Selection) checkWorkersFirst() error {
	d := s.whole
	closing := slices.ContainsFunc(d.existing, func(m *existingNode) bool { return s.chosen[m.Name] && d.closes(m) })
	planned := pick.First(d.File.Pools(), func(pool spec.NodePool) bool { return !pool.ControlPlane && pool.Count > 0 })
	for pool, size := range s.sizes {
		closing = closing && (pool == spec.ControlPlanePool || size == 0)
	}
	if !closing || planned == nil {
		return nil
	}
	return problem.New("the control planes would stop taking workloads before there is a worker").Next("Run `up --pool %s` first.", planned.Name)
}

// pickKubernetes goes through the stages of an upgrade for as long as each is done on every node.
func (s *Selection) pickKubernetes() error {
	d := s.whole
	if d.kubernetes == "" {
		return nil
	}
	stages := []func(*existingNode, machineconfig.Component) bool{
		func(m *existingNode, component machineconfig.Component) bool {
			return m.ControlPlane && component == machineconfig.APIServer
		},
		func(m *existingNode, _ machineconfig.Component) bool { return m.ControlPlane },
		func(_ *existingNode, component machineconfig.Component) bool {
			return component == machineconfig.Kubelet
		},
	}
	nodes := xslices.Filter(d.existing, func(m *existingNode) bool { return m.Talos.Err == nil })
	change := api.NodeChange{Action: api.NodeLive, Reason: "Kubernetes " + d.newNodeVersions().Kubernetes + " → " + d.kubernetes}
	blocked, waiting := s.talosLeft, false
	for _, inStage := range stages {
		open := !blocked
		s.reach += count(open)
		for _, m := range nodes {
			running := machineconfig.ComponentsOf(m.Talos.Value.Config)
			behind := slices.ContainsFunc(upgradeOrder, func(component machineconfig.Component) bool {
				return inStage(m, component) && running[component] != "" && running[component] != d.kubernetes
			})
			if !behind || open && s.take(m, change) {
				continue
			}
			s.leave(m, change)
			blocked, waiting = true, waiting || !open && s.Covers(m.Pool)
		}
	}
	s.kubernetesLeft = blocked
	if !waiting || s.Count > 0 || s.room <= 0 {
		return nil
	}
	cause, next := "the control planes get Kubernetes "+d.kubernetes+" before any worker", controlPlanesFirst
	if s.talosLeft {
		pools := xslices.Map(xslices.Filter(d.existing, s.staysOnOldTalos), func(m *existingNode) string { return m.Pool })
		cause = "Kubernetes is upgraded once every node runs Talos " + d.Membership.Versions.Talos
		next = "Run `up --pool " + strings.Join(pick.Distinct(pools), ",") + "` first."
	}
	return problem.New("%s: %s", d.File.Locate("kubernetes.version"), cause).Next("%s", next)
}

// applySelection takes the place of chooseLeaving.
func (d *Decision) applySelection() {
	s := d.Only
	maps.Copy(d.Membership.Sizes, s.sizes)
	d.Membership.Waiting = map[string]bool{}
	for _, m := range d.existing {
		if change, leaves := s.leaving[m.Name]; leaves {
			m.Action, m.Reason = change.Action, change.Reason
		}
		d.Membership.Waiting[m.server.ID] = d.Waits(m.Name)
	}
	if s.reach == upToNothing || s.kubernetesLeft && s.Count == 0 {
		d.kubernetes = ""
	}
	d.Postponed, d.NeedsKubernetes = s.whole.Postponed, s.whole.NeedsKubernetes
	d.Warnings = append(d.Warnings, s.warnings...)
}

// unchosen reports whether a bounded roll has no change for the node, which may be nil for a new one.
func (d *Decision) unchosen(m *existingNode) bool {
	return d.Only != nil && m != nil && !d.Only.chosen[m.Name]
}

// Waits reports whether a bounded roll must not touch the node of that name in any way.
func (d *Decision) Waits(name string) bool {
	m := d.byName[name]
	return d.unchosen(m) && (d.Only.left[name] || !d.Only.Covers(m.Pool))
}

// mayUpgrade reports whether the roll takes a component of the node to the new Kubernetes.
func (r *roll) mayUpgrade(n *node, component machineconfig.Component) bool {
	needs := upToWorkers
	if component == machineconfig.APIServer {
		needs = upToAPIServers
	} else if n.Pool.ControlPlane {
		needs = upToControlPlanes
	}
	return r.Only == nil || !r.unchosen(n.was) && r.Only.reach >= needs
}

// WorkerKubernetes is the version for the workers that the controller builds once the plan is carried out.
func (d *Decision) WorkerKubernetes() string {
	if d.Only != nil && d.Only.reach == upToWorkers {
		return d.Only.whole.kubernetes
	}
	return d.KubernetesVersion()
}
