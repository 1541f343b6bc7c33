package reconcile

import (
	"context"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/bootstrap"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// The two components of this file see to it that no run ends with a control plane outside etcd.

var stepRevive = graph.NewKey("reboot to join etcd")

// newMembers waits for the other control planes to join an etcd that the run has started.
type newMembers struct{}

func (newMembers) Steps(p *pass) error {
	controlPlanes, restoring := p.layout.ControlPlanes(), p.restore != nil
	if len(controlPlanes) <= 1 && !restoring {
		return nil
	}
	p.graph.Add(graph.Step{
		ID: steps.Members, Action: graph.Wait, Kind: "etcd members", After: []graph.Key{steps.Etcd},
		Run: p.connect().WithTalos(controlPlanes, func(ctx context.Context, task *progress.Task, talosClient *talos.Client) error {
			// A server that was deleted between two runs of a restore leaves a dead member.
			return bootstrap.AwaitMembers(ctx, task, talosClient, cluster.RefsOf(controlPlanes), restoring)
		}),
	})
	return nil
}

// stuckMembers reboots the control planes of a running cluster that have given up joining etcd.
type stuckMembers struct {
	names []string
}

func (s *stuckMembers) Diff(ctx context.Context, b *basis, _ warn) error {
	live := b.live()
	outside := slices.DeleteFunc(live.OutsideEtcd(), func(name string) bool { return live.Node(name).Talos.Err != nil })
	if len(outside) == 0 {
		return nil
	}
	talosClient, err := b.observedCluster().DialTalos(ctx)
	if err != nil {
		return err
	}
	defer talosClient.Close()
	for _, name := range outside {
		// The roll waits for one that cannot tell, as for any that is still joining.
		if cause, _ := bootstrap.GaveUp(ctx, talosClient.Node(live.Node(name).Address)); cause != "" {
			s.names = append(s.names, name)
		}
	}
	return ctx.Err()
}

func (s *stuckMembers) Steps(p *pass) error {
	controlPlanes := p.layout.ControlPlanes()
	for _, node := range controlPlanes {
		if !slices.Contains(s.names, node.Name) {
			continue
		}
		p.graph.Add(graph.Step{
			ID: stepRevive, Action: graph.Update, Resource: api.ResourceNode, Operation: api.OperationReboot,
			Kind: "control plane", Name: node.Name, Detail: "reboot: it has given up joining etcd",
			Disruptive: p.file.SchedulableControlPlanes(), After: infra.AfterEndpoint(),
			Run: p.connect().WithTalos(controlPlanes, func(ctx context.Context, task *progress.Task, talosClient *talos.Client) error {
				return bootstrap.Revive(ctx, task, talosClient, talos.NodeRef{Name: node.Name, Address: node.Address})
			}),
		})
	}
	// The roll then waits for them to join.
	p.graph.Delay(roll.Step, stepRevive)
	return nil
}
