package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/cli/shim"
)

func TestACommandOfTheOtherPluginIsNamedAsItWorksHere(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	install := func(program string) {
		if err := os.WriteFile(filepath.Join(dir, program), nil, 0o700); err != nil {
			t.Fatal(err)
		}
	}
	expect := func(plugin Plugin, line, want string) {
		t.Helper()
		if code, _, stderr := runOffline(t, plugin, strings.Fields(line)...); code != exitUsage || !strings.HasSuffix(stderr, want+"\n") {
			t.Errorf("%s: exit %d, %s", line, code, stderr)
		}
	}
	expect(Kubectl, "node replace a --yes", `has no command "node replace"`+"\n"+
		`  The other plugin has it, and is not on PATH. Install talosctl-openstack, and run "talosctl-openstack node replace".`)
	install("talosctl-openstack")
	expect(Kubectl, "etcd", `The other plugin has it: run "talosctl-openstack etcd".`)
	install("kubectl-talosctl_openstack")
	expect(Kubectl, "provision --help", `run "kubectl talosctl-openstack provision".`)
	if _, err := (shim.Host{Plugin: "plugin"}).Install(dir); err != nil {
		t.Fatal(err)
	}
	for _, line := range []string{"etcd snapshot out.db", "-f prod.yaml etcd snapshot", "help etcd snapshot"} {
		expect(Kubectl, line, `run "talosctl openstack etcd snapshot".`)
	}
	install("kubectl-openstack_talos")
	expect(Talosctl, "ccm install --set password=x", `The other plugin has it: run "kubectl openstack-talos ccm install".`)
	expect(Talosctl, "version --nope", `See "talosctl openstack version --help".`)
}
