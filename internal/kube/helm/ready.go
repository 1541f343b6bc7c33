package helm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/kube"
)

const readyTimeout = 10 * time.Minute

// Await waits until the Deployments, DaemonSets and StatefulSets of the newest
// revision are rolled out, and records that with the revision.
func Await(ctx context.Context, kubeClient *kube.Client, namespace, name string, status func(pending string)) error {
	all, err := history(connect(kubeClient, namespace), name)
	if len(all) == 0 {
		return cmp.Or(err, fmt.Errorf("there is no Helm release %s in %s", name, namespace))
	}
	last := all[len(all)-1]
	secrets := redact.New(slices.Concat(secretsOf(last), redact.FindAll(last.Config))...)
	workloads := slices.DeleteFunc(split(last.Manifest), func(o object) bool { return o.APIVersion != "apps/v1" })
	err = wait.For(ctx, "its pods", readyTimeout, func(ctx context.Context) (string, error) {
		for ; len(workloads) > 0; workloads = workloads[1:] {
			pending, err := rollout(ctx, kubeClient, cmp.Or(workloads[0].Metadata.Namespace, namespace), workloads[0])
			if kube.Transient(err) {
				return err.Error(), nil
			} else if pending != "" || err != nil {
				status(secrets.Text(pending))
				return pending, err
			}
		}
		return "", nil
	})
	if wait.IsTimeout(err) {
		err = problem.New("%w", err).Next("Look at `kubectl get pods,events -n %s`. Run `up` again to go on waiting, or with other values. "+
			"A StatefulSet takes new values only once you delete its stuck pod.", namespace)
	}
	if revision := strconv.Itoa(last.Version); err == nil && last.Labels[readyLabel] != revision {
		_, err = kubeClient.Clientset.CoreV1().Secrets(namespace).Patch(ctx, recordName(last), types.MergePatchType, metadataPatch(readyLabel, revision, map[string]any{}), metav1.PatchOptions{})
	}
	return secrets.Error(err)
}

// workload is what the three kinds have in common.
type workload struct {
	metav1.ObjectMeta
	selector *metav1.LabelSelector
	pod      corev1.PodSpec
	observed int64
	// done counts the pods that are both current and available.
	wanted, done int32
}

func readWorkload(ctx context.Context, kubeClient *kube.Client, namespace string, o object) (*workload, error) {
	apps, get := kubeClient.Clientset.AppsV1(), metav1.GetOptions{}
	switch o.Kind {
	case "Deployment":
		d, err := apps.Deployments(namespace).Get(ctx, o.Metadata.Name, get)
		if err != nil || d.Spec.Paused {
			return nil, err
		}
		done := d.Status.AvailableReplicas - (d.Status.Replicas - d.Status.UpdatedReplicas)
		return &workload{d.ObjectMeta, d.Spec.Selector, d.Spec.Template.Spec, d.Status.ObservedGeneration, *d.Spec.Replicas, done}, nil
	case "StatefulSet":
		s, err := apps.StatefulSets(namespace).Get(ctx, o.Metadata.Name, get)
		if err != nil {
			return nil, err
		}
		done, strategy := s.Status.AvailableReplicas, s.Spec.UpdateStrategy
		partitioned := strategy.RollingUpdate != nil && strategy.RollingUpdate.Partition != nil && *strategy.RollingUpdate.Partition > 0
		if strategy.Type != appsv1.OnDeleteStatefulSetStrategyType && !partitioned {
			done = min(done, s.Status.UpdatedReplicas)
		}
		return &workload{s.ObjectMeta, s.Spec.Selector, s.Spec.Template.Spec, s.Status.ObservedGeneration, *s.Spec.Replicas, done}, nil
	case "DaemonSet":
		d, err := apps.DaemonSets(namespace).Get(ctx, o.Metadata.Name, get)
		if err != nil {
			return nil, err
		}
		done := d.Status.NumberAvailable
		if d.Spec.UpdateStrategy.Type != appsv1.OnDeleteDaemonSetStrategyType {
			done = min(done, d.Status.UpdatedNumberScheduled)
		}
		return &workload{d.ObjectMeta, d.Spec.Selector, d.Spec.Template.Spec, d.Status.ObservedGeneration, d.Status.DesiredNumberScheduled, done}, nil
	}
	return nil, nil
}

// rollout says what a workload still lacks, or returns "".
func rollout(ctx context.Context, kubeClient *kube.Client, namespace string, o object) (string, error) {
	w, err := readWorkload(ctx, kubeClient, namespace, o)
	switch {
	case w == nil:
		return "", err
	case w.observed < w.Generation:
		return o.String() + " is not taken up yet", nil
	case w.done >= w.wanted:
		return "", nil
	}
	selector, err := metav1.LabelSelectorAsSelector(w.selector)
	if err != nil {
		return "", err
	}
	pods, err := kubeClient.Clientset.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
	if err != nil {
		return "", err
	}
	if o.Kind == "DaemonSet" {
		lost, err := onLostNodes(ctx, kubeClient, pods.Items)
		if err != nil || w.done >= w.wanted-lost {
			return "", err
		}
	}
	pending := fmt.Sprintf("%s has %d of %d pods ready", o, max(w.done, 0), w.wanted)
	for _, pod := range pods.Items {
		if reason, err := w.trouble(pod); reason != "" {
			return pending + ": " + reason, err
		}
	}
	if len(pods.Items) >= int(w.wanted) {
		return pending, nil
	}
	events, err := kubeClient.Clientset.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: "reason=FailedCreate"})
	if err != nil {
		return "", err
	}
	for _, event := range slices.Backward(events.Items) {
		if strings.HasPrefix(event.InvolvedObject.Name, w.Name) {
			return pending + ": " + event.Message, nil
		}
	}
	return pending, nil
}

// onLostNodes counts the pods that can neither start nor end.
func onLostNodes(ctx context.Context, kubeClient *kube.Client, pods []corev1.Pod) (lost int32, err error) {
	nodes, err := kubeClient.Clientset.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return 0, err
	}
	for _, node := range nodes.Items {
		silent := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown
		})
		if silent && slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName == node.Name }) {
			lost++
		}
	}
	return lost, nil
}

// trouble says why a pod does not run. With an error, waiting will not help.
func (w *workload) trouble(pod corev1.Pod) (string, error) {
	for _, condition := range pod.Status.Conditions {
		if condition.Reason == corev1.PodReasonUnschedulable {
			return "pod " + pod.Name + " cannot be scheduled: " + condition.Message, nil
		}
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		waiting := status.State.Waiting
		if waiting == nil || waiting.Message == "" {
			continue
		}
		reason := fmt.Sprintf("pod %s: %s: %s", pod.Name, waiting.Reason, waiting.Message)
		absent := waiting.Reason == "InvalidImageName" || strings.Contains(waiting.Reason, "Image") && strings.Contains(waiting.Message, ": not found")
		// A pod of the revision before may be the very thing that is being mended.
		current := slices.ContainsFunc(slices.Concat(w.pod.InitContainers, w.pod.Containers), func(c corev1.Container) bool { return c.Image == status.Image })
		if absent && current {
			return reason, problem.New("%s", reason).Next("Check the image in the values, and any registry mirror.")
		}
		return reason, nil
	}
	return "", nil
}
