package ops

import (
	"context"

	"github.com/openstack-talos/openstack-talos/internal/reconcile"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
)

// Up brings the cluster to what its file says. It can be stopped at any instant and run again.
// If only a check fails, or the cluster is not healthy, the result comes with the error.
func (c *Cluster) Up(ctx context.Context, opts reconcile.UpOptions) (*reconcile.UpResult, error) {
	return c.up(ctx, opts, roll.Request{})
}

func (c *Cluster) up(ctx context.Context, opts reconcile.UpOptions, request roll.Request) (_ *reconcile.UpResult, err error) {
	w := writer{command: "up", breakLease: opts.BreakLease}
	if opts.Until >= reconcile.Provisioned {
		w.command = "provision"
	}
	if request.Node != "" {
		w.command = "node-" + string(request.Action)
	}
	defer c.logRun(w.command)(&err)
	defer c.explainStall(ctx, &err)
	return c.Cluster.Up(ctx, opts, request, c.lease(w))
}

func (c *Cluster) lease(w writer) reconcile.Lease {
	return func(ctx context.Context, idle bool, work func(context.Context) error) error {
		w.idle = idle
		return c.exclusively(ctx, w, work)
	}
}
