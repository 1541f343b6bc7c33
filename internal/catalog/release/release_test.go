package release

import (
	"testing"

	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

func TestAddonNamespace(t *testing.T) {
	for want, addon := range map[string]spec.Addon{
		"shop":        {Name: "shop"},
		"flux-system": {Name: "gitops", Preset: spec.PresetFlux},
		"chosen":      {Name: "gitops", Preset: spec.PresetFlux, Namespace: "chosen"},
	} {
		if got := AddonNamespace(addon); got != want {
			t.Errorf("%+v: got %s, want %s", addon, got, want)
		}
	}
}
