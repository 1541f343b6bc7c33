package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/parallel"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

const nodesAtOnce = 16

// Scope says what Observe reads.
type Scope struct {
	// Cloud is an observation that was already made. Its servers become the nodes.
	Cloud *infra.Observed
	// Planned takes the place of Cloud during and after a run, which knows its servers without another read.
	Planned []*infra.Node

	// Talos reads each launched node, and etcd.
	Talos bool
	// Kube reads the Nodes. The fields below need it.
	Kube bool
	// Changes reads what a change to nodes must know: the open joins and the volumes. A failure sets KubeErr.
	Changes bool
	// Workloads reads those of the cluster's own parts.
	Workloads bool

	// Search reads Talos and etcd in place of the field Talos, and finds machines that are not in Cloud.
	Search *Search
}

// Observe reads a cluster, and writes nothing. It asks Talos and Kubernetes side by side,
// as either may keep silent. What does not answer is recorded in the State.
func Observe(ctx context.Context, t *Target, scope Scope) *State {
	s := &State{Spec: t.Spec, Nodes: scope.nodes(), TalosErr: ErrNotAsked, KubeErr: ErrNotAsked}
	s.Cloud.Value = scope.Cloud
	if scope.Cloud == nil {
		s.Cloud.Err = ErrNotAsked
	}
	if t.Route.Secrets != nil {
		s.Certs = t.Route.Secrets.Certs
	}
	s.Etcd.Err = ErrNotAsked
	s.Volumes.Err = ErrNotAsked
	s.Workloads.Err = ErrNotAsked
	s.CCM.Err = ErrNotAsked

	objects := Probed[map[string]corev1.Node]{Err: ErrNotAsked}
	var kubeClient *kube.Client
	var invited map[string]bool
	var reads sync.WaitGroup
	if scope.Talos {
		reads.Go(func() { s.readTalos(ctx, t) })
	}
	search, timeout := scope.Search, wait.CallTimeout
	if search != nil {
		timeout = search.Timeout
		s.Nodes = append(s.Nodes, search.Nodes...)
		reads.Go(func() { search.ask(ctx, t, s) })
	}
	if scope.Kube {
		kubeClient, objects.Err = t.Kube(ctx)
	}
	if objects.Err == nil {
		objects = Probe(listNodes(ctx, kubeClient, timeout))
	}
	s.KubeErr = objects.Err
	if scope.Changes && s.KubeErr == nil {
		invited, s.KubeErr = listInvited(ctx, kubeClient)
	}
	if scope.Changes && s.KubeErr == nil {
		s.Volumes = Probe(ReadVolumes(ctx, kubeClient))
		s.KubeErr = s.Volumes.Err
	}
	if scope.Workloads && s.KubeErr == nil {
		s.Workloads = Probe(ReadWorkloads(ctx, kubeClient, s.Spec))
	}
	reads.Wait()
	if search != nil {
		search.rename(s.Nodes, objects.Value)
	}
	s.join(objects, invited)
	if search != nil {
		// Only an API that has answered adds machines, so a dead cluster is not waited for twice.
		search.adopt(s)
		search.ask(ctx, t, s)
		search.readEtcd(ctx, t, s)
	}
	return s
}

// nodes returns a node for each server that the scope knows.
func (scope Scope) nodes() []Node {
	var nodes []Node
	add := func(name, pool, address string, server *infra.Server, launched bool) {
		node := Node{Name: name, Pool: pool, ControlPlane: pool == spec.ControlPlanePool, Address: address, Launched: launched}
		node.Server.Value = server
		node.Talos.Err = ErrNotAsked
		nodes = append(nodes, node)
	}
	for _, planned := range scope.Planned {
		server := &infra.Server{ID: planned.ServerID, Name: planned.Name, Status: planned.Status}
		add(planned.Name, planned.Pool.Name, planned.Address, server, true)
	}
	if scope.Cloud == nil {
		return nodes
	}
	launched := map[string]bool{}
	for _, server := range scope.Cloud.Launched() {
		launched[server.ID] = true
	}
	for _, server := range scope.Cloud.Servers {
		add(server.NodeName(), server.Pool(), scope.Cloud.Address(server), &server, launched[server.ID])
	}
	return nodes
}

// join gives each node its Node, and adds a node for each Node that has no server of ours.
func (s *State) join(objects Probed[map[string]corev1.Node], invited map[string]bool) {
	others := maps.Clone(objects.Value)
	for i := range s.Nodes {
		node := &s.Nodes[i]
		node.Invited = invited[node.Name]
		node.Kube.Err = objects.Err
		if object, registered := objects.Value[node.Name]; registered {
			node.Kube.Value = &object
		}
		delete(others, node.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(others)) {
		object := others[name]
		node := Node{Name: name, Address: cmp.Or(kube.InternalIPs(object)...)}
		node.ControlPlane = isControlPlane(&object)
		node.Server.Err = s.Cloud.Err
		node.Talos.Err = ErrNotAsked
		node.Kube.Value = &object
		s.Nodes = append(s.Nodes, node)
	}
}

func isControlPlane(object *corev1.Node) bool {
	_, labelled := object.Labels[kube.ControlPlaneLabel]
	return labelled
}

// readTalos reads the control planes first, as calls to the workers go through them.
func (s *State) readTalos(ctx context.Context, t *Target) {
	connection := Probe(t.DialTalos(ctx))
	if connection.Err == nil {
		defer connection.Value.Close()
	}
	var controlPlanes, workers []*Node
	var members []talos.NodeRef
	for _, node := range s.Launched() {
		if node.ControlPlane {
			controlPlanes = append(controlPlanes, node)
			members = append(members, talos.NodeRef{Name: node.Name, Address: node.Address})
		} else {
			workers = append(workers, node)
		}
	}
	readMachines(ctx, connection, controlPlanes, nodesAtOnce, readMachine)
	s.TalosErr = allSilent(controlPlanes)
	if s.TalosErr != nil {
		s.Etcd.Err = s.TalosErr
		for _, node := range workers {
			node.Talos.Err = errors.New("no control plane forwards to it")
		}
		return
	}
	var reads sync.WaitGroup
	reads.Go(func() { s.Etcd = Probe(etcd.Read(ctx, connection.Value, members)) })
	readMachines(ctx, connection, workers, nodesAtOnce, readMachine)
	reads.Wait()
}

// allSilent returns an error unless a control plane has answered.
func allSilent(controlPlanes []*Node) error {
	switch {
	case len(controlPlanes) == 0:
		return errors.New("it has no control plane")
	case slices.ContainsFunc(controlPlanes, func(node *Node) bool { return node.Talos.Err == nil }):
		return nil
	}
	return fmt.Errorf("%s: %w", controlPlanes[0].Name, controlPlanes[0].Talos.Err)
}

// readMachines asks the nodes whose servers run.
func readMachines(ctx context.Context, connection Probed[*talos.Client], nodes []*Node, atOnce int, read func(context.Context, talos.Node) (Machine, error)) {
	parallel.Each(nodes, atOnce, func(_ int, node *Node) {
		switch {
		case node.Server.Value != nil && !openstack.ServerRuns(node.Status()):
			node.Talos.Err = errors.New("its server is " + node.Status())
		case node.Address == "":
			node.Talos.Err = errors.New("it has no address")
		case connection.Err != nil:
			node.Talos.Err = connection.Err
		default:
			node.Talos = Probe(read(ctx, connection.Value.Node(node.Address)))
			if err := node.Talos.Err; err != nil {
				node.Talos = Probe(Machine{}, talosError{err})
			}
		}
	})
}

// talosError words an error of Talos without gRPC's wrapping, and keeps its status.
type talosError struct{ err error }

func (e talosError) Error() string { return talos.Reason(e.err) }
func (e talosError) Unwrap() error { return e.err }

func readMachine(ctx context.Context, node talos.Node) (m Machine, err error) {
	// A node that has answered once gets the usual time for each further call.
	first, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	if m.Version, err = node.Version(first); err != nil {
		return m, err
	}
	if m.Extensions, err = node.Extensions(ctx); err != nil {
		return m, err
	}
	if m.Boot, err = node.Boot(ctx); err != nil {
		return m, err
	}
	m.Config, err = node.Config(ctx)
	return m, err
}

// ListNodes returns the Nodes by name.
func ListNodes(ctx context.Context, kubeClient *kube.Client) (map[string]corev1.Node, error) {
	return listNodes(ctx, kubeClient, wait.CallTimeout)
}

func listNodes(ctx context.Context, kubeClient *kube.Client, timeout time.Duration) (map[string]corev1.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	list, err := kubeClient.Clientset.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	nodes := make(map[string]corev1.Node, len(list.Items))
	for _, node := range list.Items {
		nodes[node.Name] = node
	}
	return nodes, nil
}

// listInvited returns the names of the workers whose token has a Secret, which says that their join is not over.
func listInvited(ctx context.Context, kubeClient *kube.Client) (map[string]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	list, err := kubeClient.Clientset.CoreV1().Secrets(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: keys.Joining})
	if err != nil {
		return nil, err
	}
	names := map[string]bool{}
	for _, secret := range list.Items {
		names[secret.Labels[keys.Joining]] = true
	}
	return names, nil
}
