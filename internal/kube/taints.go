package kube

import (
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// UninitializedTaint marks a Node that waits for the cloud controller manager, which initialises no other.
const UninitializedTaint = "node.cloudprovider.kubernetes.io/uninitialized"

// Uninitialized reports whether the Node waits for the cloud controller manager.
func Uninitialized(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == UninitializedTaint })
}

var passingTaint = regexp.MustCompile(`not-ready|uninitialized|startup-taint|ignore-taint|^node\.kubernetes\.io/(unschedulable|unreachable|network-unavailable|\w+-pressure):`)

// PassingTaint reports whether a controller lifts a taint, written as key=value:effect, once the node is fit. Cilium's is one.
func PassingTaint(taint string) bool { return passingTaint.MatchString(taint) }
