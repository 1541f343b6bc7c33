package roll

import (
	"context"
	"errors"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
)

// tryOut makes a change, and undoes it if it fails. The change returns no undo if it has touched nothing.
// One that is interrupted has not failed, and stays for the next run to finish.
func (r *roll) tryOut(ctx context.Context, task *progress.Task, n *node, change func() (undo func() error, err error)) error {
	r.trials.RLock()
	if r.stopping.Load() {
		r.trials.RUnlock()
		<-ctx.Done()
		return ctx.Err()
	}
	defer r.trials.RUnlock()
	undo, err := change()
	if err == nil || undo == nil || ctx.Err() != nil {
		return err
	}
	r.stopping.Store(true)
	cause := err.Error()
	if timeout, ok := errors.AsType[*wait.TimeoutError](err); ok {
		cause = timeout.Error()
	}
	headline, _, _ := strings.Cut(cause, "\n")
	task.Warn("the change of %s is being undone: %s", n.Name, headline)
	// The node gets the time of a gate to answer, and to end a reboot that it is in.
	err = r.await(ctx, task, n.Name+" to answer", gateTimeout, func(ctx context.Context, p poll) (string, error) {
		return p.shutdownStage(ctx, n), nil
	})
	if err == nil {
		err = undo()
	}
	if err == nil {
		err = r.uncordon(ctx, task, n)
	}
	if err != nil {
		return problem.New("%s\n  Undoing the change failed too: %w", cause, err).
			Next("If %s stays so, correct the file and run `talosctl openstack node replace %[1]s`.", n.Name)
	}
	task.Result("undone")
	return problem.New("%s", cause).Next("The change was undone on this node. Remove the cause, and run `up` again.")
}

// stop lets the changes that are under way pass their gate or be undone, and
// no other begin. The failure of a step would cut them off.
func (r *roll) stop() {
	r.stopping.Store(true)
	r.trials.Lock()
	defer r.trials.Unlock()
}

// revert gives a node back the config that it had before a delivery.
func (r *roll) revert(ctx context.Context, task *progress.Task, n *node, sent *delivery) error {
	text, err := sent.before.config.Bytes()
	if err != nil {
		return err
	}
	back, err := r.send(ctx, task, n, text, asNeeded)
	if err != nil {
		return err
	}
	if back.staged {
		if err := r.awaitSpareForUndo(ctx, task, n); err != nil {
			return err
		}
	} else if !sent.staged {
		// What Talos did not render has no way back to go.
		back.programs = back.before.movedSince(*sent.before)
	}
	return r.awaitEffect(ctx, task, n, back, nil)
}

// awaitSpareForUndo is the gate of a reboot that undoes a change. That change may be why etcd cannot be read.
func (r *roll) awaitSpareForUndo(ctx context.Context, task *progress.Task, n *node) error {
	if !n.Pool.ControlPlane {
		return nil
	}
	return r.await(ctx, task, "etcd to do without "+n.Name, gateTimeout, func(ctx context.Context, p poll) (against string, _ error) {
		p.checkEtcd(ctx, func(members etcd.Members) string {
			if member := members.Find(n.Name); member != nil && member.Healthy {
				against = members.AgainstStopping(n.Name)
			}
			return ""
		})
		return against, nil
	})
}
