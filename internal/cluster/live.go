// Package cluster owns reading a running cluster: what each node runs, etcd's
// members, and what Kubernetes knows of the nodes. It writes nothing, and what
// does not answer is recorded as such rather than returned as an error.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/join"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
)

const (
	nodesAtOnce = 16
)

// Machine is a server to read.
type Machine struct {
	Name, Address string
	ControlPlane  bool
	// Status is Nova's. Only a server that runs is asked.
	Status string
}

// Node is what a machine said of itself.
type Node struct {
	Machine
	// Unread says why it could not be read. The other fields are then empty.
	Unread     error
	Talos      string
	Extensions talos.Extensions
	Boot       talos.Boot
	Config     config.Provider
}

// Cluster is a running cluster at one moment.
type Cluster struct {
	Nodes map[string]*Node
	// NoTalos is set if no control plane could be read.
	NoTalos error

	Etcd   etcd.Members
	NoEtcd error

	Kubernetes map[string]corev1.Node
	Volumes    []corev1.PersistentVolume
	// LocalVolumes holds, by node, the PersistentVolumes that exist only there.
	LocalVolumes map[string][]string
	// Invited holds the workers whose bootstrap token has not been revoked.
	Invited      map[string]bool
	NoKubernetes error
}

// ErrNotAsked is NoKubernetes if Read was given no connection to it.
var ErrNotAsked = errors.New("it was not asked")

// Read asks Talos, etcd and Kubernetes. Either connection is nil if there is none to be had.
func Read(ctx context.Context, talosClient *talos.Client, kubeClient *kube.Client, machines []Machine) *Cluster {
	found := &Cluster{Nodes: map[string]*Node{}, NoKubernetes: ErrNotAsked}
	var controlPlanes, workers []*Node
	for _, machine := range machines {
		node := &Node{Machine: machine}
		if found.Nodes[machine.Name] = node; machine.ControlPlane {
			controlPlanes = append(controlPlanes, node)
		} else {
			workers = append(workers, node)
		}
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	if kubeClient != nil {
		asking.Go(func() { found.NoKubernetes = found.ReadKubernetes(ctx, kubeClient) })
	}

	readAll(ctx, talosClient, controlPlanes)
	if !slices.ContainsFunc(controlPlanes, func(node *Node) bool { return node.Unread == nil }) {
		if found.NoTalos = errors.New("it has no control plane"); len(controlPlanes) > 0 {
			found.NoTalos = fmt.Errorf("%s: %w", controlPlanes[0].Name, controlPlanes[0].Unread)
		}
		found.NoEtcd = found.NoTalos
		for _, node := range workers {
			node.Unread = errors.New("no control plane forwards to it")
		}
		return found
	}
	asking.Go(func() {
		var members []etcd.Plane
		for _, node := range controlPlanes {
			members = append(members, etcd.Plane{Name: node.Name, Address: node.Address})
		}
		found.Etcd, found.NoEtcd = etcd.Read(ctx, talosClient, members)
	})
	readAll(ctx, talosClient, workers)
	return found
}

func readAll(ctx context.Context, talosClient *talos.Client, nodes []*Node) {
	var group errgroup.Group
	group.SetLimit(nodesAtOnce)
	for _, node := range nodes {
		group.Go(func() error {
			if !openstack.ServerRuns(node.Status) {
				node.Unread = errors.New("its server is " + node.Status)
			} else if node.Address == "" || talosClient == nil {
				node.Unread = errors.New("it has no address")
			} else if err := node.read(ctx, talosClient.Node(node.Address)); err != nil {
				*node = Node{Machine: node.Machine, Unread: errors.New(talos.Reason(err))}
			}
			return nil
		})
	}
	_ = group.Wait() // Each node keeps its own error.
}

func (n *Node) read(ctx context.Context, machine talos.Node) (err error) {
	// A node that has answered once gets the usual time for each further call.
	first, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	if n.Talos, err = machine.Version(first); err != nil {
		return err
	}
	if n.Extensions, err = machine.Extensions(ctx); err != nil {
		return err
	}
	if n.Boot, err = machine.Boot(ctx); err != nil {
		return err
	}
	n.Config, err = machine.Config(ctx)
	return err
}

// Nodes lists the Nodes by name.
func Nodes(ctx context.Context, kubeClient *kube.Client) (map[string]corev1.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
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

// ReadKubernetes fills in the Nodes, the open joins and the volumes.
func (c *Cluster) ReadKubernetes(ctx context.Context, kubeClient *kube.Client) (err error) {
	if c.Kubernetes, err = Nodes(ctx, kubeClient); err != nil {
		return err
	}
	if c.Invited, err = join.Invited(ctx, kubeClient.Clientset); err != nil {
		return err
	}
	return c.readVolumes(ctx, kubeClient)
}
