package reconcile

import (
	"context"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/bootstrap"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
)

var (
	stepRevive = graph.NewKey("reboot to join etcd")
)

// probeMembers finds the control planes of a running cluster that have given up joining etcd.
func (r *run) probeMembers(ctx context.Context) error {
	r.gaveUp = nil
	if r.decision == nil || r.opts.request.Node != "" {
		return nil
	}
	found := r.decision.Live
	names := slices.DeleteFunc(found.OutsideEtcd(), func(name string) bool { return found.Node(name).Talos.Err != nil })
	if len(names) == 0 {
		return nil
	}
	endpoints, _ := r.observed.TalosAccess()
	talosClient, err := r.Via(cluster.Route{Secrets: r.secrets, TalosEndpoints: endpoints, Private: r.observed.PrivateAddress()}).DialTalos(ctx)
	if err != nil {
		return err
	}
	defer talosClient.Close()
	for _, name := range names {
		// The roll waits for one that cannot tell, as for any that is still joining.
		if cause, _ := bootstrap.GaveUp(ctx, talosClient.Node(found.Node(name).Address)); cause != "" {
			r.gaveUp = append(r.gaveUp, name)
		}
	}
	return ctx.Err()
}

// planMembers sees to it that no run ends with a control plane outside etcd.
func (r *run) planMembers() {
	controlPlanes := r.layout.ControlPlanes()
	if r.recovery != nil || r.graph.Has(steps.Etcd) && len(controlPlanes) > 1 {
		r.graph.Add(graph.Step{ID: steps.Members, Action: graph.Wait, Kind: "etcd members", After: []graph.Key{steps.Etcd}, Run: r.steps().WithTalos(controlPlanes, r.awaitMembers)})
	}
	for _, node := range controlPlanes {
		if !slices.Contains(r.gaveUp, node.Name) {
			continue
		}
		r.graph.Add(graph.Step{
			ID: stepRevive, Action: graph.Update, Kind: "control plane", Name: node.Name, Detail: "reboot: it has given up joining etcd",
			Disruptive: r.Spec.SchedulableControlPlanes(), After: infra.AfterEndpoint(),
			Run: r.steps().WithTalos(controlPlanes, func(ctx context.Context, task *progress.Task, talosClient *talos.Client) error {
				return bootstrap.Revive(ctx, task, talosClient, etcd.Plane{Name: node.Name, Address: node.Address})
			}),
		})
	}
	// The roll then waits for them to join.
	r.graph.Delay(roll.Step, stepRevive)
}

func (r *run) awaitMembers(ctx context.Context, task *progress.Task, talosClient *talos.Client) error {
	// A server that was deleted between two runs of a restore leaves a dead member.
	members := bootstrap.Members{RemoveOthers: r.recovery != nil}
	for _, node := range r.layout.ControlPlanes() {
		members.Planes = append(members.Planes, etcd.Plane{Name: node.Name, Address: node.Address})
	}
	err := members.Await(ctx, task, talosClient)
	if wait.IsTimeout(err) {
		return problem.New("%w", err).
			Next("Control planes must reach the endpoint, and each other on TCP 2379 and 2380. Delete the server of one that cannot join, and the next run builds another.")
	}
	return err
}
