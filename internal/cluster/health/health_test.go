package health

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

func TestNodes(t *testing.T) {
	silent := errors.New("no route to host")
	for name, c := range map[string]struct {
		status                        string
		unread, noTalos, noKubernetes error
		ready                         corev1.ConditionStatus
		booting                       bool
		members                       etcd.Members
		want                          api.Code
	}{
		"sound":                 {status: "ACTIVE", ready: "True"},
		"being migrated":        {status: "MIGRATING", ready: "True"},
		"being built":           {status: "BUILD", unread: silent},
		"off, and still Ready":  {status: "SHUTOFF", unread: silent, ready: "True", want: api.ServerDown},
		"hung, and still Ready": {status: "ACTIVE", unread: silent, ready: "True", want: api.NodeSilent},
		"kubelet dead":          {status: "ACTIVE", ready: "Unknown", want: api.NodeSilent},
		"no CNI":                {status: "ACTIVE", ready: "False", want: api.NodeNotReady},
		"Ready, but booting":    {status: "ACTIVE", ready: "True", booting: true, want: api.BootUnfinished},
		"Ready without etcd":    {status: "ACTIVE", ready: "True", members: etcd.Members{{Name: "a"}}, want: api.EtcdMemberDown},
		"catching up":           {status: "ACTIVE", ready: "True", members: etcd.Members{{Name: "a", Learner: true}}},
		"never joined":          {status: "ACTIVE", want: api.NodeMissing},
		"we are locked out":     {status: "ACTIVE", unread: silent, noTalos: silent, noKubernetes: silent},
	} {
		node := cluster.Node{Name: "a", Launched: true}
		node.Server.Value = &infra.Server{Status: c.status}
		node.Talos.Err = c.unread
		if !c.booting {
			node.Talos.Value.Boot.Stage = runtime.MachineStageRunning
		}
		if c.ready != "" {
			node.Kube.Value = &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: c.ready}}}}
		}
		s := &cluster.State{Nodes: []cluster.Node{node}, TalosErr: c.noTalos, KubeErr: c.noKubernetes, Etcd: cluster.Probe(c.members, nil)}
		var got api.Code
		for _, fault := range Check(s) {
			got += fault.Code
			if !c.booting && !strings.Contains(fault.Next, "node replace a") {
				t.Errorf("%s: the next step is %q", name, fault.Next)
			}
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestUnlikePool(t *testing.T) {
	pool := spec.Pool{Name: "w", Count: new(1)}
	pool.Labels = map[string]string{"tier": "web", "empty": "", "same": "x"}
	pool.Taints = []string{"gpu=true:NoSchedule", "spot=:NoExecute", "db:NoSchedule", "node.cilium.io/agent-not-ready=true:NoExecute"}
	node := corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "a", Labels: map[string]string{"tier": "db", "same": "x", "further": "y"}},
		Spec:       corev1.NodeSpec{Taints: []corev1.Taint{{Key: "gpu", Value: "true", Effect: "NoSchedule"}, {Key: "spot", Effect: "NoExecute"}}},
	}
	const want = "[a: it lacks its pool's labels empty=, tier=web a: it lacks its pool's taints db:NoSchedule]"
	s := &cluster.State{
		Spec:  &spec.Cluster{Workers: []spec.Pool{pool}},
		Nodes: []cluster.Node{{Name: "a", Pool: "w", Launched: true, Kube: cluster.Probe(&node, nil)}},
	}
	if got := fmt.Sprint(unlikePool(s)); got != want {
		t.Errorf("got %s", got)
	}
}
