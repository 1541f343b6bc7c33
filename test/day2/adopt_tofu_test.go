//go:build linux

package day2

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/imagedata"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// buildWithTofu builds the benchmark's baseline, whose nodes have boot volumes, and neither the patch nor a CCM.
func (s *site) buildWithTofu() (tofu func(...string) string) {
	const provider = "terraform-provider-openstack"
	program := tier.Program(s.T, "tofu")
	mirror := s.Path(filepath.Join("mirror", "mirror.invalid", provider, "openstack", "3.4.0", runtime.GOOS+"_"+runtime.GOARCH))
	s.Must(os.MkdirAll(mirror, 0o700))
	s.Must(os.Symlink(tier.Program(s.T, provider), filepath.Join(mirror, provider)))
	s.WriteFile("tofu/main.tf", string(must.Get(os.ReadFile("../../hack/bench/baselines/main.tf"))(s.T)))
	for name, value := range map[string]string{"cloud": "lab", "prefix": "day2", "image": "talos", "workers": "1"} {
		s.Environ["TF_VAR_"+name] = value
	}
	tofu = func(args ...string) string {
		s.Helper()
		return s.Stdout(program, append([]string{"-chdir=tofu", args[0], "-no-color"}, args[1:]...)...)
	}

	image := must.Get(images.Create(s.Context(), s.cloud.Image, images.CreateOpts{Name: "talos", DiskFormat: "raw", ContainerFormat: "bare"}).Extract())(s.T)
	s.Must(imagedata.Upload(s.Context(), s.cloud.Image, image.ID, strings.NewReader("not a disk")).Err)
	s.Stdout("talosctl", "gen", "config", "day2", "https://endpoint.invalid:6443", "--additional-sans", "endpoint.invalid", "--output", "tofu")
	tofu("init", "-plugin-dir="+s.Path("mirror"))
	tofu("apply", "-auto-approve")
	first := regexp.MustCompile(`10\.10\.0\.\d+`).FindString(s.Find(s.Simulator.Inventory(), "port", "day2-cp-1").Detail)
	s.BootstrapByHand("tofu/talosconfig", tofu("output", "-raw", "endpoint"), first, []string{"day2-cp-1", "day2-cp-2", "day2-cp-3"}, []string{"day2-worker-1"})
	return tofu
}

func TestAClusterOfOpenTofuIsAdopted(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	s := emptySite(t, lab.Options{})
	tofu := s.buildWithTofu()

	s.step("Services that something else serves get no second address", func(s *site) {
		s.Stdout("kubectl", "create", "service", "loadbalancer", "metal", "--tcp=80")
		s.Stdout("kubectl", "patch", "service", "metal", "--subresource=status", "-p", `{"status": {"loadBalancer": {"ingress": [{"ip": "10.10.0.250"}]}}}`)
		s.refuses(0, "adopt --dry-run", `loadBalancer:\s+enabled: false`, "the Services default/metal")
		s.Stdout("kubectl", "delete", "service", "metal")
	})

	s.step("after an undo, OpenTofu finds no change", func(s *site) {
		s.adopt("")
		s.run("adopt --undo --yes")
		tofu("plan", "-detailed-exitcode")
	})

	s.step("adopt says what the cluster lacks", func(s *site) {
		adoption := s.adopt("")
		s.says(strings.Join(adoption.Notes, "\n"), "has no CCM", "verify-nodes --repair")
		s.says(s.ReadFile("cluster.yaml"), "name: worker$", "disk: 10")
		if len(adoption.Pending) != 1 || adoption.Pending[0].Kind != "cloud controller manager" {
			s.Errorf("up would make the changes %v", adoption.Pending)
		}
		s.run("ccm install")
		s.run("verify-nodes --repair --yes")
		s.consistsOf(4)
	})

	s.step("nodes are replaced", func(s *site) {
		s.run("node replace --yes day2-cp-2")
		s.run("node replace --yes day2-worker-1")
		if names := s.consistsOf(4); slices.Contains(names, "day2-cp-2") || slices.Contains(names, "day2-worker-1") || len(s.holds("volume")) != 4 {
			s.Errorf("the nodes are %v, and the volumes %v", names, s.holds("volume"))
		}
		s.balancesTo(3)
		s.run("verify", `^nodes +passed +4 nodes`, `^load-balancer +passed`)
	})
}
