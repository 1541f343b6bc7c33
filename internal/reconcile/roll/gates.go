package roll

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const (
	// gateTimeout is how long the cluster gets to be healthy before a change, and
	// returnTimeout how long a node gets after one.
	gateTimeout   = 5 * time.Minute
	returnTimeout = 20 * time.Minute
)

// awaitStoppable is the gate of a change that may restart a node.
func (j job) awaitStoppable(ctx context.Context, n *node) error {
	return j.awaitSpare(ctx, n, etcd.Members.AgainstStopping)
}

// awaitSpare waits until the cluster can spare the node, and then marks it as busy.
// A worker is no member, so all that against asks for it is a quorum.
func (j job) awaitSpare(ctx context.Context, n *node, against func(etcd.Members, string) string) error {
	defer n.busy.Store(true)
	return j.awaitEtcd(ctx, "the cluster to be healthy", gateTimeout, func(ctx context.Context, p poll, members etcd.Members) (string, error) {
		if pending := against(members, n.Name); pending != "" || j.Live.KubeErr != nil {
			return pending, nil
		}
		nodes, err := cluster.ListNodes(ctx, p.kubernetes)
		if err != nil {
			return err.Error(), nil
		}
		// A node that serves nothing can be spared whatever the others do.
		if p.notReadyReason(ctx, n, nodes[n.Name]) != "" {
			return "", nil
		}
		for _, other := range j.nodes {
			if other != n && other.Pool.Name == n.Pool.Name && other.present.Load() && !other.busy.Load() && !j.excuses(n, other) {
				if pending := p.notReadyReason(ctx, other, nodes[other.Name]); pending != "" {
					return pending, nil
				}
			}
		}
		return "", nil
	})
}

// excuses reports whether the change of n does without the health of a node, which may be n itself.
// A live change stops no pod, so it waits for none that was unhealthy at the plan. The run's last check names those.
func (r *roll) excuses(n, other *node) bool {
	return n.action() == api.NodeLive && r.kubernetes == "" && other.was != nil && !r.serves(other.was)
}

// awaitRoomInEtcd is the gate of a new control plane.
func (j job) awaitRoomInEtcd(ctx context.Context) error {
	healthy := func(_ context.Context, _ poll, members etcd.Members) (string, error) { return members.Unhealthy(), nil }
	return j.result("all members are healthy", j.awaitEtcd(ctx, "etcd to be healthy", gateTimeout, healthy))
}

// notReadyReason says what Kubernetes has against a node or, on a control plane, its static pods, or returns "".
func (p poll) notReadyReason(ctx context.Context, n *node, object corev1.Node) string {
	if object.Name == "" {
		return health.KubeNode(n.Name, nil).String()
	} else if finding := health.KubeNode(n.Name, &object); finding != nil {
		return finding.String()
	}
	if !n.Pool.ControlPlane {
		return ""
	}
	if pending := p.shutdownStage(ctx, n); pending != "" {
		return pending
	}
	wanted, err := p.machine(n).StaticPods(ctx)
	if err != nil {
		return n.Name + ": " + talos.Reason(err)
	} else if len(wanted) == 0 {
		return n.Name + " has not started the control plane"
	}
	for _, raw := range wanted {
		var want corev1.Pod
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(raw, &want); err != nil {
			return n.Name + " describes a pod that cannot be read"
		}
		name := want.Name + "-" + n.Name
		asking, cancel := context.WithTimeout(ctx, wait.CallTimeout)
		pod, err := p.kubernetes.CoreV1().Pods(want.Namespace).Get(asking, name, metav1.GetOptions{})
		cancel()
		if err != nil {
			return err.Error()
		}
		if !runs(pod, &want) {
			return "the pod " + name + " is not Ready with its current config"
		}
	}
	return ""
}

// shutdownStage says why a node that looks healthy may not be so a moment later, or returns "".
func (p poll) shutdownStage(ctx context.Context, n *node) string {
	ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	if boot, err := p.machine(n).Boot(ctx); err != nil {
		return n.Name + ": " + talos.Reason(err)
	} else if boot.GoingDown() {
		return n.Name + " is " + boot.String()
	}
	return ""
}

// awaitRebootEnd lets a reboot end that an earlier run set off.
func (j job) awaitRebootEnd(ctx context.Context, n *node) error {
	return j.await(ctx, "a reboot under way", returnTimeout, func(ctx context.Context, p poll) (string, error) {
		return p.shutdownStage(ctx, n), nil
	})
}

// runs reports whether a mirror pod is the static pod that Talos wants, and is Ready.
func runs(pod, want *corev1.Pod) bool {
	for key, value := range want.Annotations {
		if pod.Annotations[key] != value {
			return false
		}
	}
	sameImage := len(pod.Spec.Containers) > 0 && len(want.Spec.Containers) > 0 && pod.Spec.Containers[0].Image == want.Spec.Containers[0].Image
	return sameImage && kube.PodReady(pod)
}

// condition says what a healthy Node still lacks, or returns "".
type condition func(context.Context, poll, corev1.Node) string

// awaitHealthy is the gate after a change. also may be nil.
func (j job) awaitHealthy(ctx context.Context, n *node, effect *effect, also condition) error {
	effect.excused = j.excuses(n, n)
	return j.await(ctx, n.Name+" to be healthy", returnTimeout, func(ctx context.Context, p poll) (string, error) {
		if pending, err := effect.check(ctx, p.machine(n), n.Name); pending != "" || err != nil {
			return pending, err
		}
		if n.Pool.ControlPlane {
			members, err := p.etcdMembers(ctx)
			if err != nil {
				return err.Error(), nil
			} else if finding := health.EtcdMember(members, n.Name); finding != nil {
				return finding.String(), nil
			}
		}
		if p.kubernetes == nil || effect.excused {
			return "", nil
		}
		object, err := p.object(ctx, n.Name)
		if err != nil {
			return err.Error(), nil
		}
		if pending := p.notReadyReason(ctx, n, object); pending != "" || also == nil {
			return pending, nil
		}
		return also(ctx, p, object), nil
	})
}

// initialised is the condition that the node can take pods, if a CCM is there to let it.
func initialised(ctx context.Context, p poll, object corev1.Node) string {
	if pending := p.podNetwork(ctx, object.Name); pending != "" || !kube.Uninitialized(&object) {
		return pending
	}
	if state, err := ccm.Status(ctx, p.kubernetes); err == nil && !state.Installed {
		return ""
	}
	return "the CCM has not initialised " + object.Name
}

// podNetwork says why a node cannot give pods an address yet, or returns "". A Node is
// Ready as soon as Flannel's init container has written its config, before Flannel runs.
func (p poll) podNetwork(ctx context.Context, node string) string {
	ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	pods, err := p.kubernetes.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{
		LabelSelector: "k8s-app=flannel", FieldSelector: "spec.nodeName=" + node,
	})
	if err != nil {
		return err.Error()
	}
	for _, pod := range pods.Items {
		if !kube.PodReady(&pod) {
			return "the pod " + pod.Name + " is not Ready"
		}
	}
	return ""
}
