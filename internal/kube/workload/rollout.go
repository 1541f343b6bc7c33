package workload

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	kstatus "github.com/fluxcd/cli-utils/pkg/kstatus/status"
	"github.com/siderolabs/gen/xslices"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/openstack-talos/openstack-talos/internal/kube"
)

// Progress is how far a rollout has come. The zero value is one that is complete.
type Progress struct {
	// Pending says what is still lacking, or is "".
	Pending string
	// Fault is the cause, if one is known.
	Fault *Fault
	// Ready holds the pods that Running counted.
	Ready []corev1.Pod
	// NoPods says that Running found none at all.
	NoPods bool
}

// Rollout says what a Deployment, DaemonSet or StatefulSet still lacks. Any other kind lacks nothing.
// It goes by the controller's own status, and makes one call for a workload that is rolled out.
// A DaemonSet is not waited for on a lost node, where a pod can neither start nor end, nor on a scaled one that comes or goes.
func Rollout(ctx context.Context, client *kube.Client, kind, namespace, name string) (Progress, error) {
	w, err := get(ctx, client, kind, namespace, name)
	if w == nil {
		return Progress{}, err
	}
	pending, err := w.pending()
	if pending == "" || !w.Observed {
		return Progress{Pending: pending}, err
	}
	pods, err := w.Pods(ctx, client)
	if err != nil {
		return Progress{}, err
	}
	if w.Kind == DaemonSet {
		nodes, err := client.Nodes(ctx)
		if err != nil {
			return Progress{}, err
		}
		if expected := w.expected(pods, nodes); expected < w.Desired && w.done >= expected {
			return Progress{}, nil
		}
	}
	var fault *Fault
	for _, pod := range pods {
		fault = cmp.Or(fault, w.sparingOldImages(Diagnose(&pod)))
	}
	if fault == nil && len(pods) < w.Desired {
		fault, err = w.refusal(ctx, client)
	}
	if fault != nil {
		pending += ": " + fault.String()
	}
	return Progress{Pending: pending, Fault: fault}, err
}

// pending asks kstatus. A manual workload never gets the new pods that kstatus may wait for, so it need only be available.
func (w *Workload) pending() (string, error) {
	switch {
	case w.Manual && w.Kind == Deployment:
		return "", nil
	case !w.Observed:
		return fmt.Sprintf("%s %s is not taken up yet", w.Kind, w.Name), nil
	case w.done < w.Desired:
		return fmt.Sprintf("%s %s has %d of %d pods ready", w.Kind, w.Name, w.done, w.Desired), nil
	case w.Manual, w.surplus:
		return "", nil
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(w.object)
	if err != nil {
		return "", err
	}
	object := &unstructured.Unstructured{Object: fields}
	object.SetGroupVersionKind(appsv1.SchemeGroupVersion.WithKind(w.Kind))
	result, err := kstatus.Compute(object)
	if err != nil || result.Status == kstatus.CurrentStatus {
		return "", err
	}
	return fmt.Sprintf("%s %s is not rolled out: %s", w.Kind, w.Name, result.Message), nil
}

// expected is how many pods must be ready, without those that are excused.
func (w *Workload) expected(pods []corev1.Pod, nodes []corev1.Node) int {
	excused, others := map[string]bool{}, map[string]bool{}
	for _, pod := range pods {
		if w.excuses(&pod, nodes) {
			excused[nodeOf(&pod)] = true
		} else if w.Kind == DaemonSet && pod.DeletionTimestamp == nil {
			others[nodeOf(&pod)] = true
		}
	}
	// Desired may or may not still count a deleted Node, whose pod must not make up for another.
	return max(w.Desired-len(excused), min(len(others), w.Desired))
}

// excuses reports whether a pod's node has stopped answering. It also excuses a DaemonSet's pod that is
// unready on a node that comes or goes, and one whose Node is deleted, which stays for most of a minute.
func (w *Workload) excuses(pod *corev1.Pod, nodes []corev1.Node) bool {
	if lost := kube.NodeLost(nodes, pod.Spec.NodeName); lost || w.Kind != DaemonSet {
		return lost
	}
	name := nodeOf(pod)
	i := slices.IndexFunc(nodes, func(node corev1.Node) bool { return node.Name == name })
	if i < 0 {
		return pod.Status.HostIP != ""
	}
	return kube.ComesOrGoes(&nodes[i]) && (!kube.PodReady(pod) || pod.DeletionTimestamp != nil)
}

// nodeOf names a pod's node. Until a DaemonSet's pod is scheduled, only its affinity does.
func nodeOf(pod *corev1.Pod) string {
	affinity := cmp.Or(cmp.Or(pod.Spec.Affinity, &corev1.Affinity{}).NodeAffinity, &corev1.NodeAffinity{})
	required := affinity.RequiredDuringSchedulingIgnoredDuringExecution
	if pod.Spec.NodeName != "" || required == nil {
		return pod.Spec.NodeName
	}
	for _, term := range required.NodeSelectorTerms {
		for _, field := range term.MatchFields {
			if field.Operator == corev1.NodeSelectorOpIn {
				return cmp.Or(field.Values...)
			}
		}
	}
	return ""
}

// sparingOldImages keeps a wait going for an image that the template no longer has, as it may be the very thing that is being fixed.
func (w *Workload) sparingOldImages(f *Fault) *Fault {
	if f != nil && (f.Cause == BadImage || f.Cause == PullFailed) {
		containers := slices.Concat(w.Template.Spec.InitContainers, w.Template.Spec.Containers)
		f.Terminal = f.Terminal && slices.ContainsFunc(containers, func(c corev1.Container) bool { return c.Image == f.container.Image })
	}
	return f
}

// refusal returns the API server's reason for not admitting the workload's pods, or nil.
func (w *Workload) refusal(ctx context.Context, client *kube.Client) (*Fault, error) {
	events, err := client.CoreV1().Events(w.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "reason=FailedCreate"})
	if err != nil {
		return nil, err
	}
	for _, event := range slices.Backward(events.Items) {
		// A Deployment's pods are made by its ReplicaSets.
		about := event.InvolvedObject
		if about.UID == w.UID || w.Kind == Deployment && strings.HasPrefix(about.Name, w.Name+"-") {
			return &Fault{Cause: Refused, Reason: event.Reason, Message: event.Message, Next: "Check the values, the overlay and the cluster's admission policies."}, nil
		}
	}
	return nil, nil
}

// Check is what Running asks of each pod.
type Check struct {
	// Explain says why a pod does not run, as the function of that name does.
	Explain func(context.Context, *kube.Client, *corev1.Pod) *Fault
	// Serves, if set, is what a ready pod must also be in order to count.
	Serves func(*corev1.Pod) bool
	// RestartCrashed deletes a pod that has crashed, so that it starts anew.
	RestartCrashed bool
}

// Running is Rollout for a workload that the cluster cannot do without. It looks at each pod
// of the latest revision, and wants one at least. The same nodes are not waited for.
func (w *Workload) Running(ctx context.Context, client *kube.Client, nodes []corev1.Node, check Check) (Progress, error) {
	if !w.Observed {
		return Progress{Pending: "waiting for kube-controller-manager to make the pods"}, nil
	}
	pods, err := w.Pods(ctx, client)
	if err != nil {
		return Progress{}, err
	}
	p := Progress{NoPods: len(pods) == 0}
	for _, pod := range w.latest(pods) {
		if w.excuses(&pod, nodes) {
			continue
		}
		fault := w.sparingOldImages(check.Explain(ctx, client, &pod))
		switch {
		case fault != nil && fault.Cause == Crashed && check.RestartCrashed:
			err := client.CoreV1().Pods(w.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{})
			if kube.IgnoreNotFound(err) != nil {
				return Progress{}, err
			}
		case fault != nil:
			p.Fault = cmp.Or(p.Fault, fault)
		case kube.PodReady(&pod) && (check.Serves == nil || check.Serves(&pod)):
			p.Ready = append(p.Ready, pod)
		}
	}
	if p.NoPods {
		p.Fault, err = w.refusal(ctx, client)
	}
	ready, desired := min(len(p.Ready), w.Updated), max(w.expected(pods, nodes), 1)
	if p.Fault != nil {
		p.Pending = p.Fault.String()
	} else if ready < desired || w.outdated > 0 {
		p.Pending = fmt.Sprintf("%s %s has %d of %d pods ready", w.Kind, w.Name, ready, desired)
	}
	return p, err
}

// latest returns the workload's pods of the latest revision that are not being deleted. Once that revision
// has a pod, it is that of the youngest pod with the template's images, or of any if a webhook rewrites those.
func (w *Workload) latest(pods []corev1.Pod) []corev1.Pod {
	pods = xslices.Filter(pods, func(pod corev1.Pod) bool {
		foreign := w.Kind == DaemonSet && metav1.GetControllerOf(&pod) != nil && !metav1.IsControlledBy(&pod, &w.ObjectMeta)
		return pod.DeletionTimestamp == nil && !foreign
	})
	if w.Updated == 0 || len(pods) == 0 {
		return nil
	}
	if w.Manual && w.Kind == Deployment {
		return pods
	}
	sameImage := func(a, b corev1.Container) bool { return a.Image == b.Image }
	candidates := xslices.Filter(pods, func(pod corev1.Pod) bool {
		return slices.EqualFunc(pod.Spec.Containers, w.Template.Spec.Containers, sameImage)
	})
	if len(candidates) == 0 {
		candidates = pods
	}
	revision := func(pod corev1.Pod) string {
		return cmp.Or(pod.Labels[appsv1.ControllerRevisionHashLabelKey], pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
	}
	latest := revision(Youngest(candidates))
	return slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return revision(pod) != latest })
}

// Youngest returns the pod that was made last. There must be one.
func Youngest(pods []corev1.Pod) corev1.Pod {
	return slices.MaxFunc(pods, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
}
