// Package workload gives one view of Deployments, DaemonSets and StatefulSets,
// says why a pod does not run, and waits for rollouts.
package workload

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/openstack-talos/openstack-talos/internal/kube"
)

// The kinds of workload.
const (
	DaemonSet   = "DaemonSet"
	Deployment  = "Deployment"
	StatefulSet = "StatefulSet"
	// Pod is a pod that stands for itself, such as a static one.
	Pod = "Pod"
)

// Workload is what the kinds have in common.
type Workload struct {
	Kind string
	metav1.ObjectMeta
	// Selector is nil for a Pod.
	Selector *metav1.LabelSelector
	Template corev1.PodTemplateSpec
	// Observed says that the controller has seen the latest change.
	Observed bool
	// Manual says that the controller replaces no pod by itself.
	Manual bool
	// Desired counts the pods that it should have, and Updated those of the latest revision.
	Desired, Updated int
	// done counts the available pods that need no replacement.
	done int
	// outdated counts a Deployment's pods of earlier revisions, which run beside the new ones for a while.
	outdated int
	// surplus says that a StatefulSet has pods beyond its size. One on a lost node stays until the Node is deleted.
	surplus bool
	object  runtime.Object
}

// viewOf returns the view of a DaemonSet, Deployment, StatefulSet or Pod, and nil for any other object.
func viewOf(object runtime.Object) *Workload {
	switch o := object.(type) {
	case *appsv1.DaemonSet:
		w := &Workload{
			Kind: DaemonSet, ObjectMeta: o.ObjectMeta, Selector: o.Spec.Selector, Template: o.Spec.Template, object: o,
			Observed: o.Status.ObservedGeneration >= o.Generation, Manual: o.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType,
			Desired: int(o.Status.DesiredNumberScheduled), Updated: int(o.Status.UpdatedNumberScheduled), done: int(o.Status.NumberAvailable),
		}
		if !w.Manual {
			w.done = min(w.done, w.Updated)
		}
		return w
	case *appsv1.Deployment:
		outdated := int(o.Status.Replicas - o.Status.UpdatedReplicas)
		w := &Workload{
			Kind: Deployment, ObjectMeta: o.ObjectMeta, Selector: o.Spec.Selector, Template: o.Spec.Template, object: o,
			Observed: o.Status.ObservedGeneration >= o.Generation, Manual: o.Spec.Paused,
			Desired: int(ptr.Deref(o.Spec.Replicas, 1)), Updated: int(o.Status.UpdatedReplicas),
			done: max(int(o.Status.AvailableReplicas)-outdated, 0), outdated: outdated,
		}
		if w.Manual { // Its pods stay as they are.
			w.Updated, w.outdated = int(o.Status.Replicas), 0
		}
		return w
	case *appsv1.StatefulSet:
		strategy := o.Spec.UpdateStrategy
		w := &Workload{
			Kind: StatefulSet, ObjectMeta: o.ObjectMeta, Selector: o.Spec.Selector, Template: o.Spec.Template, object: o,
			Observed: o.Status.ObservedGeneration >= o.Generation, Manual: strategy.Type == appsv1.OnDeleteStatefulSetStrategyType,
			Desired: int(ptr.Deref(o.Spec.Replicas, 1)), Updated: int(o.Status.UpdatedReplicas), done: int(o.Status.AvailableReplicas),
			surplus: o.Status.Replicas > ptr.Deref(o.Spec.Replicas, 1),
		}
		partitioned := strategy.RollingUpdate != nil && strategy.RollingUpdate.Partition != nil && *strategy.RollingUpdate.Partition > 0
		if !w.Manual && !partitioned {
			w.done = min(w.done, w.Updated)
		}
		return w
	case *corev1.Pod:
		template := corev1.PodTemplateSpec{Spec: o.Spec}
		return &Workload{Kind: Pod, ObjectMeta: o.ObjectMeta, Template: template, Observed: true, Manual: true, Desired: 1, Updated: 1}
	}
	return nil
}

// Resource returns the name of a kind in the API's paths, such as "daemonsets".
func Resource(kind string) string { return strings.ToLower(kind) + "s" }

// get reads a DaemonSet, Deployment or StatefulSet. It returns nil for any other kind.
func get(ctx context.Context, client *kube.Client, kind, namespace, name string) (*Workload, error) {
	apps := client.AppsV1()
	var object runtime.Object
	var err error
	switch kind {
	case DaemonSet:
		object, err = apps.DaemonSets(namespace).Get(ctx, name, metav1.GetOptions{})
	case Deployment:
		object, err = apps.Deployments(namespace).Get(ctx, name, metav1.GetOptions{})
	case StatefulSet:
		object, err = apps.StatefulSets(namespace).Get(ctx, name, metav1.GetOptions{})
	}
	if err != nil {
		return nil, err
	}
	return viewOf(object), nil
}

// List returns the workloads of those kinds in a namespace, or in all for "". It leaves out those that are being deleted.
func List(ctx context.Context, client *kube.Client, namespace string, kinds ...string) ([]*Workload, error) {
	apps := client.AppsV1()
	var all []*Workload
	for _, kind := range kinds {
		var list runtime.Object
		var err error
		switch kind {
		case DaemonSet:
			list, err = apps.DaemonSets(namespace).List(ctx, metav1.ListOptions{})
		case Deployment:
			list, err = apps.Deployments(namespace).List(ctx, metav1.ListOptions{})
		case StatefulSet:
			list, err = apps.StatefulSets(namespace).List(ctx, metav1.ListOptions{})
		case Pod:
			list, err = client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{})
		}
		var items []runtime.Object
		if err == nil {
			items, err = meta.ExtractList(list)
		}
		if err != nil {
			return nil, fmt.Errorf("listing %ss: %w", kind, err)
		}
		for _, item := range items {
			all = append(all, viewOf(item))
		}
	}
	return slices.DeleteFunc(all, func(w *Workload) bool { return w.DeletionTimestamp != nil }), nil
}

// Pods lists the workload's pods.
func (w *Workload) Pods(ctx context.Context, client *kube.Client) ([]corev1.Pod, error) {
	options := metav1.ListOptions{FieldSelector: "metadata.name=" + w.Name}
	if w.Selector != nil {
		selector, err := metav1.LabelSelectorAsSelector(w.Selector)
		if err != nil {
			return nil, err
		}
		options = metav1.ListOptions{LabelSelector: selector.String()}
	}
	list, err := client.CoreV1().Pods(w.Namespace).List(ctx, options)
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// String is such as "DaemonSet kube-system/kube-proxy".
func (w *Workload) String() string { return w.Kind + " " + w.Namespace + "/" + w.Name }

// Tag returns the tag of an image.
func Tag(image string) string { return image[strings.LastIndex(image, ":")+1:] }

// Flag returns the last value of a container's flag, with its variables put in.
func Flag(c corev1.Container, name string) string {
	// Fields also splits a command that is given to a shell as one word.
	words, value := strings.Fields(strings.Join(slices.Concat(c.Command, c.Args), " ")), ""
	for i, word := range words {
		if rest, ok := strings.CutPrefix(word, "--"+name+"="); ok {
			value = rest
		} else if word == "--"+name && i+1 < len(words) {
			value = words[i+1]
		}
	}
	for _, variable := range c.Env {
		if variable.ValueFrom == nil {
			value = strings.ReplaceAll(value, "$("+variable.Name+")", variable.Value)
		}
	}
	return strings.Trim(value, `"'`)
}
