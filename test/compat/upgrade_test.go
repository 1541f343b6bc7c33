//go:build linux

package compat

import (
	"bytes"
	"flag"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

var sameAs = flag.String("same-as", "", "a `commit` to upgrade from in place of the releases, in whose cluster today's plugins must find nothing to change")

// releases returns the commit of each release, oldest first.
func releases(t *testing.T) []string {
	t.Helper()
	return readLines(t, "testdata/releases.txt")
}

// buildRelease returns a folder with the source of a commit, and its plugins in bin.
func buildRelease(t *testing.T, commit string) string {
	t.Helper()
	tier.NotFirst(t, "builds")
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), filepath.Join(root, "hack", "build-releases.sh"), commit)
	cmd.Stderr = &stderr
	folder, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(folder))
}

// TestUpgrade has a release make a cluster and a snapshot, and today's plugins do all the rest.
func TestUpgrade(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	commits := releases(t)
	if *sameAs != "" {
		commits = []string{*sameAs}
	}
	for _, commit := range commits {
		t.Run(commit, func(t *testing.T) { upgradeFrom(t, commit) })
	}
}

func upgradeFrom(t *testing.T, commit string) {
	tier.Program(t, "kubectl") // Without the lab's programs, the build would be in vain.
	plugins := filepath.Join(buildRelease(t, commit), "bin")
	r := newRig(t, lab.Options{})
	client := r.In(t).Cloud("lab-password")
	before, err := client.Inventory(t.Context())
	must.Succeed(t, err)

	r.Bin = plugins
	r.writeShop(t)
	// The file names no versions, so the cluster must keep those that the release gave it.
	r.setFile(t, `talos: {patches: [{machine: {sysctls: {vm.swappiness: "10"}}}]}
controlPlane: {count: 1, flavor: m1.medium}
workers: [{name: web, flavor: m1.small, disk: 20, labels: {tier: web}}]
addons: [`+shop+`]
`)
	r.output(t, kubectlPlugin, "up", "--no-verify")
	r.output(t, "kubectl", "create", "secret", "generic", "early", "--from-literal=word=remembered")
	r.output(t, talosctlPlugin, "etcd", "snapshot", "demo.snapshot")
	servers := r.Simulator.Inventory().Only("server").String()

	r.Bin = ""
	if *sameAs != "" {
		r.output(t, kubectlPlugin, "plan", "--exit-code")
	}
	plan := decode[cluster.Plan](t, r.output(t, kubectlPlugin, "plan", "-o", "json"))
	for _, change := range plan.Changes {
		t.Logf("the first plan has %+v", change)
		if change.Action == "delete" || change.Action == "replace" || change.Kind == "server" {
			t.Errorf("the upgrade of the plugins would %s %s %s", change.Action, change.Kind, change.Name)
		}
	}
	if len(plan.Nodes) != 2 {
		t.Errorf("the plan does not know both nodes: %+v", plan.Nodes)
	}
	for _, node := range plan.Nodes {
		if node.Action != "none" && node.Action != "live" {
			t.Errorf("the upgrade of the plugins would interrupt a node: %+v", node)
		}
	}
	r.output(t, kubectlPlugin, "up", "--no-verify", "--yes")
	r.output(t, kubectlPlugin, "plan", "--exit-code")
	kept := r.Simulator.Inventory().Only("server").String()
	if kept != servers {
		t.Errorf("the servers were:\n%s\nand are now:\n%s", servers, kept)
	}

	r.output(t, "kubectl", "delete", "secret", "early")
	r.stop(t, r.normalizer(t, "").nodes["demo-cp-1"])
	r.output(t, talosctlPlugin, "etcd", "restore", "demo.snapshot", "--yes", "--delete-local-data")
	word := r.output(t, "kubectl", "get", "secret", "early", "-o", "go-template={{.data.word | base64decode}}")
	if word != "remembered" {
		t.Errorf("the restored Secret holds %q", word)
	}
	// The snapshot has brought back the Helm releases as the earlier plugins left them.
	r.output(t, kubectlPlugin, "up", "--no-verify", "--yes")
	r.output(t, kubectlPlugin, "plan", "--exit-code")

	r.output(t, kubectlPlugin, "down", "--yes")
	after, err := client.Inventory(t.Context())
	must.Succeed(t, err)
	if !slices.Equal(after, before) {
		t.Errorf("the project held:\n%s\nand now holds:\n%s", strings.Join(before, "\n"), strings.Join(after, "\n"))
	}
}
