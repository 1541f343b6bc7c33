// Package steps holds what the packages that add steps to a plan share: the keys
// of the milestones that they wait for, and the connections that their steps run with.
package steps

import (
	"context"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos"
)

// The milestones of a run, in the order in which a new cluster reaches them.
var (
	// Etcd is done once etcd is bootstrapped or recovered, and Members once every control plane has joined it.
	Etcd    = graph.NewKey("etcd")
	Members = graph.NewKey("etcd members")
	// API is done once the Kubernetes API is ready, and Nodes once every node has registered and booted.
	API   = graph.NewKey("Kubernetes API")
	Nodes = graph.NewKey("nodes")
	// Controller is done once openstack-talos-controller is at work.
	Controller = graph.NewKey("controller")
)

// StartTimeout is how long a new API server or kubelet may take, as it first pulls its images.
const StartTimeout = 15 * time.Minute

// Run is the work of a step.
type Run = func(context.Context, *progress.Task) error

// Cluster connects a step to the cluster when the step starts, as a run may
// have only just made the addresses. The step must follow infra.AfterAddresses.
type Cluster struct {
	Target  *cluster.Target
	Secrets *secrets.Bundle
	Layout  *infra.Layout
}

// Via returns new connections, which reach Talos through those control planes.
func (c Cluster) Via(controlPlanes []*infra.Node) *cluster.Target {
	addresses := c.Layout.Addresses()
	return c.Target.Via(cluster.Route{
		Secrets:        c.Secrets,
		Public:         addresses.Public.String(),
		Private:        c.Layout.TalosName(),
		TalosEndpoints: c.Layout.TalosEndpoints(controlPlanes),
	})
}

// WithKube runs work with a connection to Kubernetes.
func (c Cluster) WithKube(work func(context.Context, *progress.Task, *kube.Client) error) Run {
	return func(ctx context.Context, task *progress.Task) error {
		kubeClient, err := c.Via(nil).Kube(ctx)
		if err != nil {
			return err
		}
		return work(ctx, task, kubeClient)
	}
}

// WithTalos runs work with a connection to Talos through those control planes.
func (c Cluster) WithTalos(controlPlanes []*infra.Node, work func(context.Context, *progress.Task, *talos.Client) error) Run {
	return func(ctx context.Context, task *progress.Task) error {
		talosClient, err := c.Via(controlPlanes).DialTalos(ctx)
		if err != nil {
			return err
		}
		defer talosClient.Close()
		return work(ctx, task, talosClient)
	}
}

// WithBoth runs work with connections to Kubernetes, and to Talos through all control planes.
func (c Cluster) WithBoth(work func(context.Context, *progress.Task, *kube.Client, *talos.Client) error) Run {
	return c.WithTalos(c.Layout.ControlPlanes(), func(ctx context.Context, task *progress.Task, talosClient *talos.Client) error {
		kubeClient, err := c.Via(nil).Kube(ctx)
		if err != nil {
			return err
		}
		return work(ctx, task, kubeClient, talosClient)
	})
}
