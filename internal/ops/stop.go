package ops

import (
	"context"
	"errors"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/loss"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/openstack/lease"
	"github.com/openstack-talos/openstack-talos/internal/reconcile"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/internal/talos/backup"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Stop takes a snapshot of etcd, pauses healing and scaling, and shelves every server.
// It can be stopped at any instant, and then be run again, or undone by Start.
func (c *Cluster) Stop(ctx context.Context, opts api.StopOptions) (_ *api.Power, err error) {
	defer c.logRun("stop")(&err)
	p, err := c.newPower(ctx)
	if err != nil {
		return nil, Unchanged{Err: err}
	}
	shelving, err := p.planShelving(opts)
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
		return p.stop(ctx, opts)
	})
	if err != nil {
		return nil, err
	}
	p.result.Billable = p.observed.Billable(ctx)
	return p.result, ctx.Err()
}

func (p *power) planShelving(opts api.StopOptions) (*graph.Graph, error) {
	shelving := &graph.Graph{}
	warnings, refusals := infra.PlanShelving(shelving, p.observed)
	for _, warning := range warnings {
		p.Report.Warn("%s", warning)
	}
	if !opts.DeleteLocalData {
		refusals = errors.Join(refusals, loss.Refuse(p.observed.ShelvingLosses()))
	}
	return shelving, refusals
}

func (p *power) stop(ctx context.Context, opts api.StopOptions) error {
	if err := p.observe(ctx); err != nil {
		return Unchanged{Err: err}
	}
	// A run that has come to the control planes has done both, and they may not answer any more.
	asleep := func(server infra.Server) bool { return !server.Awake() }
	prepare := !p.observed.Stopped() || !slices.ContainsFunc(infra.ControlPlaneServers(p.observed.Launched()), asleep)
	unlessForced := func(what, next string, err error) error {
		if err == nil || ctx.Err() != nil {
			return err
		} else if opts.Force {
			p.Report.Warn("%s: %s", what, problem.Cause(err))
			return nil
		}
		return problem.New("%s: %s", what, problem.Cause(err)).Next("%s To stop the cluster all the same, add --force.", next)
	}
	if prepare {
		if err := unlessForced("no snapshot of etcd was taken", "`doctor` looks for the cause.", p.snapshot(ctx)); err != nil {
			return Unchanged{Err: err}
		}
	}
	if err := p.observed.RecordStopped(ctx, true); err != nil {
		return err
	}
	if prepare && p.controlled() {
		if err := unlessForced("healing and scaling were not paused", "After `start`, `doctor` looks for the cause.", p.pause(ctx, true)); err != nil {
			return err
		}
		// The controller may have built or deleted a server until now.
		if err := p.observe(ctx); err != nil {
			return err
		}
	}
	shelving, err := p.planShelving(opts)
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
