package kube

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

// pod is a pod that a kubelet has taken on.
type pod struct {
	*corev1.Pod // as first seen
	ip          netip.Addr
	started     metav1.Time
	containers  []*container
	stop        context.CancelFunc
	running     sync.WaitGroup
	volumes     sync.Map // corev1.UniqueVolumeName → nothing
}

func (k *Kubelet) syncPods(ctx context.Context, m *Machine, podCIDR netip.Prefix) error {
	all, err := k.plane.pods.List(labels.Everything())
	wanted := map[types.UID]bool{}
	var leaving []*corev1.Pod
	for _, spec := range all {
		if _, mirror := spec.Annotations[corev1.MirrorPodAnnotationKey]; mirror || spec.Spec.NodeName != m.Name {
			continue
		}
		if spec.DeletionTimestamp != nil {
			leaving = append(leaving, spec)
			continue
		}
		wanted[spec.UID] = true
		if k.pods[spec.UID] == nil && (spec.Spec.HostNetwork || k.hasCNI(m) && podCIDR.IsValid()) {
			k.startPod(m, spec, podCIDR)
		}
		if p := k.pods[spec.UID]; p != nil {
			err = errors.Join(err, k.reportPod(ctx, m, p, spec))
		}
	}
	for uid, p := range k.pods {
		if !wanted[uid] {
			p.stop()
			p.running.Wait()
			k.mu.Lock()
			delete(k.pods, uid)
			k.mu.Unlock()
		}
	}
	for _, spec := range leaving {
		options := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(spec.UID))}
		if failure := k.client.CoreV1().Pods(spec.Namespace).Delete(ctx, spec.Name, options); !apierrors.IsNotFound(failure) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

func (k *Kubelet) startPod(m *Machine, spec *corev1.Pod, podCIDR netip.Prefix) {
	p := &pod{Pod: spec, ip: m.IP, started: now()}
	if !spec.Spec.HostNetwork {
		k.lastPodIP = k.lastPodIP.Next()
		if !podCIDR.Contains(k.lastPodIP) {
			k.lastPodIP = podCIDR.Addr().Next().Next()
		}
		p.ip = k.lastPodIP
	}
	var ctx context.Context
	ctx, p.stop = context.WithCancel(k.ctx)
	for i, spec := range slices.Concat(spec.Spec.InitContainers, spec.Spec.Containers) {
		c := &container{Container: spec, pod: p, kubelet: k, client: k.client}
		c.status = corev1.ContainerStatus{Name: c.Name, Image: c.Image, Started: new(false)}
		c.status.State.Waiting = &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}
		p.containers = append(p.containers, c)
		// A pod gets no further than its first init container.
		if i > 0 && len(p.Spec.InitContainers) > 0 {
			c.status.State.Waiting.Reason = "PodInitializing"
			continue
		}
		p.running.Go(func() { c.run(ctx) })
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.pods[spec.UID] = p
}

func (k *Kubelet) findPod(namespace, name string) *pod {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, p := range k.pods {
		if p.Namespace == namespace && p.Name == name {
			return p
		}
	}
	return nil
}

func (k *Kubelet) reportPod(ctx context.Context, m *Machine, p *pod, cached *corev1.Pod) error {
	updated := cached.DeepCopy()
	status := &updated.Status
	status.StartTime, status.Phase = &p.started, corev1.PodRunning
	status.HostIP, status.HostIPs = m.IP.String(), []corev1.HostIP{{IP: m.IP.String()}}
	status.PodIP, status.PodIPs = p.ip.String(), []corev1.PodIP{{IP: p.ip.String()}}
	var statuses []corev1.ContainerStatus
	ready := true
	for _, c := range p.containers {
		s := c.snapshot()
		statuses, ready = append(statuses, s), ready && s.Ready
		if s.State.Waiting != nil && s.LastTerminationState.Terminated == nil {
			status.Phase = corev1.PodPending
		}
	}
	inits := len(p.Spec.InitContainers)
	status.Phase = finalPhase(statuses, status.Phase)
	status.InitContainerStatuses, status.ContainerStatuses = statuses[:inits], statuses[inits:]
	setCondition(status, corev1.PodInitialized, inits == 0, "ContainersNotInitialized")
	setCondition(status, corev1.ContainersReady, ready, "ContainersNotReady")
	setCondition(status, corev1.PodReady, ready, "ContainersNotReady")
	if equality.Semantic.DeepEqual(updated.Status, cached.Status) {
		return nil
	}
	_, err := k.client.CoreV1().Pods(p.Namespace).UpdateStatus(ctx, updated, metav1.UpdateOptions{})
	return err
}

func setCondition(status *corev1.PodStatus, kind corev1.PodConditionType, holds bool, reason string) {
	want := corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: now()}
	if !holds {
		want.Status, want.Reason = corev1.ConditionFalse, reason
	}
	if i := slices.IndexFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i < 0 {
		status.Conditions = append(status.Conditions, want)
	} else if status.Conditions[i].Status != want.Status {
		status.Conditions[i] = want
	}
}
