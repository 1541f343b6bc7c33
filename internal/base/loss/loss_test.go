package loss

import (
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

func TestARefusalNamesTheDataAndTheWayOut(t *testing.T) {
	own := api.Loss{Cause: "restoring", Effect: api.Destroys, Kind: "claim", Names: []string{"a"}, Next: "Back it up."}
	for _, c := range []struct {
		losses      []api.Loss
		cause, next string
	}{
		{Of("removing n", api.Destroys, LocalVolume, []string{"a"}), "removing n destroys the local PersistentVolume a", "Move the data"},
		{Of("removing n", api.Strands, CinderVolume, []string{"b", "a", "b"}), "removing n strands the Cinder volumes a, b", "No pod could mount it"},
		{[]api.Loss{own}, "restoring destroys the claim a", "Back it up."},
	} {
		err := Refuse(c.losses)
		if err == nil || problem.Cause(err) != c.cause || !strings.HasPrefix(problem.NextStep(err), c.next) {
			t.Errorf("got %v, want %q and %q", err, c.cause, c.next)
		}
	}
}

func TestNoNamesAreNoLoss(t *testing.T) {
	if err := Refuse(Of("removing n", api.Destroys, LocalVolume, nil)); err != nil {
		t.Error(err)
	}
}
