package ccm

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/workload"
)

// consumer is a workload whose pods read the Secret, which they do only as they start.
type consumer struct {
	*workload.Workload
	pods []corev1.Pod
}

// String is such as "daemonsets/a". It is a stored format.
func (c consumer) String() string { return workload.Resource(c.Kind) + "/" + c.Name }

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
	workloads, err := workload.List(ctx, kubeClient, Namespace, workload.DaemonSet, workload.Deployment, workload.StatefulSet)
	if err != nil {
		return nil, nil, err
	}
	for _, w := range workloads {
		if readsSecret(w.Template.Spec) {
			all = append(all, consumer{Workload: w})
		}
	}
	pods, err := kubeClient.Clientset.CoreV1().Pods(Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, nil, fmt.Errorf("listing pods: %w", err)
	}
	for _, pod := range pods.Items {
		if !readsSecret(pod.Spec) || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		i := slices.IndexFunc(all, func(c consumer) bool {
			selector, err := metav1.LabelSelectorAsSelector(c.Selector)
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
		if !slices.ContainsFunc(c.Template.Spec.Containers, func(container corev1.Container) bool {
			return isCCM(container) || strings.Contains(strings.Join(slices.Concat([]string{container.Image}, container.Command, container.Args), " "), "cinder-csi-plugin")
		}) {
			names = append(names, c.String())
		}
	}
	return names, err
}

// restart works as `kubectl rollout restart` does, but once for each handover. Helm leaves the annotation alone.
func (c consumer) restart(ctx context.Context, kubeClient *kube.Client, handoverID string) error {
	patch := fmt.Sprintf(`{"spec":{"template":{"metadata":{"annotations":{%q:%q}}}}}`, keys.CredentialHandover, handoverID)
	err := kubeClient.Clientset.AppsV1().RESTClient().Patch(types.MergePatchType).Namespace(Namespace).Resource(workload.Resource(c.Kind)).Name(c.Name).
		Body([]byte(patch)).Do(ctx).Error()
	if err != nil {
		return fmt.Errorf("restarting %s: %w", c, err)
	}
	return nil
}

// progress counts the pods that run with the new credential, and names those that
// still hold an old one. A pod on a lost node can neither start nor end, and is not waited for.
func (c consumer) progress(handoverID string, nodes []corev1.Node) (ready, wanted int, old []string) {
	wanted = c.Desired
	for _, pod := range c.pods {
		switch {
		case kube.NodeLost(nodes, pod.Spec.NodeName):
			if c.Kind != workload.Deployment {
				wanted--
			}
		case pod.Annotations[keys.CredentialHandover] != handoverID:
			old = append(old, pod.Name)
		case pod.DeletionTimestamp == nil && kube.PodReady(&pod):
			ready++
		}
	}
	return ready, wanted, old
}
