//go:build linux

package day2

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/fault"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// sick demands that no command calls the cluster well.
func (s *site) sick(code, words string) {
	s.Helper()
	s.Eventually("plan to see the fault", func() string {
		if out, _ := s.command("plan").CombinedOutput(); !strings.Contains(string(out), "is not healthy") {
			return string(out)
		}
		return ""
	})
	s.refuses(3, "plan --exit-code", words, "no:No changes")
	s.run("status -o json", `"state": "degraded"`, `"code": "`+code+`"`)
	s.exits(1, "doctor --probe-timeout 3s", `\[`+code+`\]`)
}

func TestASickClusterIsNotCalledWell(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	s := newSite(t, lab.Options{}, fields{"controlPlane": onePlane, "workers": web("count: 3, flavor: m1.small, taints: ['db:PreferNoSchedule']")["workers"]})
	worker := s.pool("web")[0]

	s.step("nodes of an earlier release get the metadata block unasked", func(s *site) {
		s.giveEarlierConfigs(s.pool("")...)
		s.run("up --no-verify", "no:talosctl")
		s.happened("ApplyConfiguration:cp ApplyConfiguration:web ApplyConfiguration:web ApplyConfiguration:web",
			"ApplyConfiguration", "TryConfiguration", "Reboot", "create")
		s.settled()
	})

	s.step("a taint is gone", func(s *site) {
		taint := func(list string) {
			must.Get(s.kube().CoreV1().Nodes().Patch(s.Context(), worker, types.MergePatchType, []byte(`{"spec": {"taints": [`+list+`]}}`), metav1.PatchOptions{}))(s.T)
		}
		taint("")
		s.sick("NodeUnlikePool", worker+": it lacks its pool's taints db:PreferNoSchedule")
		s.exits(1, up, "lacks its pool's taints", "kubectl taint", "no:is up")
		taint(`{"key": "db", "effect": "PreferNoSchedule"}`)
		s.settled()
	})

	s.step("kube-proxy does not run", func(s *site) {
		s.patchProxy(`{"name": "broken", "image": "example.com/none"}`)
		s.sick("WorkloadNotReady", `kube-proxy: DaemonSet kube-proxy has \d of 4 pods ready`)
		s.patchProxy(`{"name": "broken", "$patch": "delete"}`)
		s.run(up)
		s.settled()
	})

	s.step("a worker hangs", func(s *site) {
		s.Must(s.Fault(fault.NodeHung, worker))
		s.sick("NodeSilent", "node replace "+worker)
		s.exits(1, up, worker+": Talos does not answer", "node replace "+worker, "no:is up")
	})

	s.step("sick workers hold up no live change", func(s *site) {
		others := s.pool("web")[1:]
		s.giveEarlierConfigs(others...)
		s.Must(s.Fault(fault.NodeNotReady, others[0]))
		s.Eventually(others[0]+" not to be Ready", func() string {
			if kube.NodeReady(s.nodes()[others[0]]) {
				return "it is Ready"
			}
			return ""
		})
		s.exits(1, "up --no-verify", worker+": Talos does not answer", others[0]+": .*not Ready", "no:undone", "no:The roll stops", "no:is up")
		s.happened("ApplyConfiguration:web ApplyConfiguration:web", "ApplyConfiguration")
		for _, name := range others {
			s.run("machineconfig "+name, "no-metadata")
		}
	})
}

// giveEarlierConfigs takes the checksum and the metadata block from nodes. Control planes get the blackhole route that they had instead.
func (s *site) giveEarlierConfigs(names ...string) {
	talosClient, nodes := s.Talos(), s.nodes()
	defer talosClient.Close()
	for _, name := range names {
		node := talosClient.Node(nodes[name].Status.Addresses[0].Address)
		cfg := must.Get(machineconfig.WithoutMetadataBlock(must.Get(node.Config(s.Context()))(s.T)))(s.T)
		cfg.RawV1Alpha1().MachineConfig.MachineNodeAnnotations = nil
		text := must.Get(cfg.Bytes())(s.T)
		if poolOf(name) == "cp" {
			text = append(text, "---\n{apiVersion: v1alpha1, kind: BlackholeRouteConfig, name: 169.254.169.254/32, metric: 1}\n"...)
		}
		s.Must(node.ApplyConfig(s.Context(), text))
	}
	s.journal.take()
}
