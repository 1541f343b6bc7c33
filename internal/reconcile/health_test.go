package reconcile

import (
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
)

func TestAControlPlaneOutsideEtcdDegradesTheCluster(t *testing.T) {
	plane := &cluster.Node{Machine: cluster.Machine{ControlPlane: true}}
	status := Status{State: StateRunning}
	status.addEtcd(&cluster.Cluster{
		Nodes: map[string]*cluster.Node{"a-worker": {}, "cp1": plane, "cp2": plane},
		Etcd:  etcd.Members{{Name: "cp1", Healthy: true, Leader: true}},
	})
	if status.State != StateDegraded || status.Reason != "the control plane cp2 is no member of etcd" {
		t.Errorf("got %s: %q", status.State, status.Reason)
	}
}
