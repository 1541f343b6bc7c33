package roll

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

func TestAdoptedNodesThatAreGone(t *testing.T) {
	in := running(t)
	in.File.Talos.NodePatches = []spec.NodePatches{{Nodes: []string{"master", "cp0"}}, {Nodes: []string{"master"}}}
	d, err := Decide(in)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]string{"talos.nodePatches[1]: the cluster has no node master, so this entry can be removed"}, d.Warnings); diff != "" {
		t.Error(diff)
	}
	r := &roll{Decision: d}
	if !r.wasOurs(api.EtcdMember{Name: "master"}) || r.wasOurs(api.EtcdMember{Name: "stranger"}) {
		t.Error("only the etcd member of an adopted node may be removed with its server")
	}
}
