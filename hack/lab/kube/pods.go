package kube

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// pod is a pod that a kubelet has taken on.
type pod struct {
	*corev1.Pod // as first seen
	ip          netip.Addr
	started     metav1.Time
	containers  []*container
	ctx         context.Context
	stop        context.CancelFunc
	running     sync.WaitGroup
	volumes     sync.Map // corev1.UniqueVolumeName → nothing

	// These belong to the kubelet's loop.
	begun   int       // how many containers have been started
	leaving time.Time // since when the pod is known to be deleted
	stopped bool
	ended   atomic.Bool // it was stopped, and nothing of it runs
}

func (p *pod) gracePeriod() time.Duration {
	return time.Duration(*cmp.Or(p.Spec.TerminationGracePeriodSeconds, new(int64(corev1.DefaultTerminationGracePeriodSeconds)))) * time.Second
}

// advance starts the containers that no init container holds back, and reports whether that is all of them.
func (p *pod) advance() bool {
	for ; p.begun < len(p.containers) && !p.stopped; p.begun++ {
		if last := p.containers[max(p.begun-1, 0)]; p.begun > 0 && last.init && !last.passed(last.snapshot()) {
			return false
		}
		c := p.containers[p.begun]
		p.running.Go(func() { c.run(p.ctx) })
	}
	return p.begun == len(p.containers)
}

// hooksRun reports whether a deleted pod is still in its preStop hooks, which its grace period cuts short.
func (p *pod) hooksRun(deadline time.Time) bool {
	if p.leaving.IsZero() {
		p.leaving = time.Now()
	}
	return time.Now().Before(deadline) && slices.ContainsFunc(p.Spec.Containers, func(c corev1.Container) bool {
		return time.Since(p.leaving) < preStop(c)
	})
}

func (k *Kubelet) syncPods(ctx context.Context, m *Machine, podCIDR netip.Prefix) (err error) {
	wanted := map[types.UID]bool{}
	var leaving []*corev1.Pod
	for _, spec := range k.plane.podsOn(m.Name) {
		if _, mirror := spec.Annotations[corev1.MirrorPodAnnotationKey]; mirror {
			continue
		}
		if deadline, p := spec.DeletionTimestamp, k.pods[spec.UID]; deadline != nil && (p == nil || p.stopped || !p.hooksRun(deadline.Time)) {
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
			k.stopPod(p)
		}
	}
	for _, spec := range leaving {
		if k.pods[spec.UID] == nil {
			err = errors.Join(err, k.releasePod(ctx, spec))
		}
	}
	return err
}

// stopPod stops a pod's containers without waiting for them, and forgets the pod once they have ended.
func (k *Kubelet) stopPod(p *pod) {
	if !p.stopped {
		p.stopped = true
		p.stop()
		go func() {
			p.running.Wait()
			p.ended.Store(true)
			k.wake()
		}()
	}
	if p.ended.Load() {
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.pods, p.UID)
		k.wake() // to report its volumes as free
	}
}

// releasePod deletes a pod of which nothing runs. One that a finalizer keeps gets its last phase.
func (k *Kubelet) releasePod(ctx context.Context, spec *corev1.Pod) (err error) {
	pods := k.client.CoreV1().Pods(spec.Namespace)
	switch grace := spec.DeletionGracePeriodSeconds; {
	case len(spec.Finalizers) == 0 || grace == nil || *grace > 0:
		err = pods.Delete(ctx, spec.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(spec.UID))})
	case spec.Status.Phase != corev1.PodSucceeded && spec.Status.Phase != corev1.PodFailed:
		spec = spec.DeepCopy()
		spec.Status.Phase = corev1.PodSucceeded
		setCondition(&spec.Status, corev1.PodReady, false, "PodCompleted")
		_, err = pods.UpdateStatus(ctx, spec, metav1.UpdateOptions{})
	}
	if apierrors.IsNotFound(err) {
		return nil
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
	inits := len(spec.Spec.InitContainers)
	p.ctx, p.stop = context.WithCancel(k.ctx)
	for i, spec := range slices.Concat(spec.Spec.InitContainers, spec.Spec.Containers) {
		c := &container{Container: spec, pod: p, kubelet: k, client: k.client, init: i < inits}
		c.status = corev1.ContainerStatus{Name: c.Name, Image: c.Image, Started: new(false)}
		c.status.State.Waiting = &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}
		p.containers = append(p.containers, c)
		if i > 0 && inits > 0 {
			c.status.State.Waiting.Reason = "PodInitializing"
		}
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
	initialized := p.advance()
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
	setCondition(status, corev1.PodInitialized, initialized, "ContainersNotInitialized")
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
