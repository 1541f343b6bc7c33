//go:build linux

package compat

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

const runningFile = pinned + `controlPlane: {count: 3, flavor: m1.medium}
workers: [{name: web, count: 2, flavor: m1.small, disk: 20, labels: {node-role.kubernetes.io/web: ""}}]
addons: [` + shop + `]
`

// TestRunningCluster builds one cluster, and then only reads and plans, until the last case stops two servers.
func TestRunningCluster(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	r := newRig(t, lab.Options{})
	r.writeShop(t)
	r.setFile(t, runningFile)
	r.output(t, kubectlPlugin, "up", "--no-verify", "--secrets", "secrets.yaml")
	n := r.normalizer(t, r.leader(t))

	t.Run("stored", func(t *testing.T) {
		golden(t, "stored/running", n.sorted(slices.Concat(r.cloudLines(t), r.kubernetesLines(t))))
	})
	for _, command := range []string{"plan", "status", "doctor"} {
		t.Run("calls of "+command, func(t *testing.T) { r.checkCalls(t, "running-"+command, 0, command) })
	}
	for _, c := range []struct {
		name  string
		edits []string
	}{
		{"no-op", nil},
		{"scale-up", []string{"count: 3", "count: 5", "count: 2", "count: 4"}},
		{"scale-down", []string{"count: 3", "count: 1", "count: 2", "count: 1"}},
		{"replace", []string{"m1.medium", "m1.large", "m1.small", "m1.medium"}},
		{"upgrade-talos", []string{"v1.13.9", "v1.13.14"}},
		{"upgrade-kubernetes", []string{"1.36.2", "1.36.3"}},
		{"patch-live", []string{"v1.13.9", "v1.13.9, patches: [{machine: {sysctls: {vm.swappiness: '10'}}}]"}},
		{"patch-reboot", []string{"v1.13.9", "v1.13.9, patches: [{machine: {env: {GRPC_GO_LOG_SEVERITY_LEVEL: error}}}]"}},
		{"releases", []string{"word: hello", "word: goodbye", "addons:", "csi: {enabled: false}\nccm: {values: {logVerbosityLevel: 4}}\naddons:"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			r.setFile(t, runningFile, c.edits...)
			golden(t, "plans/"+c.name, r.planLines(t, n))
		})
	}

	r.setFile(t, runningFile)
	// With no terminal and no --yes, these commands plan, and stop at their question.
	declined := func(t *testing.T, name, plugin string, args ...string) {
		t.Helper()
		_, log := r.run(t, 2, plugin, append(args, "-o", "json", "-v", "1")...)
		if !strings.Contains(log, "--yes") {
			t.Fatalf("the command did not get to its question:\n%s", log)
		}
		golden(t, "plans/"+name, stepLines(t, n, log))
	}
	t.Run("node replace", func(t *testing.T) {
		declined(t, "node-replace-control-plane", talosctlPlugin, "node", "replace", n.nodes["demo-cp-1"])
		declined(t, "node-replace-worker", talosctlPlugin, "node", "replace", n.nodes["demo-web-1"])
	})
	t.Run("down", func(t *testing.T) { declined(t, "down", kubectlPlugin, "down") })
	t.Run("restore", func(t *testing.T) {
		r.output(t, talosctlPlugin, "etcd", "snapshot", "demo.snapshot")
		r.stop(t, n.nodes["demo-cp-1"], n.nodes["demo-cp-2"])
		declined(t, "restore", talosctlPlugin, "etcd", "restore", "demo.snapshot", "--delete-local-data")
	})
}

// leader returns the name of etcd's leader.
func (r *rig) leader(t *testing.T) string {
	t.Helper()
	stdout := r.output(t, kubectlPlugin, "status", "-o", "json")
	for _, member := range decode[cluster.Status](t, stdout).Etcd.Members {
		if member.Leader {
			return member.Name
		}
	}
	t.Fatalf("etcd has no leader:\n%s", stdout)
	return ""
}

// stop shuts servers off, and returns once their nodes have stopped too.
func (r *rig) stop(t *testing.T, names ...string) {
	t.Helper()
	client := r.In(t).Cloud("lab-password")
	running := func() simulator.Inventory {
		return slices.DeleteFunc(r.Simulator.Inventory().Only("server"), func(server simulator.Item) bool {
			return !slices.Contains(names, server.Name) || strings.Contains(server.Detail, `"SHUTOFF"`)
		})
	}
	for _, server := range running() {
		must.Succeed(t, servers.Stop(t.Context(), client.Compute, server.ID).Err)
	}
	for deadline := time.Now().Add(r.Timeout); len(running()) > 0; time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("these do not stop:\n%s", running())
		}
	}
	must.Succeed(t, r.Sync(t.Context()))
}
