package verify

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

func TestAPodThatWaitsForANewNode(t *testing.T) {
	claim := func(c *cluster.Controller, conditions kube.Conditions) {
		c.Claims = make([]kube.NodeClaim, 1)
		c.Claims[0].Status.Conditions = conditions
	}
	shortage := func(c *cluster.Controller) {
		c.Classes = make([]cluster.NodeClass, 1)
		c.Classes[0].Status.Shortages = []controllerconfig.Shortage{{Flavor: "m1", Reason: "QuotaExceeded"}}
	}
	for name, c := range map[string]struct {
		edit   func(*cluster.Controller)
		says   string
		coming bool
	}{
		"one boots, of another flavor": {func(c *cluster.Controller) {
			shortage(c)
			claim(c, kube.Conditions{{Type: "Launched", Status: "True"}})
		}, "waits for the new node", true},
		"the pool is full": {func(c *cluster.Controller) {
			claim(c, kube.Conditions{{Type: "Launched", Status: "True"}, {Type: "Initialized", Status: "True"}})
		}, "autoscale.max", false},
		"the quota is":           {shortage, "a quota leaves no room", false},
		"the controller is down": {func(c *cluster.Controller) { c.Leading = false }, "none renews the lease", false},
	} {
		t.Run(name, func(t *testing.T) {
			controller := &cluster.Controller{Settings: "x", Leading: true, Applied: &controllerconfig.Applied{Checksum: "x"}}
			c.edit(controller)
			unschedulable := pendingFor(noGrace, "test backend", api.BackendNotReady, "it cannot be scheduled").next("Add a node.")
			fault, coming := analyzeNewNode(&cluster.State{Controller: cluster.Probe(controller, nil)}, unschedulable)
			checkPending(t, "BackendNotReady…", c.says, fault)
			if coming != c.coming || (fault.gracePeriod == untilTimeout) != c.coming {
				t.Errorf("a node is coming: %t, and the grace period is %s", coming, fault.gracePeriod)
			}
		})
	}
}

func TestNoTestPodToleratesANodeThatComesOrGoes(t *testing.T) {
	node := corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: kube.DisruptedTaint}, {Key: kube.UnregisteredTaint}}}}
	if _, tolerations := placement([]corev1.Node{node}); tolerations != nil {
		t.Errorf("got %v", tolerations)
	}
}
