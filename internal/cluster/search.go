package cluster

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
)

// Search widens a Scope for a diagnosis, which must get what it can from a broken cluster, and from one built elsewhere.
// Every machine that it finds is expected to work, as a launched one is. Each is asked once, and all at the same time.
type Search struct {
	// Timeout is how long Kubernetes, and each node, gets to answer.
	Timeout time.Duration
	// Nodes are machines that are known without Kubernetes, beside the servers of Scope.Cloud.
	Nodes []Node
	// Servers are those among which the server of a Node is looked for.
	Servers []infra.Server
	// Fallback holds addresses to ask if no machine is found in any other way.
	Fallback []string
}

// Found returns a node for Search.Nodes. The server may be nil.
func Found(name, address string, server *infra.Server) Node {
	node := Node{Name: name, Address: address, Launched: true}
	node.Server.Value = server
	node.Talos.Err = ErrNotAsked
	return node
}

// rename gives each machine the name of the Node that runs on it, so that the two are joined.
func (search *Search) rename(nodes []Node, objects map[string]corev1.Node) {
	for _, name := range slices.Sorted(maps.Keys(objects)) {
		object := objects[name]
		server := FindServer(&object, search.Servers)
		addresses, _ := OwnAddresses(&object)
		for i := range nodes {
			node := &nodes[i]
			_, hasNode := objects[node.Name]
			onServer := server != nil && node.Server.Value != nil && node.Server.Value.ID == server.ID
			atAddress := node.Server.Value == nil && slices.Contains(addresses, node.Address)
			if !hasNode && (onServer || atAddress) {
				node.Name = name
				break
			}
		}
	}
}

// adopt completes the nodes with what their Nodes show.
func (search *Search) adopt(s *State) {
	for i := range s.Nodes {
		node := &s.Nodes[i]
		object := node.Kube.Value
		if object == nil || node.Pool != "" {
			continue
		}
		node.Launched = true
		node.ControlPlane = node.ControlPlane || isControlPlane(object)
		if node.Server.Value == nil {
			node.Server = Probe(FindServer(object, search.Servers), nil)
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

// ask reads the nodes that have not been asked yet.
func (search *Search) ask(ctx context.Context, t *Target, s *State) {
	nodes := slices.DeleteFunc(s.Launched(), func(node *Node) bool { return !errors.Is(node.Talos.Err, ErrNotAsked) })
	readMachines(ctx, Probe(t.Talos(ctx)), nodes, len(nodes), func(ctx context.Context, node talos.Node) (Machine, error) {
		ctx, cancel := context.WithTimeout(ctx, search.Timeout)
		defer cancel()
		return readServices(ctx, node, t.Spec != nil)
	})
	for _, node := range nodes {
		_, hasEtcd := node.Talos.Value.Services["etcd"]
		node.ControlPlane = node.ControlPlane || hasEtcd
	}
}

// readServices reads the whole Machine only with our own talosconfig. Another may lack the role for that.
func readServices(ctx context.Context, node talos.Node, whole bool) (m Machine, err error) {
	services, err := node.Services(ctx)
	if err != nil {
		return m, err
	}
	if whole {
		m, err = readMachine(ctx, node)
	} else {
		m.Boot, err = node.Boot(ctx)
	}
	if err != nil {
		return m, err
	}
	m.Services = services
	m.TimeSynced, err = node.TimeSynced(ctx)
	return m, err
}

// readEtcd asks only the members that Talos calls healthy, so that no dead one is waited for a second time.
func (search *Search) readEtcd(ctx context.Context, t *Target, s *State) {
	controlPlanes := slices.DeleteFunc(s.Launched(), func(node *Node) bool { return !node.ControlPlane })
	s.TalosErr = allSilent(controlPlanes)
	var healthy []talos.NodeRef
	problems := map[string]string{}
	for _, node := range controlPlanes {
		switch service := node.Talos.Value.Services["etcd"]; {
		case service.Healthy:
			healthy = append(healthy, talos.NodeRef{Name: node.Name, Address: node.Address})
		case node.Talos.Err != nil:
			problems[node.Name] = node.Talos.Err.Error()
		default:
			problems[node.Name] = "its service is not healthy: " + service.LastEvent
		}
	}
	client, err := t.Talos(ctx)
	if len(healthy) == 0 || err != nil {
		s.Etcd.Err = cmp.Or(s.TalosErr, err, errors.New("no member of etcd is healthy"))
		return
	}
	ctx, cancel := context.WithTimeout(ctx, search.Timeout)
	defer cancel()
	s.Etcd = Probe(etcd.Read(ctx, client, healthy))
	for i := range s.Etcd.Value {
		member := &s.Etcd.Value[i]
		member.Problem = cmp.Or(problems[member.Name], member.Problem)
	}
}

// WithoutSearch returns a copy without the machines that only a Search finds, and in which only servers of ours are launched.
func (s *State) WithoutSearch() *State {
	plain := s.Clone()
	plain.Nodes = slices.DeleteFunc(plain.Nodes, func(node Node) bool { return node.Pool == "" && node.Kube.Value == nil })
	for i, node := range plain.Nodes {
		if node.Pool == "" {
			plain.Nodes[i].Launched = false
			plain.Nodes[i].Server = Probed[*infra.Server]{Err: s.Cloud.Err}
			plain.Nodes[i].Talos = Probed[Machine]{Err: ErrNotAsked}
		}
	}
	return plain
}
