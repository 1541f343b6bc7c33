package ops

import (
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/base/loss"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

func TestWhenThePlanUnderTheLeaseIsAskedAboutAgain(t *testing.T) {
	var (
		port   = api.Change{Action: "create", Kind: "port", Name: "a"}
		server = api.Change{Action: "create", Kind: "server", Name: "a"}
		reboot = api.Change{Action: "update", Kind: "node", Name: "b", Disruptive: true}
	)
	with := func(changes ...api.Change) *api.Plan { return &api.Plan{Changes: changes} }
	lossy := with(port)
	lossy.Losses = loss.Of("deleting b", api.Destroys, loss.LocalVolume, []string{"data"})
	for name, c := range map[string]struct {
		plan, approved *api.Plan
		up, restore    bool
	}{
		"the same":             {with(port, reboot), with(port, reboot), false, false},
		"less":                 {with(port), with(port, reboot), false, false},
		"a harmless change":    {with(port, server), with(port), true, false},
		"a disruptive change":  {with(port, reboot), with(port), true, true},
		"the same with a loss": {lossy, with(port), true, true},
	} {
		t.Run(name, func(t *testing.T) {
			up, restore := exceeds(c.plan, c.approved, false), exceeds(c.plan, c.approved, true)
			if up != c.up || restore != c.restore {
				t.Errorf("up asks: %t, a restore asks: %t", up, restore)
			}
		})
	}
}
