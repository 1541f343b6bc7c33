package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
)

func TestSearchJoinsMachinesWithTheirNodes(t *testing.T) {
	all := []infra.Server{{ID: "a", Name: "Shop_CP"}, {ID: "b", Name: "w1"}, {ID: "c", Name: "unjoined"}}
	object := func(name, uuid, address string) corev1.Node {
		node := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
		node.Status.NodeInfo.SystemUUID = uuid
		node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address}}
		return node
	}
	for _, test := range []struct {
		name    string
		known   []Node
		objects []corev1.Node
		// want is each node's name, address, server and whether it has a Node.
		want []string
	}{
		{"nothing but the fallback", nil, nil, []string{"10.9.9.9 10.9.9.9 - false"}},
		{"a Node finds its server", nil, []corev1.Node{object("w1", "", "10.0.0.2")}, []string{"w1 10.0.0.2 b true"}},
		{"or has none", nil, []corev1.Node{object("metal", "", "10.0.0.7")}, []string{"metal 10.0.0.7 - true"}},
		{
			"a server takes its Node's name", []Node{Found("Shop_CP", "10.0.0.1", &all[0]), Found("unjoined", "10.0.0.3", &all[2])},
			[]corev1.Node{object("host-1", "A", "10.0.0.1")}, []string{"host-1 10.0.0.1 a true", "unjoined 10.0.0.3 c false"},
		},
		{"so does an address", []Node{Found("10.0.0.2", "10.0.0.2", nil)}, []corev1.Node{object("w1", "", "10.0.0.2")}, []string{"w1 10.0.0.2 b true"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			search := &Search{Fallback: []string{"10.9.9.9"}}
			s := &State{Nodes: test.known}
			objects := map[string]corev1.Node{}
			for _, node := range test.objects {
				objects[node.Name] = node
			}
			search.join(s, all, objects, nil)

			var got []string
			for _, node := range s.Launched() {
				server := cmp.Or(node.Server.Value, &infra.Server{ID: "-"})
				got = append(got, fmt.Sprintf("%s %s %s %t", node.Name, node.Address, server.ID, node.Kube.Value != nil))
			}
			if !slices.Equal(got, test.want) {
				t.Errorf("got %q, want %q", got, test.want)
			}
			if plain := s.WithoutSearch(); len(plain.Nodes) != len(objects) || len(plain.Launched()) > 0 {
				t.Errorf("without the search, there are %+v", plain.Nodes)
			}
		})
	}
}
