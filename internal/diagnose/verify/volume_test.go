package verify

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/csi"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/must"
)

func TestJudgeVolume(t *testing.T) {
	const attached = "SuccessfulAttachVolume=ok"
	unschedulable := corev1.PodStatus{
		Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: "volume node affinity conflict"}},
	}
	for _, test := range []struct {
		status     string
		pod        corev1.PodStatus
		events     []string
		want, says string
	}{
		{"", corev1.PodStatus{}, nil, "NotProvisioned…", "reports no error"},
		{"", unschedulable, nil, "VolumePodNotReady…", "cannot be scheduled"},
		{"", unschedulable, []string{"ExternalProvisioning=waiting"}, "NotProvisioned…", "reports no error"},
		{"", corev1.PodStatus{}, []string{`ProvisioningFailed=but got 400 instead: {"message": "size must be at least 10"}`}, "NotProvisioned…", "--volume-size"},
		{"", corev1.PodStatus{}, []string{"ProvisioningFailed=but got 503"}, "NotProvisioned…", "has the rest"},
		{"available", unschedulable, nil, "VolumePodNotReady…", "set csi.zone"},
		{"creating", corev1.PodStatus{}, []string{"FailedAttachVolume=is creating"}, "NotProvisioned…", "still being created"},
		{"error", corev1.PodStatus{}, nil, "CinderError", "no backend has room"},
		{"available", corev1.PodStatus{}, []string{"FailedAttachVolume=but got 403"}, "NotAttached…", "roles"},
		{"in-use", corev1.PodStatus{}, []string{"FailedAttachVolume=Multi-Attach error"}, "NotAttached…", "not yet on the pod's node"},
		{"in-use", corev1.PodStatus{}, []string{"FailedAttachVolume=is creating", attached, "FailedMount=no device"}, "NotMounted…", "no device"},
		{"in-use", corev1.PodStatus{}, []string{attached}, "VolumePodNotReady…", "CNI"},
	} {
		var events []corev1.Event
		for _, text := range test.events {
			reason, message, _ := strings.Cut(text, "=")
			events = append(events, corev1.Event{InvolvedObject: corev1.ObjectReference{Name: "read"}, Reason: reason, Message: message})
		}
		// What the first pod went through says nothing of the second.
		events = append(events, corev1.Event{InvolvedObject: corev1.ObjectReference{Name: "write"}, Reason: "SuccessfulAttachVolume", Message: "ok"})
		var volume *volumes.Volume
		if test.status != "" {
			volume = &volumes.Volume{Status: test.status}
		}
		fault, _ := analyzeVolume(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "read"}, Status: test.pod}, volume, events)
		checkPending(t, test.want, test.says, fault)
	}
}

// The lab only models a shell, so the pods' two lines are given to a real one here.
func TestThePodsLinesInARealShell(t *testing.T) {
	shell, err := exec.LookPath("sh")
	if err != nil {
		t.Skip("this machine has no sh")
	}
	run := &volumeCheck{nonce: "NONCE234"}
	play := func(step volumePod, volume string) *pendingFinding {
		message := filepath.Join(t.TempDir(), "message")
		cmd := exec.Command(shell, "-c",
			strings.NewReplacer("/data", `"$1"`, corev1.TerminationMessagePathDefault, `"$2"`).Replace(step.script), "sh", volume, message)
		complaint, _ := cmd.CombinedOutput()
		text, _ := os.ReadFile(message)
		return step.ended(&corev1.ContainerStateTerminated{ExitCode: int32(cmd.ProcessState.ExitCode()), Message: string(text) + string(complaint)})
	}
	volume := t.TempDir()
	checkPending(t, "DataLost", "No such file", play(run.reader(), volume))
	checkPending(t, "NotWritable", "fsGroup", play(run.writer(), filepath.Join(volume, "absent")))
	checkPending(t, "", "", play(run.writer(), volume), play(run.reader(), volume))
	run.nonce = "ANOTHER"
	checkPending(t, "DataLost", "NONCE234", play(run.reader(), volume))
}

func TestCinderHasTheLastWord(t *testing.T) {
	ctx := t.Context()
	_, target := simulate(t, "")
	session := must.Value(target.Cloud(t.Context()))
	crashed := corev1.ContainerStatus{
		Name: "cinder-csi-plugin", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}},
		LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: "Authentication failed"}},
	}
	client := fake.NewClientset(
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}},
		&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "other"}, Provisioner: "example.com/disks"},
		&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv"}, Spec: corev1.PersistentVolumeSpec{
			ClaimRef:               &corev1.ObjectReference{Namespace: "run", Name: claimName},
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: csi.Driver, VolumeHandle: "elsewhere"}},
		}})
	run := &volumeCheck{
		run: &run{kube: &kube.Client{Interface: client}, cloud: session}, handles: map[string]string{}, evidence: api.VolumeEvidence{Namespace: "run"},
	}
	checkPending(t, "NoStorageClass", "add a class", must.Value(run.chooseClass(ctx)))
	checkPending(t, "DriverNotReady…", "no node has registered", must.Value(run.findHosts(ctx)))
	must.Value(client.CoreV1().Pods(csi.Namespace).Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "controller"}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: crashed.Name}}},
		Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{crashed}},
	}, metav1.CreateOptions{}))
	checkPending(t, "DriverNotReady…", "Authentication failed", must.Value(run.findHosts(ctx)))

	checkPending(t, "NotInCinder…", "--os-cloud", must.Value(run.advance(ctx, run.writer())))
	checkPending(t, "VolumeNotRemoved…", "PersistentVolume pv is still there", must.Value(run.probeRemains(ctx, "x", "run")))
	leaked := must.Value(volumes.Create(ctx, session.Volume, volumes.CreateOpts{Size: 1, Metadata: map[string]string{namespaceKey: "leaky"}}, nil).Extract())
	checkPending(t, "VolumeNotRemoved…", "openstack volume delete "+leaked.ID, must.Value(run.probeRemains(ctx, "x", "leaky")))
	checkPending(t, "", "", must.Value(run.probeRemains(ctx, "x", "clean")))
}
