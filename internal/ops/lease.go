package ops

import (
	"context"

	"github.com/openstack-talos/openstack-talos/internal/openstack/lease"
)

// writer describes a flow that changes the cluster.
type writer struct {
	// command is what rivals are told, and names the log.
	command    string
	breakLease bool
	// idle is for a run that found nothing to change. It takes no lease, and
	// only clears away one that a dead run left.
	idle bool
	// freesQuota lets the run go on if the project has no room for the lease.
	freesQuota bool
}

// exclusively calls work under the cluster's lease, and keeps a log of it. A
// flow plans and asks first; work must then read again what it relies on, as
// another run may have come between. If work never starts, the error is Unchanged.
func (c *Cluster) exclusively(ctx context.Context, w writer, work func(context.Context) error) (err error) {
	defer c.logRun(w.command)(&err)
	session, err := c.Cloud(ctx)
	if err != nil {
		return Unchanged{Err: err}
	}
	opts := lease.Options{Name: c.Spec.Name, Command: w.command, Break: w.breakLease, EvenIfFull: w.freesQuota, Report: c.Report}
	if w.idle {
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
