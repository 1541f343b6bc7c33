package ccm

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/openstack-talos/openstack-talos/internal/kube"
)

// consumer is a workload whose pods read the Secret, which they do only as they start.
type consumer struct {
	// resource is such as "daemonsets".
	resource, name string
	selector       *metav1.LabelSelector
	template       corev1.PodTemplateSpec
	// observed says that the controller has seen the latest change.
	observed bool
	// manual says that its controller replaces no pod by itself.
	manual bool
	wanted int32
	pods   []corev1.Pod
}

func (c consumer) String() string { return c.resource + "/" + c.name }

func readsSecret(pod corev1.PodSpec) bool {
	for _, volume := range pod.Volumes {
		if volume.Secret != nil && volume.Secret.SecretName == SecretName || volume.Projected != nil &&
			slices.ContainsFunc(volume.Projected.Sources, func(s corev1.VolumeProjection) bool { return s.Secret != nil && s.Secret.Name == SecretName }) {
			return true
		}
	}
	return slices.ContainsFunc(slices.Concat(pod.InitContainers, pod.Containers), func(c corev1.Container) bool {
		return slices.ContainsFunc(c.EnvFrom, func(s corev1.EnvFromSource) bool { return s.SecretRef != nil && s.SecretRef.Name == SecretName }) ||
			slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool {
				return v.ValueFrom != nil && v.ValueFrom.SecretKeyRef != nil && v.ValueFrom.SecretKeyRef.Name == SecretName && v.ValueFrom.SecretKeyRef.Key == confKey
			})
	})
}

// findConsumers also returns the pods that read the Secret and belong to none of them.
func findConsumers(ctx context.Context, kubeClient *kube.Client) (all []consumer, loose []corev1.Pod, err error) {
	apps, every := kubeClient.Clientset.AppsV1(), metav1.ListOptions{}
	daemonSets, err := apps.DaemonSets(Namespace).List(ctx, every)
	if err != nil {
		return nil, nil, fmt.Errorf("listing DaemonSets: %w", err)
	}
	deployments, err := apps.Deployments(Namespace).List(ctx, every)
	if err != nil {
		return nil, nil, fmt.Errorf("listing Deployments: %w", err)
	}
	statefulSets, err := apps.StatefulSets(Namespace).List(ctx, every)
	if err != nil {
		return nil, nil, fmt.Errorf("listing StatefulSets: %w", err)
	}
	pods, err := kubeClient.Clientset.CoreV1().Pods(Namespace).List(ctx, every)
	if err != nil {
		return nil, nil, fmt.Errorf("listing pods: %w", err)
	}
	add := func(meta metav1.ObjectMeta, observed int64, c consumer) {
		if c.name, c.observed = meta.Name, observed >= meta.Generation; meta.DeletionTimestamp == nil && readsSecret(c.template.Spec) {
			all = append(all, c)
		}
	}
	for _, d := range daemonSets.Items {
		add(d.ObjectMeta, d.Status.ObservedGeneration, consumer{resource: "daemonsets", selector: d.Spec.Selector, template: d.Spec.Template,
			wanted: d.Status.DesiredNumberScheduled, manual: d.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType})
	}
	for _, d := range deployments.Items {
		add(d.ObjectMeta, d.Status.ObservedGeneration, consumer{resource: "deployments", selector: d.Spec.Selector, template: d.Spec.Template,
			wanted: *d.Spec.Replicas, manual: d.Spec.Paused})
	}
	for _, s := range statefulSets.Items {
		add(s.ObjectMeta, s.Status.ObservedGeneration, consumer{resource: "statefulsets", selector: s.Spec.Selector, template: s.Spec.Template,
			wanted: *s.Spec.Replicas, manual: s.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType})
	}
	for _, pod := range pods.Items {
		if !readsSecret(pod.Spec) || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		i := slices.IndexFunc(all, func(c consumer) bool {
			selector, err := metav1.LabelSelectorAsSelector(c.selector)
			return err == nil && metav1.GetControllerOf(&pod) != nil && selector.Matches(labels.Set(pod.Labels))
		})
		if i < 0 {
			loose = append(loose, pod)
		} else {
			all[i].pods = append(all[i].pods, pod)
		}
	}
	return all, loose, nil
}

// strangers names the workloads that read the Secret, other than the two which its access rules are written for.
func strangers(ctx context.Context, kubeClient *kube.Client) (names []string, err error) {
	consumers, _, err := findConsumers(ctx, kubeClient)
	for _, c := range consumers {
		if !slices.ContainsFunc(c.template.Spec.Containers, func(container corev1.Container) bool {
			return isCCM(container) || strings.Contains(strings.Join(slices.Concat([]string{container.Image}, container.Command, container.Args), " "), "cinder-csi-plugin")
		}) {
			names = append(names, c.String())
		}
	}
	return names, err
}

// restart works as `kubectl rollout restart` does, but once for each handover. Helm leaves the annotation alone.
func (c consumer) restart(ctx context.Context, kubeClient *kube.Client, handoverID string) error {
	patch := fmt.Sprintf(`{"spec":{"template":{"metadata":{"annotations":{%q:%q}}}}}`, handoverAnnotation, handoverID)
	err := kubeClient.Clientset.AppsV1().RESTClient().Patch(types.MergePatchType).Namespace(Namespace).Resource(c.resource).Name(c.name).
		Body([]byte(patch)).Do(ctx).Error()
	if err != nil {
		return fmt.Errorf("restarting %s: %w", c, err)
	}
	return nil
}

// progress counts the pods that run with the new credential, and names those that
// still hold an old one. A pod on a lost node can neither start nor end, and is not waited for.
func (c consumer) progress(handoverID string, nodes []corev1.Node) (ready, wanted int, old []string) {
	wanted = int(c.wanted)
	for _, pod := range c.pods {
		switch {
		case kube.NodeLost(nodes, pod.Spec.NodeName):
			if c.resource != "deployments" {
				wanted--
			}
		case pod.Annotations[handoverAnnotation] != handoverID:
			old = append(old, pod.Name)
		case pod.DeletionTimestamp == nil && kube.PodReady(&pod):
			ready++
		}
	}
	return ready, wanted, old
}
