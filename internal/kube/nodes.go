package kube

import (
	"cmp"
	"context"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// ControlPlaneLabel marks the Node of a control plane.
	ControlPlaneLabel = "node-role.kubernetes.io/control-plane"
	// ProvidedIPAnnotation holds the addresses that the kubelet itself stated, with commas between them.
	ProvidedIPAnnotation = "alpha.kubernetes.io/provided-node-ip"
)

// InternalIPs returns the internal addresses in a Node's status.
func InternalIPs(node corev1.Node) (addresses []string) {
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			addresses = append(addresses, address.Address)
		}
	}
	return addresses
}

// ReadyCondition returns a Node's condition Ready, or the zero one if it has none.
func ReadyCondition(node corev1.Node) corev1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

// NodeReady reports whether the kubelet calls the Node ready. A zero Node is not.
func NodeReady(node corev1.Node) bool { return ReadyCondition(node).Status == corev1.ConditionTrue }

// NotReadyReason returns why a Node is not Ready, or "" if it is.
func NotReadyReason(node corev1.Node) string {
	if NodeReady(node) {
		return ""
	}
	return cmp.Or(ReadyCondition(node).Message, "its kubelet gives no reason")
}

// NodeLost reports whether the named node has stopped answering. Its pods can neither start nor end.
func NodeLost(nodes []corev1.Node, name string) bool {
	return slices.ContainsFunc(nodes, func(node corev1.Node) bool {
		return node.Name == name && ReadyCondition(node).Status == corev1.ConditionUnknown
	})
}

// PodReady reports whether a pod is Ready.
func PodReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// UninitializedTaint marks a Node that waits for the cloud controller manager, which initialises no other.
const UninitializedTaint = "node.cloudprovider.kubernetes.io/uninitialized"

// Uninitialized reports whether the Node waits for the cloud controller manager.
func Uninitialized(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == UninitializedTaint })
}

var passingTaint = regexp.MustCompile(`not-ready|uninitialized|startup-taint|ignore-taint|` +
	`^node\.kubernetes\.io/(unschedulable|unreachable|network-unavailable|\w+-pressure):`)

// PassingTaint reports whether a controller lifts a taint, written as key=value:effect, once the node is fit. Cilium's is one.
func PassingTaint(taint string) bool { return passingTaint.MatchString(taint) }

// DeleteNode deletes the Node of a machine that has stopped for good. Controllers go by a deleted Node's last status:
// Kubernetes would wait six minutes for it to unmount its volumes, and Karpenter would drain it while it is Ready.
func (c *Client) DeleteNode(ctx context.Context, name string) error {
	const stopped = `{"status": {"volumesInUse": null, "conditions": [
		{"type": "Ready", "status": "Unknown", "reason": "Removed", "message": "The node is being removed."}]}}`
	nodes := c.CoreV1().Nodes()
	_, err := nodes.Patch(ctx, name, types.StrategicMergePatchType, []byte(stopped), metav1.PatchOptions{}, "status")
	if err == nil {
		err = nodes.Delete(ctx, name, metav1.DeleteOptions{})
	}
	return IgnoreNotFound(err)
}
