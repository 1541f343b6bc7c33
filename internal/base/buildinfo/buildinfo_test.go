package buildinfo

import "testing"

func TestTheLinkersVersionWins(t *testing.T) {
	t.Cleanup(func() { version = "" })
	// A test program has no version of its own.
	for linked, want := range map[string]string{"": "dev", "v1.2.3": "v1.2.3"} {
		version = linked
		if Version() != want || UserAgent() != "openstack-talos/"+want {
			t.Errorf("linked as %q: %s, %s", linked, Version(), UserAgent())
		}
	}
}
