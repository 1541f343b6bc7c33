//go:build linux

package controller

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// TestKubeletStandIn holds the lab's kubelet to what Karpenter expects of a real one.
func TestKubeletStandIn(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	r := newRig(t, "workers: [{name: web, count: 1, flavor: m1.medium}]\ncontroller: null")
	node := r.awaitPool("web", 1)[0]
	if has, left := node.Status.Capacity, node.Status.Allocatable; left.Cpu().MilliValue() != 1950 ||
		has.Memory().Value() >= 4<<30 || has.Memory().Value()-left.Memory().Value() != 484<<20 {
		t.Errorf("the node has %v, and leaves %v to pods", has, left)
	}

	r.deploy("web", 1, "1", func(pod *corev1.PodSpec) {
		pod.InitContainers = []corev1.Container{{Name: "prepare", Image: "busybox", Command: []string{"sleep", "0"}}}
		pod.TerminationGracePeriodSeconds = new(int64(3600))
		pod.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 3600}}}
	})
	name, pods := r.awaitPods("web", 1)[0].Name, r.kube.CoreV1().Pods("default")
	finalize := func(list string) {
		must.Get(pods.Patch(t.Context(), name, types.MergePatchType, []byte(`{"metadata": {"finalizers": `+list+`}}`), metav1.PatchOptions{}))(t)
	}
	finalize(`["example.org/hold"]`)
	r.resize("web", 0)
	// The kubelet has seen the first pod's deletion once it runs a later pod.
	r.deploy("later", 1, "100m")
	r.awaitPods("later", 1)
	if pod := must.Get(pods.Get(t.Context(), name, metav1.GetOptions{}))(t); pod.DeletionTimestamp == nil || pod.Status.Phase != corev1.PodRunning {
		t.Errorf("in its preStop hook the pod is %s, and deleted at %v", pod.Status.Phase, pod.DeletionTimestamp)
	}
	r.Must(pods.Delete(t.Context(), name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(1))}))
	r.Eventually("the end of the grace period", func() string {
		if phase := must.Get(pods.Get(t.Context(), name, metav1.GetOptions{}))(t).Status.Phase; phase != corev1.PodSucceeded {
			return fmt.Sprint("the pod is ", phase)
		}
		return ""
	})
	finalize("[]")
	r.awaitPods("web", 0)

	r.hang(node)
	r.Eventually("the hung node to be given up", func() string {
		for _, condition := range r.nodes("web")[0].Status.Conditions {
			if condition.Type == corev1.NodeReady && condition.Status != corev1.ConditionUnknown {
				return condition.Reason
			}
		}
		return ""
	})
	r.ClearFaults()
	r.awaitPool("web", 1)
}
