package verify

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/csi"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// volumePod is one of the two pods, which run a line of the image's shell and end.
type volumePod struct {
	name, script string
	// node receives the name of the pod's node, and ended analyzes how its container ended.
	node  *string
	ended func(*corev1.ContainerStateTerminated) *pendingFinding
}

func (t *volumeCheck) writer() volumePod {
	return volumePod{"write", "echo " + t.nonce + " > /data/nonce", &t.evidence.WrittenOn, func(end *corev1.ContainerStateTerminated) *pendingFinding {
		if end.ExitCode == 0 {
			return nil
		}
		return pendingFor(noGrace, volumeSubject, api.NotWritable, "the first pod could not write to it: %s", lastWords(end)).
			next("The pod is not root, so the volume must take its fsGroup. Check the class's fsType and mountOptions, and the CSIDriver's fsGroupPolicy.")
	}}
}

// reader is not told the nonce. It answers through its status, as the way to its log may be closed.
func (t *volumeCheck) reader() volumePod {
	script := "cat /data/nonce > " + corev1.TerminationMessagePathDefault
	return volumePod{"read", script, &t.evidence.ReadOn, func(end *corev1.ContainerStateTerminated) *pendingFinding {
		t.evidence.ReadBack = end.ExitCode == 0 && strings.TrimSpace(end.Message) == t.nonce
		if t.evidence.ReadBack {
			return nil
		}
		return pendingFor(noGrace, volumeSubject, api.DataLost,
			"what was written on %s was not there on %s: %s", t.evidence.WrittenOn, t.evidence.ReadOn, lastWords(end)).
			next("Keep no data on this class until that is explained. Run again with --keep, and give the cloud's operator the volume's ID.")
	}}
}

func lastWords(end *corev1.ContainerStateTerminated) string {
	return fmt.Sprintf("exit code %d, %q", end.ExitCode, gist(end.Message))
}

func (t *volumeCheck) pod(step volumePod) *corev1.Pod {
	spec := restrictedPod(corev1.Container{
		Name: step.name, Image: cmp.Or(t.options.Image, BackendImage), Command: []string{"/bin/sh", "-c", step.script},
		VolumeMounts:             []corev1.VolumeMount{{Name: claimName, MountPath: "/data"}},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	})
	spec.RestartPolicy, spec.SecurityContext.FSGroup = corev1.RestartPolicyNever, spec.SecurityContext.RunAsGroup
	claim := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claimName}
	spec.Volumes = []corev1.Volume{{Name: claimName, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: claim}}}
	_, spec.Tolerations = placement(slices.Concat(t.hosts, t.futureNodes))

	named := func(operator corev1.NodeSelectorOperator, name string) corev1.NodeSelectorTerm {
		return corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: operator, Values: []string{name}}}}
	}
	hosts := &corev1.NodeAffinity{}
	if !t.everywhere {
		// The scheduler does not ask whether a node has the driver.
		terms := xslices.Map(t.hosts, func(node corev1.Node) corev1.NodeSelectorTerm { return named(corev1.NodeSelectorOpIn, node.Name) })
		hosts.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: terms}
	}
	if first := t.evidence.WrittenOn; first != "" {
		// On another node, the data can only have come through Cinder.
		hosts.PreferredDuringSchedulingIgnoredDuringExecution = []corev1.PreferredSchedulingTerm{{Weight: 100, Preference: named(corev1.NodeSelectorOpNotIn, first)}}
	}
	spec.Affinity = &corev1.Affinity{NodeAffinity: hosts}
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: step.name, Annotations: podAnnotations()}, Spec: spec}
}

// advance makes the pod if it is not there, and is satisfied once it has done its work on a volume that Cinder has.
func (t *volumeCheck) advance(ctx context.Context, step volumePod) (*pendingFinding, error) {
	namespace := t.evidence.Namespace
	pods := t.kube.CoreV1().Pods(namespace)
	pod, err := pods.Get(ctx, step.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		pod, err = pods.Create(ctx, t.pod(step), metav1.CreateOptions{})
		// A new namespace lacks its ServiceAccount for a moment, which looks the same.
		if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsAlreadyExists(err) {
			return pendingFor(30*time.Second, "test pod", api.VolumePodNotReady, "it is refused: %v", err).
				next("Exempt the namespaces %s* from that policy, or name a permitted mirror with --image.", namespacePrefix), nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("reading or making the test pod: %w", err)
	}
	*step.node = pod.Spec.NodeName
	if t.handles[namespace] == "" {
		if _, err := t.findPersistentVolume(ctx, namespace); err != nil {
			return nil, err
		}
	}
	var volume *volumes.Volume
	t.evidence.ID = t.handles[namespace]
	if t.evidence.ID != "" {
		if volume, err = t.findInCinder(ctx, namespace); err != nil {
			return nil, err
		} else if volume == nil {
			return pendingFor(15*time.Second, volumeSubject, api.NotInCinder, "its PersistentVolume names volume %s, which this project lacks", t.evidence.ID).
				next("Choose the cluster's project and region with --os-cloud."), nil
		}
		t.evidence.Type, t.evidence.Zone = volume.VolumeType, volume.AvailabilityZone
	}
	for _, status := range pod.Status.ContainerStatuses {
		if end := status.State.Terminated; end != nil && end.Reason == "StartError" {
			return pendingFor(noGrace, "test pod", api.VolumePodNotReady, "its container does not run: %s", gist(end.Message)).
				next("The image must be agnhost, for the node's architecture."), nil
		} else if end != nil && volume != nil {
			return step.ended(end), nil
		}
	}
	events, err := t.listEvents(ctx, namespace, "")
	if err != nil {
		return nil, err
	}
	for _, event := range events {
		t.leastGiB = max(t.leastGiB, leastSize(event.Message))
	}
	fault, certain := analyzeVolume(pod, volume, events)
	if fault.Code == api.VolumePodNotReady && t.waitsForNode(pod) {
		return t.probeNewNode(ctx, fault)
	}
	if certain {
		return fault, nil
	}
	return t.blameDriver(ctx, fault)
}

// analyzeVolume says why a pod has not run. The volume is nil until the claim has one, and the events come oldest first.
// Unless the cause is certain, a pod of the driver that does not run is the likelier one.
func analyzeVolume(pod *corev1.Pod, volume *volumes.Volume, events []corev1.Event) (fault *pendingFinding, certain bool) {
	said := map[string]string{}
	for _, event := range events {
		if name := event.InvolvedObject.Name; name == pod.Name || name == claimName {
			said[event.Reason] = event.Message
		}
	}
	if volume != nil && strings.HasPrefix(volume.Status, "error") {
		return pendingFor(noGrace, volumeSubject, api.CinderError, "volume %s went into %s in Cinder", volume.ID, volume.Status).
			next("Usually no backend has room for its type in its zone. Try another type or csi.zone, or give the cloud's operator that ID."), true
	}
	if failure := said["ProvisioningFailed"]; volume == nil && failure != "" {
		return analyzeProvisioning(failure), true
	}
	// While the scheduler waits for the volume, and for a moment after it, the pod may look unschedulable too.
	blocked := analyzePod(pod)
	if blocked != nil && blocked.gracePeriod != untilTimeout && (pod.Spec.NodeName != "" || volume != nil || said["ExternalProvisioning"] == "") {
		blocked.Subject, blocked.Code = "test pod", api.VolumePodNotReady
		if pod.Spec.NodeName == "" {
			blocked.next("It needs a Ready, uncordoned node in its volume's zone. If Nova and Cinder name their zones differently, set csi.zone.")
		}
		blocked.Cause = strings.Replace(blocked.Cause, "its pod", "it", 1)
		return blocked, true
	}
	const controller = "Read the log of the driver's controller in kube-system."
	switch attach, mount := said["FailedAttachVolume"], said["FailedMount"]; {
	case volume == nil:
		return pendingFor(4*time.Minute, volumeSubject, api.NotProvisioned, "the driver has made no volume, and reports no error").next(controller), false
	case volume.Status == "creating":
		return pendingFor(untilTimeout, volumeSubject, api.NotProvisioned, "volume %s is still being created in Cinder", volume.ID).
			next("On a slow cloud, raise --timeout. Else give the cloud's operator that ID."), true
	case said["SuccessfulAttachVolume"] != "" && mount != "":
		return pendingFor(2*time.Minute, volumeSubject, api.NotMounted, "the kubelet of %s reports: %s", pod.Spec.NodeName, gist(mount)).
			next("Read the log of the driver's pod on that node. The disk must show in /dev/disk/by-id under the volume's ID."), false
	case said["SuccessfulAttachVolume"] != "":
		return pendingFor(untilTimeout, "test pod", api.VolumePodNotReady, "it has its volume, and has not run yet").
			next("Run again with --keep and describe the pod. One that never starts usually lacks a working CNI."), true
	case strings.Contains(attach, "availability_zone"):
		return pendingFor(noGrace, volumeSubject, api.NotAttached, "Nova refuses it: %s", gist(attach)).
			next("This cloud attaches a volume only within its zone. Leave csi.zone out, and keep the pools in zones that Cinder has."), true
	// The second pod waits with such an error until the first one's node has let go.
	case attach != "" && !strings.Contains(attach, "Multi-Attach"):
		return pendingFor(3*time.Minute, volumeSubject, api.NotAttached, "attaching it to %s fails: %s", pod.Spec.NodeName, gist(attach)).
			next("Check the roles and access rules of the cluster's credential. Else give the cloud's operator the ID %s.", volume.ID), false
	}
	return pendingFor(untilTimeout, volumeSubject, api.NotAttached, "volume %s is %s, and not yet on the pod's node", volume.ID, volume.Status).
		next(controller), false
}

var tooSmall = regexp.MustCompile(`less than the minimum required size of '(\d{1,6})'`)

// leastSize returns the GiB that Cinder asks for in a refusal, or 0.
func leastSize(failure string) (gib int) {
	if match := tooSmall.FindStringSubmatch(failure); match != nil {
		gib, _ = strconv.Atoi(match[1]) // The pattern admits only a small number.
	}
	return gib
}

func analyzeProvisioning(failure string) *pendingFinding {
	refused := func(gracePeriod time.Duration) *pendingFinding {
		return pendingFor(gracePeriod, volumeSubject, api.NotProvisioned, "the driver reports: %s", gist(failure))
	}
	switch {
	case containsAny(failure, "but got 413"):
		return pendingFor(noGrace, volumeSubject, api.VolumeQuota, "Cinder refuses it: %s", gist(failure)).
			next("The check needs one small volume. Free one, or have the quota raised.")
	// The scheduler may choose a new node before the driver's pod has started on it.
	case containsAny(failure, "CSINode"):
		return refused(5*time.Minute).next("See that the driver's pod runs on that node: kubectl get pods -n %s -o wide", csi.Namespace)
	case leastSize(failure) > 0:
		return refused(noGrace).next("Leave --volume-size out, or give at least %d.", leastSize(failure))
	case containsAny(failure, "Availability zone"):
		return refused(noGrace).next("Cinder lacks that zone. Set csi.zone, or availability in the class, " +
			"to one from `openstack availability zone list --volume`.")
	case containsAny(failure, "Volume type"):
		return refused(noGrace).next("Give the class a type from `openstack volume type list`. That of the default class is csi.defaultVolumeType.")
	case isRefusal(failure):
		return refused(10 * time.Second).next("Check the class's parameters and the roles of the cluster's credential. " +
			"If volumes have a least size here, run `verify-volume --volume-size`.")
	}
	return refused(2 * time.Minute).next("The log of the driver's controller in kube-system has the rest.")
}
