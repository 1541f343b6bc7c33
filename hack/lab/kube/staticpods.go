package kube

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The control plane's components.
const (
	APIServerName         = "kube-apiserver"
	controllerManagerName = "kube-controller-manager"
	schedulerName         = "kube-scheduler"
)

// mirrorLag is how long a mirror pod goes on showing the old pod, as Ready, after a change.
const mirrorLag = 300 * time.Millisecond

func components() []string { return []string{APIServerName, controllerManagerName, schedulerName} }

func enabled(cfg config.Config, name string) bool {
	plane := cfg.Machine().Controlplane()
	return name == APIServerName || name == controllerManagerName && !plane.ControllerManager().Disabled() ||
		name == schedulerName && !plane.Scheduler().Disabled()
}

// containerOf shows a component as Talos would run it, without the lab's own arguments.
func containerOf(cfg config.Config, name string) corev1.Container {
	cluster := cfg.Cluster()
	image, args := cluster.APIServer().Image(), flags(apiServerDefaults(cfg), cluster.APIServer().ExtraArgs(), nil)
	switch name {
	case controllerManagerName:
		image, args = cluster.ControllerManager().Image(), flags(controllerManagerDefaults(cfg), cluster.ControllerManager().ExtraArgs(), nil)
	case schedulerName:
		image, args = cluster.Scheduler().Image(), flags(map[string]string{"profiling": "false"}, cluster.Scheduler().ExtraArgs(), nil)
	}
	return corev1.Container{Name: name, Image: image, Command: append([]string{"/usr/local/bin/" + name}, args...)}
}

// settingsOf sums up what restarts a component when it changes.
func settingsOf(cfg config.Config, name string) string {
	container := containerOf(cfg, name)
	settings := fmt.Sprint(container.Image, container.Command, string(TrustedCAs(cfg)))
	if name == APIServerName {
		settings += fmt.Sprint(admission(cfg), cfg.Cluster().SecretboxEncryptionSecret())
	}
	return settings
}

// StaticPods numbers the versions of a node's control-plane pods. Like Talos, it begins anew at each boot.
type StaticPods struct {
	config   config.Config
	settings map[string]string
	versions map[string]int
	pods     []*corev1.Pod
}

// For returns the pods that cfg asks for. They are not to be changed.
func (s *StaticPods) For(cfg config.Config) []*corev1.Pod {
	if s.config == cfg {
		return s.pods
	}
	if s.config == nil {
		s.settings, s.versions = map[string]string{}, map[string]int{}
	}
	s.config, s.pods = cfg, nil
	for _, name := range components() {
		if !enabled(cfg, name) {
			delete(s.settings, name)
			delete(s.versions, name)
			continue
		}
		container := containerOf(cfg, name)
		annotations := map[string]string{
			constants.AnnotationStaticPodConfigVersion: s.number(name, fmt.Sprint(container.Image, container.Command)),
			constants.AnnotationStaticPodSecretsVersion: s.number("secrets",
				fmt.Sprint(string(TrustedCAs(cfg)), cfg.Cluster().CertSANs(), cfg.Cluster().SecretboxEncryptionSecret())),
		}
		if name == APIServerName {
			annotations[constants.AnnotationStaticPodConfigFileVersion] = s.number("files", fmt.Sprint(admission(cfg), cfg.Cluster().APIServer().AuditPolicy()))
		}
		s.pods = append(s.pods, &corev1.Pod{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
			ObjectMeta: metav1.ObjectMeta{
				Name: name, Namespace: metav1.NamespaceSystem,
				Annotations: annotations,
				Labels:      map[string]string{"tier": "control-plane", "k8s-app": name, "component": name, "app.kubernetes.io/name": name},
			},
			Spec: corev1.PodSpec{HostNetwork: true, Containers: []corev1.Container{container}},
		})
	}
	return s.pods
}

// number returns the version of something, which goes up each time that its settings change.
func (s *StaticPods) number(what, settings string) string {
	if s.settings[what] != settings {
		s.settings[what] = settings
		s.versions[what]++
	}
	return strconv.Itoa(s.versions[what])
}

// syncMirrors shows the node's static pods in the API.
func (k *Kubelet) syncMirrors(ctx context.Context, m *Machine, node *corev1.Node) (err error) {
	pods := k.client.CoreV1().Pods(metav1.NamespaceSystem)
	for _, name := range components() {
		var want *corev1.Pod
		if i := slices.IndexFunc(m.StaticPods, func(p *corev1.Pod) bool { return p.Name == name }); i >= 0 {
			want = mirrorOf(m.StaticPods[i], node)
		}
		var failure error
		switch have, missing := k.plane.pods.Pods(metav1.NamespaceSystem).Get(name + "-" + m.Name); {
		case missing != nil && want == nil:
		case missing != nil:
			_, failure = pods.Create(ctx, want, metav1.CreateOptions{})
		case want != nil && have.DeletionTimestamp == nil && maps.Equal(have.Annotations,
			want.Annotations) && have.Spec.Containers[0].Image == want.Spec.Containers[0].Image:
			delete(k.outdated, name)
			failure = k.reportMirror(ctx, m, have, name != APIServerName || m.APIServerReady)
		case k.outdated[name].IsZero():
			k.outdated[name] = time.Now()
			time.AfterFunc(mirrorLag, k.wake)
		case time.Since(k.outdated[name]) >= mirrorLag:
			failure = pods.Delete(ctx, have.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(have.UID))})
		}
		if !apierrors.IsAlreadyExists(failure) && !apierrors.IsNotFound(failure) { // or the cache was behind
			err = errors.Join(err, failure)
		}
	}
	return err
}

func mirrorOf(static *corev1.Pod, node *corev1.Node) *corev1.Pod {
	pod := static.DeepCopy()
	pod.Name, pod.Spec.NodeName = static.Name+"-"+node.Name, node.Name
	pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute}}
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID, Controller: new(true)}}
	pod.Annotations[corev1.MirrorPodAnnotationKey], pod.Annotations["kubernetes.io/config.source"] = static.Name, "http"
	return pod
}

func (k *Kubelet) reportMirror(ctx context.Context, m *Machine, cached *corev1.Pod, ready bool) error {
	pod, container := cached.DeepCopy(), cached.Spec.Containers[0]
	status := &pod.Status
	status.Phase, status.HostIP, status.PodIP = corev1.PodRunning, m.IP.String(), m.IP.String()
	status.ContainerStatuses = []corev1.ContainerStatus{{
		Name: container.Name, Image: container.Image, Ready: ready, Started: new(true),
		State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: pod.CreationTimestamp}},
	}}
	setCondition(status, corev1.ContainersReady, ready, "ContainersNotReady")
	setCondition(status, corev1.PodReady, ready, "ContainersNotReady")
	if equality.Semantic.DeepEqual(pod.Status, cached.Status) {
		return nil
	}
	_, err := k.client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}
