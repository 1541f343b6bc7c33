package machineconfig

import (
	"fmt"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/test/must"
)

func TestEachCNIShapesTheConfig(t *testing.T) {
	for cni, want := range map[string]string{
		"flannel":                        "flannel, kube-proxy true true, 0 modules",
		"cilium":                         "none, kube-proxy true true, 0 modules",
		"cilium, replaceKubeProxy: true": "none, kube-proxy false false, 0 modules",
		"calico":                         "none, kube-proxy true true, 0 modules",
		"kube-ovn":                       "none, kube-proxy true true, 1 modules",
		"none, replaceKubeProxy: true":   "none, kube-proxy false false, 0 modules",
	} {
		in := input(t, plain+"cni: {name: "+cni+"}")
		cfg := must.Value(Load(must.Value(ForNode(in, in.Cluster.Pools()[0], "demo-node"))))
		_, upgraded := ComponentsOf(cfg)[Proxy]
		if got := fmt.Sprintf("%s, kube-proxy %t %t, %d modules", cfg.Cluster().Network().CNI().Name(), cfg.Cluster().Proxy().Enabled(), upgraded,
			len(cfg.Machine().Kernel().Modules())); got != want {
			t.Errorf("%s gives %s, want %s", cni, got, want)
		}
	}
}

func TestPatchesCannotStrandTheCNI(t *testing.T) {
	for _, c := range [][3]string{
		{"flannel", "{cluster: {network: {cni: {name: none}}, proxy: {disabled: true}}}", "Set cni.name and cni.replaceKubeProxy"},
		{"flannel", "{cluster: {network: {cni: {name: custom, urls: ['https://example.com/cni.yaml']}}}}", "changes the CNI or kube-proxy"},
		{"flannel", "{cluster: {proxy: {disabled: true}}}", "changes the CNI or kube-proxy"},
		{"flannel", "{cluster: {network: {cni: {name: flannel, flannel: {extraArgs: [--iface=eth0]}}}}, machine: {features: {kubePrism: {enabled: false}}}}", ""},
		{"none", "{cluster: {proxy: {disabled: true}}, machine: {features: {kubePrism: {enabled: false}}}}", "changes KubePrism"},
		{"kube-ovn", "{machine: {kernel: {$patch: delete}}}", "changes the CNI's kernel module"},
		{"cilium, replaceKubeProxy: true", "{cluster: {proxy: {mode: ipvs}}}", "cluster.proxy has no effect"},
		{"calico", "{cluster: {network: {cni: {name: flannel}}}}", "changes the CNI or kube-proxy"},
		{"calico", "{cluster: {proxy: {disabled: true}}}", "changes the CNI or kube-proxy"},
		{"cilium, replaceKubeProxy: true", "{machine: {features: {kubePrism: {enabled: false}}}}", "changes KubePrism"},
		{"cilium, replaceKubeProxy: true", "{machine: {features: {kubePrism: {port: 7446}}}}", "changes KubePrism"},
		{"none", "{cluster: {network: {cni: {name: custom, urls: ['https://example.com/cni.yaml']}}}}", ""},
	} {
		err := Check(input(t, plain+"cni: {name: "+c[0]+"}\ntalos: {patches: ["+c[1]+"]}"))
		if (err == nil) != (c[2] == "") || err != nil && !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s with %s: want %q, got %v", c[0], c[1], c[2], err)
		}
	}
}
