package kube

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// NodeReady reports whether the kubelet calls the Node ready. A zero Node is not.
func NodeReady(node corev1.Node) bool { return readyIs(node, corev1.ConditionTrue) }

// NotReadyReason returns why a Node is not Ready, or "" if it is.
func NotReadyReason(node corev1.Node) string {
	if NodeReady(node) {
		return ""
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Message != "" {
			return condition.Message
		}
	}
	return "its kubelet gives no reason"
}

// NodeLost reports whether the named node has stopped answering. Its pods can neither start nor end.
func NodeLost(nodes []corev1.Node, name string) bool {
	return slices.ContainsFunc(nodes, func(node corev1.Node) bool {
		return node.Name == name && readyIs(node, corev1.ConditionUnknown)
	})
}

func readyIs(node corev1.Node, status corev1.ConditionStatus) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == status
	})
}

// PodReady reports whether a pod is Ready.
func PodReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
