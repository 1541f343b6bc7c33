package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

func TestInit(t *testing.T) {
	lab, err := simulator.Start(simulator.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer lab.Close()
	clouds := filepath.Join(t.TempDir(), "clouds.yaml")
	if err := os.WriteFile(clouds, lab.CloudsYAML(), 0o600); err != nil {
		t.Fatal(err)
	}
	// A developer's own login must not take part.
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("OS_CLIENT_CONFIG_FILE", clouds)
	t.Setenv("OS_CLIENT_SECURE_FILE", clouds)
	t.Setenv("OS_CLOUD", "lab")
	t.Chdir(t.TempDir())

	refused := func(line, want string) {
		t.Helper()
		lab.ResetCalls()
		if code, _, stderr := (probe{}).run(line); code != exitUsage || !strings.Contains(stderr, want) || len(lab.Calls()) > 0 {
			t.Errorf("%s: exit code %d after %d calls, and %q", line, code, len(lab.Calls()), stderr)
		}
	}
	refused("init", "Pass --yes")
	refused("init --yes --name A", "lower-case")
	refused("init --yes -f missing/cluster.yaml", "no such folder")

	_, printed, _ := probe{}.run("init --yes --name web -f -")
	code, stdout, stderr := probe{}.run("init --yes --name web")
	if code != 0 || !strings.HasSuffix(stdout, "  kubectl openstack-talos up\n") ||
		!strings.Contains(stderr, "m1.medium (2 vCPU, 4 GiB RAM, 40 GiB disk), the smallest") {
		t.Fatalf("exit code %d, %q and %q", code, stdout, stderr)
	}
	refused("init --yes --name other", "cluster.yaml exists already")

	text, err := os.ReadFile("cluster.yaml")
	if err != nil || string(text) != printed || !strings.HasPrefix(printed, "# yaml-language-server: $schema="+spec.SchemaURL+"\n") {
		t.Errorf("%v\nwrote:\n%s\nprinted:\n%s", err, text, printed)
	}
	if cluster, err := spec.Load("cluster.yaml"); err != nil || cluster.Name != "web" || cluster.Cloud != "lab" {
		t.Errorf("got %+v, %v", cluster, err)
	}
}
