package health

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// scaling is sound with a controller at work, its node class w, and the scaled node n.
func scaling() *cluster.State {
	s := sound()
	s.Time = time.Unix(1e9, 0)
	s.Spec.Workers[0].Autoscale = &spec.Autoscale{Max: 5}
	s.Controller.Value = &cluster.Controller{
		Settings: "now", Leading: true, Applied: &controllerconfig.Applied{Checksum: "now"},
		Classes: []cluster.NodeClass{{ObjectMeta: metav1.ObjectMeta{Name: "w"}}},
	}
	node := cluster.Node{Name: "n", Pool: "w", Scaled: &cluster.Scaled{Claim: "c", Phase: api.PhaseRunning}}
	node.Server.Value = &infra.Server{Status: "ACTIVE"}
	node.Talos.Err = cluster.ErrNotAsked
	node.Kube.Value = &corev1.Node{Spec: corev1.NodeSpec{ProviderID: "openstack:///n"}}
	setReady(&node, corev1.ConditionTrue)
	s.Nodes = append(s.Nodes, node)
	return s
}

func TestTheControllerAndItsNodes(t *testing.T) {
	type (
		state      = cluster.State
		controller = cluster.Controller
		node       = cluster.Node
	)
	stuck := func(phase api.Phase) func(*state, *controller, *node) {
		return func(_ *state, _ *controller, n *node) { n.Scaled.Phase, n.Scaled.Stuck = phase, true }
	}
	refusedFor := func(age time.Duration) func(*state, *controller, *node) {
		return func(s *state, c *controller, _ *node) {
			c.Claims = []kube.NodeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "c", CreationTimestamp: metav1.NewTime(s.Time.Add(-age))}}}
			c.Claims[0].Status.Conditions = kube.Conditions{{Type: "Launched", Status: "Unknown", Reason: "LaunchFailed", Message: "no such image"}}
		}
	}
	for name, c := range map[string]struct {
		edit       func(*state, *controller, *node)
		want, says string
	}{
		"sound":   {edit: func(*state, *controller, *node) {}},
		"booting": {edit: func(_ *state, _ *controller, n *node) { n.Scaled.Phase, n.Kube.Value = api.PhaseStarting, nil }},
		"going": {edit: func(_ *state, _ *controller, n *node) {
			n.Scaled.Phase, n.Server.Value.Status = api.PhaseLeaving, "SHUTOFF"
			setReady(n, corev1.ConditionUnknown)
		}},
		"never joins": {func(_ *state, _ *controller, n *node) {
			n.Scaled.Phase, n.Scaled.Stuck, n.Kube.Value = api.PhaseStarting, true, nil
		}, "NodeStuck:n", "it has not joined"},
		"keeps a startup taint": {stuck(api.PhaseStarting), "NodeStuck:n", "startup taint"},
		"never leaves":          {stuck(api.PhaseLeaving), "NodeStuck:n", "PodDisruptionBudget"},
		"hung":                  {func(_ *state, _ *controller, n *node) { setReady(n, corev1.ConditionUnknown) }, "NodeSilent:n", "node replace n"},
		"not installed":         {func(_ *state, c *controller, _ *node) { *c = controller{} }, "ControllerDown:controller", "Run `up`"},
		"someone else's":        {edit: func(s *state, c *controller, _ *node) { s.Spec, *c = nil, controller{} }},
		"down, with stale reports": {func(_ *state, c *controller, _ *node) {
			c.Leading, c.Applied.Error = false, "refused"
		}, "ControllerDown:controller", "kubectl logs"},
		"not started outside": {func(s *state, c *controller, _ *node) {
			s.Spec.Controller.External, c.Leading = true, false
		}, "ControllerDown:controller", "--kubeconfig"},
		"old settings":  {func(_ *state, c *controller, _ *node) { c.Applied.Checksum = "then" }, "ControllerFailing:controller", "not applied"},
		"login refused": {func(_ *state, c *controller, _ *node) { c.Applied.Error = "HTTP 401" }, "ControllerFailing:controller", "HTTP 401"},
		"unreadable":    {func(s *state, _ *controller, _ *node) { s.Controller = cluster.Probe[*controller](nil, errSilent) }, "CouldNotRun:controller", "no route"},
		"a class is not Ready": {func(_ *state, c *controller, _ *node) {
			c.Classes[0].Status.Conditions = kube.Conditions{{Type: "Ready", Status: "False", Message: "F=False"}, {Type: "F", Status: "False", Message: "no m9"}}
		}, "NodeClassNotReady:node class w", "no m9"},
		"a full quota": {func(_ *state, c *controller, _ *node) {
			c.Classes[0].Status.Shortages = []controllerconfig.Shortage{{Flavor: "m1", Reason: "QuotaExceeded", Message: "cores"}}
		}, "QuotaExceeded:node class w", "flavor m1: cores"},
		"a full zone": {func(_ *state, c *controller, _ *node) {
			c.Classes[0].Status.Shortages = []controllerconfig.Shortage{{Flavor: "m1", Zone: "a", Reason: "NoValidHost"}, {Flavor: "m2", Reason: "NoValidHost"}}
		}, "NoValidHost:node class w", "m1 in zone a, m2"},
		"a failed build": {func(_ *state, c *controller, _ *node) {
			c.Classes[0].Status.Shortages = []controllerconfig.Shortage{{Flavor: "m1", Reason: "BuildFailed", Message: "no port"}}
		}, "ServerError:node class w", "no port"},
		"a launch has failed once": {edit: refusedFor(time.Second)},
		"a launch keeps failing":   {refusedFor(2 * time.Minute), "ServerError:NodeClaim c", "no such image"},
		"nodes are given up": {func(_ *state, c *controller, _ *node) {
			c.NodePools = []kube.NodePool{{ObjectMeta: metav1.ObjectMeta{Name: "w"}}}
			c.NodePools[0].Status.Conditions = kube.Conditions{{Type: "NodeRegistrationHealthy", Status: "False"}}
		}, "NodeMissing:NodePool w", "node console"},
		"a repair is held": {func(_ *state, c *controller, _ *node) {
			c.Repair = &controllerconfig.RepairReport{Held: []controllerconfig.HeldNode{{Node: "b", Reason: "LocalData", Message: "it holds pv"}}}
		}, "RepairHeld:b", "it holds pv"},
		"too many are sick": {func(_ *state, c *controller, _ *node) {
			c.Repair = &controllerconfig.RepairReport{Held: []controllerconfig.HeldNode{{Node: "b", Reason: "TooManyUnhealthy"}}}
		}, "RepairHeld:b", "Replace nothing yet"},
	} {
		t.Run(name, func(t *testing.T) {
			s := scaling()
			c.edit(s, s.Controller.Value, &s.Nodes[2])
			all := Causes(s, CheckAll(s))
			if got := codes(all); got != c.want || len(all) > 0 && !strings.Contains(all[0].Cause+" "+all[0].Next, c.says) {
				t.Errorf("got %+v, want %q saying %q", all, c.want, c.says)
			}
			if blocking := Check(s); len(blocking) > 0 {
				t.Errorf("these would keep `up` from succeeding: %v", blocking)
			}
		})
	}
}

func TestAControllerWithoutAPodIsToldOnce(t *testing.T) {
	s := scaling()
	s.Workloads.Value = []cluster.Workload{{Part: cluster.PartController, Pending: "0 of 1 pods"}}
	if up, status := codes(Check(s)), codes(CheckAll(s)); up != "WorkloadNotReady:controller" || status != "ControllerDown:controller" {
		t.Errorf("up sees %q, and status %q", up, status)
	}
}
