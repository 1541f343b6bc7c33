package reconcile

import (
	"context"
	"io"
	"reflect"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/restore"
)

// RestoreOptions adjust Restore.
type RestoreOptions struct {
	// Snapshot is plain or encrypted with age, and Name is what errors call it.
	Snapshot io.Reader
	Name     string
	// Node is the control plane, by name or address, whose successor recovers etcd. The default is any.
	Node string
	// Secrets, Talosconfig, BreakLease and NoMerge are as in UpOptions.
	Secrets, Talosconfig string
	BreakLease, NoMerge  bool
	// DeleteLocalData lets old control planes be deleted that are off, and so cannot be saved, or that hold volumes.
	DeleteLocalData bool
	// Approve sees the plan before anything is written, and stops the run with an
	// error. It is called again if, by the time the lease is held, more is to be deleted.
	Approve func(*Plan) error
}

// Restored is a cluster as Restore left it.
type Restored struct {
	*UpResult
	restore.Result
}

// Restore replaces the control planes, and starts etcd on the new ones from a
// snapshot. It can be stopped at any instant and run again.
func (c *Cluster) Restore(ctx context.Context, opts RestoreOptions, exclusively Lease) (_ *Restored, err error) {
	r := &run{Cluster: c, opts: UpOptions{
		Until: Provisioned, Secrets: opts.Secrets, Talosconfig: opts.Talosconfig, NoMerge: opts.NoMerge, KeepContext: true, Approve: opts.Approve,
		DeleteLocalData: opts.DeleteLocalData,
	}}
	if folder, _ := c.Store(); folder != nil { // identify tells of a folder that cannot be read.
		r.opts.Talosconfig = "" // The control plane that gave the secrets to an earlier run is gone.
	}
	if r.recovery, err = restore.Open(c.Target, opts.Name, opts.Snapshot, restore.Options{Node: opts.Node, DeleteLocalData: opts.DeleteLocalData}); err != nil {
		return nil, Unchanged{Err: err}
	}
	defer r.recovery.Close()
	plan, err := r.prepare(ctx)
	if err != nil {
		return nil, Unchanged{Err: err}
	}
	result := &Restored{}
	err = exclusively(ctx, false, func(ctx context.Context) (err error) {
		if plan, err = r.confirmRestore(ctx, plan); err == nil {
			err = r.restored.Save()
		}
		if err == nil {
			err = r.saveIdentity()
		}
		if err != nil {
			return Unchanged{Err: err}
		}
		if result.UpResult, err = r.apply(ctx, plan); err != nil {
			return err
		}
		return r.layout.RecordRestore(ctx, infra.Restore{})
	})
	if err != nil {
		return nil, err
	}
	result.Result = r.restored.Result()
	return result, nil
}

// confirmRestore always looks again, as etcd can regain its quorum without a trace in the cloud.
func (r *run) confirmRestore(ctx context.Context, approved *Plan) (*Plan, error) {
	if err := r.identify(ctx); err != nil {
		return nil, err
	}
	plan, err := r.plan(ctx)
	if err != nil {
		return nil, err
	}
	if !reflect.DeepEqual(plan.Losses, approved.Losses) ||
		slices.ContainsFunc(plan.Changes, func(change Change) bool { return change.Disruptive && !slices.Contains(approved.Changes, change) }) {
		err = r.approve(plan)
	}
	return plan, err
}

func (r *run) decideRestore(ctx context.Context) (err error) {
	if r.restored, err = r.recovery.Decide(ctx, r.secrets, r.observed); err == nil {
		r.observed, r.membership = r.restored.Remaining, r.restored.Membership
	}
	return err
}

func (r *run) settleDiscovery() {
	anew := r.recovery != nil && r.folder == nil && len(r.observed.Servers) == 0 && !r.observed.Bootstrap().Begun()
	if r.secrets != nil && (anew || r.observed.OwnDiscovery()) {
		r.secrets = restore.WithOwnDiscovery(r.secrets, r.observed)
	}
}
