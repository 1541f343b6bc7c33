//go:build linux

package reliability

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/hack/lab/labtest"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/testsecrets"
)

const (
	threePlanes = "controlPlane: {count: 3, flavor: m1.medium}\nworkers: [{name: general, count: 1, flavor: m1.medium, disk: 20}]\n"
	onePlane    = "controlPlane: {count: 1, flavor: m1.medium, disk: 20}\n"

	// runLimit only turns a run that hangs into a failure with its cause.
	runLimit = 5 * time.Minute
)

func TestMain(m *testing.M) {
	// Killed runs leave files there.
	scratch, err := os.MkdirTemp("", "kill")
	if err := errors.Join(err, os.Setenv("TMPDIR", scratch)); err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	m.Run()
}

// world is one cluster.yaml in a lab.
type world struct {
	testenv.Env
	name string
	// before is what the project held before the first run.
	before simulator.Inventory
	// process is the last built plugin that a flow started.
	process *atomic.Pointer[os.Process]
}

func newWorld(t *testing.T, shape, file string) *world {
	l := labtest.Start(t, lab.Options{Shape: shape, NoKubernetes: true})
	return inLab(t, l, "demo", file)
}

func inLab(t *testing.T, l *lab.Lab, name, file string) *world {
	w := &world{Env: testenv.On(t, l), name: name, process: new(atomic.Pointer[os.Process])}
	w.WriteSecrets(testsecrets.New())
	w.edit(file)
	if l.Simulator != nil {
		w.list("security-groups") // Neutron makes the default group at the first look.
		w.before = w.inventory()
	}
	return w
}

// mustRefuse is MustFail for a run that must leave the project alone.
func (w *world) mustRefuse(run flow, words ...string) {
	w.Helper()
	before := w.inventory()
	err := run(w.Context(), w)
	w.MustFail(err, words...)
	if !cluster.NothingChanged(err) {
		w.Errorf("the run does not say that nothing was changed: %v", err)
	}
	w.mustHold(before)
}

func (w *world) edit(file string) { w.WriteCluster(w.name, file) }

// elsewhere is the same user on another machine, who has only this cluster.yaml.
func (w *world) elsewhere(file string) *world {
	other := *w
	other.Env = w.Elsewhere()
	other.edit(file)
	return &other
}

// flow is one or more runs of the product.
type flow func(context.Context, *world) error

func (w *world) run(flows ...flow) {
	w.Helper()
	for _, f := range flows {
		w.Must(f(w.Context(), w))
	}
}

func (w *world) upOptions(until cluster.Stage) cluster.UpOptions {
	return cluster.UpOptions{Until: until, Secrets: w.Path("secrets.yaml"), Approve: func(*cluster.Plan) error { return nil }}
}

func upTo(stage cluster.Stage) flow {
	return func(ctx context.Context, w *world) error {
		ctx, cancel := context.WithTimeout(ctx, runLimit)
		defer cancel()
		_, err := w.Open(nil).Up(ctx, w.upOptions(stage))
		return err
	}
}

// up goes as far as a lab without Kubernetes lets it: until etcd runs.
func up(ctx context.Context, w *world) error {
	if err := upTo(cluster.Active)(ctx, w); err != nil || w.bootstrapped() {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, runLimit)
	defer cancel()
	ctx, enough := context.WithCancelCause(ctx)
	defer enough(nil)
	running := errors.New("etcd runs")
	_, err := w.Open(func(event cluster.Event) {
		if event.Task == "etcd" && event.Kind == "done" {
			enough(running)
		}
	}).Up(ctx, w.upOptions(cluster.Provisioned))
	if errors.Is(context.Cause(ctx), running) {
		return nil
	}
	return err
}

func downWith(opts cluster.DownOptions, removal *cluster.Removal) flow {
	return func(ctx context.Context, w *world) error {
		ctx, cancel := context.WithTimeout(ctx, runLimit)
		defer cancel()
		done, err := w.Open(nil).Down(ctx, opts)
		if err == nil && removal != nil {
			*removal = *done
		}
		return err
	}
}

func down(ctx context.Context, w *world) error { return downWith(cluster.DownOptions{}, nil)(ctx, w) }

func (w *world) plan() *cluster.Plan {
	w.Helper()
	plan, err := w.Open(nil).Plan(w.Context(), w.upOptions(cluster.Active))
	w.Must(err)
	return plan
}

// inventory leaves out finished images, which serve other clusters and stay.
// Of a real cloud it has only what the API lists.
func (w *world) inventory() simulator.Inventory {
	if w.Simulator == nil {
		lines, err := w.Cloud("lab").Inventory(w.Context())
		w.Must(err)
		return xslices.Map(lines, func(line string) simulator.Item { return simulator.Item{Name: line} })
	}
	return slices.DeleteFunc(w.Simulator.Inventory(), func(item simulator.Item) bool {
		return item.Kind == "image" && strings.Contains(item.Detail, "checked")
	})
}

func (w *world) bootstrapped() bool {
	return slices.ContainsFunc(w.inventory().Only("security_group"), func(item simulator.Item) bool {
		return item.Name == w.name+"-node" && strings.Contains(item.Detail, "bootstrap-done")
	})
}

func (w *world) mustHold(want simulator.Inventory) {
	w.Helper()
	got := w.inventory()
	for _, item := range got {
		if !slices.Contains(want, item) {
			w.Errorf("left behind or changed: %+v", item)
		}
	}
	for _, item := range want {
		if !slices.Contains(got, item) {
			w.Errorf("lost or changed: %+v", item)
		}
	}
}

// census counts the project's resources by kind, as names and IDs differ from run to run.
type census map[string]int

func (w *world) census() census {
	counts := census{}
	for _, item := range w.Simulator.Inventory() {
		counts[item.Kind]++
	}
	return counts
}

// mustBeUp demands the cluster of an undisturbed run, and no more.
func (w *world) mustBeUp(want census, etcdClusters int) {
	w.Helper()
	if got := w.census(); !maps.Equal(got, want) {
		w.Errorf("the project holds %v, want %v:\n%s", got, want, w.inventory().Without("security_group_rule"))
	}
	if changes := w.plan().Changes; len(changes) > 0 {
		w.Errorf("the plan is not empty: %+v", changes)
	}
	if got := w.EtcdClusters(w.name); got != etcdClusters || !w.bootstrapped() {
		w.Errorf("%d etcd clusters were started, want %d; recorded: %t", got, etcdClusters, w.bootstrapped())
	}
}

// find returns the first resource of that kind whose name or fields hold text.
func (w *world) find(kind, text string) resource {
	w.Helper()
	item := w.Find(w.inventory(), kind, text)
	found := resource{"id": item.ID, "name": item.Name}
	w.Must(json.Unmarshal([]byte(item.Detail), &found))
	return found
}

type resource map[string]any

func (r resource) text(key string) string { return fmt.Sprint(r[key]) }

func (r resource) id() string { return r.text("id") }

// hand is someone at the OpenStack CLI.
type hand struct {
	*world
	*cloudview.Client
}

func (w *world) as(cloud string) hand { return hand{w, w.Cloud(cloud)} }

func (w *world) list(path string) { w.as("lab").do("GET", path, "") }

func (h hand) serviceOf(path string) *gophercloud.ServiceClient {
	first, _, _ := strings.Cut(path, "/")
	return cmp.Or(map[string]*gophercloud.ServiceClient{
		"servers": h.Compute, "os-server-groups": h.Compute, "volumes": h.Volume,
		"lbaas": h.LoadBalancer, "projects": h.Identity, "users": h.Identity, "images": h.Image,
	}[first], h.Network)
}

// do sends JSON to the service that the path belongs to, waits until the cloud has
// carried the call out, and returns the resource in the reply.
func (h hand) do(method, path, body string, args ...any) resource {
	h.Helper()
	service := h.serviceOf(path)
	opts := &gophercloud.RequestOpts{OkCodes: []int{200, 201, 202, 204}, KeepResponseBody: true}
	if body != "" {
		opts.JSONBody = json.RawMessage(fmt.Sprintf(body, args...))
	}
	response, err := service.Request(context.WithoutCancel(h.Context()), method, service.ServiceURL(path), opts)
	h.Must(err)
	defer response.Body.Close()
	var reply map[string]any
	_ = json.NewDecoder(response.Body).Decode(&reply) // Many replies are empty.
	if h.Simulator != nil {
		h.settle()
	}
	for _, value := range reply {
		if made, ok := value.(map[string]any); ok {
			return made
		}
	}
	return nil
}

// settle waits until the simulator has no work under way.
func (w *world) settle() {
	w.Helper()
	w.until("the cloud to settle", func() bool {
		return !slices.ContainsFunc(w.inventory(), func(item simulator.Item) bool {
			return slices.ContainsFunc([]string{
				`"PENDING_`, `"BUILD"`, `task_state":"`, `"creating"`, `"deleting"`,
			}, func(busy string) bool { return strings.Contains(item.Detail, busy) })
		})
	})
}

func (w *world) until(what string, done func() bool) {
	w.Helper()
	for deadline := time.Now().Add(runLimit); !done(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.Fatalf("gave up waiting for %s", what)
		}
	}
}

// tally adds up counts from parallel cases, which `make test-sweep` prints.
type tally struct {
	sync.Mutex
	counts map[string]int
}

func newTally(t *testing.T) *tally {
	sum := &tally{counts: map[string]int{}}
	t.Cleanup(func() { t.Log(sum.counts) })
	return sum
}

func (t *tally) add(what string, n int) {
	t.Lock()
	defer t.Unlock()
	t.counts[what] += n
}
