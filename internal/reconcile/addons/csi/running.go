package csi

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/workload"
)

const (
	program = "cinder-csi-plugin"
	// grace is how long a fault may last that often passes by itself on a young node.
	grace = 90 * time.Second
)

func isPlugin(container corev1.Container) bool {
	return container.Name == program || strings.Contains(container.Image, program)
}

// explain returns nil for a pod that runs, is on its way, or is not the driver's.
func explain(ctx context.Context, kubeClient *kube.Client, pod *corev1.Pod) *workload.Fault {
	plugin := pick.First(pod.Spec.Containers, isPlugin)
	if plugin == nil || pod.DeletionTimestamp != nil {
		return nil
	}
	// The sidecars crash whenever the plugin does, and would hide the cause.
	alone := pod.DeepCopy()
	alone.Status.ContainerStatuses = slices.DeleteFunc(alone.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Name != plugin.Name })
	fault := workload.Explain(ctx, kubeClient, alone)
	ofSidecar := fault == nil
	if ofSidecar {
		fault = workload.Explain(ctx, kubeClient, pod)
	}
	if fault == nil {
		return nil
	}
	if fault.Cause != workload.Crashed {
		fault.Next = "Check csi.values and csi.kustomize, and that the nodes can pull the images that `validate --images` lists."
		return fault
	}
	fault.Terminal = fault.Terminal && !ofSidecar
	fault.Next = "A node reads its server's ID and zone from the config drive, or else from the metadata service."
	if isController(*plugin) {
		fault.Next = "The control planes must reach Keystone, Nova and Cinder with the cluster's credential."
	}
	fault.Next += " The logs: kubectl logs --all-containers -n " + pod.Namespace + " " + pod.Name
	return fault
}

// Diagnose returns why a pod of the driver in kube-system does not run, whoever installed it, or nil.
func Diagnose(ctx context.Context, kubeClient *kube.Client) (*workload.Fault, error) {
	pods, err := kubeClient.Pods(ctx, Namespace)
	for _, pod := range pods {
		if fault := explain(ctx, kubeClient, &pod); fault != nil {
			return fault, nil
		}
	}
	return nil, err
}

// Registered returns the names of the nodes whose kubelet knows the driver.
func Registered(ctx context.Context, kubeClient *kube.Client) (map[string]bool, error) {
	nodes, err := kubeClient.StorageV1().CSINodes().List(ctx, metav1.ListOptions{})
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

// running looks once at whether the driver's pods are ready, and their nodes know the driver.
func running(ctx context.Context, task *progress.Task, kubeClient *kube.Client, restartCrashed bool) (all workload.Progress, err error) {
	sets, err := workload.List(ctx, kubeClient, Namespace, workload.DaemonSet)
	if err != nil {
		return all, err
	}
	nodes, err := kubeClient.Nodes(ctx)
	if err != nil {
		return all, err
	}
	registered, err := Registered(ctx, kubeClient)
	if err != nil {
		return all, err
	}
	var version string
	for _, set := range sets {
		plugin := pick.First(set.Template.Spec.Containers, isPlugin)
		if plugin == nil || !inOurRelease(set.ObjectMeta) {
			continue
		}
		version = workload.Tag(plugin.Image)
		serves := func(pod *corev1.Pod) bool { return isController(*plugin) || registered[pod.Spec.NodeName] }
		p, err := set.Running(ctx, kubeClient, nodes, workload.Check{Explain: explain, Serves: serves, RestartCrashed: restartCrashed})
		if err != nil {
			return all, err
		}
		if p.Fault == nil && p.NoPods {
			p.Fault = &workload.Fault{
				Cause: workload.NoPods, Message: "DaemonSet " + set.Name + " has no pods",
				Next: "Check nodeSelector and tolerations in csi.values, and read `kubectl describe daemonset -n " + Namespace + " " + set.Name + "`.",
			}
		}
		if all.Fault == nil && p.Pending != "" {
			all = p
		}
	}
	if version == "" {
		return all, problem.New("Helm release %s holds no DaemonSet in %s that runs %s", ReleaseName, Namespace, program).Next("Check csi.kustomize.")
	}
	task.Result("%s, on %d of %d nodes", version, len(registered), len(nodes))
	return all, nil
}
