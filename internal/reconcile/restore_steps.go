package reconcile

import (
	"context"
	"errors"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/bootstrap"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
)

var (
	stepRescue = graph.NewKey("save the old members")
	stepOld    = graph.NewKey("old control planes")
)

// planRestore adds to the graph that builds the missing servers what comes before and after that.
func (r *run) planRestore() (refusals error) {
	v, planes := r.recovery, r.layout.ControlPlanes()
	for _, node := range planes {
		if !node.MayAnswer() {
			refusals = errors.Join(refusals, problem.New("the control plane %s, which was built for this restore, is %s", node.Name, node.Status).
				Next("Start that server or delete it, then run the restore again."))
		}
	}
	refusals = errors.Join(refusals, r.putChosenFirst(planes), r.checkEtcdVersion())
	r.planClearing(planes)
	r.graph.Add(graph.Step{
		ID: stepEtcd, Action: graph.Create, Resource: etcd.Resource, Detail: "from the snapshot with the checksum " + v.database.Sum + v.separation.describe(), Disruptive: true,
		After: append(infra.AfterEndpoint(), infra.StepServersGone, infra.StepControlPlanes),
		Run: r.withTalos(planes, func(ctx context.Context, task *progress.Task, talosClient *talos.Client) error {
			err := bootstrap.Recovery{
				Planes: controlPlanes(planes), Snapshot: v.database.Reader, Size: v.database.Size(), Chosen: v.record.Chosen,
				RecordChosen: func(ctx context.Context, serverID string) error {
					return r.layout.RecordRestore(ctx, infra.Restore{Snapshot: v.database.Sum, Chosen: serverID})
				},
			}.Run(ctx, task, talosClient)
			if err != nil || r.observed.Bootstrap().Done {
				return err
			}
			return r.layout.RecordDone(ctx)
		}),
	})
	r.planAftermath(planes)
	return refusals
}

// putChosenFirst follows --nodes. A successor takes over its predecessor's address.
func (r *run) putChosenFirst(controlPlanes []*infra.Node) error {
	v := r.recovery
	address := v.node
	for _, server := range ControlPlaneServers(v.before.Servers) {
		if server.NodeName() == v.node {
			address = v.before.Address(server)
		}
	}
	// The others look for etcd behind the endpoint, so a control plane that is the endpoint must be the one.
	if endpoint := r.layout.Addresses().Private; r.resolved.Desired.Endpoint.Backend == infra.BackendNode && endpoint.IsValid() {
		if address != "" && address != endpoint.String() {
			return problem.Usage("--nodes names %q, and only the control plane at the endpoint, %s, can recover etcd", v.node, endpoint).Next("Leave the flag out.")
		}
		address = endpoint.String()
	}
	i := slices.IndexFunc(controlPlanes, func(node *infra.Node) bool { return address != "" && node.Address == address })
	if i < 0 && v.node == "" {
		return nil
	} else if i < 0 {
		return problem.Usage("--nodes names %q, and no new control plane takes that place", v.node).Next("Leave the flag out.")
	}
	controlPlanes[0], controlPlanes[i] = controlPlanes[i], controlPlanes[0]
	return nil
}

// planClearing makes sure that no old member is left when the first new server boots, and
// only then writes the record: until that, the old cluster may yet be brought back.
func (r *run) planClearing(controlPlanes []*infra.Node) {
	v := r.recovery
	if len(v.survivors) > 0 {
		r.graph.Add(graph.Step{ID: stepRescue, Action: graph.Wait, Kind: "snapshot of the old members", Run: r.rescue})
	}
	for _, server := range v.old {
		r.graph.Add(graph.Step{
			ID: stepOld, Action: graph.Delete, Kind: "control plane", Name: server.NodeName(), Detail: v.describeOld(server),
			Disruptive: true, Losses: lossesWith(server, v.local), Needs: server.Frees(), After: []graph.Key{stepRescue, controlPlanes[0].Pool.Image.Step},
			Run: func(ctx context.Context, _ *progress.Task) error {
				return v.before.DeleteServers(ctx, nil, []infra.Server{server})
			},
		})
	}
	r.graph.Add(graph.Step{
		Also: infra.StepServersGone, Action: graph.Wait, Kind: "record of the restore", After: append(infra.AfterAddresses(), stepOld),
		Run: func(ctx context.Context, _ *progress.Task) error {
			if err := r.recordDiscovery(ctx); err != nil || v.before.Restore() == v.record {
				return err
			}
			return r.layout.RecordRestore(ctx, v.record)
		},
	})
}
