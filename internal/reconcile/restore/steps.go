package restore

import (
	"context"
	"errors"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/bootstrap"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/preflight"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

var (
	stepRescue = graph.NewKey("save the old members")
	stepOld    = graph.NewKey("old control planes")
)

// Tools are what the steps of a restore need from the rest of the plan.
type Tools struct {
	steps.Cluster
	// Store is nil in a plan for a cluster that has no state folder yet.
	Store    *state.Store
	Resolved *preflight.Result
	// CCMStep is the key of the step that calls InstallCCM.
	CCMStep    graph.Key
	InstallCCM steps.Run
}

// runner holds the steps of a Decision.
type runner struct {
	*Decision
	Tools
	graph *graph.Graph
}

// Steps adds to the graph that builds the missing servers what comes before and after that.
func (d *Decision) Steps(g *graph.Graph, tools Tools) (refusals error) {
	r := &runner{Decision: d, Tools: tools, graph: g}
	controlPlanes := r.Layout.ControlPlanes()
	for _, node := range controlPlanes {
		if !node.MayAnswer() {
			refusals = errors.Join(refusals, problem.New("the control plane %s, which was built for this restore, is %s", node.Name, node.Status).
				Next("Start that server or delete it, then run the restore again."))
		}
	}
	refusals = errors.Join(refusals, r.putChosenFirst(controlPlanes), r.checkEtcdVersion())
	r.planRemoval(controlPlanes)
	r.graph.Add(graph.Step{
		ID: steps.Etcd, Action: graph.Create, Resource: api.ResourceEtcd,
		Detail: r.describeSource() + r.separation.describe(), Disruptive: true, Losses: r.scaledLosses(),
		After: append(infra.AfterEndpoint(), infra.StepServersGone, infra.StepControlPlanes),
		Run: r.WithTalos(controlPlanes, func(ctx context.Context, task *progress.Task, talosClient *talos.Client) error {
			err := bootstrap.Recovery{
				ControlPlanes: cluster.RefsOf(controlPlanes), Snapshot: r.database.Reader, Size: r.database.Size(), Chosen: r.record.Chosen,
				RecordChosen: func(ctx context.Context, serverID string) error {
					return r.Layout.RecordRestore(ctx, infra.Restore{Snapshot: r.database.Sum, Chosen: serverID})
				},
			}.Run(ctx, task, talosClient)
			if err != nil || r.observed.Bootstrap().Done {
				return err
			}
			return r.Layout.RecordDone(ctx)
		}),
	})
	r.planCleanup()
	return refusals
}

// putChosenFirst follows --nodes. A successor takes over its predecessor's address.
func (r *runner) putChosenFirst(controlPlanes []*infra.Node) error {
	address := r.opts.Node
	for _, server := range infra.ControlPlaneServers(r.observed.Servers) {
		if server.NodeName() == r.opts.Node {
			address = r.observed.Address(server)
		}
	}
	// The others look for etcd behind the endpoint, so a control plane that is the endpoint must be the one.
	if endpoint := r.Layout.Addresses().Private; r.Resolved.Desired.Endpoint.Backend == infra.BackendNode && endpoint.IsValid() {
		if address != "" && address != endpoint.String() {
			return problem.Usage("--nodes names %q, and only the control plane at the endpoint, %s, can recover etcd", r.opts.Node, endpoint).Next("Leave the flag out.")
		}
		address = endpoint.String()
	}
	i := slices.IndexFunc(controlPlanes, func(node *infra.Node) bool { return address != "" && node.Address == address })
	if i < 0 && r.opts.Node == "" {
		return nil
	} else if i < 0 {
		return problem.Usage("--nodes names %q, and no new control plane takes that place", r.opts.Node).Next("Leave the flag out.")
	}
	controlPlanes[0], controlPlanes[i] = controlPlanes[i], controlPlanes[0]
	return nil
}

// planRemoval makes sure that no old member is left when the first new server boots, and
// only then writes the record: until that, the old cluster may yet be brought back.
func (r *runner) planRemoval(controlPlanes []*infra.Node) {
	if len(r.survivors) > 0 {
		r.graph.Add(graph.Step{ID: stepRescue, Action: graph.Wait, Kind: "snapshot of the old members", Run: r.rescue})
	}
	for _, server := range r.old {
		r.graph.Add(graph.Step{
			ID: stepOld, Action: graph.Delete, Resource: api.ResourceNode, Kind: "control plane", Name: server.NodeName(), Detail: r.describeOld(server),
			Disruptive: true, Losses: lossesWith(server, r.local), Needs: server.Frees(), After: []graph.Key{stepRescue, controlPlanes[0].Pool.Image.Step},
			Run: func(ctx context.Context, _ *progress.Task) error {
				return r.observed.DeleteServers(ctx, nil, []infra.Server{server})
			},
		})
	}
	r.graph.Add(graph.Step{
		Also: infra.StepServersGone, Action: graph.Wait, Kind: "record of the restore", After: append(infra.AfterAddresses(), stepOld),
		Run: func(ctx context.Context, _ *progress.Task) error {
			if err := r.recordDiscovery(ctx); err != nil || r.observed.Restore() == r.record {
				return err
			}
			return r.Layout.RecordRestore(ctx, r.record)
		},
	})
}
