package machineconfig_test

import (
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"

	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

func TestAChecksumTellsWhoWroteAConfigLast(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	load := func(text []byte, err error) config.Provider {
		t.Helper()
		check(err)
		cfg, err := machineconfig.Load(text)
		check(err)
		return cfg
	}
	// patched does what `talosctl patch machineconfig` does, which also lays the text out anew.
	patched := func(text []byte, patch string) config.Provider {
		parsed, err := configpatcher.LoadPatch([]byte(patch))
		check(err)
		out, err := configpatcher.Apply(configpatcher.WithBytes(text), []configpatcher.Patch{parsed})
		check(err)
		return load(out.Bytes())
	}
	file := &spec.Cluster{
		APIVersion: spec.APIVersion, Kind: spec.Kind, Name: "demo", ControlPlane: spec.ControlPlane{Machine: spec.Machine{Flavor: "small"}},
		Workers: []spec.Pool{{Name: "w", Machine: spec.Machine{Flavor: "small", Taints: []string{"a=b:NoSchedule"}}}},
	}
	check(file.Validate())
	in, err := machineconfig.Offline(file)
	check(err)
	for _, in.Contract = range []string{"v1.11", "v1.12", "v1.13"} {
		for _, pool := range file.Pools() {
			plain, err := machineconfig.ForNode(in, pool, "node")
			check(err)
			signed, err := machineconfig.Sign(plain, in.Secrets)
			check(err)
			for name, c := range map[string]struct {
				running config.Provider
				origin  machineconfig.Origin
				diff    string
			}{
				"as it was given":       {load(signed, nil), machineconfig.Ours, ""},
				"left on trial":         {load(machineconfig.ForTrial(signed, in.Secrets)), machineconfig.Ours, "- machine.nodeAnnotations.openstack-talos/trial: true"},
				"of an earlier release": {load(plain, nil), machineconfig.Unsigned, ""},
				"only laid out anew":    {patched(signed, "machine: {features: {diskQuotaSupport: true}}"), machineconfig.Ours, ""},
				"with a value added":    {patched(signed, "machine: {sysctls: {vm.swappiness: '7'}}"), machineconfig.Edited, "- machine.sysctls.vm.swappiness: 7"},
				"with a value deleted": {
					patched(signed, "machine: {features: {diskQuotaSupport: {$patch: delete}}}"), machineconfig.Edited, "+ machine.features.diskQuotaSupport: true",
				},
			} {
				origin, err := machineconfig.OriginOf(c.running, in.Secrets)
				check(err)
				diff, err := machineconfig.Changes(c.running, load(signed, nil))
				check(err)
				if origin != c.origin || strings.Join(diff, "\n") != c.diff {
					t.Errorf("%s in %s, %s: got the origin %d and the diff %q", pool.Name, in.Contract, name, origin, diff)
				}
			}
		}
	}
}
