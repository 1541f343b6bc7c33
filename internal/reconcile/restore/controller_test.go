package restore

import (
	"fmt"
	"slices"
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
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

func TestScaledNodesMayHoldVolumesThatTheSnapshotLacks(t *testing.T) {
	scaled := []infra.Server{
		{Name: "runs"}, {Name: "locked", Locked: true}, {Name: "held"}, {Name: "new", Status: "BUILD"}, {Name: "going", TaskState: "deleting"},
	}
	for fields, want := range map[string][]string{
		`"provisioner":"rancher.io/local-path","volumeBindingMode":"WaitForFirstConsumer"`:    {"runs"},
		`"provisioner":"cinder.csi.openstack.org","volumeBindingMode":"WaitForFirstConsumer"`: nil,
		`"provisioner":"nfs.csi.k8s.io","volumeBindingMode":"Immediate"`:                      nil,
	} {
		bundle := testsecrets.New()
		stored := map[string]string{"storageclasses/fast": `"apiVersion":"storage.k8s.io/v1","kind":"StorageClass","metadata":{"name":"fast"},` + fields}
		objects := must.Get(snapshotOf(t, bundle, stored).Objects(bundle))(t)
		d := &Decision{observed: &infra.Observed{Scaled: scaled}, local: map[string][]string{"held": {"pv"}}, localClasses: localClasses(objects)}
		var got []string
		for _, lost := range d.scaledLosses() {
			got = append(got, lost.Names...)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", fields, got, want)
		}
	}
}
