package roll

import (
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

func TestOnlyALiveChangeDoesWithoutNodesThatWereSick(t *testing.T) {
	in := running(t)
	in.Live.Node("w1").Kube.Value = &corev1.Node{}
	r, nodes := rollOf(t, in)
	for _, action := range []api.NodeAction{api.NodeLive, api.NodeReboot, api.NodeUpgrade, api.NodeReplace, api.NodeRemove} {
		nodes["w0"].was.Action = action
		if sick, well := r.excuses(nodes["w0"], nodes["w1"]), r.excuses(nodes["w0"], nodes["w2"]); sick != (action == api.NodeLive) || well {
			t.Errorf("%s does without the sick node: %t, and without one that was well: %t", action, sick, well)
		}
	}
	nodes["w0"].was.Action, r.kubernetes = api.NodeLive, "1.35.2"
	if r.excuses(nodes["w0"], nodes["w1"]) {
		t.Error("an upgrade of Kubernetes does without a sick node")
	}
}

func TestASickNodeHasOnlyToRenderItsConfig(t *testing.T) {
	before := observation{config: load(t, ""), kubelet: talos.Kubelet{Crashes: kubeletAttempts}}
	rendered := &k8s.KubeletSpecSpec{Image: before.config.Machine().Kubelet().Image()}
	for name, c := range map[string]struct {
		was, is *k8s.KubeletSpecSpec
		passes  bool
	}{
		"its kubelet goes on failing":      {rendered, rendered, true},
		"it had rendered nothing before":   {nil, nil, true},
		"it stops rendering with the edit": {rendered, nil, false},
	} {
		before.Kubelet = c.was
		now := before
		now.Kubelet = c.is
		e := effect{before: &before, excused: true}
		_, _ = e.judge(now, time.Unix(0, 0)) // The first look only starts the clock.
		if pending, err := e.judge(now, time.Unix(10, 0)); err != nil || (pending == "") != c.passes {
			t.Errorf("%s: got %q, %v", name, pending, err)
		}
	}
}
