package cluster

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

func TestNodesJoinTheirServers(t *testing.T) {
	observed := &infra.Observed{Servers: []infra.Server{
		{ID: "1", Name: "renamed", Status: "ACTIVE", Metadata: map[string]string{"openstack-talos.node": "z", "openstack-talos.pool": "cp"}},
		{ID: "2", Name: "late", Status: "ACTIVE"},
		{ID: "3", Name: "going", Status: "ACTIVE", TaskState: "deleting"},
	}}
	objects := map[string]corev1.Node{}
	for _, name := range []string{"z", "theirs-b", "theirs-a"} {
		objects[name] = corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	}
	s := &State{Nodes: Scope{Cloud: observed}.nodes()}
	s.join(Probe(objects, nil), map[string]bool{"late": true})

	var got []string
	for _, node := range s.Nodes {
		got = append(got, fmt.Sprintf("%s launched=%t controlPlane=%t server=%t Node=%t invited=%t",
			node.Name, node.Launched, node.ControlPlane, node.Server.Value != nil, node.Kube.Value != nil, node.Invited))
	}
	const want = `z launched=true controlPlane=true server=true Node=true invited=false
late launched=true controlPlane=false server=true Node=false invited=true
going launched=false controlPlane=false server=true Node=false invited=false
theirs-a launched=false controlPlane=false server=false Node=true invited=false
theirs-b launched=false controlPlane=false server=false Node=true invited=false`
	if text := strings.Join(got, "\n"); text != want {
		t.Errorf("got:\n%s", text)
	}
}

func TestWhatIsOutsideTheScopeIsNotTakenForAnAnswer(t *testing.T) {
	target, err := NewTarget(nil, api.Options{})
	if err != nil {
		t.Fatal(err)
	}
	s := Observe(t.Context(), target, Scope{Planned: []*infra.Node{{Name: "a", Pool: &infra.Pool{}}}, Changes: true, Workloads: true})
	for part, err := range map[string]error{
		"cloud": s.Cloud.Err, "Talos": s.TalosErr, "Kubernetes": s.KubeErr, "etcd": s.Etcd.Err, "volumes": s.Volumes.Err,
		"workloads": s.Workloads.Err, "CCM": s.CCM.Err, "machine": s.Nodes[0].Talos.Err, "Node": s.Nodes[0].Kube.Err,
	} {
		if !errors.Is(err, ErrNotAsked) {
			t.Errorf("%s: got %v", part, err)
		}
	}
}
