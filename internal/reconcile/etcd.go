package reconcile

import (
	"context"
	"errors"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/bootstrap"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// etcdBootstrap starts the etcd of a new cluster, on one control plane.
type etcdBootstrap struct{}

func (etcdBootstrap) Steps(p *pass) (refusals error) {
	controlPlanes := p.layout.ControlPlanes()
	for _, node := range controlPlanes {
		if node.ServerID != "" && !node.MayAnswer() {
			refusal := problem.New("the control plane %s is %s, and etcd is not bootstrapped until all of them can be asked", node.Name, node.Status).
				Next("Start that server or delete it, then run `up` again.")
			refusals = errors.Join(refusals, refusal)
		}
	}
	chosen := p.Observed.Bootstrap().Chosen
	p.graph.Add(graph.Step{
		ID: steps.Etcd, Action: graph.Create, Resource: api.ResourceEtcd, Detail: "bootstrapped on one control plane",
		After: append(infra.AfterEndpoint(), infra.StepControlPlanes),
		Run: p.connect().WithTalos(controlPlanes, func(ctx context.Context, task *progress.Task, talosClient *talos.Client) error {
			return bootstrap.Etcd(ctx, task, talosClient, cluster.RefsOf(controlPlanes), chosen, p.layout)
		}),
	})
	return refusals
}
