package roll

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/openstack-talos/openstack-talos/internal/base/progress"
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

// awaitSpare waits until the cluster can spare the node, and then marks it as busy.
func (r *roll) awaitSpare(ctx context.Context, task *progress.Task, n *node, against func(etcd.Members, string) string) error {
	defer n.busy.Store(true)
	return r.await(ctx, task, "the cluster to be healthy", gateTimeout, func(ctx context.Context, p poll) (string, error) {
		pending := p.checkEtcd(ctx, func(members etcd.Members) string {
			if n.Pool.ControlPlane {
				return against(members, n.Name)
			}
			if !members.HasQuorum() {
				return "etcd has no quorum"
			}
			return ""
		})
		if pending != "" || r.Live.KubeErr != nil {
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
		for _, other := range r.nodes {
			if other != n && other.Pool.Name == n.Pool.Name && other.present.Load() && !other.busy.Load() && !r.excuses(n, other) {
				if pending := p.notReadyReason(ctx, other, nodes[other.Name]); pending != "" {
					return pending, nil
				}
			}
		}
		return "", nil
	})
}

// excuses reports whether the change of n does without the health of a node, which may be n itself.
// A live change stops no pod, so it waits for none that was sick at the plan. The run's last check names those.
func (r *roll) excuses(n, sick *node) bool {
	return n.action() == api.NodeLive && r.kubernetes == "" && sick.was != nil && !r.serves(sick.was)
}

// awaitRoomInEtcd is the gate of a new control plane.
func (r *roll) awaitRoomInEtcd(ctx context.Context, task *progress.Task) error {
	return result(task, "all members are healthy", r.await(ctx, task, "etcd to be healthy", gateTimeout, func(ctx context.Context, p poll) (string, error) {
		return p.checkEtcd(ctx, etcd.Members.Unhealthy), nil
	}))
}

// notReadyReason says what Kubernetes has against a node or, on a control plane, its static pods, or returns "".
func (p poll) notReadyReason(ctx context.Context, n *node, object corev1.Node) string {
	registered := &object
	if object.Name == "" {
		registered = nil
	}
	if finding := health.KubeNode(n.Name, registered); finding != nil {
		return finding.String()
	}
	if !n.Pool.ControlPlane {
		return ""
	}
	if pending := p.shutdownStage(ctx, n); pending != "" {
		return pending
	}
	wanted, err := p.talosClient.Node(n.Address).StaticPods(ctx)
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
		pod, err := p.kubernetes.Clientset.CoreV1().Pods(want.Namespace).Get(asking, name, metav1.GetOptions{})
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

// shutdownStage says why a node that looks well may not be so a moment later, or returns "".
func (p poll) shutdownStage(ctx context.Context, n *node) string {
	ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	if boot, err := p.talosClient.Node(n.Address).Boot(ctx); err != nil {
		return n.Name + ": " + talos.Reason(err)
	} else if boot.GoingDown() {
		return n.Name + " is " + boot.String()
	}
	return ""
}

// awaitRebootEnd lets a reboot end that an earlier run set off.
func (r *roll) awaitRebootEnd(ctx context.Context, task *progress.Task, n *node) error {
	return r.await(ctx, task, "a reboot under way", returnTimeout, func(ctx context.Context, p poll) (string, error) {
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
	if len(pod.Spec.Containers) == 0 || len(want.Spec.Containers) == 0 || pod.Spec.Containers[0].Image != want.Spec.Containers[0].Image {
		return false
	}
	return kube.PodReady(pod)
}

// condition says what a healthy Node still lacks, or returns "".
type condition func(context.Context, poll, corev1.Node) string

// awaitHealthy is the gate after a change. also may be nil.
func (r *roll) awaitHealthy(ctx context.Context, task *progress.Task, n *node, effect *effect, also condition) error {
	effect.excused = r.excuses(n, n)
	return r.await(ctx, task, n.Name+" to be healthy", returnTimeout, func(ctx context.Context, p poll) (string, error) {
		if pending, err := effect.check(ctx, p.talosClient.Node(n.Address), n.Name); pending != "" || err != nil {
			return pending, err
		}
		if n.Pool.ControlPlane {
			pending := p.checkEtcd(ctx, func(members etcd.Members) string {
				if finding := health.EtcdMember(members, n.Name); finding != nil {
					return finding.String()
				}
				return ""
			})
			if pending != "" {
				return pending, nil
			}
		}
		if p.kubernetes == nil || effect.excused {
			return "", nil
		}
		asking, cancel := context.WithTimeout(ctx, wait.CallTimeout)
		defer cancel()
		object, err := p.kubernetes.Clientset.CoreV1().Nodes().Get(asking, n.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return health.KubeNode(n.Name, nil).String(), nil
		} else if err != nil {
			return err.Error(), nil
		}
		if pending := p.notReadyReason(ctx, n, *object); pending != "" || also == nil {
			return pending, nil
		}
		return also(ctx, p, *object), nil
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
