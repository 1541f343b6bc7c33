package heal

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

const after = 5 * time.Minute

// A world is a cluster with the control plane cp, the fixed workers a, b and c, and the scaled worker s. Two may be sick.
type world struct {
	observed
	details
	memory
}

func newWorld() *world {
	w := &world{memory: memory{attempts: map[string]attempt{}}}
	w.now, w.nodes = time.Unix(1e9, 0), map[string]*corev1.Node{}
	w.settings = &controllerconfig.Settings{
		Owner:  owner.ID{Name: "demo"},
		Pools:  map[string]controllerconfig.Size{"w": {Count: 3}},
		Repair: spec.Repair{Enabled: true, After: "5m", MaxUnhealthy: 34},
	}
	for _, name := range []string{"cp", "a", "b", "c"} {
		w.add(name)
	}
	w.server("cp").Metadata["openstack-talos.pool"] = spec.ControlPlanePool
	w.nodes["cp"].Labels = map[string]string{kube.ControlPlaneLabel: ""}
	w.addScaled("s")
	return w
}

func (w *world) add(name string) {
	w.servers = append(w.servers, infra.Server{ID: "id-" + name, Name: name, Status: "ACTIVE", Metadata: map[string]string{"openstack-talos.pool": "w"}})
	w.nodes[name] = &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.NewTime(w.now.Add(-time.Hour)), Annotations: map[string]string{}},
		Spec:       corev1.NodeSpec{ProviderID: "openstack:///id-" + name},
	}
	w.setReady(corev1.ConditionTrue, name)
}

func (w *world) addScaled(name string) {
	w.add(name)
	w.server(name).Metadata["openstack-talos.claim"] = "claim-" + name
}

func (w *world) server(name string) *infra.Server {
	return pick.First(w.servers, func(s infra.Server) bool { return s.Name == name })
}

func (w *world) setReady(status corev1.ConditionStatus, names ...string) {
	for _, name := range names {
		w.nodes[name].Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status, LastTransitionTime: metav1.NewTime(w.now)}}
	}
}

func (w *world) hang(names ...string) { w.setReady(corev1.ConditionUnknown, names...) }

// starting leaves a Node as its kubelet has registered it.
func (w *world) starting(name string) {
	w.setReady(corev1.ConditionFalse, name)
	w.nodes[name].CreationTimestamp = metav1.NewTime(w.now)
}

// vanish deletes a fixed worker's server and Node.
func (w *world) vanish(name string) {
	w.servers = slices.DeleteFunc(w.servers, func(s infra.Server) bool { return s.Name == name })
	w.vacancies = append(w.vacancies, infra.Vacancy{Pool: "w", Name: name, PortID: "port-" + name})
	delete(w.nodes, name)
}

// look lets time pass, and returns the decision with its summary.
func (w *world) look(later time.Duration) (decision, string) {
	w.now = w.now.Add(later)
	d := decide(&w.observed, w.memory)
	w.clocks = d.clocks
	d.holdBack(w.details)
	var parts []string
	for _, n := range d.due {
		parts = append(parts, fmt.Sprint(n.name, " ", n.symptom))
	}
	for _, n := range d.held {
		parts = append(parts, n.name+" held "+n.reason)
	}
	return d, strings.Join(parts, ", ")
}

func (w *world) expect(t *testing.T, later time.Duration, want string) decision {
	t.Helper()
	d, got := w.look(later)
	if got != want {
		t.Fatalf("%s later: got %q, want %q", later, got, want)
	}
	return d
}

// hungWith hangs a, and then changes its server.
func hungWith(change func(*infra.Server)) func(*world) {
	return func(w *world) {
		w.hang("a")
		change(w.server("a"))
	}
}

func TestDecide(t *testing.T) {
	status := func(status string) func(*world) { return hungWith(func(s *infra.Server) { s.Status = status }) }
	noTemplate := map[string]successor{"w": {err: errors.New("no template")}}
	// Each case has the decision at the first look, and after repair.after.
	for name, c := range map[string]struct {
		change      func(*world)
		first, then string
	}{
		"all is well":               {func(*world) {}, "", ""},
		"a fixed worker hangs":      {func(w *world) { w.hang("a") }, "", "a NotReady"},
		"a scaled worker hangs":     {func(w *world) { w.hang("s") }, "", "s NotReady"},
		"a kubelet says not Ready":  {func(w *world) { w.setReady(corev1.ConditionFalse, "a") }, "", "a NotReady"},
		"a new Node is not Ready":   {func(w *world) { w.starting("a") }, "", ""},
		"ERROR":                     {status("ERROR"), "a ServerError", "a ServerError"},
		"ERROR, and the guest runs": {func(w *world) { w.server("a").Status = "ERROR" }, "", "a ServerError"},
		"a deletion is stuck":       {hungWith(func(s *infra.Server) { s.TaskState = "deleting" }), "", "a NotReady"},
		"a server is gone":          {func(w *world) { w.vanish("a") }, "a Vacant", "a Vacant"},
		"its Node is left":          {func(w *world) { w.gone = []string{"x"} }, "x ServerGone", "x ServerGone"},
		"a port beyond the count":   {func(w *world) { w.vacancies = []infra.Vacancy{{Pool: "w", Name: "x"}} }, "", ""},
		"a port of no pool":         {func(w *world) { w.vacancies = []infra.Vacancy{{Pool: "old", Name: "x"}} }, "", ""},
		"two ports for one gap": {func(w *world) {
			w.vanish("a")
			w.vacancies = append(w.vacancies, infra.Vacancy{Pool: "w", Name: "x"})
		}, "a Vacant", "a Vacant"},
		"Karpenter deletes a node": {func(w *world) {
			w.hang("s")
			w.nodes["s"].DeletionTimestamp, w.server("s").TaskState = new(metav1.Now()), "deleting"
		}, "", ""},

		"shut off":     {status("SHUTOFF"), "", "a held ServerOff"},
		"shelved":      {status("SHELVED_OFFLOADED"), "", "a held ServerOff"},
		"paused":       {status("PAUSED"), "", "a held ServerOff"},
		"rescued":      {status("RESCUE"), "", "a held ServerOff"},
		"migrating":    {status("MIGRATING"), "", "a held ServerBusy"},
		"a cell down":  {status("UNKNOWN"), "", "a held ServerBusy"},
		"powering off": {hungWith(func(s *infra.Server) { s.TaskState = "powering-off" }), "", "a held ServerBusy"},
		"locked":       {hungWith(func(s *infra.Server) { s.Locked = true }), "", "a held ServerLocked"},
		"adopted":      {hungWith(func(s *infra.Server) { s.Metadata["openstack-talos.adopted"] = "the mark" }), "", "a held Adopted"},
		"leaving":      {hungWith(func(s *infra.Server) { s.Metadata["openstack-talos.leaving"] = "true" }), "", "a held Changing"},
		"a volume that Nova would delete": {
			hungWith(func(s *infra.Server) { s.Volumes = []infra.AttachedVolume{{ID: "v", DeleteOnTermination: true}} }), "", "a held LocalData",
		},
		"a local volume": {func(w *world) {
			w.hang("a", "s")
			w.volumes.Local = map[string][]string{"s": {"pv"}}
		}, "", "a NotReady, s held LocalData"},
		"local data that is already lost": {func(w *world) {
			w.vanish("a")
			w.volumes.Local = map[string][]string{"a": {"pv"}}
		}, "a Vacant", "a Vacant"},
		"annotations": {func(w *world) {
			w.hang("a", "b")
			w.nodes["a"].Annotations[keys.NoRepair], w.nodes["b"].Annotations[keys.Changing] = "", "cordoned"
		}, "", "a held OptedOut, b held Changing"},
		"no successor": {func(w *world) {
			w.hang("a", "s")
			w.successors = noTemplate
		}, "", "s NotReady, a held NoSuccessor"},

		"as many as may be": {func(w *world) { w.hang("a", "b") }, "", "a NotReady, b NotReady"},
		"one more": {
			func(w *world) { w.hang("a", "b", "s") }, "", "a held TooManyUnhealthy, b held TooManyUnhealthy, s held TooManyUnhealthy",
		},
		"those that are not due count": {func(w *world) {
			w.vanish("a")
			w.hang("b")
			w.starting("c")
		}, "a held TooManyUnhealthy", "b held TooManyUnhealthy, a held TooManyUnhealthy"},
		"new scaled nodes do not": {func(w *world) {
			w.hang("a")
			for _, name := range []string{"t", "u", "v", "x"} {
				w.addScaled(name)
				w.starting(name)
			}
		}, "", "a NotReady"},
		"the control plane is down": {func(w *world) { w.hang("cp", "a") }, "", "cp held ControlPlane, a held ControlPlaneDown"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			c.change(w)
			w.expect(t, 0, c.first)
			w.expect(t, after-time.Second, c.first)
			w.expect(t, time.Second, c.then)
		})
	}
}

func TestTheWaitStartsAnew(t *testing.T) {
	for name, c := range map[string]struct{ begin, end func(*world) }{
		"after a start":   {func(w *world) { w.server("a").Status = "SHUTOFF" }, func(w *world) { w.server("a").Status = "ACTIVE" }},
		"after an outage": {func(w *world) { w.hang("b", "c") }, func(w *world) { w.setReady(corev1.ConditionTrue, "b", "c") }},
		"after it was Ready": {
			func(w *world) { w.setReady(corev1.ConditionTrue, "a") }, func(w *world) { w.hang("a") },
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			w.hang("a")
			w.look(0)
			c.begin(w)
			w.look(time.Minute)
			c.end(w)
			if d := w.expect(t, time.Hour, ""); d.next != after {
				t.Errorf("the next look is in %s", d.next)
			}
			w.expect(t, after, "a NotReady")
		})
	}
}

func TestTheWaitOutlastsOnlyAShortGapBetweenLooks(t *testing.T) {
	for gap, want := range map[time.Duration]string{longestGap: "a NotReady", longestGap + time.Second: ""} {
		w := newWorld()
		w.hang("a")
		for _, later := range []time.Duration{0, after - longestGap} {
			w.advance(w.now.Add(later))
			w.expect(t, later, "")
		}
		w.advance(w.now.Add(gap))
		w.expect(t, gap, want)
	}
}

func TestASuccessorThatNeverJoinsIsRetriedEverLater(t *testing.T) {
	w := newWorld()
	w.vanish("a")
	due := w.expect(t, 0, "a Vacant").due[0]
	for _, pause := range []time.Duration{15 * time.Second, 30 * time.Second, time.Minute} {
		w.record(due, w.now, nil)
		w.add("a")
		w.vacancies = nil
		delete(w.nodes, "a")
		w.expect(t, 0, "")
		w.expect(t, 19*time.Minute, "")
		w.record(w.expect(t, time.Minute, "a NotJoined").due[0], w.now, nil)
		w.vanish("a")
		w.expect(t, 0, "a held Retrying")
		w.expect(t, pause-time.Second, "a held Retrying")
		due = w.expect(t, time.Second, "a Vacant").due[0]
	}
	if pause := (attempt{count: 100}).pause(); pause != longestPause {
		t.Errorf("the hundredth pause is %s", pause)
	}
}

func TestAFailedStepIsNotRepeatedAtOnce(t *testing.T) {
	w := newWorld()
	w.vanish("a")
	w.record(w.expect(t, 0, "a Vacant").due[0], w.now, errors.New("No valid host"))
	if held := w.expect(t, time.Minute, "a held Retrying").held[0]; !strings.Contains(held.message, "No valid host") {
		t.Errorf("the report says %q", held.message)
	}
	w.expect(t, firstPause, "a Vacant")
}

func TestADuplicateServerDoesNotTakeTheNodeWithIt(t *testing.T) {
	w := newWorld()
	w.servers = append(w.servers, infra.Server{ID: "copy", Name: "a", Status: "ERROR", Metadata: w.server("a").Metadata})
	if due := w.expect(t, 0, "a ServerError").due[0]; due.id != "copy" || due.object != nil {
		t.Errorf("got %+v", due)
	}
}

func TestServerless(t *testing.T) {
	const id = "0b9e6a52-6f0c-4a3e-9c57-3f6f3c1d2e4b"
	w := newWorld()
	for _, name := range []string{"demo-w-runs", "demo-w-gone", "demo-w-going", "demo-w-new", "other-w-gone", "demo-edge", "demo-edge-1"} {
		w.add(name)
	}
	w.servers = slices.DeleteFunc(w.servers, func(s infra.Server) bool { return s.Name != "demo-w-runs" })
	w.nodes["demo-w-going"].DeletionTimestamp, w.nodes["demo-w-new"].Spec.ProviderID = new(metav1.Now()), ""
	attached := func(node, nodeID string, deleted *metav1.Time) storagev1.VolumeAttachment {
		return storagev1.VolumeAttachment{
			ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{nodeIDAnnotation: nodeID}, DeletionTimestamp: deleted},
			Spec:       storagev1.VolumeAttachmentSpec{NodeName: node},
		}
	}
	got := w.serverless([]storagev1.VolumeAttachment{
		attached("demo-w-runs", id, nil), attached("demo-w-new", id, nil), attached("demo-w-released", id, new(metav1.Now())),
		attached("demo-w-cinder", id, nil), attached("demo-w-cinder", "ceph", nil), attached("demo-w-ceph", "ceph", nil),
	})
	if diff := cmp.Diff(map[string]string{"demo-w-gone": "id-demo-w-gone", "demo-w-cinder": id, "demo-w-ceph": ""}, got); diff != "" {
		t.Error(diff)
	}
}
