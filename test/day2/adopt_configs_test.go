//go:build linux

package day2

import (
	"slices"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func TestAdoptedConfigsTakeEditsAndKeepTheirOwn(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	s := emptySite(t, lab.Options{})
	s.Environ["OS_CLOUD"] = "lab-password"
	built := s.BuildByHand(testenv.ByHand{Name: "day2", ControlPlanes: 1, Workers: 1, Talos: "v1.11.6", Kubernetes: "1.34.1", Unpatched: true, Flags: []string{
		"--config-patch", `{machine: {sysctls: {vm.max_map_count: "262144"}}}`,
		"--config-patch-worker", `{machine: {nodeLabels: {tier: web}, nodeAnnotations: {example.com/rack: day2-w1}}}`,
		"--config-patch-control-plane", `{cluster: {apiServer: {admissionControl: [{name: PodSecurity, configuration: {exemptions: {namespaces: [storage]}}}]}}}`,
	}})
	config := func(s *site, node string, patterns ...string) {
		s.Helper()
		address := s.nodes()[node].Status.Addresses[0].Address
		s.says(s.Stdout("talosctl", "--nodes", address, "get", "machineconfig", "v1alpha1", "-o", "jsonpath={.spec}"), patterns...)
	}

	s.step("the repair of its kubelets is no drift", func(s *site) {
		s.run("ccm install")
		s.says(strings.Join(s.adopt("").Notes, "\n"), "pods can read the node's user data", "only this node has in machine.nodeAnnotations")
		s.run("validate")
		s.run("verify-nodes --repair --yes")
		s.consistsOf(2)
	})

	s.step("edits reach the old nodes without a reboot", func(s *site) {
		s.WriteFile("patches/day2/all.yaml", strings.Replace(s.ReadFile("patches/day2/all.yaml"), "262144", "524288", 1))
		s.amend("[patches/day2/adopted/open-metadata.yaml]", "[]")
		s.journal.take()
		s.run(up, "no:reboot")
		s.happened("", "create", "delete", "Reboot")
		s.consistsOf(2)
		config(s, "day2-cp1", "524288", "no-metadata", "- storage", "disk: /dev/sda")
		config(s, "day2-w1", "524288", "no-metadata", "example.com/rack: day2-w1")
	})

	s.step("a successor gets what the pool has, and no more", func(s *site) {
		s.run("node replace --yes day2-w1")
		names := slices.DeleteFunc(s.consistsOf(2), func(name string) bool { return name == "day2-cp1" })
		config(s, names[0], "524288", "tier: web", "endpoint: https://"+built.Endpoint.String()+":6443", "no:example.com/rack", "no:/dev/sda")
		s.run("plan", "the cluster has no node day2-w1, so this entry can be removed")
	})
}
