package csi

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
)

const (
	program      = "cinder-csi-plugin"
	startTimeout = 10 * time.Minute
	// grace is how long a fault may last that often passes by itself on a young node.
	grace = 90 * time.Second
)

func isPlugin(container corev1.Container) bool {
	return container.Name == program || strings.Contains(container.Image, program)
}

// Trouble is why one of the driver's pods does not run.
type Trouble struct {
	Reason, Next string
	// Lasting says that waiting will not help.
	Lasting bool
	crashed bool
}

// diagnose returns nil for a pod that runs or is on its way.
func diagnose(ctx context.Context, kubeClient *kube.Client, pod *corev1.Pod) *Trouble {
	i := slices.IndexFunc(pod.Spec.Containers, isPlugin)
	if i < 0 || pod.DeletionTimestamp != nil {
		return nil
	}
	// The sidecars crash whenever the plugin does, and would hide the cause.
	plugin, alone := pod.Spec.Containers[i], pod.DeepCopy()
	alone.Status.ContainerStatuses = slices.DeleteFunc(alone.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Name != plugin.Name })
	reason, lasting, crashed := ccm.PodTrouble(ctx, kubeClient, alone)
	if reason == "" {
		reason, lasting, crashed = ccm.PodTrouble(ctx, kubeClient, pod)
		lasting = lasting && !crashed
	}
	if reason == "" {
		return nil
	}
	next := "Check csi.values and csi.kustomize, and that the nodes can pull the images that `validate --images` lists."
	if _, isController := clusterOf(plugin); crashed && isController {
		next = "The control planes must reach Keystone, Nova and Cinder with the cluster's credential."
	} else if crashed {
		next = "A node reads its server's ID and zone from the config drive, or else from the metadata service."
	}
	if crashed {
		next += " The logs: kubectl logs --all-containers -n " + pod.Namespace + " " + pod.Name
	}
	return &Trouble{"pod " + pod.Name + " " + reason, next, lasting, crashed}
}

// Diagnose returns why a pod of the driver in kube-system does not run, whoever installed it, or nil.
func Diagnose(ctx context.Context, kubeClient *kube.Client) (*Trouble, error) {
	pods, err := kubeClient.Clientset.CoreV1().Pods(Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing the CSI driver's pods: %w", err)
	}
	for _, pod := range pods.Items {
		if trouble := diagnose(ctx, kubeClient, &pod); trouble != nil {
			return trouble, nil
		}
	}
	return nil, nil
}

// Registered returns the names of the nodes whose kubelet knows the driver.
func Registered(ctx context.Context, kubeClient *kube.Client) (map[string]bool, error) {
	nodes, err := kubeClient.Clientset.StorageV1().CSINodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing CSINodes: %w", err)
	}
	registered := map[string]bool{}
	for _, node := range nodes.Items {
		for _, driver := range node.Spec.Drivers {
			if driver.Name == Driver {
				registered[node.Name] = true
			}
		}
	}
	return registered, nil
}

// awaitRunning waits until the current pods are ready and their nodes know the driver.
// With retry, a pod that crashed before this run starts anew: the cause may be gone.
func awaitRunning(ctx context.Context, kubeClient *kube.Client, task *progress.Task, retry bool) error {
	var troubledSince time.Time
	return wait.For(ctx, "the CSI driver to run", startTimeout, func(ctx context.Context) (string, error) {
		w := watch{kubeClient: kubeClient, retry: retry}
		err := w.look(ctx)
		if kube.Transient(err) {
			return err.Error(), nil
		} else if err != nil {
			return "", err
		}
		if retry = false; w.trouble == nil {
			troubledSince = time.Time{}
		} else if troubledSince = cmp.Or(troubledSince, time.Now()); w.trouble.Lasting || time.Since(troubledSince) > grace {
			return "", problem.New("the CSI driver does not run: %s", w.trouble.Reason).Next("%s", w.trouble.Next)
		} else {
			w.pending = w.trouble.Reason
		}
		if w.pending != "" {
			task.Status("%s", w.pending)
		}
		task.Result("%s, on %d of %d nodes", w.version, len(w.registered), len(w.nodes))
		return w.pending, nil
	})
}

// watch is one look at the driver's pods.
type watch struct {
	kubeClient *kube.Client
	retry      bool
	nodes      []corev1.Node
	registered map[string]bool

	version, pending string
	trouble          *Trouble
}

func (w *watch) look(ctx context.Context) error {
	sets, err := w.kubeClient.Clientset.AppsV1().DaemonSets(Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	nodes, err := w.kubeClient.Clientset.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	w.nodes = nodes.Items
	if w.registered, err = Registered(ctx, w.kubeClient); err != nil {
		return err
	}
	for _, set := range sets.Items {
		if i := slices.IndexFunc(set.Spec.Template.Spec.Containers, isPlugin); i >= 0 && inOurRelease(set.ObjectMeta) {
			if err := w.lookAt(ctx, &set, set.Spec.Template.Spec.Containers[i]); err != nil {
				return err
			}
		}
	}
	if w.version == "" {
		return problem.New("Helm release %s holds no DaemonSet in %s that runs %s", ReleaseName, Namespace, program).Next("Check csi.kustomize.")
	}
	return nil
}

func (w *watch) lookAt(ctx context.Context, set *appsv1.DaemonSet, plugin corev1.Container) error {
	w.version = plugin.Image[strings.LastIndex(plugin.Image, ":")+1:]
	if set.Status.ObservedGeneration < set.Generation {
		w.pending = "waiting for kube-controller-manager to make the pods"
		return nil
	}
	client := w.kubeClient.Clientset.CoreV1().Pods(Namespace)
	pods, err := client.List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(set.Spec.Selector)})
	if err != nil {
		return err
	}
	_, isController := clusterOf(plugin)
	wanted, ready := int(set.Status.DesiredNumberScheduled), 0
	for _, pod := range pods.Items {
		if kube.NodeLost(w.nodes, pod.Spec.NodeName) {
			wanted--
		} else if trouble := diagnose(ctx, w.kubeClient, &pod); trouble != nil && trouble.crashed && w.retry {
			if err := client.Delete(ctx, pod.Name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
				return err
			}
		} else if trouble != nil {
			w.trouble = cmp.Or(w.trouble, trouble)
		} else if pod.DeletionTimestamp == nil && kube.PodReady(&pod) && (isController || w.registered[pod.Spec.NodeName]) {
			ready++
		}
	}
	if ready, wanted = min(ready, int(set.Status.UpdatedNumberScheduled)), max(wanted, 1); ready < wanted {
		w.pending = fmt.Sprintf("%d of %d pods of %s ready", ready, wanted, set.Name)
	}
	if len(pods.Items) == 0 {
		w.trouble = cmp.Or(w.trouble, &Trouble{
			Reason: "DaemonSet " + set.Name + " has no pods",
			Next:   "Check nodeSelector and tolerations in csi.values, and read `kubectl describe daemonset -n " + Namespace + " " + set.Name + "`.",
		})
	}
	return nil
}
