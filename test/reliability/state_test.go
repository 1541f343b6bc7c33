//go:build linux

package reliability

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/gophercloud/gophercloud/v2"

	"github.com/openstack-talos/openstack-talos/hack/lab/seaweed"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/doctor"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/internal/store/bucket"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

const (
	inFolder, urlA, urlB = "", "swift://state/a", "swift://state/b, ü"
	localSecrets         = ".openstack-talos/demo/secrets.yaml.age"
)

var stateKey = must.Value(age.GenerateX25519Identity())

func stateAt(url string) string {
	file := onePlane + fmt.Sprintf("state:\n  ageRecipients: [%s]\n", stateKey.Recipient())
	if url != inFolder {
		file += fmt.Sprintf("  url: %q\n", url)
	}
	return file
}

func withKey(_ context.Context, w *world) error {
	w.Environ["SOPS_AGE_KEY"] = stateKey.String()
	return nil
}

// byState brings no secrets of its own. It breaks the lease, as a killed run may have been on another machine.
func byState() cluster.UpOptions {
	return cluster.UpOptions{Until: cluster.Active, BreakLease: true, Approve: func(*cluster.Plan) error { return nil }}
}

func upByState(ctx context.Context, w *world) error {
	_, err := w.Open(nil).Up(ctx, byState())
	return err
}

// stored returns the names and the content of what the container has.
func (w *world) stored() map[string]string {
	swift := func(context.Context) (*gophercloud.ServiceClient, error) {
		return simulated.LogIn(w, w.CloudsFile, "lab").Swift()
	}
	store, all := must.Get(bucket.Open(w.Context(), "swift://state", bucket.Access{Swift: swift}))(w), map[string]string{}
	for _, object := range must.Get(store.List(w.Context()))(w) {
		all[store.URL(object.Name)] = string(must.Get(io.ReadAll(must.Get(store.Get(w.Context(), object.Name))(w)))(w))
	}
	return all
}

// places returns those that have a state which was not set aside.
func (w *world) places() (urls []string) {
	if w.Exists(localSecrets) {
		urls = append(urls, inFolder)
	}
	for url, text := range w.stored() {
		if !strings.Contains(text, "BEGIN AGE ENCRYPTED FILE") || strings.Contains(text, "secretboxencryptionsecret") {
			w.Errorf("%s is not encrypted", url)
		}
		if prefix, live := strings.CutSuffix(url, "/demo/state.json"); live {
			urls = append(urls, prefix)
		}
	}
	return urls
}

// mustSettleAt runs `up`, and demands the same cluster, with its state in that one place and nothing left to do.
func (w *world) mustSettleAt(url string, whole census) {
	w.Helper()
	w.edit(stateAt(url))
	w.run(upByState)
	if got := w.places(); !slices.Equal(got, []string{url}) {
		w.Errorf("the state is in %q, want %q", got, url)
	}
	if plan := must.Get(w.Open(nil).Plan(w.Context(), byState()))(w); len(plan.Changes) > 0 || w.census()["server"] != whole["server"] {
		w.Errorf("the plan is:\n%s\nand the project holds %v", describe(plan.Changes), w.census())
	}
}

func TestStateSweep(t *testing.T) {
	tier.E2E(t)
	heavy := tier.HeavyCases(t)
	t.Parallel()
	toServers := upTo(cluster.Active)
	settle := func(url string) func(*world, census) {
		return func(w *world, whole census) { w.mustSettleAt(url, whole) }
	}
	inClone := func(url string) func(*world, census) {
		return func(w *world, whole census) { w.elsewhere(stateAt(url)).mustSettleAt(url, whole) }
	}
	move := func(from, to string, ways map[string]func(*world, census)) func(*testing.T) {
		ways["up"], ways["up with the old file"] = settle(to), settle(from)
		return sweep{file: stateAt(from), prepare: []flow{withKey, toServers, editTo(stateAt(to))}, flow: upByState, sample: 3, ways: ways}.test(heavy)
	}
	t.Run("out of the folder", move(inFolder, urlA, map[string]func(*world, census){"up to a third place": settle(urlB)}))
	t.Run("into the folder", move(urlA, inFolder, map[string]func(*world, census){}))
	t.Run("between URLs", move(urlA, urlB, map[string]func(*world, census){"up in a clone": inClone(urlB), "up in an old clone": inClone(urlA)}))
	t.Run("a first up", sweep{
		file: stateAt(urlA), prepare: []flow{withKey}, flow: toServers, sample: 2, ways: map[string]func(*world, census){"up in a clone": inClone(urlA)},
	}.test(heavy))
	t.Run("down", sweep{
		file: stateAt(urlA), prepare: []flow{withKey, toServers}, flow: down, sample: 2,
		ways: map[string]func(*world, census){"down in a clone": func(w *world, _ census) {
			w.elsewhere(stateAt(urlA)).run(downWith(cluster.DownOptions{BreakLease: true}, nil))
			w.mustHold(w.before)
			if len(w.places()) > 0 || len(w.stored()) == 0 {
				w.Errorf("the state is in %q, of %d objects", w.places(), len(w.stored()))
			}
		}},
	}.test(heavy))
}

func TestStateInAnObjectStore(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	w := newWorld(t, "", stateAt(inFolder))
	w.run(withKey, upTo(cluster.Active))
	whole, id := w.census(), w.plan().ID
	// Git has these two until somebody commits their removal.
	committed := map[string]string{localSecrets: w.ReadFile(localSecrets)}
	committed[".openstack-talos/demo/state.json"] = w.ReadFile(".openstack-talos/demo/state.json")
	plans := func(w *world, detail string) {
		t.Helper()
		plan := must.Get(w.Open(nil).Plan(t.Context(), byState()))(t)
		if len(plan.Changes) != 1 || plan.Changes[0].Detail != detail || !plan.Disruptive() || plan.ID != id {
			t.Errorf("want a plan that %s, got:\n%s", detail, describe(plan.Changes))
		}
	}

	w.edit(stateAt(urlA))
	plans(w, "moves the state from the state folder to "+urlA)
	if len(w.stored()) > 0 {
		t.Error("the plan wrote")
	}
	w.mustSettleAt(urlA, whole)

	clone := w.elsewhere(stateAt(urlA))
	if status := must.Get(clone.Open(nil).Status(t.Context()))(t); status.ID != id || clone.Exists(".openstack-talos") {
		t.Errorf("a clone sees the cluster %q, or has written", status.ID)
	}
	refuse := w.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if call.Service == simulator.Swift && strings.Contains(call.Path, "/state/a/") {
			return call.Fail(403, "Access was denied to this resource.")
		}
		return proceed()
	})
	clone.mustRefuse(upByState, "the state cannot be read", urlA, "403")
	clone.mustRefuse(down, "the state cannot be read")
	report, err := must.Get(ops.New(w.Spec(), w.Options(nil)))(t).Doctor(t.Context(), ops.DoctorOptions{Options: doctor.Options{Timeout: time.Second}})
	if err != nil || !strings.Contains(report.String(), "403") {
		t.Errorf("doctor does not go on without the store: %v, %+v", err, report)
	}
	clone.edit(stateAt(urlB))
	clone.mustRefuse(upByState, urlA, "--secrets")
	refuse()
	clone.mustRefuse(down, "no state at "+urlB, "run `up` first")
	plans(clone, "moves the state from "+urlA+" to "+urlB)
	clone.mustSettleAt(urlB, whole)

	old := w.elsewhere(stateAt(inFolder))
	for name, text := range committed {
		old.WriteFile(name, text)
	}
	plans(old, "moves the state from "+urlB+" to the state folder")
	old.mustSettleAt(urlB, whole)

	twin := w.elsewhere("")
	twin.WriteCluster("twin", stateAt(urlB))
	twin.mustRefuse(func(ctx context.Context, w *world) error {
		opts := byState()
		opts.Secrets = urlB + "/demo"
		_, err := w.Open(nil).Up(ctx, opts)
		return err
	}, "these are the secrets of the cluster demo")

	// The other project's Swift is empty, which must not pass for a first run.
	elsewhere := clone.Options(nil)
	elsewhere.Cloud = "lab-admin"
	_, err = must.Get(cluster.New(clone.Spec(), elsewhere))(t).Up(t.Context(), byState())
	w.MustFail(err, "lives in the project")

	var removal cluster.Removal
	clone.run(downWith(cluster.DownOptions{}, &removal))
	w.mustHold(w.before)
	again := byState()
	again.Secrets = removal.SecretsDir
	if plan := must.Get(old.Open(nil).Plan(t.Context(), again))(t); plan.ID != id || len(old.places()) > 0 {
		t.Errorf("%s has the secrets of %q, and the state is in %q", removal.SecretsDir, plan.ID, old.places())
	}
}

func TestStateInS3(t *testing.T) {
	tier.Heavy(t)
	tier.Program(t, seaweed.Program)
	t.Parallel()
	server := must.Get(seaweed.Start(t.Context()))(t)
	t.Cleanup(server.Close)
	const url = "s3://clusters/team"
	w := newWorld(t, "", "")
	w.WriteFile("key", server.SecretAccessKey)
	w.edit(onePlane + fmt.Sprintf("state: {url: %s, ageRecipients: [%s], s3: {endpoint: %q, accessKeyID: %s, secretAccessKey: !file key}}\n",
		url, stateKey.Recipient(), server.Endpoint, server.AccessKeyID))
	w.run(withKey, upTo(cluster.Active))
	w.Must(os.RemoveAll(w.Path(".openstack-talos")))
	w.WriteFile("key", "a-wrong-secret")
	w.mustRefuse(upByState, "the state cannot be read", "state.s3.accessKeyID")

	clone := w.elsewhere(stateAt(urlA))
	clone.mustRefuse(upByState, url, "no key for S3")
	clone.Environ["AWS_ENDPOINT_URL"] = server.Endpoint
	clone.Environ["AWS_ACCESS_KEY_ID"], clone.Environ["AWS_SECRET_ACCESS_KEY"] = server.AccessKeyID, server.SecretAccessKey
	clone.mustSettleAt(urlA, w.census())
}
