package verify

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/workload"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const (
	// backendName names the Deployment and the Service.
	backendName = "backend"
	backendPort = 8080
	// answerSize is several packets, even with jumbo frames.
	answerSize = 32 << 10
)

func newAnswer() string {
	line := "openstack-talos " + rand.Text() + "."
	return strings.Repeat(line, answerSize/len(line)+1)[:answerSize]
}

func backendLabels() map[string]string {
	return map[string]string{"app.kubernetes.io/name": backendName}
}

// createBackend runs porter, which only ever serves one fixed text: anyone may reach the load balancer.
func (t *loadBalancerCheck) createBackend(ctx context.Context) error {
	pod := restrictedPod(corev1.Container{
		Name:  backendName,
		Image: cmp.Or(t.options.Image, BackendImage),
		Args:  []string{"porter"},
		Env:   []corev1.EnvVar{{Name: fmt.Sprint("SERVE_PORT_", backendPort), Value: t.answer}},
		Ports: []corev1.ContainerPort{{ContainerPort: backendPort}},
		ReadinessProbe: &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(backendPort)}},
			PeriodSeconds: 1,
		},
	})
	pod.Affinity, pod.Tolerations = placement(slices.Concat(t.members, t.futureNodes))
	return create(ctx, "the test Deployment", t.kube.AppsV1().Deployments(t.evidence.Namespace).Create, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: backendName, Labels: backendLabels()},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: backendLabels()},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: backendLabels(), Annotations: podAnnotations()}, Spec: pod},
		},
	})
}

// restrictedPod is a small pod that meets the restricted Pod Security level.
func restrictedPod(container corev1.Container) corev1.PodSpec {
	memory := resource.MustParse("64Mi")
	container.Resources = corev1.ResourceRequirements{
		Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: memory},
		Limits:   corev1.ResourceList{corev1.ResourceMemory: memory},
	}
	container.SecurityContext = &corev1.SecurityContext{
		AllowPrivilegeEscalation: new(false),
		ReadOnlyRootFilesystem:   new(true),
		Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
	}
	return corev1.PodSpec{
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
		TerminationGracePeriodSeconds: new(int64(0)),
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot:   new(true),
			RunAsUser:      new(int64(65534)),
			RunAsGroup:     new(int64(65534)),
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		Containers: []corev1.Container{container},
	}
}

// placement keeps the pod on the load balancer's members, where the Local
// traffic policy needs it. It tolerates their taints only if none is without,
// and never those that mark a node as unhealthy or cordoned, as a blanket
// toleration would.
func placement(members []corev1.Node) (*corev1.Affinity, []corev1.Toleration) {
	exclusion := func(operator corev1.NodeSelectorOperator, values ...string) corev1.NodeSelectorTerm {
		label := corev1.NodeSelectorRequirement{Key: corev1.LabelNodeExcludeBalancers, Operator: operator, Values: values}
		return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{label}}
	}
	hosts := &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{exclusion(corev1.NodeSelectorOpDoesNotExist), exclusion(corev1.NodeSelectorOpIn, "false")},
	}}}
	var tolerations []corev1.Toleration
	for _, node := range members {
		free := true
		for _, taint := range node.Spec.Taints {
			if taint.Effect == corev1.TaintEffectPreferNoSchedule {
				continue
			}
			free = false
			toleration := corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpExists}
			unhealthy := slices.ContainsFunc([]string{"node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", kube.KarpenterPrefix}, func(prefix string) bool {
				return strings.HasPrefix(taint.Key, prefix)
			})
			if !unhealthy && !slices.Contains(tolerations, toleration) {
				tolerations = append(tolerations, toleration)
			}
		}
		if free {
			return hosts, nil
		}
	}
	return hosts, tolerations
}

func (t *loadBalancerCheck) probeBackend(ctx context.Context) (*pendingFinding, error) {
	pods, err := t.kube.CoreV1().Pods(t.evidence.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing the test pods: %w", err)
	}
	if slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return analyzePod(&pod) == nil }) {
		return nil, nil
	}
	if len(pods.Items) > 0 {
		pod := &pods.Items[0]
		fault := analyzePod(pod)
		if t.waitsForNode(pod) {
			return t.probeNewNode(ctx, fault)
		}
		return fault, nil
	}
	deployment, err := t.kube.AppsV1().Deployments(t.evidence.Namespace).Get(ctx, backendName, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading the test Deployment: %w", err)
	}
	for _, condition := range deployment.Status.Conditions {
		// A new namespace lacks its ServiceAccount for a moment, which looks the same.
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
			return pendingFor(30*time.Second, "test backend", api.BackendNotReady, "its pod is refused: %s", condition.Message).
				next("Exempt the namespaces %s* from that policy, or name a permitted mirror with --image.", namespacePrefix), nil
		}
	}
	return pendingFor(2*time.Minute, "test backend", api.BackendNotReady, "its pod has not been created").
		next("Check that kube-controller-manager is running."), nil
}

// analyzePod returns nil if the backend's pod is ready.
func analyzePod(pod *corev1.Pod) *pendingFinding {
	fault := func(gracePeriod time.Duration, format string, args ...any) *pendingFinding {
		return pendingFor(gracePeriod, "test backend", api.BackendNotReady, format, args...)
	}
	if kube.PodReady(pod) {
		return nil
	}
	const mirror = "Give --image a mirror of " + BackendImage + " that the nodes can pull."
	found := cmp.Or(workload.Diagnose(pod), &workload.Fault{})
	switch {
	case found.Cause == workload.Unschedulable:
		return fault(time.Minute, "its pod %s", found.Problem()).
			next("It needs a Ready, initialised and uncordoned node that may serve load balancers. Run `kubectl openstack-talos verify-nodes`.")
	case found.Cause == workload.BadImage:
		return fault(noGrace, "its image cannot be used: %s", found.Message).next(mirror)
	// The kubelet tries three times within this grace period.
	case found.Cause == workload.PullFailed:
		return fault(45*time.Second, "its image cannot be pulled: %s", found.Message).next(mirror)
	case slices.Contains([]string{workload.CrashLoop, "CreateContainerConfigError", "RunContainerError"}, found.Reason):
		return fault(noGrace, "its container does not run: %s: %s", found.Reason, found.Message).
			next("The image must be agnhost, for the node's architecture. Run again with --keep to read the pod's log.")
	}
	return fault(untilTimeout, "its pod is %s and not ready", pod.Status.Phase).
		next("Run again with --keep and describe the pod. One that never starts usually lacks a working CNI.")
}
