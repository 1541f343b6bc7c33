package infra

import (
	"context"
	"sync"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
)

// serverWatch lets any number of steps wait for their servers at the cost of one list a poll.
type serverWatch struct {
	project Project
	list    func(context.Context) ([]Server, error)
	// complete says that list has itself asked for each server that it lacks.
	complete bool

	mu sync.Mutex
	// asked is when the latest list was asked for, and due when the next may be.
	asked, due time.Time
	// stirred is when a server last changed its status or went. Its fellows are
	// then likely to follow, so the pauses start short again.
	stirred time.Time
	servers map[string]*Server
	// failure is that of the last list that failed, and failed its time.
	failure error
	failed  time.Time
}

// stir makes the pauses short again, for a watch that outlives its waits.
func (w *serverWatch) stir() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stirred = time.Now()
	if soon := w.asked.Add(time.Second); soon.Before(w.due) {
		w.due = soon
	}
}

// until waits for check to be satisfied. A server that is gone is passed as nil.
func (w *serverWatch) until(ctx context.Context, id, what string, timeout time.Duration, check func(*Server) (string, error)) error {
	since := time.Now()
	return wait.Paced(ctx, what, timeout, w.untilDue, func(ctx context.Context) (string, error) {
		server, current, err := w.look(ctx, id, since)
		if err != nil || !current {
			return "not listed yet", err
		}
		if server == nil && !w.complete {
			// Lists lag, and hide soft-deleted servers. Only the server's own 404 says that it is gone.
			if server, err = GetServer(ctx, w.project.Session, id); err != nil {
				return "", err
			}
		}
		return check(server)
	})
}

// untilDue wakes all steps together, so that each sees a list the moment it arrives.
func (w *serverWatch) untilDue(_, _ time.Duration) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return time.Until(w.due)
}

// look returns the server as last listed, and whether that list is newer than since.
func (w *serverWatch) look(ctx context.Context, id string, since time.Time) (*Server, bool, error) {
	called := time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failed.After(called) {
		return nil, false, w.failure // Those who waited for that list do not each try again.
	}
	if now := time.Now(); !now.Before(w.due) {
		listed, err := w.list(ctx)
		if err != nil {
			if ctx.Err() == nil {
				w.failure, w.failed = err, time.Now()
			}
			return nil, false, err
		}
		before := w.servers
		w.asked, w.servers = now, make(map[string]*Server, len(listed))
		for _, server := range listed {
			w.servers[server.ID] = &server
		}
		if before == nil {
			w.stirred = now
		}
		for _, was := range before {
			if is := w.servers[was.ID]; is == nil || is.Status != was.Status {
				w.stirred = now
			}
		}
		w.due = time.Now().Add(wait.Gently(time.Since(w.stirred), time.Since(now)))
	}
	return w.servers[id], !w.asked.Before(since), nil
}
