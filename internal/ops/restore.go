package ops

import (
	"context"
	"io"

	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/restore"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// RestoreOptions adjust Restore.
type RestoreOptions struct {
	// Snapshot is plain or encrypted with age, and Name is what errors call it.
	Snapshot io.Reader
	Name     string
	// Node is the control plane, by name or address, whose successor recovers etcd. The default is any.
	Node string
	// Secrets, Talosconfig, BreakLease and NoMerge are as in reconcile.UpOptions.
	Secrets, Talosconfig string
	BreakLease, NoMerge  bool
	// DeleteLocalData lets old control planes be deleted that are off, and so cannot be saved, or that hold volumes.
	DeleteLocalData bool
	// Approve sees the plan before anything is written, and stops the run with an
	// error. It is called again if, by the time the lease is held, more is to be deleted.
	Approve func(*api.Plan) error
}

// Restored is a cluster as Restore left it.
type Restored struct {
	*UpResult
	restore.Result
}

// Restore replaces the control planes, and starts etcd on the new ones from a
// snapshot. It can be stopped at any instant and run again.
func (c *Cluster) Restore(ctx context.Context, opts RestoreOptions) (restored *Restored, err error) {
	w := writer{command: "etcd-restore", breakLease: opts.BreakLease}
	defer c.logRun(w.command)(&err)
	defer c.explainStall(ctx, &err)
	// A folder that cannot be read is for identify to report.
	if store, _ := c.Store(); store != nil {
		opts.Talosconfig = "" // The control plane that gave the secrets to an earlier run is gone.
	}
	snapshot, err := restore.Open(c.Target, opts.Name, opts.Snapshot, restore.Options{Node: opts.Node, DeleteLocalData: opts.DeleteLocalData})
	if err != nil {
		return nil, Unchanged{Err: err}
	}
	defer snapshot.Close()
	u := c.newUpdate(api.UpOptions{
		Until: api.Provisioned, Secrets: opts.Secrets, Talosconfig: opts.Talosconfig, NoMerge: opts.NoMerge, KeepContext: true,
		Approve: opts.Approve, DeleteLocalData: opts.DeleteLocalData,
	})
	u.intent.Restore = snapshot
	u.identifier.restoring = true
	if err := u.prepare(ctx); err != nil {
		return nil, Unchanged{Err: err}
	}
	err = c.exclusively(ctx, w, func(ctx context.Context) (err error) {
		restored, err = u.restore(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	return restored, nil
}

// restore runs under the lease. The cloud's record of the restore goes last, as only a restore can finish one.
func (u *update) restore(ctx context.Context) (*Restored, error) {
	if err := u.confirm(ctx); err != nil {
		return nil, Unchanged{Err: err}
	}
	decision := u.plan.Restore()
	if err := decision.Save(); err != nil {
		return nil, Unchanged{Err: err}
	}
	applied, err := u.apply(ctx)
	if err != nil {
		return nil, err
	}
	result, err := u.finish(ctx, applied)
	if err != nil {
		return nil, err
	}
	return &Restored{UpResult: result, Result: decision.Result}, applied.Layout.RecordRestore(ctx, infra.Restore{})
}
