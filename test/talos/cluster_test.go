//go:build linux

package talos

import (
	"bytes"
	"context"
	"fmt"
	"os"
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
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// node is a server, and Talos on it.
type node struct {
	talos.Node
	id, name, address string
}

// cluster is the cluster of examples/demo-talos, whose servers are up and whose etcd is not.
type cluster struct {
	testenv.Env
	real          bool
	talosClient   *talos.Client
	plane, worker node
}

func newCluster(t *testing.T, opts lab.Options, timeout time.Duration) *cluster {
	c := &cluster{Env: testenv.New(t, opts), real: opts.Nodes == lab.Talos}
	c.Timeout = timeout // for what a node does by itself
	c.addNetwork("storage", "192.168.1.0/24")
	example := must.Get(os.ReadFile("../../examples/demo-talos/cluster.yaml"))(c)
	file := bytes.Replace(example, []byte("name: general,"), []byte("name: general, networks: [storage],"), 1)
	c.WriteFile("cluster.yaml", string(file))
	c.provision("--wait=cloud")
	talosconfig := must.Get(os.ReadFile(c.Path(".openstack-talos/demo/talosconfig")))(c)
	c.talosClient = must.Get(talos.Connect(context.Background(), talos.Options{Talosconfig: talosconfig}))(c)
	t.Cleanup(func() { _ = c.talosClient.Close() })
	cloud := must.Get((&cloudview.Reader{Client: c.Cloud("lab-admin")}).Read(t.Context()))(c)
	for _, server := range cloud.Servers {
		first := slices.MinFunc(cloud.PortsOf(server.ID), func(a, b *cloudview.Port) int { return c.Simulator.Slot(a.ID) - c.Simulator.Slot(b.ID) })
		address := first.FixedIPs[0].Address.String()
		found := node{c.talosClient.Node(address), server.ID, server.Name, address}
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
	user := c.Cloud("lab")
	network := must.Get(networks.Create(c.Context(), user.Network, networks.CreateOpts{Name: name}).Extract())(c)
	c.Must(subnets.Create(c.Context(), user.Network, subnets.CreateOpts{NetworkID: network.ID, IPVersion: 4, CIDR: cidr}).Err)
}

func (c *cluster) provision(flags ...string) {
	c.Helper()
	cmd := c.Command(c.Context(), testenv.TalosctlPlugin, append([]string{"provision", "--yes"}, flags...)...)
	out, err := cmd.CombinedOutput()
	c.Logf("%s", out)
	c.Must(err)
}

func (c *cluster) step(name string, test func(*cluster)) {
	c.Step(name, func(t *testing.T) {
		sub := *c
		sub.T = t
		test(&sub)
	})
}

func errorOf[T any](_ T, err error) error { return err }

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
		if time.Since(started) > c.Timeout {
			c.Fatalf("waited in vain for %s: %.2000s, %v", what, fmt.Sprintf("%+v", value), err)
		}
		time.Sleep(min(time.Since(started)/4+20*time.Millisecond, 5*time.Second))
	}
}

// patched returns the text of a node's config with a patch.
func (c *cluster) patched(n node, patch string) []byte {
	c.Helper()
	running := configpatcher.WithConfig(must.Get(n.Config(c.Context()))(c))
	result := must.Get(configpatcher.Apply(running, must.Get(configpatcher.LoadPatches([]string{patch}))(c)))(c)
	return must.Get(result.Bytes())(c)
}

// reboots runs a call that ends in a reboot, and returns once the node runs again.
func (c *cluster) reboots(n node, call func(context.Context) error) {
	c.Helper()
	before := must.Get(n.BootID(c.Context()))(c)
	c.Must(call(c.Context()))
	await(c, "another boot ID", n.BootID, func(id string) bool { return id != before })
	await(c, "the stage running", n.Boot, talos.Boot.Done)
}
