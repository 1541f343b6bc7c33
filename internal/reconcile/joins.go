package reconcile

import (
	"context"

	"github.com/siderolabs/talos/pkg/machinery/config"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/join"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
)

var stepJoins = graph.NewKey("workers join")

// planJoins lets in the workers of a new or restored cluster. On one that runs, the roll does.
func (r *run) planJoins() {
	if r.decision != nil {
		return
	}
	for _, node := range r.layout.Nodes {
		if node.Pool.ControlPlane || !node.MayAnswer() {
			continue
		}
		r.graph.Add(graph.Step{
			ID: stepJoins, Action: graph.Wait, Kind: "worker", Name: node.Name, Group: "joining workers", After: []graph.Key{infra.StepServer(node), steps.API},
			Run: r.steps().WithKube(func(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
				return r.steps().WithTalos(r.layout.ControlPlanes(), func(ctx context.Context, task *progress.Task, talosClient *talos.Client) error {
					return r.awaitJoin(ctx, task, kubeClient, talosClient, node)
				})(ctx, task)
			}),
		})
	}
	r.graph.Delay(steps.Nodes, stepJoins)
}

func (r *run) awaitJoin(ctx context.Context, task *progress.Task, kubeClient *kube.Client, talosClient *talos.Client, node *infra.Node) error {
	worker := join.Worker{Name: node.Name, Secrets: r.secrets, Configure: func(running config.Provider) ([]byte, error) {
		subject := roll.Subject{Name: node.Name, FloatingIP: node.FloatingIP, Pool: node.Pool.NodePool, Talos: r.resolved.Desired.Versions.Talos, Running: running}
		return r.configure(subject, r.layout.Addresses())
	}}
	err := wait.For(ctx, node.Name+" to join", join.Limit, func(ctx context.Context) (string, error) {
		pending, err := worker.Advance(ctx, kubeClient.Clientset, talosClient.Node(node.Address))
		task.Status("%.160s", pending)
		return pending, err
	})
	if err == nil {
		task.Result("joined")
	}
	return worker.Explain(err)
}

// checkJoinKey finds before the first write that workers which an earlier run has built would lack their Tailscale key.
func (r *run) checkJoinKey() (err error) {
	waiting := !r.observed.Bootstrap().Done && len(r.observed.Servers) > len(infra.ControlPlaneServers(r.observed.Servers)) || r.decision != nil && r.decision.HasOpenJoins()
	if waiting && r.opts.Until <= Provisioned {
		r.tailscaleKey, err = machineconfig.TailscaleKey(r.Spec, r.Options.Getenv)
	}
	return err
}
