package ops

import (
	"context"

	"github.com/openstack-talos/openstack-talos/internal/reconcile"
)

// Restore replaces the control planes, and starts etcd on the new ones from a
// snapshot. It can be stopped at any instant and run again.
func (c *Cluster) Restore(ctx context.Context, opts reconcile.RestoreOptions) (_ *reconcile.Restored, err error) {
	w := writer{command: "etcd-restore", breakLease: opts.BreakLease}
	defer c.logRun(w.command)(&err)
	defer c.explainStall(ctx, &err)
	return c.Cluster.Restore(ctx, opts, c.lease(w))
}
