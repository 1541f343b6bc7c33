//go:build linux

package compat

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// A colleague may still have the first release, and a file that it can read.
func TestTheFirstReleaseLeavesWhatWasAdoptedAlone(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	tier.Program(t, "kubectl")
	plugins := filepath.Join(buildRelease(t, releases(t)[0]), "bin")
	r := &rig{Env: testenv.New(t, lab.Options{})}
	r.BuildByHand(testenv.ByHand{Name: "demo", ControlPlanes: 1, Workers: 1, Talos: "v1.13.9"})
	r.output(t, kubectlPlugin, "adopt", "--yes")
	adopted, file := r.Simulator.Inventory(), r.ReadFile("cluster.yaml")

	r.Bin = plugins
	r.setFile(t, "network: {existing: demo}\ncontrolPlane: {count: 1, flavor: m1.medium}\n")
	for command, want := range map[string]string{"up": "control planes are gone", "down": "uses a security group of the cluster"} {
		if _, stderr := r.run(t, 1, kubectlPlugin, command, "--yes"); !strings.Contains(stderr, want) {
			t.Errorf("its %s says:\n%s", command, stderr)
		}
		if now := r.Simulator.Inventory(); !slices.Equal(now, adopted) {
			t.Errorf("the project held:\n%s\nand after its %s holds:\n%s", adopted, command, now)
		}
	}

	r.Bin = ""
	r.WriteFile("cluster.yaml", file)
	r.output(t, kubectlPlugin, "plan")
}
