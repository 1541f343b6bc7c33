package ops

import (
	"context"
	"io"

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
	// Secrets, Talosconfig, BreakLease and NoMerge are as in api.UpOptions.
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
	*api.UpResult
	restore.Result
}

// Restore replaces the control planes, and starts etcd on the new ones from a
// snapshot. It can be stopped at any instant and run again.
func (c *Cluster) Restore(ctx context.Context, opts RestoreOptions) (_ *Restored, err error) {
	const command = "etcd-restore"
	defer c.logRun(command)(&err)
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
		Approve: opts.Approve, BreakLease: opts.BreakLease, DeleteLocalData: opts.DeleteLocalData,
	})
	u.intent.Restore = snapshot
	u.identifier.restoring = true
	result, err := u.execute(ctx, command)
	if err != nil {
		return nil, err
	}
	return &Restored{UpResult: result, Result: u.plan.Restore().Result}, nil
}
