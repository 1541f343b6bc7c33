package roll

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Step is the ID that all of a roll's steps share.
var Step = graph.NewKey("roll")

// Tools are what the steps work with. They are called only once the endpoint is in place.
type Tools struct {
	Cluster steps.Cluster
	// CloudOnly is a run that stops at the cloud, and does without Kubernetes.
	CloudOnly bool
	Configure Configure
	Installer func(ctx context.Context, pool spec.NodePool, version string) (image.Installer, error)
	// Snapshot saves etcd before a risky change.
	Snapshot func(context.Context, *progress.Task, talos.Node) error
	// Label gives a Node the labels that it may not give itself.
	Label func(context.Context, *kube.Client, *infra.Node, corev1.Node) error

	// DeleteLocalData allows the loss of volumes, and of pods that nothing would recreate.
	DeleteLocalData bool
	// DrainTimeout is how long the pods of one node may take to leave.
	DrainTimeout time.Duration
}

// node is one node while the roll runs.
type node struct {
	*infra.Node
	// was is nil for a new node.
	was *existingNode
	// subject follows the node's versions as they change.
	subject Subject
	// installer is the image that an upgrade has pulled.
	installer image.Installer
	// aside is what a plan adds to its reason.
	aside string
	// present is true from its joining until its removal, and busy while it is being changed.
	present, busy atomic.Bool
}

func (n *node) action() api.NodeAction {
	if n.was == nil {
		return api.NodeCreate
	}
	return n.was.Action
}

// roll is a Decision being turned into steps, and then carried out.
type roll struct {
	*Decision
	Tools
	graph  *graph.Graph
	layout *infra.Layout
	nodes  []*node
	// kubeClient connects on its first call.
	kubeClient func() (*kube.Client, error)
	// hosts are the nodes that the plan ends with.
	hosts []host
	// trials is held for reading by each change that may yet have to be undone.
	trials   sync.RWMutex
	stopping atomic.Bool
}

// Plan adds the steps to a graph that holds the layout's. It makes no call.
func (d *Decision) Plan(g *graph.Graph, layout *infra.Layout, tools Tools) ([]api.NodeChange, error) {
	r := &roll{Decision: d, Tools: tools, graph: g, layout: layout}
	r.kubeClient = sync.OnceValues(func() (*kube.Client, error) { return tools.Cluster.Via(nil).Kube(context.Background()) })
	for _, planned := range slices.Concat(layout.Nodes, layout.Leaving) {
		n := &node{Node: planned, was: d.byName[planned.Name]}
		if n.was == nil {
			n.subject = Subject{Name: n.Name, Pool: n.Pool.NodePool, Talos: d.newNodeVersions().Talos, Components: maps.Clone(d.Components)}
		} else if n.was.Talos.Err == nil {
			n.subject = n.was.subject()
		}
		n.present.Store(n.was != nil)
		r.nodes = append(r.nodes, n)
	}
	r.hosts = r.hostsToBe(d.objects)

	after := r.planMark(infra.AfterPorts())
	r.planScaled(after)
	after = r.planGoneMembers(after)
	after = r.planSettling(r.planOpenJoins(after))
	after, planManifestUpdate := r.planManifests(after)
	growth := r.planGrowth()
	after = r.planControlPlanes(after, growth)
	var pools []string
	for _, n := range r.nodes {
		if !n.Pool.ControlPlane && !slices.Contains(pools, n.Pool.Name) {
			pools = append(pools, n.Pool.Name)
		}
	}
	after = slices.Concat(after, growth)
	for _, pool := range pools {
		after = r.planPool(pool, after)
	}
	r.planRecord(r.planKubernetes(planManifestUpdate(after)))
	// A roll that stops may be undone, and its nodes could not join another group.
	g.Delay(infra.StepRemoveServerGroups, Step)
	return r.changes(), errors.Join(r.checkControlPlanes(), r.checkKubernetes())
}

func (r *roll) pick(test func(*node) bool) []*node {
	return xslices.Filter(r.nodes, test)
}

// add adds a step and returns what the next one must wait for.
func (r *roll) add(step graph.Step, after ...graph.Key) []graph.Key {
	step.ID, step.Also, step.After = Step.For(step.Title()), Step, slices.Concat(step.After, after)
	r.graph.Add(step)
	return []graph.Key{step.ID}
}

// planMark makes a replacement that was asked for outlive this run.
func (r *roll) planMark(after []graph.Key) []graph.Key {
	m := r.byName[r.Request.Node]
	if m == nil || m.Action != api.NodeReplace || m.server.MarkedForRemoval() || !m.server.Markable() {
		return after
	}
	marked := r.add(graph.Step{
		Action: graph.Update, Resource: api.ResourceRecord, Subject: new("replacement"),
		Kind: "replacement record", Lead: "replacement record of", Name: m.Name, Detail: "so that `up` finishes an interrupted replacement",
		Run: func(ctx context.Context, _ *progress.Task) error {
			return r.Observed.MarkForRemoval(ctx, *m.server)
		},
	})
	for _, n := range r.pick(func(n *node) bool { return n.was == nil }) {
		r.graph.Delay(infra.StepServer(n.Node), marked...)
	}
	return slices.Concat(after, marked)
}

// planGoneMembers removes the etcd members that have no server. It comes first, as etcd admits nobody while one is down.
func (r *roll) planGoneMembers(after []graph.Key) []graph.Key {
	for _, member := range r.Live.Etcd.Value {
		if r.byName[member.Name] == nil && r.wasOurs(member) {
			after = r.add(graph.Step{
				Action: graph.Delete, Resource: api.ResourceEtcdMember, Name: member.Name, Detail: "its server is gone",
				Run: func(ctx context.Context, task *progress.Task) error {
					j := job{r, task}
					if err := j.snapshot(ctx); err != nil {
						return err
					}
					return j.result("removed", j.removeMember(ctx, member.Name, nil))
				},
			}, after...)
		}
	}
	return after
}

// planSettling finishes with the nodes that an earlier run left half done.
func (r *roll) planSettling(after []graph.Key) []graph.Key {
	settled := slices.Clone(after)
	for _, n := range r.pick(func(n *node) bool { return n.action() == api.NodeNone || n.action() == api.NodeUnknown }) {
		if r.Waits(n.Name) {
			continue
		}
		member := r.Live.Etcd.Value.Find(n.Name)
		joining := n.Pool.ControlPlane && r.Live.Etcd.Err == nil && (member == nil || member.Learner) && n.MayAnswer() && r.Request.Node == ""
		step := graph.Step{Action: graph.Wait, Resource: api.ResourceNode, Name: n.Name, Run: r.onNode(n, job.settle)}
		if r.interrupted(n.was) && n.MayAnswer() && r.Request.Node == "" {
			step.Action, step.Detail = graph.Update, "uncordon: an earlier run left it cordoned"
		} else if !joining && n.Status != "BUILD" || r.CloudOnly && !joining {
			continue
		}
		settled = append(settled, r.add(step, append(slices.Clone(after), infra.StepServer(n.Node))...)...)
	}
	return settled
}

func (r *roll) joinStep(n *node) graph.Step {
	return graph.Step{
		Action: graph.Wait, Kind: "node", Name: n.Name, Group: "joining nodes", After: []graph.Key{infra.StepServer(n.Node)},
		Needs: r.layout.JoinNeeds(n.Node), Run: r.onNode(n, job.join),
	}
}

// planGrowth lets the new workers of pools that lose none start at once.
func (r *roll) planGrowth() (joined []graph.Key) {
	shrinking := map[string]bool{}
	for _, n := range r.layout.Leaving {
		shrinking[n.Pool.Name] = true
	}
	for _, n := range r.pick(func(n *node) bool { return n.was == nil && !n.Pool.ControlPlane && !shrinking[n.Pool.Name] }) {
		joined = append(joined, r.add(r.joinStep(n), infra.AfterEndpoint()...)...)
	}
	return joined
}

// inOrder puts the unhealthy first, as they cost nothing, then those that were begun, and etcd's leader last.
func (r *roll) inOrder(nodes []*node) []*node {
	slices.SortStableFunc(nodes, func(a, b *node) int { return r.turn(a.was) - r.turn(b.was) })
	return nodes
}

func (d *Decision) turn(m *existingNode) int {
	return 4*count(d.serves(m)) + 2*count(!d.interrupted(m) && !m.server.MarkedForRemoval()) + count(d.Live.Etcd.Value.Leads(m.Name))
}

// work sorts a pool's nodes by what happens to them.
func (r *roll) work(pool string) (fresh, leaving, changing []*node, size int) {
	for _, n := range r.pick(func(n *node) bool { return n.Pool.Name == pool }) {
		switch n.action() {
		case api.NodeCreate:
			fresh = append(fresh, n)
		case api.NodeReplace, api.NodeRemove:
			leaving = append(leaving, n)
		case api.NodeLive, api.NodeReboot, api.NodeUpgrade:
			changing = append(changing, n)
		}
		size += count(n.stays())
	}
	pairByZone(fresh, r.inOrder(leaving))
	return fresh, leaving, r.inOrder(changing), size
}

// planControlPlanes makes one chain. A new member comes before a healthy one
// goes, but a dead one goes first, as etcd admits nobody while it has one.
func (r *roll) planControlPlanes(after, growth []graph.Key) []graph.Key {
	fresh, leaving, changing, size := r.work(spec.ControlPlanePool)
	for now := size - len(fresh) + len(leaving); len(fresh)+len(leaving) > 0; {
		if len(fresh) > 0 && now <= size && (len(leaving) == 0 || r.serves(leaving[0].was) || now == 1) {
			n := fresh[0]
			admitted := r.add(graph.Step{Action: graph.Wait, Kind: "room in etcd for", Name: n.Name, Run: r.run(job.awaitRoomInEtcd)}, after...)
			r.graph.Delay(infra.StepServer(n.Node), admitted...)
			after, fresh, now = r.add(r.joinStep(n)), fresh[1:], now+1
		} else {
			after, leaving, now = r.add(r.removalStep(leaving[0]), after...), leaving[1:], now-1
		}
	}
	for _, n := range changing {
		// The first workers must be there before the control planes stop taking workloads.
		after = r.add(r.changeStep(n, size == 1), slices.Concat(after, growth)...)
	}
	return after
}

func (r *roll) wasOurs(member api.EtcdMember) bool {
	_, adopted := machineconfig.NodePatches(r.File, member.Name)
	return adopted || strings.HasPrefix(member.Name, r.File.Name+"-"+spec.ControlPlanePool+"-")
}

// planPool replaces and removes first, and then changes the nodes that stay.
func (r *roll) planPool(pool string, after []graph.Key) []graph.Key {
	fresh, leaving, changing, _ := r.work(pool)
	surge, unavailable := 1, 0
	if i := slices.IndexFunc(r.File.Workers, func(p spec.Pool) bool { return p.Name == pool }); i >= 0 {
		surge, unavailable = *r.File.Workers[i].MaxSurge, r.File.Workers[i].MaxUnavailable
	}
	done := slices.Clone(after)
	if len(leaving) > 0 {
		pace := pace{fresh: len(fresh), leaving: len(leaving), surge: surge, unavailable: unavailable}
		joined, removed := make([][]graph.Key, len(fresh)), make([][]graph.Key, len(leaving))
		for i, n := range fresh {
			joined[i] = r.add(r.joinStep(n))
		}
		for j, n := range leaving {
			before := slices.Clone(after)
			if i := pace.joinBefore(j); i >= 0 {
				before = append(before, joined[i]...)
			}
			if previous := j - (surge + unavailable); previous >= 0 {
				before = append(before, removed[previous]...)
			}
			removed[j] = r.add(r.removalStep(n), before...)
		}
		for i, n := range fresh {
			r.graph.Delay(infra.StepServer(n.Node), after...)
			if j := pace.removalBefore(i); j >= 0 {
				r.graph.Delay(infra.StepServer(n.Node), removed[j]...)
			}
		}
		done = slices.Concat(slices.Concat(joined...), slices.Concat(removed...))
	}

	changed := make([][]graph.Key, len(changing))
	for j, n := range changing {
		before := done
		if previous := j - max(unavailable, 1); previous >= 0 {
			before = changed[previous]
		}
		changed[j] = r.add(r.changeStep(n, false), before...)
	}
	if len(changed) > 0 {
		return slices.Concat(changed...)
	}
	return done
}

func (n *existingNode) describe() string { return string(n.Action) + ": " + n.Reason }

// operations holds the actions that are more than an update or a deletion.
var operations = map[api.NodeAction]api.Operation{
	api.NodeReboot: api.OperationReboot, api.NodeUpgrade: api.OperationUpgrade, api.NodeReplace: api.OperationReplace,
}

func (r *roll) removalStep(n *node) graph.Step {
	if n.was.server.Adopted() {
		n.aside = "; it was adopted, and goes with its ports and its floating IP"
	}
	frees := n.Frees()
	for quota, amount := range r.layout.JoinNeeds(n.Node) {
		frees[quota] -= amount
	}
	return graph.Step{
		Action: graph.Delete, Resource: api.ResourceNode, Operation: operations[n.action()], Name: n.Name,
		Detail: n.was.describe() + n.aside, Disruptive: true, Losses: r.losses(n.was),
		Needs: frees, Run: r.onNode(n, job.remove),
	}
}

func (r *roll) changeStep(n *node, onlyControlPlane bool) graph.Step {
	step := graph.Step{
		Action: graph.Update, Resource: api.ResourceNode, Operation: operations[n.action()], Name: n.Name,
		Detail: n.was.describe(), Losses: r.losses(n.was), Run: r.onNode(n, job.change),
	}
	step.Disruptive = n.action() != api.NodeLive || n.was.Undoes || len(step.Losses) > 0
	if n.action() != api.NodeLive && onlyControlPlane {
		n.aside = "; the API is down meanwhile"
	}
	step.Detail += n.aside
	return step
}

// onNode ends the time in which the gates of other nodes skip this one.
func (r *roll) onNode(n *node, work func(job, context.Context, *node) error) steps.Run {
	return func(ctx context.Context, task *progress.Task) error {
		defer n.busy.Store(false)
		err := work(job{r, task}, ctx, n)
		if err != nil {
			r.stop()
		}
		return err
	}
}

func (r *roll) changes() (changes []api.NodeChange) {
	upgraded := xslices.ToMap(xslices.FlatMap(upgradeOrder, r.behind), func(n *node) (*node, bool) { return n, true })
	for _, n := range r.nodes {
		change := api.NodeChange{Node: n.Name, Action: api.NodeCreate}
		if n.was != nil {
			change = n.was.NodeChange
			change.Reason += n.aside
		}
		if r.kubernetes != "" && (r.Only == nil || upgraded[n]) && (change.Action == api.NodeNone || change.Action == api.NodeLive) {
			change.Action = api.NodeLive
			change.Reason = strings.TrimPrefix(change.Reason+"; Kubernetes "+r.newNodeVersions().Kubernetes+" → "+r.kubernetes, "; ")
		}
		changes = append(changes, change)
	}
	if r.scaled != nil {
		changes = append(changes, r.scaled.NodeChange)
	}
	slices.SortStableFunc(changes, func(a, b api.NodeChange) int {
		return cmp.Or(count(a.Action == api.NodeCreate)-count(b.Action == api.NodeCreate), strings.Compare(a.Node, b.Node))
	})
	return changes
}

// checkControlPlanes refuses before anything changes what the gates would refuse later.
func (r *roll) checkControlPlanes() error {
	touched := r.pick(func(n *node) bool {
		return n.Pool.ControlPlane && (r.kubernetes != "" || n.action() != api.NodeNone && n.action() != api.NodeUnknown)
	})
	if len(touched) == 0 {
		return nil
	}
	if err := r.Live.Etcd.Err; err != nil || !r.Live.Etcd.Value.HasQuorum() {
		if err == nil {
			err = errors.New(r.Live.Etcd.Value.Unhealthy())
		}
		return problem.New("no control plane is touched while etcd has no quorum: %w", err).
			Next("Start the control planes that are down. If they are lost, use `%s`.", infra.RestoreCommand(r.File))
	}
	for _, n := range touched {
		if !n.stays() && n.was.server.HoldsEndpoint() != nil {
			return n.was.server.HoldsEndpoint()
		}
		if !n.stays() && n.Address == r.Observed.PrivateAddress() {
			return problem.New("%s holds the endpoint's address, as this network allows no other way, so it cannot be replaced", n.Name).
				Next("Undo the edit, or build a new cluster.")
		}
	}
	for _, member := range r.Live.Etcd.Value {
		m := r.byName[member.Name]
		if m == nil && !r.wasOurs(member) {
			return problem.New("etcd has the member %016x %q, which is none of the cluster's servers, so its quorum cannot be judged", member.ID, member.Name).
				Next("If that machine is gone, run `talosctl etcd remove-member %016x`.", member.ID)
		}
		if member.Healthy || member.Learner || m == nil || m.server.MarkedForRemoval() || r.interrupted(m) || m.Action == api.NodeRemove ||
			r.Request == (Request{m.Name, api.NodeReplace}) || len(touched) == 1 && touched[0].was == m {
			continue
		}
		return problem.New("the etcd member %s is not healthy (%s), so touching another control plane could cost the quorum", member.Name, member.Problem).
			Next("Start its server, or run `talosctl openstack node replace %s`.", member.Name)
	}
	return nil
}

// pace keeps a pool within maxSurge above and maxUnavailable below its size. Each
// new node is paired with the removal that makes room for it, and each removal
// with the new node that makes up for it. The pairs are distinct, so the bounds
// hold in whatever order the steps finish.
type pace struct {
	fresh, leaving, surge, unavailable int
}

// removalBefore returns the removal that new node i waits for, or a negative number.
func (p pace) removalBefore(i int) int { return p.leaving - p.fresh + i - p.surge }

// joinBefore returns the new node that removal j waits for, or a negative number.
func (p pace) joinBefore(j int) int { return p.fresh - p.leaving + j - p.unavailable }
