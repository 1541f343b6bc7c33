package ccm

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/kube"
)

const (
	startTimeout = 10 * time.Minute
	// grace is how long a fault may last that often passes by itself on a cluster this young.
	grace = time.Minute
)

// trouble is why a pod does not run.
type trouble struct {
	reason, next string
	// lasting says that waiting will not help.
	lasting bool
	crashed bool
}

// diagnose returns nil for a pod that runs or is on its way.
func diagnose(ctx context.Context, kubeClient *kube.Client, pod *corev1.Pod) *trouble {
	if kube.PodReady(pod) {
		return nil
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable {
			return &trouble{reason: "cannot be scheduled: " + c.Message, next: "Check the values nodeSelector, tolerations and resources."}
		}
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		waiting := cmp.Or(status.State.Waiting, &corev1.ContainerStateWaiting{})
		switch ended := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated); {
		case strings.Contains(waiting.Reason, "Image"):
			return &trouble{
				reason:  fmt.Sprintf("cannot pull %s: %s", status.Image, cmp.Or(waiting.Message, waiting.Reason)),
				next:    "The nodes must reach its registry. Check their DNS and proxy, or set a registry mirror or the values image.repository and image.tag.",
				lasting: waiting.Reason == "InvalidImageName" || strings.HasSuffix(waiting.Message, "not found"),
			}
		case strings.HasSuffix(waiting.Reason, "Error"):
			return &trouble{reason: "cannot start: " + cmp.Or(waiting.Message, waiting.Reason), next: "Check the values and the overlay."}
		// Cinder CSI ends with code 0 when its login fails.
		case ended != nil && (ended.ExitCode != 0 || waiting.Reason == "CrashLoopBackOff") && status.State.Running == nil:
			line := lastLine(logTail(ctx, kubeClient, pod, status, ended))
			return &trouble{
				reason:  fmt.Sprintf("keeps crashing (exit code %d): %s", ended.ExitCode, cmp.Or(line, ended.Reason)),
				next:    "The nodes themselves must resolve, reach and trust Keystone and the catalog's addresses. Its log: kubectl logs --previous -n " + pod.Namespace + " " + pod.Name,
				lasting: status.RestartCount >= 2, crashed: true,
			}
		}
	}
	return nil
}

func logTail(ctx context.Context, kubeClient *kube.Client, pod *corev1.Pod, status corev1.ContainerStatus, ended *corev1.ContainerStateTerminated) string {
	if ended.Message != "" {
		return ended.Message
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	options := &corev1.PodLogOptions{Container: status.Name, Previous: status.State.Terminated == nil, TailLines: new(int64(50))}
	text, err := kubeClient.Clientset.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(ctx)
	if err != nil {
		return ended.Reason + ", and its log cannot be read: " + strings.Join(strings.Fields(err.Error()), " ")
	}
	return string(text)
}

var complaint = regexp.MustCompile(`^(?:[EF]\d{4} [^\]]*\]|[Ee]rror:|panic:) *(.*)`)

// lastLine picks the last complaint of a log, since a stack or the usage may follow it.
func lastLine(log string) string {
	lines := strings.Split(strings.TrimSpace(log), "\n")
	for _, line := range slices.Backward(lines) {
		if match := complaint.FindStringSubmatch(line); match != nil {
			return match[1]
		}
	}
	return lines[len(lines)-1]
}

// awaitRunning waits until the current pods are ready and one of them leads. With
// retry, a pod that crashed before this run starts anew: the cause may be gone.
func awaitRunning(ctx context.Context, kubeClient *kube.Client, task *progress.Task, retry bool, secrets []string) error {
	var troubledSince time.Time
	err := wait.For(ctx, "the CCM to run", startTimeout, func(ctx context.Context) (string, error) {
		pending, fault, err := look(ctx, kubeClient, task, retry)
		if kube.Transient(err) {
			return err.Error(), nil
		}
		if retry = false; fault == nil {
			troubledSince = time.Time{}
		} else if troubledSince = cmp.Or(troubledSince, time.Now()); fault.lasting || time.Since(troubledSince) > grace {
			return "", problem.New("the CCM does not run: %s", fault.reason).Next("%s", fault.next)
		}
		if pending != "" {
			task.Status("%s", redact.New(secrets...).Text(pending))
		}
		return pending, err
	})
	return redact.New(secrets...).Error(err)
}

func look(ctx context.Context, kubeClient *kube.Client, task *progress.Task, retry bool) (pending string, fault *trouble, err error) {
	workloads, err := findWorkloads(ctx, kubeClient, Namespace)
	if err != nil {
		return "", nil, err
	}
	i := slices.IndexFunc(workloads, workload.inOurRelease)
	if i < 0 {
		i = slices.IndexFunc(workloads, workload.usesOurSecret) // Argo CD installs without Helm.
	}
	if i < 0 {
		return "", nil, problem.New("Helm release %s holds no DaemonSet or Deployment in %s that runs %s", ReleaseName, Namespace, program).
			Next("Check the chart and the overlay or, with gitops.managed, the engine that is to install them.")
	}
	w := workloads[i]
	pods, isCurrent, err := w.pods(ctx, kubeClient)
	if err != nil || !w.observed && w.kind == "DaemonSet" {
		return "waiting for kube-controller-manager to make the pods", nil, err
	}
	nodes, err := kubeClient.Clientset.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", nil, err
	}
	ready, wanted, newest := 0, int(w.wanted), time.Time{}
	for _, pod := range pods {
		if kube.NodeLost(nodes.Items, pod.Spec.NodeName) {
			wanted--
			continue
		}
		if !isCurrent(&pod) {
			continue
		}
		if fault := diagnose(ctx, kubeClient, &pod); fault != nil && fault.crashed && retry {
			if err := kubeClient.Clientset.CoreV1().Pods(Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{}); err != nil {
				return "", nil, err
			}
		} else if fault != nil {
			fault.reason = "pod " + pod.Name + " " + fault.reason
			return fault.reason, fault, nil
		} else if kube.PodReady(&pod) {
			if ready++; pod.CreationTimestamp.After(newest) {
				newest = pod.CreationTimestamp.Time
			}
		}
	}
	if len(pods) == 0 {
		return withoutPods(ctx, kubeClient, w, nodes.Items)
	}
	if ready < max(wanted, 1) || !w.observed {
		return fmt.Sprintf("%d of %d pods ready", ready, max(wanted, 1)), nil, nil
	}
	if flag(w.container, "leader-elect") != "false" && flag(w.container, "leader-elect-resource-name") == "" {
		if renewed, err := leaseRenewal(ctx, kubeClient); err != nil || renewed.Before(newest) {
			return "waiting for a pod to take the lead", nil, err
		}
	}
	task.Result("%s, %d of %d pods ready", w.container.Image[strings.LastIndex(w.container.Image, ":")+1:], ready, w.wanted)
	return "", nil, nil
}

// withoutPods tells nodes that have yet to register from a workload that can never have a pod.
func withoutPods(ctx context.Context, kubeClient *kube.Client, w workload, nodes []corev1.Node) (string, *trouble, error) {
	events, err := kubeClient.Clientset.CoreV1().Events(Namespace).List(ctx, metav1.ListOptions{FieldSelector: "reason=FailedCreate,involvedObject.uid=" + string(w.UID)})
	if err != nil {
		return "", nil, err
	}
	if n := len(events.Items); n > 0 {
		reason := "its pods are refused: " + events.Items[n-1].Message
		return reason, &trouble{reason: reason, next: "Check the values, the overlay and the cluster's admission policies."}, nil
	}
	const controlPlane = "node-role.kubernetes.io/control-plane"
	if w.wanted > 0 {
		return "waiting for kube-controller-manager to make the pods", nil, nil
	}
	if !slices.ContainsFunc(nodes, func(node corev1.Node) bool { return labels.Set(node.Labels).Has(controlPlane) }) {
		return "waiting for a node with the label " + controlPlane, nil, nil
	}
	reason := fmt.Sprintf("no node fits %s, which selects %s", w, labels.Set(w.pod.NodeSelector))
	return reason, &trouble{reason: reason, next: "Check the values nodeSelector and tolerations."}, nil
}

// awaitGone waits for the pods of our release to end.
func awaitGone(ctx context.Context, kubeClient *kube.Client, workloads []workload) error {
	return wait.For(ctx, "the CCM's pods to end", 3*time.Minute, func(ctx context.Context) (string, error) {
		nodes, err := kubeClient.Clientset.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
		if err != nil {
			return "", err
		}
		for _, w := range workloads {
			pods, _, err := w.pods(ctx, kubeClient)
			if err != nil {
				return "", err
			}
			for _, pod := range pods {
				if w.inOurRelease() && (pod.DeletionTimestamp == nil || !kube.NodeLost(nodes.Items, pod.Spec.NodeName)) {
					return "pod " + pod.Name + " is still there", nil
				}
			}
		}
		return "", nil
	})
}
