package ops

import (
	"context"
	"errors"
	"fmt"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/controller"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// power is one run of Stop or Start.
type power struct {
	*Cluster
	folder *state.Store
	// observed is the latest look.
	observed *infra.Observed
	result   *api.Power
}

func (c *Cluster) newPower(ctx context.Context) (*power, error) {
	folder, observed, err := c.Existing(ctx)
	switch {
	case err != nil:
		return nil, err
	case !observed.Bootstrap().Done:
		return nil, problem.New("the cluster %s does not run yet", c.Name).Next("Finish it with `up`, or remove it with `down`.")
	}
	return &power{Cluster: c, folder: folder, observed: observed, result: &api.Power{Cluster: c.Name, ID: folder.ClusterID}}, observed.UnfinishedRestore()
}

func (p *power) observe(ctx context.Context) error {
	observed, err := infra.Observe(ctx, p.observed.Project)
	if err == nil && !observed.Bootstrap().Done {
		err = problem.New("the cluster %s was removed meanwhile", p.Name)
	}
	if err == nil {
		p.observed = observed
	}
	return err
}

// connect returns new connections, as kept ones may lead to a control plane that was not up yet.
func (p *power) connect() *cluster.Target {
	return p.Via(cluster.RouteOf(p.folder.Secrets, p.observed))
}

// failuresOf gives each failed step an error of its own.
func failuresOf(err error) error {
	if incomplete, ok := errors.AsType[*graph.Incomplete](err); ok {
		return errors.Join(incomplete.Unwrap()...)
	}
	return err
}

// controlled goes by the cloud's record too, as the file may have been edited since the last `up`.
func (p *power) controlled() bool {
	return p.Spec.ControllerBuildsWorkers() || len(p.observed.TemplateImages()) > 0
}

func (p *power) pause(ctx context.Context, paused bool) error {
	task := p.Report.Task("", "healing and scaling")
	return task.Run(func() error {
		kubeClient, err := p.connect().Kube(ctx)
		if err != nil {
			return err
		}
		return controller.Pause(ctx, task, kubeClient, paused)
	})
}

// stillAwake says that a stop or a start is not finished, or returns "".
func stillAwake(observed *infra.Observed) string {
	servers := observed.AllServers()
	awake := xslices.Filter(servers, func(server infra.Server) bool { return !server.Off() && server.Status != "ERROR" })
	if len(awake) == 0 {
		return ""
	}
	return fmt.Sprintf("%d of %d servers run, as `stop` or `start` has not ended", len(awake), len(servers))
}
