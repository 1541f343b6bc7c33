package roll

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/must"
)

// bounded decides twice, as a plan does. Of what Compare finds, it knows only the upgrades of Talos.
func bounded(t *testing.T, in Input, scope Scope) (d *Decision, err error) {
	t.Helper()
	decide := func() *Decision {
		d := must.Get(Decide(in))(t)
		for _, m := range d.existing {
			if reason := d.upgradeOf(m); reason != "" && !m.leaving() && !d.unchosen(m) {
				m.Action, m.Reason = api.NodeUpgrade, reason
			}
		}
		return d
	}
	if in.Only, err = decide().Select(scope, 0); err != nil {
		return nil, err
	}
	return decide(), nil
}

// upgrades returns the components of a node that the roll takes to the new Kubernetes.
func upgrades(d *Decision, m *existingNode) (components []machineconfig.Component) {
	n := &node{Node: &infra.Node{Pool: &infra.Pool{NodePool: m.pool}}, was: m, subject: m.subject()}
	r := &roll{Decision: d, nodes: []*node{n}}
	for _, component := range upgradeOrder {
		if d.kubernetes != "" && len(r.behind(component)) > 0 {
			components = append(components, component)
		}
	}
	return components
}

func TestWhatABoundedRollChanges(t *testing.T) {
	talos := func(in *Input) { in.File.Talos.Version = "v1.13.9" }
	kubernetes := func(in *Input) { in.File.Kubernetes.Version = "1.35.2" }
	flavors := func(in *Input) { in.Settings["cp"]["flavor"], in.Settings["w"]["flavor"] = "large", "large" }
	workers := func(count int) func(*Input) { return func(in *Input) { *in.File.Workers[0].Count = count } }
	cp, w := []string{"cp"}, []string{"w"}
	for name, c := range map[string]struct {
		edits         []func(*Input)
		scope         Scope
		want, refusal string
		left          int
	}{
		"one pool":                     {edits: all(flavors), scope: Scope{Pools: w}, want: "w0:replace w1:replace w2:replace w3:replace 3+4", left: 3},
		"control planes first":         {edits: all(flavors), scope: Scope{Limit: 4}, want: "cp0:replace cp1:replace cp2:replace w0:replace 3+4", left: 3},
		"the leader last":              {edits: all(talos), scope: Scope{Limit: 2}, want: "cp0:upgrade cp1:upgrade 3+4", left: 5},
		"growth counts":                {edits: all(workers(9)), scope: Scope{Limit: 2}, want: "3+6", left: 3},
		"growth before replacement":    {edits: all(workers(5), flavors), scope: Scope{Pools: w, Limit: 2}, want: "w0:replace 3+5", left: 6},
		"a surplus needs no successor": {edits: all(workers(3), flavors), scope: Scope{Pools: w, Limit: 1}, want: "w3:remove 3+3", left: 6},
		"another pool keeps its size":  {edits: all(workers(1)), scope: Scope{Pools: cp}, want: "3+4", left: 3},
		"a pool that is gone":          {edits: all(func(in *Input) { in.File.Workers = nil }), scope: Scope{Pools: w, Limit: 1}, want: "w0:remove 3+3", left: 3},
		"the sick first": {
			edits: all(flavors, workers(5), func(in *Input) { in.Live.Node("w2").Kube.Value = &corev1.Node{} }),
			scope: Scope{Pools: w, Limit: 1}, want: "w2:replace 3+4", left: 7,
		},
		"what was begun first": {
			edits: all(talos, func(in *Input) {
				in.Live.Node("cp2").Kube.Value.Annotations = map[string]string{keys.Changing: "cordoned"}
			}),
			scope: Scope{Limit: 1}, want: "cp2:upgrade 3+4", left: 6,
		},
		"a label that only we can set counts": {
			edits: all(func(in *Input) { in.File.Workers[0].Labels = map[string]string{"node-role.kubernetes.io/db": ""} }),
			scope: Scope{Limit: 1}, want: "3+4", left: 3,
		},
		"only an API server while others are old": {edits: all(kubernetes), scope: Scope{Limit: 1}, want: "cp0:1 3+4", left: 7},
		"Kubernetes on the control planes":        {edits: all(kubernetes), scope: Scope{Pools: cp}, want: "cp0:5 cp1:5 cp2:5 3+4", left: 4},
		"Kubernetes waits for Talos":              {edits: all(talos, kubernetes), scope: Scope{Pools: cp}, want: "cp0:upgrade cp1:upgrade cp2:upgrade 3+4", left: 7},
		"no worker gets Talos first":              {edits: all(talos), scope: Scope{Pools: w}, refusal: "the control planes get Talos v1.13.9 before any worker"},
		"no worker gets Kubernetes first":         {edits: all(kubernetes), scope: Scope{Pools: w}, refusal: "the control planes get Kubernetes 1.35.2 before any worker"},
		"control planes wait for the workers' Talos": {
			edits: all(talos, kubernetes, func(in *Input) {
				for _, node := range in.Live.Launched()[:3] {
					node.Talos.Value.Version = "v1.13.9"
				}
			}),
			scope: Scope{Pools: cp}, refusal: "Run `up --pool w` first",
		},
		"workloads keep a place": {
			edits: all(flavors, func(in *Input) { in.Live.Nodes = in.Live.Nodes[:3] }), scope: Scope{Limit: 1}, refusal: "before there is a worker",
		},
	} {
		t.Run(name, func(t *testing.T) {
			in := running(t)
			for _, edit := range c.edits {
				edit(&in)
			}
			d, err := bounded(t, in, c.scope)
			if c.refusal != "" {
				must.Fail(t, err, c.refusal)
				return
			}
			must.Succeed(t, err)
			var got []string
			for _, m := range d.existing {
				if m.Action != api.NodeNone {
					got = append(got, m.Name+":"+string(m.Action))
				}
				if components := upgrades(d, m); len(components) > 0 {
					got = append(got, fmt.Sprint(m.Name, ":", len(components)))
				}
			}
			got = append(got, fmt.Sprint(d.Membership.Sizes["cp"], "+", d.Membership.Sizes["w"]))
			if strings.Join(got, " ") != c.want || len(d.Only.Left) != c.left {
				t.Errorf("got %q, want %q; left are %v, want %d", got, c.want, d.Only.Left, c.left)
			}
		})
	}
}

func all(edits ...func(*Input)) []func(*Input) { return edits }

func TestASecondPassHasOnlyTheRestOfTheLimit(t *testing.T) {
	in := running(t)
	in.Settings["w"]["flavor"] = "large"
	for spent, want := range []int{2, 1, 0} {
		if got := must.Get(must.Get(Decide(in))(t).Select(Scope{Limit: 2}, spent))(t).Count; got != want {
			t.Errorf("after %d nodes, %d more change, want %d", spent, got, want)
		}
	}
}

func TestAnySeriesOfBoundedUpgradesKeepsTheOrderAndEnds(t *testing.T) {
	const newTalos, newKubernetes = "v1.13.9", "1.35.2"
	start := running(t)
	configs := must.Get(machineconfig.Offline(start.File))(t)
	configs.TalosVersion, configs.Contract, configs.KubernetesVersion = "v1.12.6", "v1.12", "1.34.1"
	start.File.Talos.Version, start.File.Kubernetes.Version = newTalos, newKubernetes
	for seed := range uint64(6) {
		dice, in := rand.New(rand.NewPCG(seed, 0)), start
		in.Live = start.Live.Clone()
		// has reports whether all the nodes of a pool, and whether any, have a component's new version, or Talos's for "".
		has := func(pool string, component machineconfig.Component) (every, some bool) {
			nodes := slices.DeleteFunc(in.Live.Launched(), func(node *cluster.Node) bool { return node.Pool != pool })
			upgraded := func(node *cluster.Node) bool {
				return component == "" && node.Talos.Value.Version == newTalos || machineconfig.ComponentsOf(node.Talos.Value.Config)[component] == newKubernetes
			}
			return !slices.ContainsFunc(nodes, func(node *cluster.Node) bool { return !upgraded(node) }), slices.ContainsFunc(nodes, upgraded)
		}
		for round, done := 0, false; !done; round++ {
			if round == 100 {
				t.Fatalf("seed %d: the upgrade does not end", seed)
			}
			scope := Scope{Pools: [][]string{nil, {"cp"}, {"w"}}[dice.IntN(3)], Limit: 1 + dice.IntN(4)}
			d, err := bounded(t, in, scope)
			if err != nil {
				continue
			}
			touched := 0
			for _, m := range d.existing {
				components, node := upgrades(d, m), in.Live.Node(m.Name)
				if m.Action == api.NodeNone && len(components) == 0 {
					continue
				}
				if touched++; touched > scope.Limit || !scope.Covers(m.Pool) {
					t.Fatalf("seed %d: %+v changes %s", seed, scope, m.Name)
				}
				configs.Components = maps.Clone(m.subject().Components)
				for _, component := range components {
					configs.Components[component] = newKubernetes
				}
				node.Talos.Value.Version = m.talos
				node.Talos.Value.Config = must.Get(machineconfig.Load(must.Get(machineconfig.ForNode(configs, m.pool, m.Name))(t)))(t)
			}
			previous := true
			for _, stage := range []struct {
				pool      string
				component machineconfig.Component
			}{{"cp", ""}, {"w", ""}, {"cp", machineconfig.APIServer}, {"cp", machineconfig.Kubelet}, {"w", machineconfig.Kubelet}} {
				every, some := has(stage.pool, stage.component)
				if some && !previous {
					t.Fatalf("seed %d: after %+v, %v has begun before all that precedes it is done", seed, scope, stage)
				}
				previous = previous && every
			}
			done = previous
			talosDone, _ := has("w", "")
			if (d.KubernetesVersion() == newKubernetes) != done || d.Only.talosLeft == talosDone || (len(d.Only.Left) == 0) != done {
				t.Fatalf("seed %d: after %+v, Kubernetes %s is recorded, and left are %v", seed, scope, d.KubernetesVersion(), d.Only.Left)
			}
		}
	}
}
