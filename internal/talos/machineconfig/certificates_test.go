package machineconfig

import (
	"testing"

	"github.com/openstack-talos/openstack-talos/test/must"
)

func TestKubeletsAskForServingCertificates(t *testing.T) {
	const tainted = "controlPlane: {flavor: a}\nworkers: [{name: w, flavor: a, taints: ['a=b:NoSchedule']}]\n"
	for more, want := range map[string]bool{
		"": false,
		"kubernetes: {kubeletCertificates: true}":                                      true,
		"addons: [{preset: metrics-server}]":                                           true,
		"addons: [{preset: metrics-server}]\nkubernetes: {kubeletCertificates: false}": false,
	} {
		in := input(t, tainted+more)
		for _, pool := range in.Cluster.Pools() {
			cfg := must.Value(Load(must.Value(ForNode(in, pool, "demo-node"))))
			if _, got := cfg.Machine().Kubelet().ExtraConfig()["serverTLSBootstrap"]; got != want {
				t.Errorf("with %q, %s asks: %t", more, pool.Name, got)
			}
			if !pool.ControlPlane && len(RegisteredTaints(cfg)) != 1 {
				t.Errorf("with %q, the worker has lost its taint", more)
			}
		}
	}
}
