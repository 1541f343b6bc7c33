package machineconfig

import "testing"

// test/talos sends packets against the route, on real nodes.
func TestEveryNodeBlocksTheMetadataService(t *testing.T) {
	for file, want := range map[string]bool{plain: true, plain + "talos: {allowMetadataService: true}": false} {
		in := input(t, file)
		for _, version := range []string{"v1.11.6", "v1.12.6", "v1.13.9", "v1.14.1"} {
			for pool := range 2 {
				cfg := loaded(t, in.forTalos(version), pool)
				if got := blocksMetadata(cfg); got != want || !cfg.RunDefaultDHCPOperators() {
					t.Errorf("%s, pool %d: blocks %t, want %t; default DHCP: %t", version, pool, got, want, cfg.RunDefaultDHCPOperators())
				}
			}
		}
	}
}
