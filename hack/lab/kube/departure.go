package kube

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const (
	labRuntime = "lab://1"
	// silenceLimit replaces the controller manager's 50 s. Shortening those would fail live nodes on a busy machine.
	silenceLimit = time.Second
)

// noticeSilence gives the node controller's verdict on Nodes whose kubelet has ended.
func (c *ControlPlane) noticeSilence() {
	since := map[string]time.Time{}
	for sleep(c.ctx, 250*time.Millisecond) {
		live := map[string]bool{}
		c.eachKubelet(func(k *Kubelet) {
			name := k.machine.Load().Name
			live[name] = live[name] || k.ctx.Err() == nil
		})
		nodes, _ := c.nodes.List(labels.Everything()) // listing a cache cannot fail
		for _, node := range nodes {
			switch {
			case live[node.Name] || node.Status.NodeInfo.ContainerRuntimeVersion != labRuntime:
				delete(since, node.Name)
			case since[node.Name].IsZero():
				since[node.Name] = time.Now()
			case time.Since(since[node.Name]) > silenceLimit:
				c.markUnknown(node.DeepCopy())
			}
		}
	}
}

// markUnknown ignores failures, as the next round repeats what is left.
func (c *ControlPlane) markUnknown(node *corev1.Node) {
	ctx, cancel := context.WithTimeout(c.ctx, 5*time.Second)
	defer cancel()
	conditions := node.Status.Conditions
	if i := slices.IndexFunc(conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status != corev1.ConditionUnknown
	}); i >= 0 {
		ready := &conditions[i]
		ready.Status, ready.Reason, ready.Message, ready.LastTransitionTime = corev1.ConditionUnknown, "NodeStatusUnknown", "Kubelet stopped posting node status.", now()
		_, _ = c.admin.CoreV1().Nodes().UpdateStatus(ctx, node, metav1.UpdateOptions{})
	}
	for _, pod := range c.podsOn(node.Name) {
		if slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }) {
			pod = pod.DeepCopy()
			setCondition(&pod.Status, corev1.PodReady, false, "")
			_, _ = c.admin.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
		}
	}
}

// cordon follows the machine, but never lifts or claims a cordon that someone else set.
func cordon(node *corev1.Node, wanted bool) {
	if _, ours := node.Annotations[constants.AnnotationCordonedKey]; wanted && !node.Spec.Unschedulable {
		node.Spec.Unschedulable, node.Annotations[constants.AnnotationCordonedKey] = true, constants.AnnotationCordonedValue
	} else if !wanted && ours {
		node.Spec.Unschedulable = false
		delete(node.Annotations, constants.AnnotationCordonedKey)
	}
}

// Drain evicts what Talos would from a machine that is Cordoned, until it is all gone or ctx ends.
func (k *Kubelet) Drain(ctx context.Context) (err error) {
	c, name := k.plane, k.machine.Load().Name
	await(ctx, func() error {
		if node, missing := c.nodes.Get(name); missing == nil && !node.Spec.Unschedulable {
			err = fmt.Errorf("node %s is not cordoned", name)
			return err
		}
		err = nil
		for _, pod := range c.podsOn(name) {
			if owner := metav1.GetControllerOf(pod); owner == nil || owner.Kind == "DaemonSet" || owner.Kind == "Node" {
				continue
			}
			refusal := c.admin.PolicyV1().Evictions(pod.Namespace).Evict(ctx, &policyv1.Eviction{
				ObjectMeta: metav1.ObjectMeta{Name: pod.Name, Namespace: pod.Namespace},
			})
			err = fmt.Errorf("pod %s/%s is still there (eviction: %v)", pod.Namespace, pod.Name, refusal) //nolint:errorlint // it may be nil
		}
		return err
	})
	return err
}
