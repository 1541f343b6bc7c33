package reconcile

import (
	"context"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
)

// registration waits until each server has a Node, and has finished its boot. Whether a Node is Ready is for the checks to say.
type registration struct{}

func (registration) Steps(p *pass) error {
	p.graph.Add(graph.Step{
		ID: steps.Nodes, Action: graph.Wait, Kind: "nodes",
		After: []graph.Key{steps.API, infra.StepControlPlanes, infra.StepWorkers, roll.Step},
		Run: p.connect().WithKube(func(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
			if err := awaitNodes(ctx, task, kubeClient, p.layout.Nodes); err != nil {
				return err
			}
			if err := awaitBoots(ctx, task, p); err != nil {
				return err
			}
			task.Result("%d of %[1]d registered", len(p.layout.Nodes))
			return nil
		}),
	})
	return nil
}

func awaitNodes(ctx context.Context, task *progress.Task, kubeClient *kube.Client, expected []*infra.Node) error {
	var missing []string
	err := wait.For(ctx, "the nodes to register", steps.StartTimeout, func(ctx context.Context) (string, error) {
		registered, err := cluster.ListNodes(ctx, kubeClient)
		if err != nil {
			return kube.Pending(err, kube.TimedOut)
		}
		missing = nil
		for _, node := range expected {
			if _, ok := registered[node.Name]; !ok && node.MayAnswer() {
				missing = append(missing, node.Name)
			}
		}
		task.Status("%d of %d registered", len(expected)-len(missing), len(expected))
		return problem.List(missing), nil
	})
	if len(missing) > 0 {
		return wait.Advise(err, "Read `openstack console log show %s`.", missing[0])
	}
	return err
}

// mayBeBooting leaves out the nodes that the plan saw running, and old ones that it could not read.
func mayBeBooting(b *basis, node *infra.Node) bool {
	switch {
	case !node.MayAnswer():
		return false
	case node.IsNew() || !b.Observed.Bootstrap().Done:
		return true
	case b.restore != nil: // It sees to the old workers itself.
		return node.Pool.ControlPlane
	}
	if found := b.live().Node(node.Name); found != nil && found.Talos.Err == nil {
		return !found.Talos.Value.Boot.Done()
	}
	_, registered := b.registered()[node.Name]
	return b.kubernetesAnswered() && !registered
}

// awaitBoots waits for the stage running, without which Talos would reboot a node that looks healthy.
func awaitBoots(ctx context.Context, task *progress.Task, p *pass) error {
	booting := xslices.Filter(p.layout.Nodes, func(node *infra.Node) bool { return mayBeBooting(p.basis, node) })
	if len(booting) == 0 {
		return nil
	}
	talosClient, err := p.connect().Via(p.layout.ControlPlanes()).DialTalos(ctx)
	if err != nil {
		return err
	}
	defer talosClient.Close()
	err = wait.For(ctx, "the nodes to finish their boot", steps.StartTimeout, func(ctx context.Context) (string, error) {
		for ; len(booting) > 0; booting = booting[1:] {
			if pending, err := roll.Booting(ctx, talosClient.Node(booting[0].Address), booting[0].Name); pending != "" || err != nil {
				task.Status("%.160s", pending)
				return pending, err
			}
		}
		return "", nil
	})
	return wait.Advise(err, "Talos reboots a node 70 minutes into a boot. Give the service what it waits for, or drop its extension, and run `up` again.")
}
