package cloudconfig

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/workload"
)

// CCMProgram is the name of the CCM's program and of its image.
const CCMProgram = "openstack-cloud-controller-manager"

// IsCCM reports whether a container runs a CCM for OpenStack.
func IsCCM(c corev1.Container) bool {
	line := commandLine(c)
	return strings.Contains(line, CCMProgram) || workload.Flag(c, "cloud-provider") == "openstack" && strings.Contains(line, "cloud-controller")
}

// rulesAreFor reports whether a container runs one of the two programs that the access rules are written for.
func rulesAreFor(c corev1.Container) bool {
	return IsCCM(c) || strings.Contains(commandLine(c), "cinder-csi-plugin")
}

func commandLine(c corev1.Container) string {
	return strings.Join(slices.Concat([]string{c.Image}, c.Command, c.Args), " ")
}

// reader is a workload whose pods read the Secret, which they do only as they start.
type reader struct {
	*workload.Workload
	pods []corev1.Pod
}

// String is such as "daemonsets/a". It is a stored format.
func (c reader) String() string { return workload.Resource(c.Kind) + "/" + c.Name }

// ReadsSecret reports whether a pod gets cloud.conf from our Secret.
func ReadsSecret(pod corev1.PodSpec) bool {
	for _, volume := range pod.Volumes {
		if volume.Secret != nil && volume.Secret.SecretName == SecretName || volume.Projected != nil &&
			slices.ContainsFunc(volume.Projected.Sources, func(s corev1.VolumeProjection) bool { return s.Secret != nil && s.Secret.Name == SecretName }) {
			return true
		}
	}
	return slices.ContainsFunc(slices.Concat(pod.InitContainers, pod.Containers), func(c corev1.Container) bool {
		return slices.ContainsFunc(c.EnvFrom, func(s corev1.EnvFromSource) bool { return s.SecretRef != nil && s.SecretRef.Name == SecretName }) ||
			slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool {
				return v.ValueFrom != nil && v.ValueFrom.SecretKeyRef != nil && v.ValueFrom.SecretKeyRef.Name == SecretName && v.ValueFrom.SecretKeyRef.Key == ConfKey
			})
	})
}

// findReaders also returns the pods that read the Secret and belong to none of them.
func findReaders(ctx context.Context, kubeClient *kube.Client) (all []reader, loose []corev1.Pod, err error) {
	workloads, err := workload.List(ctx, kubeClient, Namespace, workload.DaemonSet, workload.Deployment, workload.StatefulSet)
	if err != nil {
		return nil, nil, err
	}
	for _, w := range workloads {
		if ReadsSecret(w.Template.Spec) {
			all = append(all, reader{Workload: w})
		}
	}
	pods, err := kubeClient.Pods(ctx, Namespace)
	if err != nil {
		return nil, nil, err
	}
	for _, pod := range pods {
		if !ReadsSecret(pod.Spec) || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		owner := pick.First(all, func(c reader) bool {
			selector, err := metav1.LabelSelectorAsSelector(c.Selector)
			return err == nil && metav1.GetControllerOf(&pod) != nil && selector.Matches(labels.Set(pod.Labels))
		})
		if owner == nil {
			loose = append(loose, pod)
		} else {
			owner.pods = append(owner.pods, pod)
		}
	}
	return all, loose, nil
}

// restart works as `kubectl rollout restart` does, but once for each value of the annotation, which Helm leaves alone.
// It serves a restart that is due as well.
func restart(ctx context.Context, kubeClient *kube.Client, w *workload.Workload, annotation, value string) error {
	const restarted = `{"metadata":{"annotations":{%q:null}},"spec":{"template":{"metadata":{"annotations":{%q:%q}}}}}`
	return patch(ctx, kubeClient, w, fmt.Sprintf(restarted, keys.RestartDue, annotation, value))
}

func patch(ctx context.Context, kubeClient *kube.Client, w *workload.Workload, body string) error {
	request := kubeClient.AppsV1().RESTClient().Patch(types.MergePatchType)
	if err := request.Namespace(Namespace).Resource(workload.Resource(w.Kind)).Name(w.Name).Body([]byte(body)).Do(ctx).Error(); err != nil {
		return fmt.Errorf("restarting %s: %w", w, err)
	}
	return nil
}

// markDue notes a restart on the DaemonSets that ask for one after a change of settings, such as the CSI driver's controller.
func markDue(ctx context.Context, kubeClient *kube.Client) error {
	sets, err := workload.List(ctx, kubeClient, Namespace, workload.DaemonSet)
	for _, set := range sets {
		if err == nil && set.Labels[keys.ReadsSecret] == SecretName {
			err = patch(ctx, kubeClient, set, fmt.Sprintf(`{"metadata":{"annotations":{%q:"true"}}}`, keys.RestartDue))
		}
	}
	return err
}

// restartDue restarts what markDue has marked, in this run or in one that was stopped.
func restartDue(ctx context.Context, kubeClient *kube.Client, checksum string) error {
	sets, err := workload.List(ctx, kubeClient, Namespace, workload.DaemonSet)
	for _, set := range sets {
		if err == nil && set.Annotations[keys.RestartDue] != "" {
			err = restart(ctx, kubeClient, set, keys.ConfigChecksum, checksum)
		}
	}
	return err
}

// progress counts the pods that run with the new credential, and names those that
// still hold an old one. A pod on a lost node can neither start nor end, and is not waited for.
func (c reader) progress(handoverID string, nodes []corev1.Node) (ready, wanted int, old []string) {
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
