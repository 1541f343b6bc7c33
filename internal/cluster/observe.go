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

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/parallel"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
	"github.com/openstack-talos/openstack-talos/pkg/api"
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
	// Kube reads the Nodes. The three fields below need it.
	Kube bool
	// Changes reads what a change to nodes must know: the open joins and the volumes.
	Changes bool
	// Workloads reads those of the cluster's own parts.
	Workloads bool
	// Controller reads the controller's state, if the cluster has or needs one.
	Controller bool
	// Backup reads the store of the file's backups.
	Backup bool

	// Reader leaves out what only an administrator may read: the machine configs and the open joins.
	Reader bool

	// Search, if set, also finds machines that are not in Cloud, and reads more of each.
	Search *Search
}

// Everything is the scope of status and doctor, so that a health rule may read any part of the State. The cloud may be nil.
func Everything(cloud *infra.Observed) Scope {
	return Scope{Cloud: cloud, Talos: true, Kube: true, Changes: true, Workloads: true, Controller: true, Backup: true}
}

// observer fills in a State.
type observer struct {
	*State
	scope  Scope
	target *Target
	talos  Probed[*talos.Client]
}

// Observe reads a cluster, and writes nothing. It asks Talos and Kubernetes side by side,
// as either may keep silent. What does not answer is recorded in the State.
func Observe(ctx context.Context, t *Target, scope Scope) *State {
	s := &State{Spec: t.Spec, Time: time.Now(), Nodes: scope.nodes(), TalosErr: ErrNotAsked, KubeErr: ErrNotAsked, JoinsErr: ErrNotAsked}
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
	s.Controller.Err = ErrNotAsked
	s.CCM.Err = ErrNotAsked

	o := &observer{State: s, scope: scope, target: t}
	var servers []infra.Server
	var reads sync.WaitGroup
	switch {
	case scope.Search != nil:
		o.talos = Probe(t.Talos(ctx))
		reads.Go(func() {
			var known []Node
			known, servers = scope.Search.Locate()
			s.Nodes = append(s.Nodes, known...)
			o.readMachines(ctx, s.Launched())
		})
	case scope.Talos:
		reads.Go(func() { o.readTalos(ctx) })
	}
	stored := Probe(api.Backup{}, ErrNotAsked)
	if scope.Backup && t.Spec != nil && t.Spec.Backup != nil {
		reads.Go(func() { stored = Probe(readLastBackup(ctx, t, scope.Cloud)) })
	}
	objects, invited := o.readKube(ctx)
	reads.Wait()
	s.Backup = describeBackup(stored, s.Controller.Value.backupReport(), s.Time)
	if scope.Search == nil {
		s.join(objects, invited)
		return s
	}
	scope.Search.join(s, servers, objects, invited)
	// Only an API that has answered adds machines, so a dead cluster is not waited for twice.
	troubled := slices.DeleteFunc(s.Scaled(), func(node *Node) bool { return node.InFlux() || node.Ready() })
	o.readMachines(ctx, append(s.Launched(), troubled...))
	o.readHealthyEtcd(ctx)
	return s
}

// readKube returns the Nodes, and the names of the workers whose join is open.
func (o *observer) readKube(ctx context.Context) (objects map[string]corev1.Node, invited map[string]bool) {
	if !o.scope.Kube {
		return nil, nil
	}
	timeout := wait.CallTimeout
	if search := o.scope.Search; search != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, search.KubeTimeout)
		defer cancel()
		timeout = search.Timeout
	}
	client, err := o.target.Kube(ctx)
	if err == nil {
		objects, err = listNodes(ctx, client, timeout)
	}
	o.KubeErr = err
	if err != nil {
		return nil, nil
	}
	if o.scope.Workloads {
		o.Workloads = Probe(ReadWorkloads(ctx, client, o.Spec))
	}
	if o.scope.Controller {
		o.Controller = Probe(o.readController(ctx, client, objects))
	}
	if o.scope.Changes {
		o.Volumes = Probe(ReadVolumes(ctx, client))
		// Only a cluster of ours has joins.
		if o.scope.Cloud != nil && !o.scope.Reader {
			invited, o.JoinsErr = listInvited(ctx, client)
		}
	}
	return objects, invited
}

// readController returns nil for a cluster that neither has nor needs one. It tells that by what was read anyway, with no call.
func (o *observer) readController(ctx context.Context, client *kube.Client, objects map[string]corev1.Node) (*Controller, error) {
	scales := o.scope.Cloud != nil && len(o.scope.Cloud.Scaled) > 0
	for _, object := range objects {
		scales = scales || kube.Scaled(&object)
	}
	installed := slices.ContainsFunc(o.Workloads.Value, func(w Workload) bool { return w.Part == PartController })
	if scales || installed || o.Spec != nil && o.Spec.NeedsController() {
		return ReadController(ctx, client)
	}
	return nil, nil
}

// nodes returns a node for each server that the scope knows.
func (scope Scope) nodes() []Node {
	var nodes []Node
	add := func(name, pool, address string, server *infra.Server, launched bool) {
		node := Found(name, address, server)
		node.Pool = pool
		node.ControlPlane = pool == spec.ControlPlanePool
		node.Launched = launched
		if claim := server.Claim(); claim != "" {
			node.Scaled = &Scaled{Claim: claim}
			node.Launched = false
		}
		nodes = append(nodes, node)
	}
	for _, planned := range scope.Planned {
		server := &infra.Server{ID: planned.ServerID, Name: planned.Name, Status: planned.Status}
		add(planned.Name, planned.Pool.Name, planned.Address, server, true)
	}
	if cloud := scope.Cloud; cloud != nil {
		launched := xslices.ToSetFunc(cloud.Launched(), func(server infra.Server) string { return server.ID })
		for _, server := range slices.Concat(cloud.Servers, cloud.Scaled) {
			_, isLaunched := launched[server.ID]
			add(server.NodeName(), server.Pool(), cloud.Address(server), &server, isLaunched)
		}
	}
	return nodes
}

// join gives each node its Node, and adds a node for each Node that has no server of ours.
func (s *State) join(objects map[string]corev1.Node, invited map[string]bool) {
	others := maps.Clone(objects)
	for _, node := range s.All() {
		node.Invited = invited[node.Name]
		node.Kube.Err = s.KubeErr
		if object, registered := objects[node.Name]; registered {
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
	s.markScaled()
}

func isControlPlane(object *corev1.Node) bool {
	_, labelled := object.Labels[kube.ControlPlaneLabel]
	return labelled
}

// readTalos reads the control planes first, as calls to the workers go through them.
func (o *observer) readTalos(ctx context.Context) {
	o.talos = Probe(o.target.DialTalos(ctx))
	if o.talos.Err == nil {
		defer o.talos.Value.Close()
	}
	controlPlanes := xslices.Filter(o.Launched(), func(node *Node) bool { return node.ControlPlane })
	workers := xslices.Filter(o.Launched(), func(node *Node) bool { return !node.ControlPlane })
	o.readMachines(ctx, controlPlanes)
	o.TalosErr = allSilent(controlPlanes)
	if o.TalosErr != nil {
		o.Etcd.Err = o.TalosErr
		for _, node := range workers {
			node.Talos.Err = errors.New("no control plane forwards to it")
		}
		return
	}
	var reads sync.WaitGroup
	reads.Go(func() { o.readEtcd(ctx, controlPlanes) })
	o.readMachines(ctx, workers)
	reads.Wait()
}

func (o *observer) readEtcd(ctx context.Context, members []*Node) {
	refs := xslices.Map(members, func(node *Node) talos.NodeRef { return talos.NodeRef{Name: node.Name, Address: node.Address} })
	o.Etcd = Probe(etcd.Read(ctx, o.talos.Value, refs))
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

// readMachines asks the nodes that have not been asked yet.
func (o *observer) readMachines(ctx context.Context, nodes []*Node) {
	limit := nodesAtOnce
	if o.scope.Search != nil {
		limit = parallel.All
	}
	parallel.Each(nodes, limit, func(_ int, node *Node) {
		switch {
		case !errors.Is(node.Talos.Err, ErrNotAsked):
		case !node.Runs():
			node.Talos.Err = errors.New("its server is " + node.Status())
		case node.Address == "":
			node.Talos.Err = errors.New("it has no address")
		case o.talos.Err != nil:
			node.Talos.Err = o.talos.Err
		default:
			machine, err := o.readMachine(ctx, o.talos.Value.Node(node.Address))
			if err != nil {
				node.Talos.Err = talosError{err}
				return
			}
			node.Talos = Probe(machine, nil)
			if _, hasEtcd := machine.Services["etcd"]; hasEtcd {
				node.ControlPlane = true
			}
		}
	})
}

// talosError words an error of Talos without gRPC's wrapping, and keeps its status.
type talosError struct{ err error }

func (e talosError) Error() string { return talos.Reason(e.err) }
func (e talosError) Unwrap() error { return e.err }

func (o *observer) readMachine(ctx context.Context, node talos.Node) (m Machine, err error) {
	if search := o.scope.Search; search != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, search.Timeout)
		defer cancel()
		if m.Services, err = node.Services(ctx); err != nil {
			return m, err
		}
		if m.TimeSynced, err = node.TimeSynced(ctx); err != nil {
			return m, err
		}
		// A talosconfig that is not ours may lack the role for more.
		if o.Spec == nil {
			m.Boot, err = node.Boot(ctx)
			return m, err
		}
	}
	// A node that has answered once gets the usual time for each further call.
	first, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	if m.Version, err = node.Version(first); err != nil {
		return m, err
	}
	if m.Extensions, err = node.Extensions(ctx); err != nil {
		return m, err
	}
	if m.Boot, err = node.Boot(ctx); err != nil || o.scope.Reader {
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
	list, err := kubeClient.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return xslices.ToMap(list.Items, func(node corev1.Node) (string, corev1.Node) { return node.Name, node }), nil
}

// listInvited returns the names of the workers whose token has a Secret, which says that their join is not over.
func listInvited(ctx context.Context, kubeClient *kube.Client) (map[string]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	list, err := kubeClient.CoreV1().Secrets(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: keys.Joining})
	if err != nil {
		return nil, err
	}
	return xslices.ToMap(list.Items, func(secret corev1.Secret) (string, bool) { return secret.Labels[keys.Joining], true }), nil
}
