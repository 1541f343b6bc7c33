//go:build linux

package reliability

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/hack/lab/labtest"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

const upCommand = "up --no-verify --secrets secrets.yaml"

// plugin is the folder of the built kubectl plugin.
type plugin string

// command gets SIGKILL when ctx ends.
func (p plugin) command(ctx context.Context, w *world, args string) *exec.Cmd {
	user := w.Env
	user.Bin = string(p)
	return user.Command(ctx, testenv.KubectlPlugin, strings.Fields(args)...)
}

func (p plugin) flow(args string) flow {
	return func(ctx context.Context, w *world) error {
		var out strings.Builder
		cmd := p.command(ctx, w, args)
		cmd.Stdout, cmd.Stderr = &out, &out
		w.Must(cmd.Start())
		w.process.Store(cmd.Process)
		err := cmd.Wait()
		if ctx.Err() != nil && !killed(err) {
			w.Errorf("%s did not end by SIGKILL: %v", args, err)
		}
		if err != nil {
			return fmt.Errorf("%w\n%s", err, &out)
		}
		return nil
	}
}

func killed(err error) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	return ok && exit.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL
}

// signalWhen sends the signal as soon as due says so, and returns all that the command printed.
func (p plugin) signalWhen(w *world, args string, signal os.Signal, due func() bool) (string, error) {
	var out strings.Builder
	cmd := p.command(w.Context(), w, args)
	cmd.Stdout, cmd.Stderr = &out, &out
	w.Must(cmd.Start())
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	w.until("the moment to stop "+args, func() bool { return len(ended) > 0 || due() })
	_ = cmd.Process.Signal(signal) // If it has ended by itself, the caller sees that.
	err := <-ended
	return out.String(), err
}

func TestTheBuiltPlugin(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	p := plugin(tier.Built(t))

	t.Run("SIGKILL", func(t *testing.T) {
		t.Parallel()
		calm := newWorld(t, "", threePlanes)
		calm.run(up)
		whole := calm.census()
		calm.Close()

		// The kills pile up on one cluster.
		w := newWorld(t, "", threePlanes)
		for _, call := range []string{"PUT glance /v2/images/ID/file", "POST nova /v2.1/servers", "talos Bootstrap"} {
			w.killAt(stop{write{call, 1}, true}, p.flow(upCommand))
		}
		thenUp(w, whole)
		for _, call := range []string{"DELETE nova /v2.1/servers/ID", "DELETE neutron /v2.0/networks/ID"} {
			w.killAt(stop{write{call, 1}, true}, p.flow("down --yes"))
		}
		w.run(p.flow("down --yes"))
		w.mustHold(w.before)
	})

	t.Run("Ctrl-C", func(t *testing.T) {
		t.Parallel()
		w := newWorld(t, "", threePlanes)
		interrupt := func(args, method, goOn string) {
			var due atomic.Bool
			defer w.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
				reply := proceed()
				if call.Method == method && strings.HasPrefix(call.Path, "/v2.1/servers") {
					due.Store(true)
					if method == "DELETE" {
						call.Wait(runLimit) // So that the run cannot finish first.
					}
				}
				return reply
			})()
			out, err := p.signalWhen(w, args, os.Interrupt, due.Load)
			if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 130 ||
				!strings.Contains(out, goOn) || strings.Contains(out, "context canceled") {
				t.Errorf("%s: want exit code 130 and %q, got %v:\n%s", args, goOn, err, out)
			}
			if held := w.inventory().Only("security_group").String(); strings.Contains(held, "lease") {
				t.Errorf("%s kept its lease:\n%s", args, held)
			}
		}
		interrupt(upCommand, "POST", `Go on with "kubectl-openstack_talos up`)
		w.run(up)
		w.mustBeUp(w.census(), 1)
		interrupt("down --yes", "DELETE", `Go on with "kubectl-openstack_talos down"`)
		thenDown(w, nil)
	})

	t.Run("preview", func(t *testing.T) {
		t.Parallel()
		w := newWorld(t, "", onePlane+"workers: [{name: general, count: 9, flavor: m1.small}]\n")
		w.run(upTo(cluster.Active))
		h, before := w.as("lab"), w.inventory()
		w.MustFail(p.flow("down")(t.Context(), w), "- 10 servers", "and 8 more", "- network demo", "--yes")
		w.MustFail(p.flow("down -o wide")(t.Context(), w), "- server "+before.Only("server")[9].Name)
		w.mustHold(before)

		address := h.floatingIP(serviceAddress(w.cloudName(), "web"), nil).text("floating_ip_address")
		out, err := p.command(t.Context(), w, "down --yes --release-floating-ips").CombinedOutput()
		t.Logf("%s", out)
		if err != nil || !regexp.MustCompile(`- floating IP `+regexp.QuoteMeta(address)+` +of the Service default/web`).Match(out) ||
			bytes.Contains(out, []byte("deleting")) {
			t.Errorf("down: %v", err)
		}
		w.mustHold(w.before)
	})
}

func TestRealOpenStackSIGKILL(t *testing.T) {
	clouds := tier.OpenStack(t)
	p := plugin(tier.Built(t))
	t.Setenv("OPENSTACK_LAB_DIR", filepath.Dir(clouds))
	w := inLab(t, labtest.Start(t, lab.Options{Cloud: lab.OpenStack, NoKubernetes: true}), "killed", onePlane)
	project := w.inOwnProject()
	holds := func() []string {
		lines, err := project.Inventory(t.Context())
		w.Must(err)
		return lines
	}
	listed := func(service *gophercloud.ServiceClient, path, key string) bool {
		time.Sleep(200 * time.Millisecond) // Polls without a pause would starve this cloud.
		items, err := cloudview.List[resource](t.Context(), service, path, key)
		w.Must(err)
		return len(items) > 0
	}
	hasServer := func() bool { return listed(project.Compute, "servers", "servers") }
	before := holds()
	kill := func(args string, due func() bool) {
		if out, err := p.signalWhen(w, args, os.Kill, due); !killed(err) {
			t.Fatalf("%s: %v\n%s", args, err, out)
		}
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("down: %v", down(context.Background(), w))
		}
	})

	kill(upCommand, func() bool { return listed(project.Network, "networks?name=killed", "networks") })
	kill(upCommand, hasServer)
	kill(upCommand, func() bool { return listed(project.Network, "security-groups?tags=bootstrap-done", "security_groups") })
	w.run(upTo(cluster.Active))
	counts := census{}
	for _, line := range holds() {
		counts[strings.Fields(line)[0]]++
	}
	for _, kind := range []string{"network", "subnet", "router", "floatingip", "loadbalancer", "server", "server_group", "volume"} {
		if counts[kind] != 1 {
			t.Errorf("the project has %d of the kind %s", counts[kind], kind)
		}
	}
	if changes := w.plan().Changes; len(changes) > 0 || w.EtcdClusters(w.name) != 1 {
		t.Errorf("%d etcd clusters, and the plan is:\n%s", w.EtcdClusters(w.name), describe(changes))
	}

	kill("down --yes", func() bool { return !hasServer() })
	w.run(p.flow("down --yes"))
	if after := holds(); !slices.Equal(after, before) {
		t.Errorf("the project holds %q, want %q", after, before)
	}
}

// inOwnProject moves the world to a new project, which no other test writes to, and returns its member.
func (w *world) inOwnProject() *cloudview.Client {
	admin, name, password := w.as("lab-admin"), "reliability-"+strings.ToLower(rand.Text()[:8]), rand.Text()
	project := admin.do("POST", "projects", `{"project": {"name": %q, "domain_id": "default"}}`, name).id()
	w.Cleanup(func() { admin.do("DELETE", "projects/"+project, "") })
	user := admin.do("POST", "users", `{"user": {"name": %q, "password": %q, "domain_id": "default"}}`, name, password).id()
	w.Cleanup(func() { admin.do("DELETE", "users/"+user, "") })
	roles, err := cloudview.List[resource](w.Context(), admin.Identity, "roles", "roles")
	w.Must(err)
	for _, role := range roles {
		if role["name"] == "member" || role["name"] == "load-balancer_member" {
			admin.do("PUT", "projects/"+project+"/users/"+user+"/roles/"+role.id(), "")
		}
	}
	cloudsFile := w.WriteFile("clouds.yaml", fmt.Sprintf(
		"clouds: {lab: {auth: {auth_url: %q, username: %q, password: %q, project_name: %[2]q, user_domain_name: Default, project_domain_name: Default}}}",
		admin.Identity.Endpoint, name, password))
	w.Environ["OS_CLIENT_CONFIG_FILE"] = cloudsFile
	client, err := cloudview.Connect(w.Context(), cloudsFile, "lab")
	w.Must(err)
	w.Cleanup(func() {
		defer client.Close()
		for path, key := range map[string]string{"images?owner=": "images", "security-groups?project_id=": "security_groups"} {
			collection, _, _ := strings.Cut(path, "?")
			left, err := cloudview.List[resource](context.Background(), admin.serviceOf(collection), path+project, key)
			w.Must(err)
			for _, item := range left {
				admin.do("DELETE", collection+"/"+item.id(), "")
			}
		}
	})
	return client
}
