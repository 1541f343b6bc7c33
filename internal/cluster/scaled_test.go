package cluster

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

func TestWhereAScaledNodeStands(t *testing.T) {
	now := time.Unix(1e9, 0)
	ago := func(minutes int) metav1.Time { return metav1.NewTime(now.Add(-time.Duration(minutes) * time.Minute)) }
	type world struct {
		servers []infra.Server
		objects map[string]corev1.Node
		claim   *kube.NodeClaim
	}
	object := func(w *world, edit func(*corev1.Node)) {
		node := w.objects["n"]
		edit(&node)
		w.objects["n"] = node
	}
	for name, c := range map[string]struct {
		edit func(*world)
		// want is the phase, and whether it is stuck and outdated.
		want string
	}{
		"settled":             {func(*world) {}, "running false false"},
		"drifted":             {func(w *world) { w.claim.Status.Conditions = kube.Conditions{{Type: "Drifted", Status: "True"}} }, "running false true"},
		"booting":             {func(w *world) { w.objects, w.claim.CreationTimestamp = nil, ago(9) }, "starting false false"},
		"never joined":        {func(w *world) { w.objects = nil }, "starting true false"},
		"never initialised":   {func(w *world) { delete(w.objects["n"].Labels, kube.InitializedLabel) }, "starting true false"},
		"draining":            {func(w *world) { w.claim.DeletionTimestamp = new(ago(29)) }, "leaving false false"},
		"draining for ever":   {func(w *world) { w.claim.DeletionTimestamp = new(ago(31)) }, "leaving true false"},
		"its server is going": {func(w *world) { w.servers[0].TaskState = "deleting" }, "leaving false false"},
		"awaits its successor": {func(w *world) {
			object(w, func(node *corev1.Node) { node.Spec.Taints = []corev1.Taint{{Key: kube.DisruptedTaint}} })
		}, "leaving false false"},
		"gone since the cloud was read": {func(w *world) { w.objects, w.claim = nil, nil }, "leaving false false"},
		"come since the cloud was read": {func(w *world) {
			w.servers, w.claim = nil, nil
			object(w, func(node *corev1.Node) {
				node.Labels, node.CreationTimestamp, node.Spec.Taints = nil, ago(0), []corev1.Taint{{Key: kube.UnregisteredTaint}}
			})
		}, "starting false false"},
	} {
		t.Run(name, func(t *testing.T) {
			labels := map[string]string{kube.NodePoolLabel: "w", kube.InitializedLabel: "true"}
			w := &world{
				servers: []infra.Server{{ID: "id", Name: "n", Status: "ACTIVE", Metadata: map[string]string{"openstack-talos.claim": "c", "openstack-talos.pool": "w"}}},
				objects: map[string]corev1.Node{"n": {ObjectMeta: metav1.ObjectMeta{Name: "n", Labels: labels, CreationTimestamp: ago(59)}}},
				claim:   &kube.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: "c", CreationTimestamp: ago(60)}},
			}
			c.edit(w)
			s := &State{Time: now, Nodes: Scope{Cloud: &infra.Observed{Scaled: w.servers}}.nodes(), Controller: Probe(&Controller{}, nil)}
			if w.claim != nil {
				s.Controller.Value.Claims = []kube.NodeClaim{*w.claim}
			}
			s.join(w.objects, nil)
			if len(s.Nodes) != 1 || len(s.Scaled()) != 1 || len(s.Launched()) != 0 {
				t.Fatalf("got the nodes %+v", s.Nodes)
			}
			if got := s.Nodes[0].Scaled; fmt.Sprint(got.Phase, " ", got.Stuck, got.Outdated) != c.want {
				t.Errorf("got %+v, want %s", got, c.want)
			}
		})
	}
}

func TestAFixedNodeStaysOneWhateverItsLabels(t *testing.T) {
	s := &State{Nodes: []Node{{Name: "n", Pool: "w", Launched: true}}}
	s.join(map[string]corev1.Node{"n": {ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{kube.NodePoolLabel: "w"}}}}, nil)
	if len(s.Scaled()) > 0 {
		t.Errorf("got %+v", s.Nodes[0].Scaled)
	}
}

func TestScalingPools(t *testing.T) {
	s := &State{
		Spec: &spec.Cluster{Workers: []spec.Pool{
			{Name: "fixed"}, {Name: "w", Autoscale: &spec.Autoscale{Max: 9}}, {Name: "idle", Autoscale: &spec.Autoscale{Max: 2}},
		}},
		Nodes: []Node{
			{Pool: "fixed", Launched: true},
			{Pool: "w", Launched: true},
			{Pool: "w", Scaled: &Scaled{Phase: api.PhaseStarting}},
			{Pool: "w", Scaled: &Scaled{NodePool: "w", Phase: api.PhaseRunning, Outdated: true}},
			{Pool: "w", Scaled: &Scaled{NodePool: "w", Phase: api.PhaseLeaving, Outdated: true}},
			{Pool: "w", Scaled: &Scaled{NodePool: "batch", Phase: api.PhaseRunning}},
			{Scaled: &Scaled{Phase: api.PhaseStarting}},
		},
	}
	want := []api.Pool{{Name: "w", Fixed: 1, Scaled: 3, Max: 9, Starting: 1, Leaving: 1, Outdated: 1}, {Name: "idle", Max: 2}, {Name: "batch", Scaled: 1}}
	if diff := cmp.Diff(want, s.ScalingPools()); diff != "" {
		t.Error(diff)
	}
}
