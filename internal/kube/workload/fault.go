package workload

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/kube"
)

// Cause is the kind of a Fault.
type Cause int

// The causes.
const (
	Unschedulable Cause = iota + 1
	// BadImage is an image name that no registry is asked for, and PullFailed one that a registry has not served.
	BadImage
	PullFailed
	StartFailed
	Crashed
	// Refused is a workload whose pods the API server does not admit, and NoPods one that has none for another reason.
	Refused
	NoPods
)

// CrashLoop is the kubelet's reason for a container that has crashed again and again.
const CrashLoop = "CrashLoopBackOff"

// Fault is why a pod does not run, or why a workload has none.
type Fault struct {
	Cause Cause
	// Pod is nil if there is none.
	Pod *corev1.Pod
	// Reason and Message are Kubernetes's own words.
	Reason, Message string
	// Terminal says that waiting will not help.
	Terminal bool
	// Next is the way out.
	Next string

	container corev1.ContainerStatus
	ended     corev1.ContainerStateTerminated
}

// Diagnose returns nil for a pod that runs or is on its way. The fault holds nothing that a container wrote.
func Diagnose(pod *corev1.Pod) *Fault {
	if kube.PodReady(pod) {
		return nil
	}
	for _, c := range pod.Status.Conditions {
		later := c.Reason == corev1.PodReasonSchedulingGated || c.Reason == corev1.PodReasonSchedulerError
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse && !later {
			return &Fault{Cause: Unschedulable, Pod: pod, Reason: c.Reason, Message: c.Message, Next: "Check the values nodeSelector, tolerations and resources."}
		}
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if fault := diagnoseContainer(status); fault != nil {
			fault.Pod = pod
			return fault
		}
	}
	return nil
}

func diagnoseContainer(status corev1.ContainerStatus) *Fault {
	const checkImage = "Check the image in the values, and any registry mirror."
	waiting := cmp.Or(status.State.Waiting, &corev1.ContainerStateWaiting{})
	ended := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated, &corev1.ContainerStateTerminated{})
	f := &Fault{Reason: waiting.Reason, Message: cmp.Or(waiting.Message, waiting.Reason, ended.Reason), container: status, ended: *ended}
	switch {
	case f.Reason == "InvalidImageName", f.Reason == "ErrImageNeverPull":
		f.Cause, f.Next = BadImage, checkImage
		// An image that is never pulled may still be on its way to the node.
		f.Terminal = f.Reason == "InvalidImageName"
	case strings.Contains(f.Reason, "Image"), f.Reason == "RegistryUnavailable":
		f.Cause, f.Next = PullFailed, checkImage
		f.Terminal = strings.Contains(f.Message, ": not found") || strings.HasSuffix(f.Message, "not found")
	// A kubelet that started before the API server says this until its next retry, which may be over a minute away.
	case strings.Contains(f.Message, "services have not yet been read"):
		return nil
	case strings.HasSuffix(f.Reason, "Error"):
		f.Cause, f.Next = StartFailed, "Check the values and the overlay."
	// Cinder CSI ends with code 0 when its login fails.
	case status.State.Running == nil && (ended.ExitCode != 0 || f.Reason == CrashLoop):
		f.Cause = Crashed
	default:
		return nil
	}
	return f
}

// Explain is Diagnose for a container whose log may be shown. It gives a crash's last complaint,
// and takes the second restart for terminal.
func Explain(ctx context.Context, client *kube.Client, pod *corev1.Pod) *Fault {
	f := Diagnose(pod)
	if f != nil && f.Cause == Crashed {
		f.Message = cmp.Or(lastComplaint(f.logTail(ctx, client)), f.ended.Reason)
		f.Terminal = f.container.RestartCount >= 2
	}
	return f
}

func (f *Fault) logTail(ctx context.Context, client *kube.Client) string {
	if f.ended.Message != "" {
		return f.ended.Message
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	options := &corev1.PodLogOptions{Container: f.container.Name, Previous: f.container.State.Terminated == nil, TailLines: new(int64(50))}
	text, err := client.CoreV1().Pods(f.Pod.Namespace).GetLogs(f.Pod.Name, options).DoRaw(ctx)
	if err != nil {
		return f.ended.Reason + ", and its log cannot be read: " + strings.Join(strings.Fields(err.Error()), " ")
	}
	return string(text)
}

var complaint = regexp.MustCompile(`^(?:[EF]\d{4} [^\]]*\]|[Ee]rror:|panic:) *(.*)`)

// lastComplaint picks the last error of a log, since a stack or the usage may follow it.
func lastComplaint(log string) string {
	lines := strings.Split(strings.TrimSpace(log), "\n")
	for _, line := range slices.Backward(lines) {
		if match := complaint.FindStringSubmatch(line); match != nil {
			return match[1]
		}
	}
	return lines[len(lines)-1]
}

// Problem words the fault without its pod, such as "cannot start: …".
func (f *Fault) Problem() string {
	switch f.Cause {
	case Unschedulable:
		return "cannot be scheduled: " + f.Message
	case BadImage, PullFailed:
		return fmt.Sprintf("cannot pull %s: %s", f.container.Image, f.Message)
	case StartFailed:
		return "cannot start: " + f.Message
	case Crashed:
		return fmt.Sprintf("keeps crashing (exit code %d): %s", f.ended.ExitCode, f.Message)
	case Refused:
		return "its pods are refused: " + f.Message
	default:
		return f.Message
	}
}

func (f *Fault) String() string {
	if f.Pod == nil {
		return f.Problem()
	}
	return "pod " + f.Pod.Name + " " + f.Problem()
}
