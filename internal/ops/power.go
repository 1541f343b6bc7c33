package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/controller"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/internal/talos/backup"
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

// Stop takes a snapshot of etcd, pauses healing and scaling, and shelves every server.
// It can be stopped at any instant, and then be run again, or undone by Start.
func (c *Cluster) Stop(ctx context.Context, opts api.StopOptions) (_ *api.Power, err error) {
	defer c.logRun("stop")(&err)
	p, err := c.newPower(ctx)
	if err != nil {
		return nil, Unchanged{Err: err}
	}
	shelving, err := p.planShelving()
	p.result.Changes = reconcile.ChangesOf(shelving)
	idle := p.observed.Stopped() && len(p.result.Changes) == 0
	if err == nil && !idle && opts.Approve != nil {
		err = opts.Approve(p.result)
	}
	if err != nil {
		return nil, Unchanged{Err: err}
	}
	err = c.exclusively(ctx, lease.Options{Command: "stop", Break: opts.BreakLease}, idle, func(ctx context.Context) error {
		if idle {
			return nil
		}
		return p.stop(ctx, opts.Force)
	})
	if err != nil {
		return nil, err
	}
	p.result.Billable = p.observed.Billable(ctx)
	return p.result, ctx.Err()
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

func (p *power) planShelving() (*graph.Graph, error) {
	shelving := &graph.Graph{}
	warnings, refusals := infra.PlanShelving(shelving, p.observed)
	for _, warning := range warnings {
		p.Report.Warn("%s", warning)
	}
	return shelving, refusals
}

func (p *power) stop(ctx context.Context, force bool) error {
	if err := p.observe(ctx); err != nil {
		return Unchanged{Err: err}
	}
	// A run that has come to the control planes has done both, and they may not answer any more.
	asleep := func(server infra.Server) bool { return !server.Awake() }
	prepare := !p.observed.Stopped() || !slices.ContainsFunc(infra.ControlPlaneServers(p.observed.Launched()), asleep)
	unlessForced := func(what string, err error) error {
		if err == nil || ctx.Err() != nil {
			return err
		} else if force {
			p.Report.Warn("%s: %s", what, problem.Cause(err))
			return nil
		}
		return problem.New("%s: %s", what, problem.Cause(err)).Next("`doctor` looks for the cause. To stop the cluster all the same, add --force.")
	}
	if prepare {
		if err := unlessForced("no snapshot of etcd was taken", p.snapshot(ctx)); err != nil {
			return Unchanged{Err: err}
		}
	}
	if err := p.observed.RecordStopped(ctx, true); err != nil {
		return err
	}
	if prepare && p.controlled() {
		if err := unlessForced("healing and scaling were not paused", p.pause(ctx, true)); err != nil {
			return err
		}
		// The controller may have built or deleted a server until now.
		if err := p.observe(ctx); err != nil {
			return err
		}
	}
	shelving, err := p.planShelving()
	if err != nil {
		return err
	}
	p.result.Changes = reconcile.ChangesOf(shelving)
	if err := shelving.RunAll(ctx, p.Report); err != nil {
		return failuresOf(err)
	}
	return p.observe(ctx)
}

// snapshot goes to the cluster's backups if it has any, as this machine may be a job's that is gone by the morning.
func (p *power) snapshot(ctx context.Context) error {
	const name = "before-stop"
	if backups := p.Spec.Backup; backups != nil {
		taken, err := p.Snapshot(ctx, SnapshotOptions{Path: backups.To, automatic: name})
		if err == nil {
			p.result.Snapshot = taken.Path
			return nil
		} else if ctx.Err() != nil {
			return err
		}
		p.Report.Warn("no snapshot reached %s, so the state folder is tried: %s", backups.To, problem.Cause(err))
	}
	taken, err := p.Snapshot(ctx, SnapshotOptions{automatic: name})
	if err != nil {
		return err
	}
	p.result.Snapshot = taken.Path
	return backup.Prune(p.folder.Path(state.Snapshots), name+"-")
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

// stillAwake says that a stop or a start is not finished, or returns "".
func stillAwake(observed *infra.Observed) string {
	servers := observed.AllServers()
	awake := xslices.Filter(servers, func(server infra.Server) bool { return !server.Off() && server.Status != "ERROR" })
	if len(awake) == 0 {
		return ""
	}
	return fmt.Sprintf("%d of %d servers run, as `stop` or `start` has not ended", len(awake), len(servers))
}
