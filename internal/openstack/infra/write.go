package infra

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

const (
	createAttempts = 8
	// createGrace lets a create that is on its way finish when the run is
	// stopped, so that the next run's first look already shows its result.
	createGrace = 20 * time.Second
	// conflictGrace is how long a resource may stay in use after its users were deleted,
	// and releaseTimeout how long if the cloud's own services are seen to hold it.
	conflictGrace  = 15 * time.Second
	releaseTimeout = 2 * time.Minute
	// writeTimeout leaves room for a slow answer at the end of either.
	writeTimeout = 5 * time.Minute

	// enablesIt is the detail of a change to something that was disabled by hand.
	enablesIt = "enables it again"
)

// creator learns that a create was sent.
type creator interface{ noteCreate() }

// create makes a resource once. After an ambiguous reply it looks, with find,
// before it repeats the call.
func create[T any](ctx context.Context, by creator, send func(context.Context) (*T, error), find func(context.Context) (*T, error)) (*T, error) {
	for attempt := 1; ; attempt++ {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		by.noteCreate()
		sending, cancel := wait.Linger(ctx, createGrace)
		made, err := send(sending)
		cancel()
		// The call can collide with an earlier try, or a killed run's, that the lists did not show yet.
		collided := openstack.IsConflict(err) && !openstack.IsOverQuota(err)
		if !openstack.IsAmbiguous(err) && !collided {
			return made, err
		}
		for look := range 3 {
			if err := wait.Sleep(ctx, time.Duration(attempt<<look)*50*time.Millisecond); err != nil {
				return nil, err
			}
			if found, err := find(ctx); found != nil || err != nil {
				return found, err
			}
		}
		if attempt == createAttempts || attempt == 1 && collided {
			return nil, err
		}
	}
}

// finder turns a list of the cluster's resources into the find of create.
func finder[T any](list func(context.Context) ([]T, error), test func(T) bool) func(context.Context) (*T, error) {
	return func(ctx context.Context) (*T, error) {
		items, err := list(ctx)
		return pick.First(items, test), err
	}
}

func anyOne[T any](T) bool { return true }

// gone takes "not found" for success, as the goal of a delete is reached.
func gone(err error) error {
	if openstack.IsNotFound(err) {
		return nil
	}
	return err
}

// removal is the second ID of the step that deletes the resource with that ID.
func removal(id string) graph.Key { return graph.NewKey("remove").For(id) }

// add adds a step that has nothing to report on its way.
func (c *changes) add(step graph.Step, run func(context.Context) error) {
	step.Run = func(ctx context.Context, _ *progress.Task) error { return run(ctx) }
	c.graph.Add(step)
}

// remove adds a step that deletes one resource. OpenStack frees some things a
// moment after their users are gone, so a conflict is tried again for a while.
func (c *changes) remove(step graph.Step, del func(context.Context) error) {
	step.Action = graph.Delete
	step.Run = func(ctx context.Context, task *progress.Task) error {
		return deleted(task, untilFree(ctx, task, step.Title(), del))
	}
	c.graph.Add(step)
}

// deleted returns the error of a delete, and reports its success.
func deleted(task *progress.Task, err error) error {
	if err == nil {
		task.Result("deleted")
	}
	return err
}

// releasing is a conflict that one of the cloud's own services causes, and should end.
type releasing struct{ error }

func (r releasing) Unwrap() error { return r.error }

func untilFree(ctx context.Context, task *progress.Task, title string, del func(context.Context) error) error {
	var since time.Time
	return wait.For(ctx, title+" to be free", writeTimeout, func(ctx context.Context) (string, error) {
		err := gone(del(ctx))
		refusal, ok := errors.AsType[*openstack.Error](err)
		if !ok || ctx.Err() != nil || !openstack.IsConflict(err) && !openstack.IsAmbiguous(err) {
			return "", err
		}
		if since.IsZero() {
			since = time.Now()
		}
		timeout := conflictGrace
		if errors.As(err, new(releasing)) {
			timeout = releaseTimeout
		}
		if time.Since(since) > timeout {
			return "", problem.New("%w", err).Next("%s", wayOut(err, refusal))
		}
		task.Status("%s", refusal.Message)
		return err.Error(), nil
	})
}

// wayOut is the next step after a delete that the cloud goes on refusing.
func wayOut(err error, refusal *openstack.Error) string {
	switch {
	case !openstack.IsConflict(err) || errors.As(err, new(releasing)):
		return "Only the cloud's operator can clear that. Give them this message."
	case refusal.Type == "SecurityGroupInUse":
		return "Take the group off the ports that `openstack port list --security-group ID` shows."
	case refusal.Type == "RouterInterfaceInUseByFloatingIP":
		return "Detach the addresses that `openstack floating ip list --router ID` shows."
	case strings.HasPrefix(refusal.Type, "PortInUseAs"):
		return "Delete the trunk, or take the port out of it. `openstack network trunk list` shows it."
	}
	return "What uses it is not the cluster's. Delete or detach that, or give the cloud's operator this message."
}
