package reconcile

import (
	"context"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/join"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/internal/talos"
)

var stepJoins = graph.NewKey("workers join")

// joins lets in the workers of a new or restored cluster. On one that runs, the roll does.
type joins struct{}

func (joins) Steps(p *pass) error {
	for _, node := range p.layout.Nodes {
		if node.Pool.ControlPlane || !node.MayAnswer() {
			continue
		}
		p.graph.Add(graph.Step{
			ID: stepJoins, Action: graph.Wait, Kind: "worker", Name: node.Name, Group: "joining workers",
			After: []graph.Key{infra.StepServer(node), steps.API},
			Run:   awaitJoin(p, node),
		})
	}
	p.graph.Delay(steps.Nodes, stepJoins)
	return nil
}

func awaitJoin(p *pass, node *infra.Node) steps.Run {
	configure := func(running config.Provider) ([]byte, error) {
		subject := p.newSubject(node)
		subject.Running = running
		return p.configure(subject, p.layout.Addresses())
	}
	healed := slices.ContainsFunc(p.Observed.Servers, func(server infra.Server) bool { return server.ID == node.ServerID && server.TemplateHash() != "" })
	worker := &join.Worker{Name: node.Name, Secrets: p.Secrets, Configure: configure, FromTemplate: healed}
	return p.connect().WithBoth(func(ctx context.Context, task *progress.Task, kubeClient *kube.Client, talosClient *talos.Client) error {
		err := wait.For(ctx, worker.Name+" to join", join.Timeout, func(ctx context.Context) (string, error) {
			pending, err := worker.Advance(ctx, kubeClient, talosClient.Node(node.Address))
			task.Status("%.160s", pending)
			return pending, err
		})
		if err == nil {
			task.Result("joined")
		}
		return worker.Explain(err)
	})
}
