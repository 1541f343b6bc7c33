package talos

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"google.golang.org/grpc/codes"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/hack/lab/labtest"
	"github.com/openstack-talos/openstack-talos/internal/cli"
	"github.com/openstack-talos/openstack-talos/internal/talos"
)

// asPlugin turns the test program into talosctl-openstack, which spares building it.
const asPlugin = "TALOS_TEST_AS_PLUGIN"

func TestMain(m *testing.M) {
	if os.Getenv(asPlugin) != "" {
		os.Exit(cli.Main(cli.Talosctl))
	}
	m.Run()
}

// node is a server, and Talos on it.
type node struct {
	talos.Node
	id, name string
}

// cluster is the cluster of examples/demo-talos, whose servers are up and whose etcd is not.
type cluster struct {
	*testing.T
	lab           *lab.Lab
	real          bool
	dir           string
	timeout       time.Duration // for what a node does by itself
	talosClient   *talos.Client
	plane, worker node
}

func newCluster(t *testing.T, opts lab.Options, timeout time.Duration) *cluster {
	c := &cluster{T: t, lab: labtest.Start(t, opts), dir: t.TempDir(), timeout: timeout, real: opts.Nodes == lab.Talos}
	c.addNetwork("storage", "192.168.1.0/24")
	example := must(os.ReadFile("../../examples/demo-talos/cluster.yaml"))(c)
	file := bytes.Replace(example, []byte("name: general,"), []byte("name: general, networks: [storage],"), 1)
	c.check(os.WriteFile(filepath.Join(c.dir, "cluster.yaml"), file, 0o600))
	c.provision("--wait=cloud")
	talosconfig := must(os.ReadFile(filepath.Join(c.dir, ".openstack-talos", "demo", "talosconfig")))(c)
	c.talosClient = must(talos.Connect(context.Background(), talos.Options{Talosconfig: talosconfig}))(c)
	t.Cleanup(func() { _ = c.talosClient.Close() })
	admin := must(cloudview.Connect(t.Context(), c.lab.CloudsFile, "lab-admin"))(c)
	defer admin.Close()
	cloud := must((&cloudview.Reader{Client: admin}).Read(t.Context()))(c)
	for _, server := range cloud.Servers {
		first := slices.MinFunc(cloud.PortsOf(server.ID), func(a, b *cloudview.Port) int { return c.lab.Simulator.Slot(a.ID) - c.lab.Simulator.Slot(b.ID) })
		found := node{c.talosClient.Node(first.FixedIPs[0].Address.String()), server.ID, server.Name}
		if strings.HasPrefix(server.Name, "demo-cp-") {
			c.plane = found
		} else {
			c.worker = found
		}
	}
	return c
}

// addNetwork makes a network as Neutron does by default: with a gateway, which leads nowhere.
func (c *cluster) addNetwork(name, cidr string) {
	user := must(cloudview.Connect(c.Context(), c.lab.CloudsFile, "lab"))(c)
	defer user.Close()
	network := must(networks.Create(c.Context(), user.Network, networks.CreateOpts{Name: name}).Extract())(c)
	c.check(subnets.Create(c.Context(), user.Network, subnets.CreateOpts{NetworkID: network.ID, IPVersion: 4, CIDR: cidr}).Err)
}

func (c *cluster) provision(flags ...string) {
	c.Helper()
	cmd := exec.CommandContext(c.Context(), must(os.Executable())(c), append([]string{"provision", "--yes"}, flags...)...)
	cmd.Args[0] = "talosctl-openstack"
	cmd.Dir, cmd.Env = c.dir, append(c.lab.Env(), asPlugin+"=1", "HOME="+c.dir)
	out, err := cmd.CombinedOutput()
	c.Logf("%s", out)
	c.check(err)
}

// step is a subtest that builds on those before it, so one that stops short ends the test.
func (c *cluster) step(name string, test func(*cluster)) {
	ended := true
	c.Run(name, func(t *testing.T) {
		sub := *c
		sub.T, ended = t, false
		test(&sub)
		ended = true
	})
	if !ended {
		c.FailNow()
	}
}

func must[T any](value T, err error) func(*cluster) T {
	return func(c *cluster) T {
		c.Helper()
		c.check(err)
		return value
	}
}

func errorOf[T any](_ T, err error) error { return err }

func (c *cluster) check(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

// expect marks a difference from the contract, and goes on.
func (c *cluster) expect(ok bool, format string, args ...any) {
	c.Helper()
	if !ok {
		c.Errorf(format, args...)
	}
}

func (c *cluster) refused(err error, code codes.Code, text string) {
	c.Helper()
	c.expect(err != nil && client.StatusCode(err) == code && strings.Contains(err.Error(), text), "got %v, want %s with %q", err, code, text)
}

// await reads until the value is good, and returns it.
func await[T any](c *cluster, what string, read func(context.Context) (T, error), good func(T) bool) T {
	c.Helper()
	started := time.Now()
	for {
		value, err := read(c.Context())
		if err == nil && good(value) {
			return value
		}
		if time.Since(started) > c.timeout {
			c.Fatalf("waited in vain for %s: %.2000s, %v", what, fmt.Sprintf("%+v", value), err)
		}
		time.Sleep(min(time.Since(started)/4+20*time.Millisecond, 5*time.Second))
	}
}

// patched returns the text of a node's config with a patch.
func (c *cluster) patched(n node, patch string) []byte {
	c.Helper()
	running := configpatcher.WithConfig(must(n.Config(c.Context()))(c))
	result := must(configpatcher.Apply(running, must(configpatcher.LoadPatches([]string{patch}))(c)))(c)
	return must(result.Bytes())(c)
}

// reboots runs a call that ends in a reboot, and returns once the node runs again.
func (c *cluster) reboots(n node, call func(context.Context) error) {
	c.Helper()
	before := must(n.BootID(c.Context()))(c)
	c.check(call(c.Context()))
	await(c, "another boot ID", n.BootID, func(id string) bool { return id != before })
	await(c, "the stage running", n.Boot, talos.Boot.Done)
}
