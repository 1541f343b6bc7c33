//go:build linux

package reliability

import (
	"context"
	"errors"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab/talos"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// outlastJoining lets the half hour pass after which control planes give up joining etcd.
func (w *world) outlastJoining() {
	w.Must(w.Sync(w.Context()))
	w.Must(w.Fault("join-timeout"))
	w.ClearFaults()
}

func (w *world) mustHaveMembers(healthy, notJoined int) {
	w.Helper()
	status, err := w.Open(nil).Status(w.Context())
	w.Must(err)
	got := 0
	for _, member := range status.Etcd.Members {
		if member.Healthy {
			got++
		}
	}
	if got != healthy || len(status.Etcd.NotJoined) != notJoined {
		w.Errorf("etcd is %+v, want %d healthy and %d outside", status.Etcd, healthy, notJoined)
	}
}

func TestALateFirstUpGetsAllControlPlanesIntoEtcd(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	w := newWorld(t, "", threePlanes)
	w.run(upTo(cluster.Active))
	w.outlastJoining()
	ctx, cancel := context.WithTimeout(w.Context(), runLimit)
	defer cancel()
	_, err := w.Open(func(event cluster.Event) {
		if event.Task == etcdIsWhole && event.Kind == "done" {
			cancel()
		}
	}).Up(ctx, w.upOptions(cluster.Provisioned))
	if !errors.Is(ctx.Err(), context.Canceled) {
		t.Fatalf("the run never saw all members: %v", err)
	}
	w.mustHaveMembers(3, 0)
	w.mustBeUp(w.census(), 1)
}

func TestALaterUpRebootsControlPlanesThatGaveUpJoining(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	w := newWorld(t, "", threePlanes)
	w.Must(w.Fault("slow-join", "1h"))
	w.run(up)
	w.Must(w.Fault("join-timeout"))
	w.mustHaveMembers(1, 2)
	if changes := w.plan().Changes; len(changes) != 2 || changes[0].Detail != "reboot: it has given up joining etcd" {
		t.Errorf("the plan is:\n%s", describe(changes))
	}
	w.MustFail(up(w.Context(), w), "even after a reboot", "failed to build initial etcd cluster")
	w.ClearFaults()
	w.run(up)
	w.mustHaveMembers(3, 0)
	w.mustBeUp(w.census(), 1)
}

func TestAMemberThatJoinsWhileEtcdIsReadIsNotTakenForDead(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	w := newWorld(t, "", threePlanes)
	w.Must(w.Fault("slow-join", "1h"))
	w.run(up)
	w.mustHaveMembers(1, 2)
	w.InterceptTalos(func(call talos.Call, next func() error) error {
		if call.Method == "EtcdMemberList" {
			w.ClearFaults()
		}
		return next()
	})
	w.mustHaveMembers(3, 0)
}

// Without discovery, a node that boots while the Kubernetes API is out of reach knows no member but its own.
func TestEtcdIsListedWithoutDiscoveryAndWithoutTheAPI(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	w := newWorld(t, "", onePlane+"talos: {discovery: false}\n")
	w.run(up)
	w.as("lab").do("DELETE", "lbaas/listeners/"+w.find("listener", `"protocol_port":6443`).id(), "")
	w.rebootOne()
	_, err := w.flows(nil).Snapshot(w.Context(), ops.SnapshotOptions{})
	w.Must(err)
}
