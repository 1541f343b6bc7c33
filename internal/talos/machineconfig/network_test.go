package machineconfig

import (
	"fmt"
	"strings"
	"testing"
)

func TestFurtherNetworksRankBelowTheFirst(t *testing.T) {
	in := input(t, "endpoint: {mode: vip}\ncontrolPlane: {flavor: a, networks: [backup]}\nworkers: [{name: w, flavor: a, networks: [a, static, b]}]")
	in.StaticNetworks = []string{"static"}
	for _, version := range []string{"v1.11.6", "v1.12.6", "v1.13.9", "v1.14.1"} {
		for pool, want := range []string{"eth1=2048", "eth1=2048 eth3=2050"} {
			cfg := loaded(t, in.forTalos(version), pool)
			var got []string
			for _, link := range cfg.Machine().Network().Devices() {
				if metric := link.DHCPOptions().RouteMetric(); link.DHCP() && metric != 0 {
					got = append(got, fmt.Sprint(link.Interface(), "=", metric))
				}
			}
			if strings.Join(got, " ") != want || !cfg.RunDefaultDHCPOperators() {
				t.Errorf("%s: the metrics are %v, want %s; default DHCP: %t", version, got, want, cfg.RunDefaultDHCPOperators())
			}
		}
	}
}
