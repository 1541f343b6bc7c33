package ops

import (
	"context"

	"github.com/openstack-talos/openstack-talos/internal/openstack/lease"
)

// exclusively calls work under the cluster's lease. A
// flow plans and asks first; work must then read again what it relies on, as
// another run may have come between. If work never starts, the error is Unchanged.
// An idle run has found nothing to change. It takes no lease, and only clears away one that a dead run left.
func (c *Cluster) exclusively(ctx context.Context, opts lease.Options, idle bool, work func(context.Context) error) error {
	session, err := c.Cloud(ctx)
	if err != nil {
		return Unchanged{Err: err}
	}
	opts.Name, opts.Report = c.Spec.Name, c.Report
	if idle {
		if err := lease.Tidy(ctx, session, opts); err != nil {
			return Unchanged{Err: err}
		}
		return work(ctx)
	}
	started := false
	err = lease.Hold(ctx, session, opts, func(ctx context.Context) error {
		started = true
		return work(ctx)
	})
	if !started {
		return Unchanged{Err: err}
	}
	return err
}

// Unchanged wraps the error of a run that stopped before its first write.
type Unchanged struct{ Err error }

func (u Unchanged) Error() string { return u.Err.Error() }

func (u Unchanged) Unwrap() error { return u.Err }
