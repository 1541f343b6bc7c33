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
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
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
		want                          Code
	}{
		"sound":                 {status: "ACTIVE", ready: "True"},
		"being migrated":        {status: "MIGRATING", ready: "True"},
		"being built":           {status: "BUILD", unread: silent},
		"off, and still Ready":  {status: "SHUTOFF", unread: silent, ready: "True", want: ServerDown},
		"hung, and still Ready": {status: "ACTIVE", unread: silent, ready: "True", want: NodeSilent},
		"kubelet dead":          {status: "ACTIVE", ready: "Unknown", want: NodeSilent},
		"no CNI":                {status: "ACTIVE", ready: "False", want: NodeNotReady},
		"Ready, but booting":    {status: "ACTIVE", ready: "True", booting: true, want: BootUnfinished},
		"Ready without etcd":    {status: "ACTIVE", ready: "True", members: etcd.Members{{Name: "a"}}, want: EtcdMemberDown},
		"catching up":           {status: "ACTIVE", ready: "True", members: etcd.Members{{Name: "a", Learner: true}}},
		"never joined":          {status: "ACTIVE", want: NodeMissing},
		"we are locked out":     {status: "ACTIVE", unread: silent, noTalos: silent, noKubernetes: silent},
	} {
		cluster := &cluster.Cluster{
			Nodes:   map[string]*cluster.Node{"a": {Machine: cluster.Machine{Name: "a", Status: c.status}, Unread: c.unread}},
			NoTalos: c.noTalos, NoKubernetes: c.noKubernetes, Etcd: c.members,
		}
		if !c.booting {
			cluster.Nodes["a"].Boot.Stage = runtime.MachineStageRunning
		}
		if c.ready != "" {
			cluster.Kubernetes = map[string]corev1.Node{"a": {Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: c.ready}}}}}
		}
		var got Code
		for _, fault := range Nodes(cluster) {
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
	var pool spec.NodePool
	pool.Labels = map[string]string{"tier": "web", "empty": "", "same": "x"}
	pool.Taints = []string{"gpu=true:NoSchedule", "spot=:NoExecute", "db:NoSchedule", "node.cilium.io/agent-not-ready=true:NoExecute"}
	node := corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "a", Labels: map[string]string{"tier": "db", "same": "x", "further": "y"}},
		Spec:       corev1.NodeSpec{Taints: []corev1.Taint{{Key: "gpu", Value: "true", Effect: "NoSchedule"}, {Key: "spot", Effect: "NoExecute"}}},
	}
	const want = "[a: it lacks its pool's labels empty=, tier=web a: it lacks its pool's taints db:NoSchedule]"
	if got := fmt.Sprint(unlikePool(node, pool)); got != want {
		t.Errorf("got %s", got)
	}
}

func TestPartOfAWorkload(t *testing.T) {
	known := partsOf(&spec.Cluster{Addons: []spec.Addon{{Name: "shop"}}})
	for _, c := range []struct{ namespace, key, value, want string }{
		{"shop", "meta.helm.sh/release-name", "shop", "add-on shop"},
		{"shop", "app.kubernetes.io/instance", "shop", "add-on shop"},
		{"other", "meta.helm.sh/release-name", "shop", ""},
		{"kube-system", "meta.helm.sh/release-name", "cinder-csi", CSI},
		{"kube-system", "meta.helm.sh/release-name", "theirs", ""},
		{"kube-system", "k8s-app", "flannel", CNI},
		{"calico-system", "k8s-app", "calico-node", CNI},
		{"default", "k8s-app", "kube-dns", ""},
	} {
		workload := metav1.ObjectMeta{Namespace: c.namespace, Labels: map[string]string{c.key: c.value}}
		if strings.HasPrefix(c.key, "meta.helm.sh") {
			workload.Labels, workload.Annotations = nil, workload.Labels
		}
		if got := known.of(workload); got != c.want {
			t.Errorf("%v: got %q", c, got)
		}
	}
}
