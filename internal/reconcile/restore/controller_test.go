package restore

import (
	"fmt"
	"slices"
	"testing"

	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testsecrets"
)

func TestTheControllerStartsWithNothingOfTheSnapshot(t *testing.T) {
	always := []string{
		"secrets/openstack-talos/settings", "secrets/openstack-talos/template-web", "configmaps/openstack-talos/status",
		"deployments/openstack-talos/openstack-talos-controller", "replicasets/openstack-talos/openstack-talos-controller-5d",
		"pods/openstack-talos/openstack-talos-controller-5d-x", "leases/openstack-talos/openstack-talos-controller",
	}
	ifForeign := []string{
		"karpenter.sh/nodeclaims/web-abcde", "secrets/openstack-talos/cloud-login", "secrets/openstack-talos/proxy", "secrets/openstack-talos/talos",
	}
	never := []string{"karpenter.sh/nodepools/web", "secrets/openstack-talos/settings-of-the-user", "secrets/shop/settings"}
	for _, c := range []struct {
		own          bool
		stored, want []string
	}{
		{true, slices.Concat(always, ifForeign, never), slices.Concat(ifForeign, never)},
		{false, slices.Concat(always, ifForeign, never), never},
		// Another Karpenter's claims stay.
		{false, append(ifForeign[:1:1], never...), append(ifForeign[:1:1], never...)},
	} {
		stored := map[string]string{}
		for _, key := range c.stored {
			stored[key] = `"kind":"Any"`
		}
		bundle := testsecrets.New()
		database := snapshotOf(t, bundle, stored)
		objects := must.Get(database.Objects(bundle))(t)
		had := removeController(objects, c.own)
		must.Succeed(t, objects.Save())
		left := must.Get(database.Objects(bundle))(t).Keys("")
		if fmt.Sprint(left) != fmt.Sprint(slices.Sorted(slices.Values(c.want))) || had != (len(c.want) < len(c.stored)) {
			t.Errorf("own: %t, had: %t, left: %v", c.own, had, left)
		}
	}
}
