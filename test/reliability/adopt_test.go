//go:build linux

package reliability

import (
	"context"
	"maps"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/labtest"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func adoptCluster(ctx context.Context, w *world) error {
	_, err := cluster.Adopt(ctx, w.Options(nil), api.AdoptOptions{File: w.Path("cluster.yaml")})
	return err
}

func undoAdoption(ctx context.Context, w *world) error {
	_, err := w.Open(nil).UndoAdoption(ctx, api.UndoOptions{})
	return err
}

// All cases share one cluster, as each ends with an undo that must leave the project as it was.
func TestSweepOfTheAdoptCommand(t *testing.T) {
	tier.Heavy(t)
	l := labtest.Start(t, lab.Options{})
	t.Parallel()
	w := inLab(t, l, "demo", onePlane)
	w.BuildByHand(testenv.ByHand{Name: "demo", ControlPlanes: 1, Workers: 1, Talos: "v1.13.9"})
	w.settle()
	before := w.inventory()

	// Each case starts in an empty folder, with the talosconfig alone.
	newUser := func(t *testing.T) *world {
		user := *w
		user.Env = w.In(t).Elsewhere()
		user.WriteFile("talosconfig", w.ReadFile("talosconfig"))
		return &user
	}
	first := newUser(t)
	adopting := first.record(adoptCluster)
	whole := w.census()
	undoing := first.record(undoAdoption)
	w.mustHold(before)
	t.Logf("adopt has %d stops, and its undo %d", len(adopting), len(undoing))

	// A plan may never build or bootstrap anything, whatever a kill has left.
	upIsSafe := func(user *world) {
		if !user.Exists("cluster.yaml") {
			return
		}
		if plan, err := user.Open(nil).Plan(user.Context(), cluster.UpOptions{Until: cluster.Active}); err != nil {
			user.MustFail(err, "adopt")
		} else if len(plan.Changes) > 0 {
			user.Errorf("up would do this:\n%s", describe(plan.Changes))
		}
	}
	ways := map[string]func(*world){
		"adopt": func(user *world) {
			user.run(adoptCluster)
			if plan, err := user.Open(nil).Plan(user.Context(), cluster.UpOptions{Until: cluster.Active}); err != nil || len(plan.Changes) > 0 {
				user.Fatalf("the plan is %+v: %v", plan, err)
			}
			if now := user.census(); !maps.Equal(now, whole) {
				user.Errorf("the project holds %v, want %v", now, whole)
			}
		},
		"undo": func(user *world) {
			if !user.Exists("cluster.yaml") {
				user.run(adoptCluster) // Only the lease was taken.
			}
		},
	}
	for _, killed := range []struct {
		name    string
		prepare []flow
		flow    flow
		stops   []stop
	}{{"adopt", nil, adoptCluster, adopting}, {"undo", []flow{adoptCluster}, undoAdoption, undoing}} {
		for _, at := range killed.stops {
			// What is left after one write is there before the next too, so each state meets both ways.
			way := map[bool]string{false: "adopt", true: "undo"}[at.after]
			w.Step(killed.name+" "+at.String()+", then "+way, func(t *testing.T) {
				user := newUser(t)
				user.run(killed.prepare...)
				user.killAt(at, killed.flow)
				upIsSafe(user)
				ways[way](user)
				user.run(undoAdoption)
				user.mustHold(before)
			})
		}
	}
	if started := w.EtcdClusters("demo"); started != 1 {
		t.Errorf("%d etcd clusters were started", started)
	}
}
