//go:build linux

package reliability

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/labtest"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func stopCluster(ctx context.Context, w *world) error {
	_, err := w.Open(nil).Stop(ctx, cluster.StopOptions{})
	return err
}

func startCluster(ctx context.Context, w *world) error {
	_, err := w.Open(nil).Start(ctx, cluster.StartOptions{})
	return err
}

// mustBe demands the cluster's state, and Nova's status of each server.
func (w *world) mustBe(state, status string) {
	w.Helper()
	w.settle()
	listed := must.Get(cluster.List(w.Context(), cluster.Options{Getenv: w.Getenv}))(w.T)
	others := slices.DeleteFunc(w.inventory().Only("server"), func(item simulator.Item) bool { return strings.Contains(item.Detail, `"status":"`+status+`"`) })
	if len(listed) != 1 || listed[0].State != state || listed[0].Reason != "" || len(others) > 0 {
		w.Fatalf("want the cluster %s; it is %+v, and these are not %s:\n%s", state, listed, status, others)
	}
}

// The kills pile up on one cluster, as a start needs Kubernetes. Its controller must end up at work, which an empty plan shows.
func TestSweepOfStopAndStart(t *testing.T) {
	tier.Heavy(t)
	tier.Controller(t)
	t.Parallel()
	l := labtest.Start(t, lab.Options{})
	const file = "talos: {version: v1.13.9}\nkubernetes: {version: 1.35.2}\n" + onePlane +
		"controller: {image: registry.example.org/openstack-talos-controller:lab}\nrepair: {enabled: true}\n" +
		"workers: [{name: general, count: 1, flavor: m1.small, disk: 10}]\n"
	w := inLab(t, l, "demo", file)
	w.run(upTo(cluster.Installed))
	mustRun := func() {
		w.mustBe(api.StateRunning, "ACTIVE")
		w.mustBeWhole(2, "Talos (v1.13.9) v1.35.2")
	}
	// sweep kills a flow at each write. After each kill, next leads back to where the flow starts.
	sweep := func(f flow, next func()) {
		stops := slices.DeleteFunc(w.record(f), func(at stop) bool { return !strings.Contains(at.call, "servers") && !strings.Contains(at.call, "tags") })
		if next(); len(stops) < 6 {
			t.Fatalf("the stops are only %v", stops)
		}
		for _, at := range stops {
			t.Log("killed", at)
			w.killAt(at, f)
			next()
		}
	}

	for _, flow := range []struct {
		flow
		state, status string
		among         string
	}{{stopCluster, api.StateStopped, "SHELVED_OFFLOADED", "metadata"}, {startCluster, api.StateRunning, "ACTIVE", "tags"}} {
		if writes := strings.Join(w.killEverywhere(flow.flow), " "); !strings.Contains(writes, "action") || !strings.Contains(writes, flow.among) {
			t.Errorf("the kills came only at %s", writes)
		}
		w.mustBe(flow.state, flow.status)
	}
	mustRun()
	sweep(stopCluster, func() {
		w.run(startCluster)
		mustRun()
	})
	w.run(stopCluster)
	sweep(startCluster, func() {
		w.run(startCluster)
		mustRun()
		w.run(stopCluster)
		w.mustBe(api.StateStopped, "SHELVED_OFFLOADED")
	})
	thenDown(w, nil)
}
