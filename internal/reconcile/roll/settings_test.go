package roll

import (
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config"

	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
)

// load makes a config of some lines below "machine:", which may end that section or the document.
func load(t *testing.T, lines string) config.Provider {
	t.Helper()
	cfg, err := machineconfig.Load([]byte("version: v1alpha1\nmachine:\n  type: worker\n" + lines + "\n"))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func between(t *testing.T, from, to string) edit {
	t.Helper()
	change, err := editOf(load(t, from), load(t, to))
	if err != nil {
		t.Fatal(err)
	}
	return change
}

const document = "---\napiVersion: v1alpha1\nkind: "

func TestWhatIsReadOnlyAtBoot(t *testing.T) {
	const (
		module = "  kernel: {modules: [{name: nbd}]}"
		login  = "  registries: {config: {example.com: {auth: {username: a, password: b}}}}"
		volume = document + "UserVolumeConfig\nname: data\nencryption: {provider: luks2, keys: [{slot: 0, static: {passphrase: one}}]}"
	)
	for _, c := range []struct {
		name, version, from, to string
		reboot                  bool
	}{
		{"a proxy", "v1.14.1", "", "  env: {https_proxy: 'http://proxy'}", true},
		{"the environment's document", "v1.13.9", "", document + "EnvironmentConfig\nvariables: {A: b}", true},
		{"a file", "v1.14.1", "", "  files: [{path: /var/a, op: create, content: b}]", true},
		{"etcd", "v1.12.6", "", "cluster: {etcd: {extraArgs: {quota-backend-bytes: '1'}}}", true},
		{"a new module", "v1.13.9", "", module, false},
		{"a dropped module", "v1.13.9", module, "", true},
		{"a module's parameter", "v1.13.9", module, strings.Replace(module, "nbd", "nbd, parameters: [max_part=8]", 1), true},
		{"a new volume", "v1.13.9", "", volume, false},
		{"a volume's key", "v1.13.9", volume, strings.Replace(volume, "one", "two", 1), true},
		{"a registry's login", "v1.13.9", "", login, true},
		{"a registry's login, once Talos restarts containerd", "v1.14.1", "", login, false},
		{"a mirror", "v1.13.9", "", "  registries: {mirrors: {docker.io: {endpoints: ['https://mirror']}}}", false},
		{"a sysctl", "v1.14.1", module, module + "\n  sysctls: {vm.swappiness: '7'}", false},
	} {
		if got := between(t, c.from, c.to).takesBoot(c.version); got != c.reboot {
			t.Errorf("%s on %s takes a reboot: got %t", c.name, c.version, got)
		}
	}
}

func TestADocumentThatARollbackCouldNotLoad(t *testing.T) {
	const route = document + "BlackholeRouteConfig\nname: 169.254.169.254/32"
	if added := between(t, "", route); !added.outgrows("v1.12.6") || added.outgrows("v1.13.9") {
		t.Error("a blackhole route is new to 1.12, and to no later Talos")
	}
	if between(t, route, "  sysctls: {vm.swappiness: '7'}\n"+route).outgrows("v1.12.6") {
		t.Error("a document that the node already has holds an edit back")
	}
}
