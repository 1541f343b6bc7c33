package reconcile

import (
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
)

func TestStatusNamesTheCauseBeforeItsEffects(t *testing.T) {
	sound := Node{Name: "a", Status: "ACTIVE", Ready: new(true), ProviderID: "openstack:///1"}
	for _, c := range []struct {
		nodes    []Node
		ccmReady int
		reason   string
	}{
		{[]Node{sound, {Name: "b", Status: "MIGRATING", Ready: new(true), ProviderID: "openstack:///2"}}, 1, ""},
		{nil, 0, "no Node has registered"},
		{[]Node{sound, {Name: "b", Status: "SHUTOFF", Ready: new(true), ProviderID: "openstack:///2"}}, 0, "the server b is SHUTOFF"},
		{[]Node{{Name: "b", Ready: new(false)}}, 0, "no cloud controller manager runs"},
		{[]Node{sound, {Name: "b", Status: "ACTIVE"}}, 1, "the server b has not joined the cluster"},
		{[]Node{sound, {Name: "b", Ready: new(false)}}, 1, "the node b is not Ready"},
		{[]Node{sound, {Name: "b", Ready: new(true)}}, 1, "the node b has no ProviderID"},
	} {
		status := Status{Nodes: c.nodes, CCM: &ccm.State{Ready: c.ccmReady}}
		status.judge()
		if want := map[bool]string{true: StateRunning, false: StateDegraded}[c.reason == ""]; status.State != want || status.Reason != c.reason {
			t.Errorf("got %s: %q, want %s: %q", status.State, status.Reason, want, c.reason)
		}
	}
}
