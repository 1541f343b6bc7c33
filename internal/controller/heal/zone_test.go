package heal

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
)

func TestChooseZone(t *testing.T) {
	servers := []infra.Server{{Zone: "a", Metadata: map[string]string{"openstack-talos.pool": "w"}}}
	for name, c := range map[string]struct{ last, allowed, tied, want string }{
		"no volumes":                      {last: "a"},
		"volumes where it was":            {last: "a", tied: "a b", want: "a"},
		"volumes elsewhere":               {last: "a", tied: "b"},
		"volumes, and the zone forgotten": {tied: "a b", want: "b"},
		"a zone of the pool":              {last: "a", allowed: "a b", want: "a"},
		"a zone that has left the pool":   {last: "c", allowed: "a b", tied: "c", want: "b"},
	} {
		got := chooseZone("w", c.last, strings.Fields(c.allowed), strings.Fields(c.tied), servers)
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestTiedZones(t *testing.T) {
	in := func(zone string, phase corev1.PersistentVolumePhase) (volume corev1.PersistentVolume) {
		rule := corev1.NodeSelectorRequirement{Key: "topology.cinder.csi.openstack.org/zone", Operator: corev1.NodeSelectorOpIn, Values: []string{zone}}
		volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{rule}}},
		}}
		volume.Spec.ClaimRef, volume.Status.Phase = &corev1.ObjectReference{}, phase
		return volume
	}
	volumes := []corev1.PersistentVolume{in("a", corev1.VolumeBound), in("b", corev1.VolumeReleased), in("only-in-cinder", corev1.VolumeBound), {}}
	if got := tiedZones(volumes, []string{"a", "b", "c"}); !slices.Equal(got, []string{"a"}) {
		t.Errorf("got %q", got)
	}
}
