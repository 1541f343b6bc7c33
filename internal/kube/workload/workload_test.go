package workload

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/kube"
)

func decode[T any](t *testing.T, documents ...string) *T {
	t.Helper()
	object := new(T)
	for _, document := range documents {
		if err := yaml.UnmarshalStrict([]byte(document), object); err != nil {
			t.Fatal(err)
		}
	}
	return object
}

const (
	base = `{metadata: {name: w, uid: u, generation: 2}, status: {observedGeneration: 2},
  spec: {selector: {matchLabels: {app: w}}, template: {spec: {containers: [{image: new}]}}}}`
	ready   = `{conditions: [{type: Ready, status: "True"}]}`
	absent  = `{containerStatuses: [{image: new, state: {waiting: {reason: ErrImagePull, message: "new: not found"}}}]}`
	crashed = `{containerStatuses: [{restartCount: 2, state: {waiting: {reason: CrashLoopBackOff, message: back-off}},
  lastState: {terminated: {exitCode: 1, message: "starting\nError: no login\nUsage:"}}}]}`
)

// podOn returns a pod of the workload w. A higher revision is a younger one.
func podOn(t *testing.T, node string, revision int, status string) *corev1.Pod {
	t.Helper()
	pod := decode[corev1.Pod](t, "status: "+status)
	pod.Name = node
	pod.Spec.NodeName = node
	pod.CreationTimestamp = metav1.Unix(int64(revision), 0)
	pod.Labels = map[string]string{"app": "w", appsv1.ControllerRevisionHashLabelKey: strings.Repeat("r", revision)}
	return pod
}

func lostNode(t *testing.T) *corev1.Node {
	t.Helper()
	return decode[corev1.Node](t, "{metadata: {name: lost}, status: {conditions: [{type: Ready, status: Unknown}]}}")
}

func TestDiagnose(t *testing.T) {
	waiting := func(fields string) string {
		return "{containerStatuses: [{image: i, state: {waiting: {" + fields + "}}}]}"
	}
	for _, test := range []struct {
		status, want string
		terminal     bool
	}{
		{ready, "", false},
		{waiting("reason: ContainerCreating"), "", false},
		{"{containerStatuses: [{state: {running: {}}, lastState: {terminated: {exitCode: 1}}}]}", "", false},
		{"{initContainerStatuses: [{state: {terminated: {exitCode: 0}}}]}", "", false},
		{`{conditions: [{type: PodScheduled, status: "False", message: no room}]}`, "cannot be scheduled: no room", false},
		{`{conditions: [{type: PodScheduled, status: "False", reason: SchedulingGated}]}`, "", false},
		{waiting("reason: ErrImageNeverPull"), "cannot pull i: ErrImageNeverPull", false},
		{waiting("reason: InvalidImageName"), "cannot pull i: InvalidImageName", true},
		{waiting("reason: ImagePullBackOff, message: timeout"), "cannot pull i: timeout", false},
		{absent, "cannot pull new: new: not found", true},
		{waiting("reason: CreateContainerConfigError, message: no Secret"), "cannot start: no Secret", false},
		{waiting("reason: CreateContainerConfigError, message: 'services have not yet been read at least once, cannot construct envvars'"), "", false},
		{waiting("reason: CrashLoopBackOff, message: back-off"), "keeps crashing (exit code 0): back-off", false},
		{crashed, "keeps crashing (exit code 1): back-off", false},
	} {
		got, terminal := "", false
		if fault := Diagnose(podOn(t, "a", 1, test.status)); fault != nil {
			got, terminal = fault.Problem(), fault.Terminal
		}
		if got != test.want || terminal != test.terminal {
			t.Errorf("%s: got %q, terminal %t", test.status, got, terminal)
		}
	}
}

func TestRollout(t *testing.T) {
	set := func(fields string) runtime.Object { return decode[appsv1.DaemonSet](t, base, fields) }
	deployment := func(fields string) runtime.Object { return decode[appsv1.Deployment](t, base, fields) }
	stateful := func(fields string) runtime.Object { return decode[appsv1.StatefulSet](t, base, fields) }
	const (
		complete  = "status: {desiredNumberScheduled: 2, currentNumberScheduled: 2, updatedNumberScheduled: 2, numberReady: 2, numberAvailable: 2}"
		half      = "status: {desiredNumberScheduled: 2, updatedNumberScheduled: 2, numberAvailable: 1}"
		outdated  = "status: {desiredNumberScheduled: 2, numberAvailable: 2}"
		available = `conditions: [{type: Available, status: "True"}]`
	)
	scaled := func(age time.Duration) *corev1.Node {
		node := decode[corev1.Node](t, "metadata: {name: s, labels: {karpenter.sh/nodepool: w}}")
		node.CreationTimestamp = metav1.NewTime(time.Now().Add(-age))
		return node
	}
	unscheduled := decode[corev1.Pod](t, `{metadata: {name: p, labels: {app: w}}, spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
  {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [s]}]}]}}}}}`)
	refused := decode[corev1.Event](t, "{involvedObject: {name: w-1a2b}, reason: FailedCreate, message: over quota}")
	for name, test := range map[string]struct {
		objects  []runtime.Object
		want     string
		terminal bool
	}{
		"complete":     {[]runtime.Object{set(complete)}, "", false},
		"not observed": {[]runtime.Object{set("metadata: {generation: 3}")}, "DaemonSet w is not taken up yet", false},
		"old pods":     {[]runtime.Object{set(outdated)}, "DaemonSet w has 0 of 2 pods ready", false},
		"OnDelete":     {[]runtime.Object{set("spec: {updateStrategy: {type: OnDelete}}\n" + outdated)}, "", false},
		"a lost node":  {[]runtime.Object{set(half), podOn(t, "lost", 1, "{}"), lostNode(t)}, "", false},
		"a slow node":  {[]runtime.Object{set(half), podOn(t, "a", 1, "{}"), lostNode(t)}, "DaemonSet w has 1 of 2 pods ready", false},
		"no image": {
			[]runtime.Object{set(half), podOn(t, "a", 1, absent)}, "DaemonSet w has 1 of 2 pods ready: pod a cannot pull new: new: not found", true,
		},
		"a scaled node that starts":      {[]runtime.Object{set(half), podOn(t, "s", 1, "{}"), scaled(0)}, "", false},
		"one whose pod is not on it yet": {[]runtime.Object{set(half), unscheduled, scaled(0)}, "", false},
		"one that is stuck":              {[]runtime.Object{set(half), podOn(t, "s", 1, "{}"), scaled(time.Hour)}, "DaemonSet w has 1 of 2 pods ready", false},
		"a deleted Node":                 {[]runtime.Object{set(half), podOn(t, "gone", 1, "{hostIP: 10.0.0.9}"), podOn(t, "a", 1, ready)}, "", false},
		"one that is no longer counted": {
			[]runtime.Object{set(half), podOn(t, "gone", 1, "{hostIP: 10.0.0.9}"), podOn(t, "a", 1, ready), podOn(t, "b", 1, "{}")},
			"DaemonSet w has 1 of 2 pods ready", false,
		},
		"a young one hides no other": {
			[]runtime.Object{set(half), podOn(t, "s", 1, ready), podOn(t, "a", 1, "{}"), scaled(0)}, "DaemonSet w has 1 of 2 pods ready", false,
		},
		"a corrected image": {
			[]runtime.Object{set(half), podOn(t, "a", 1, strings.ReplaceAll(absent, "new", "old"))},
			"DaemonSet w has 1 of 2 pods ready: pod a cannot pull old: old: not found", false,
		},
		"paused":  {[]runtime.Object{deployment("spec: {paused: true}")}, "", false},
		"refused": {[]runtime.Object{deployment("{}"), refused}, "Deployment w has 0 of 1 pods ready: its pods are refused: over quota", false},
		"served":  {[]runtime.Object{deployment("status: {replicas: 1, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1, " + available + "}")}, "", false},
		"an old pod is left": {
			[]runtime.Object{deployment("status: {replicas: 2, updatedReplicas: 1, readyReplicas: 2, availableReplicas: 2, " + available + "}")},
			"Deployment w is not rolled out: Pending termination: 1", false,
		},
		"a partition": {
			[]runtime.Object{stateful("{spec: {updateStrategy: {rollingUpdate: {partition: 1}}}, status: {replicas: 1, readyReplicas: 1, availableReplicas: 1}}")},
			"", false,
		},
		"scaled down, with a pod that stays": {
			[]runtime.Object{stateful("status: {replicas: 2, updatedReplicas: 2, readyReplicas: 1, availableReplicas: 1}")}, "", false,
		},
		"OnDelete, and down": {[]runtime.Object{stateful("spec: {updateStrategy: {type: OnDelete}}")}, "StatefulSet w has 0 of 1 pods ready", false},
	} {
		client := &kube.Client{Interface: fake.NewSimpleClientset(test.objects...)}
		got, err := Rollout(t.Context(), client, viewOf(test.objects[0]).Kind, "", "w")
		if err != nil || got.Pending != test.want || (got.Err() != nil) != test.terminal {
			t.Errorf("%s: got %q, terminal: %v, error: %v", name, got.Pending, got.Err(), err)
		}
	}
}

func TestRunningPicksTheWorkloadsOwnLatestPods(t *testing.T) {
	withImage := func(pod *corev1.Pod, image string) *corev1.Pod {
		pod.Spec.Containers = []corev1.Container{{Image: image}}
		return pod
	}
	foreign := podOn(t, "b", 2, crashed)
	foreign.OwnerReferences = []metav1.OwnerReference{{UID: "other", Controller: new(true)}}
	set := decode[appsv1.DaemonSet](t, base, "status: {desiredNumberScheduled: 1, updatedNumberScheduled: 1}")
	for name, objects := range map[string][]runtime.Object{
		"another controller's pod": {set, podOn(t, "a", 1, ready), foreign},
		"rolled back":              {set, withImage(podOn(t, "a", 1, ready), "new"), withImage(podOn(t, "b", 2, crashed), "bad")},
		"paused":                   {decode[appsv1.Deployment](t, base, "{spec: {paused: true}, status: {replicas: 1}}"), podOn(t, "a", 1, ready)},
	} {
		client := &kube.Client{Interface: fake.NewSimpleClientset(objects...)}
		got, err := viewOf(objects[0]).Running(t.Context(), client, nil, Check{Explain: Explain})
		if err != nil || got.Pending != "" {
			t.Errorf("%s: got %q, error: %v", name, got.Pending, err)
		}
	}
}

func TestRunning(t *testing.T) {
	w := viewOf(decode[appsv1.DaemonSet](t, base, "status: {desiredNumberScheduled: 2, updatedNumberScheduled: 2}"))
	first := podOn(t, "a", 2, ready)
	const half = "DaemonSet w has 1 of 2 pods ready"
	for name, test := range map[string]struct {
		second *corev1.Pod
		check  Check
		want   string
		left   int
	}{
		"ready":          {podOn(t, "b", 2, ready), Check{}, "", 2},
		"lost":           {podOn(t, "lost", 2, crashed), Check{}, "", 2},
		"old and ready":  {podOn(t, "b", 1, ready), Check{}, half, 2},
		"old and broken": {podOn(t, "b", 1, crashed), Check{}, half, 2},
		"not serving":    {podOn(t, "b", 2, ready), Check{Serves: func(pod *corev1.Pod) bool { return pod.Name == "a" }}, half, 2},
		"crashed":        {podOn(t, "b", 2, crashed), Check{}, "pod b keeps crashing (exit code 1): no login", 2},
		"restarted":      {podOn(t, "b", 2, crashed), Check{RestartCrashed: true}, half, 1},
	} {
		client := &kube.Client{Interface: fake.NewSimpleClientset(first, test.second)}
		test.check.Explain = Explain
		got, err := w.Running(t.Context(), client, []corev1.Node{*lostNode(t)}, test.check)
		left, _ := w.Pods(t.Context(), client)
		if err != nil || got.Pending != test.want || (got.Err() != nil) != (name == "crashed") || len(left) != test.left {
			t.Errorf("%s: got %q and %d pods, terminal: %v, error: %v", name, got.Pending, len(left), got.Err(), err)
		}
	}
}

func TestWait(t *testing.T) {
	for _, test := range []struct {
		grace    time.Duration
		terminal bool
		after    time.Duration
		want     string
	}{
		{time.Minute, true, 0, "it does not run: [hidden] is wrong"},
		{time.Minute, false, time.Minute, "it does not run: [hidden] is wrong"},
		{0, false, Timeout, "waiting for it to run: [hidden] is wrong"},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			fault := &Fault{Cause: NoPods, Message: "hunter2 is wrong", Terminal: test.terminal}
			poll := func(context.Context) (Progress, error) { return Progress{Pending: fault.String(), Fault: fault}, nil }
			err := Wait{Subject: "it", Grace: test.grace, Secrets: []string{"hunter2"}}.For(t.Context(), progress.Reporter(nil).Task("", ""), poll)
			if err == nil || !strings.Contains(err.Error(), test.want) || time.Since(start).Truncate(time.Minute) != test.after {
				t.Errorf("%+v: got %v after %s", test, err, time.Since(start))
			}
		})
	}
}
