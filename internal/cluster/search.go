package cluster

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
)

// Search widens a Scope for a diagnosis, which must get what it can from a broken cluster, and from one built elsewhere.
// Every machine that it finds is expected to work, as a launched one is. Each is asked once, and all at the same time.
// Of the scaled nodes, it asks only those that should be Ready and are not.
type Search struct {
	// Timeout is how long Kubernetes, and each node, gets to answer. KubeTimeout bounds all calls to Kubernetes together.
	Timeout, KubeTimeout time.Duration
	// Locate returns the machines that are known without Kubernetes, beside the servers of Scope.Cloud, and the servers
	// among which that of a Node is looked for. It runs while Kubernetes is asked, as the cloud may keep silent too.
	Locate func() ([]Node, []infra.Server)
	// Fallback holds addresses to ask if no machine is found in any other way.
	Fallback []string
}

// Found returns a launched node that has not been asked yet. The server may be nil.
func Found(name, address string, server *infra.Server) Node {
	node := Node{Name: name, Address: address, Launched: true}
	node.Server.Value = server
	node.Talos.Err = ErrNotAsked
	return node
}

// join gives each machine the name of the Node that runs on it, joins the two, and completes the nodes with what their Nodes show.
func (search *Search) join(s *State, servers []infra.Server, objects map[string]corev1.Node, invited map[string]bool) {
	for _, name := range slices.Sorted(maps.Keys(objects)) {
		object := objects[name]
		server := FindServer(&object, servers)
		addresses, _ := OwnAddresses(&object)
		for _, node := range s.All() {
			_, hasNode := objects[node.Name]
			onServer := server != nil && node.Server.Value != nil && node.Server.Value.ID == server.ID
			atAddress := node.Server.Value == nil && slices.Contains(addresses, node.Address)
			if !hasNode && (onServer || atAddress) {
				node.Name = name
				break
			}
		}
	}
	s.join(objects, invited)
	for _, node := range s.All() {
		object := node.Kube.Value
		if object == nil || node.Pool != "" {
			continue
		}
		node.Launched = node.Scaled == nil
		node.ControlPlane = node.ControlPlane || isControlPlane(object)
		if node.Server.Value == nil {
			node.Server = Probe(FindServer(object, servers), nil)
		}
		if addresses, _ := OwnAddresses(object); len(addresses) > 0 && (node.Address == "" || errors.Is(node.Talos.Err, ErrNotAsked)) {
			node.Address = addresses[0]
		}
	}
	if len(s.Nodes) == 0 {
		for _, address := range search.Fallback {
			s.Nodes = append(s.Nodes, Found(address, address, nil))
		}
	}
}

// readHealthyEtcd asks only the members that Talos calls healthy, so that no dead one is waited for a second time.
func (o *observer) readHealthyEtcd(ctx context.Context) {
	controlPlanes := xslices.Filter(o.Launched(), func(node *Node) bool { return node.ControlPlane })
	o.TalosErr = allSilent(controlPlanes)
	var healthy []*Node
	problems := map[string]string{}
	for _, node := range controlPlanes {
		service := node.Talos.Value.Services["etcd"]
		switch {
		case service.Healthy:
			healthy = append(healthy, node)
		case node.Talos.Err != nil:
			problems[node.Name] = node.Talos.Err.Error()
		default:
			problems[node.Name] = "its service is not healthy: " + service.LastEvent
		}
	}
	if len(healthy) == 0 {
		o.Etcd.Err = cmp.Or(o.TalosErr, errors.New("no member of etcd is healthy"))
		return
	}
	ctx, cancel := context.WithTimeout(ctx, o.scope.Search.Timeout)
	defer cancel()
	o.readEtcd(ctx, healthy)
	for i, member := range o.Etcd.Value {
		o.Etcd.Value[i].Problem = cmp.Or(problems[member.Name], member.Problem)
	}
}

// WithoutSearch returns a copy without the machines that only a Search finds, and in which only servers of ours are launched.
func (s *State) WithoutSearch() *State {
	plain := s.Clone()
	plain.Nodes = slices.DeleteFunc(plain.Nodes, func(node Node) bool { return node.Pool == "" && node.Kube.Value == nil })
	for _, node := range plain.All() {
		if node.Pool == "" {
			node.Launched = false
			node.Server = Probed[*infra.Server]{Err: s.Cloud.Err}
			node.Talos = Probed[Machine]{Err: ErrNotAsked}
		}
	}
	return plain
}
