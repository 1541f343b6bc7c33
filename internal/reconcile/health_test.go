package reconcile

import (
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
)

func TestAControlPlaneOutsideEtcdDegradesTheCluster(t *testing.T) {
	status := Status{State: StateRunning}
	status.addEtcd(&cluster.State{
		Nodes: []cluster.Node{{Name: "cp1", ControlPlane: true, Launched: true}, {Name: "cp2", ControlPlane: true, Launched: true}},
		Etcd:  cluster.Probe(etcd.Members{{Name: "cp1", Healthy: true, Leader: true}}, nil),
	})
	if status.State != StateDegraded || status.Reason != "the control plane cp2 is no member of etcd" {
		t.Errorf("got %s: %q", status.State, status.Reason)
	}
}
