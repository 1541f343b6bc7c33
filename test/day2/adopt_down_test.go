//go:build linux

package day2

import (
	"slices"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func TestDownKeepsWhatWasAdoptedUnlessTold(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	s := emptySite(t, lab.Options{})
	s.Environ["OS_CLOUD"] = "lab-password"
	bare := s.inventory()
	s.BuildByHand(testenv.ByHand{Name: "day2", ControlPlanes: 1, Workers: 1, Talos: "v1.13.9"})
	s.run("ccm install")
	s.exposeForGood()
	s.adopt("")
	kept := func() string {
		return s.Simulator.Inventory().Only("server", "loadbalancer", "floatingip", "network", "router", "application_credential").String()
	}
	adopted, file := kept(), s.ReadFile("cluster.yaml")

	s.step("fields that could have no effect are refused", func(s *site) {
		s.WriteFile("cluster.yaml", file+"endpoint: {allow: [192.0.2.0/24]}\n")
		s.refuses(1, "plan", "endpoint.allow: the endpoint was adopted")
		s.WriteFile("cluster.yaml", file)
	})

	s.step("a plan says that a node which goes was adopted", func(s *site) {
		s.amend("    count: 1\n", "    count: 0\n")
		s.run("plan", "day2-w1 .*it was adopted")
		s.WriteFile("cluster.yaml", file)
	})

	s.step("down removes only what was built since", func(s *site) {
		s.amend("    count: 1\n", "    count: 2\n")
		s.run(up)
		s.refuses(2, "down --yes --delete-volumes", "Add --delete-adopted")
		s.run("down --yes", "Only the adopted part", "server day2-cp1 +it was adopted")
		if now := kept(); now != adopted {
			s.Errorf("the project held:\n%s\nand holds:\n%s", adopted, now)
		}
		s.Stdout("kubectl", "get", "service", "shop")
		s.run("down --yes", "Only the adopted part")
	})

	s.step("down does not take etcd from the nodes that stay", func(s *site) {
		s.WriteFile("cluster.yaml", file)
		s.run("node replace --yes day2-cp1")
		s.refuses(1, "down --yes", "without a working etcd", "Add --delete-adopted")
	})

	s.step("with --delete-adopted, nothing is left", func(s *site) {
		s.refuses(2, "down --delete-adopted", "server day2-w1 +adopted", "network day2 +adopted", `floating IP [0-9.]+ +adopted`)
		s.run("down --yes --delete-adopted", "Cluster day2 is gone")
		if now := s.inventory(); !slices.Equal(now, bare) {
			s.Errorf("the project held:\n%q\nand holds:\n%q", bare, now)
		}
	})
}
