package ops

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/openstack/lease"
	"github.com/openstack-talos/openstack-talos/internal/reconcile"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Start wakes every server that is shelved or shut off, waits for the nodes, and lets healing and scaling go on.
// It can be stopped at any instant and run again.
func (c *Cluster) Start(ctx context.Context, opts api.StartOptions) (_ *api.Power, err error) {
	defer c.logRun("start")(&err)
	defer c.explainStall(ctx, &err)
	p, err := c.newPower(ctx)
	if err != nil {
		return nil, Unchanged{Err: err}
	}
	idle := len(p.planWaking().Changes()) == 0 && !p.observed.Stopped()
	err = c.exclusively(ctx, lease.Options{Command: "start", Break: opts.BreakLease}, idle, func(ctx context.Context) error {
		switch {
		case !idle:
			return p.start(ctx)
		case p.controlled():
			return p.pause(ctx, false) // An earlier run may not have reached Kubernetes.
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return p.result, nil
}

func (p *power) planWaking() *graph.Graph {
	waking := &graph.Graph{}
	infra.PlanWaking(waking, p.observed)
	p.result.Changes = reconcile.ChangesOf(waking)
	return waking
}

func (p *power) start(ctx context.Context) error {
	if err := p.observe(ctx); err != nil {
		return Unchanged{Err: err}
	}
	failures := failuresOf(p.planWaking().RunAll(ctx, p.Report))
	if err := cmp.Or(ctx.Err(), p.observe(ctx)); err != nil {
		return cmp.Or(failures, err)
	}
	controlPlanes := infra.ControlPlaneServers(p.observed.Launched())
	shelved := xslices.Filter(controlPlanes, func(server infra.Server) bool { return server.Shelved() })
	if failures != nil && 2*len(shelved) >= len(controlPlanes) && len(shelved) > 0 {
		return failures // Without a quorum there is nothing to wait for, and the cluster counts as stopped.
	}
	return p.finishStart(ctx, failures)
}

// finishStart ends the stop even if the cluster is not healthy, as the commands that mend it refuse a stopped one.
func (p *power) finishStart(ctx context.Context, failures error) error {
	if len(infra.ControlPlaneServers(p.observed.Launched())) == 0 {
		failures = errors.Join(failures, problem.New("all the cluster's control planes are gone").Next("Bring it back with `%s`.", infra.RestoreCommand(p.Spec)))
	} else {
		task := p.Report.Task("", "nodes")
		failures = errors.Join(failures, task.Run(func() error { return p.awaitNodes(ctx, task) }))
		if p.controlled() && ctx.Err() == nil {
			failures = errors.Join(failures, p.pause(ctx, false))
		}
	}
	if p.observed.Stopped() && ctx.Err() == nil {
		failures = errors.Join(failures, p.observed.RecordStopped(ctx, false))
	}
	return cmp.Or(failures, ctx.Err())
}

// awaitNodes waits for those whose servers run. etcd remembers them as Ready, so each must also renew its lease.
func (p *power) awaitNodes(ctx context.Context, task *progress.Task) error {
	awake := xslices.Filter(p.observed.AllServers(), func(server infra.Server) bool { return server.Awake() })
	began, firstSeen := time.Now(), map[string]time.Time{}
	var found *cluster.State
	look := func(ctx context.Context) string {
		target := p.connect()
		found = cluster.Observe(ctx, target, cluster.Scope{Cloud: p.observed, Talos: true, Kube: true})
		kubeClient, err := target.Kube(ctx)
		if err := cmp.Or(found.TalosErr, found.KubeErr, err); err != nil {
			return problem.Cause(err)
		}
		leases, err := kubeClient.CoordinationV1().Leases(corev1.NamespaceNodeLease).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err.Error()
		}
		renewed := map[string]bool{}
		for _, held := range leases.Items {
			at := cmp.Or(held.Spec.RenewTime, &metav1.MicroTime{}).Time
			firstSeen[held.Name] = cmp.Or(firstSeen[held.Name], at)
			// The second test holds even if this machine's clock is ahead.
			renewed[held.Name] = at.After(began) || at.After(firstSeen[held.Name])
		}
		faults, objects := health.Check(found), found.KubeNodes()
		for _, server := range awake {
			name := server.NodeName()
			object, registered := objects[name]
			if server.Claim() != "" && !registered {
				continue // It was stopped on its way in, and the controller sees to it.
			}
			if i := slices.IndexFunc(faults, func(f api.Finding) bool { return f.Subject == name && f.Code != api.NodeUnlikePool }); i >= 0 {
				return faults[i].String()
			} else if fault := health.KubeNode(name, &object); fault != nil {
				return fault.String()
			} else if !renewed[name] {
				return name + ": its kubelet has not reported yet"
			}
		}
		return ""
	}
	err := wait.For(ctx, "the nodes to be Ready", steps.StartTimeout, func(ctx context.Context) (string, error) {
		pending := look(ctx)
		task.Status("%.160s", pending)
		return pending, nil
	})
	if err == nil {
		task.Result("%d Ready", len(awake))
	}
	return err
}
