// Package lease owns the right to change a cluster, which one run at a time
// holds in the cloud project itself.
//
// Neutron has no compare-and-swap. So a run creates a claim, lists all claims,
// and withdraws unless it is alone. Of two runs, the later to create sees both.
package lease

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

const (
	defaultTTL = 2 * time.Minute
	// repairTTL is short, as a pod is killed without a trace and nobody is there to break its lease.
	repairTTL = 30 * time.Second
	// beatsPerTTL is high because a renewal is also how a run learns that its lease was broken.
	beatsPerTTL = 12
	// grace is how long a stopped run still waits for the cloud, so as to leave no claim behind.
	grace = 20 * time.Second
)

// The commands that others act on.
const (
	// Down removes the cluster.
	Down = "down"
	// Repair is the controller's. It is over in minutes, so whoever meets its lease waits for it.
	Repair = "repair"
)

var (
	// ErrHeld means that another run has the lease.
	ErrHeld = errors.New("another run holds the lease")
	// ErrLost means that the work was stopped, as another run may have the lease by now.
	ErrLost = errors.New("this run lost the lease")
)

// Options describe a run to its rivals.
type Options struct {
	// Name is the cluster's. Its ID would keep two first runs from meeting.
	Name    string
	Command string
	// Break takes the lease from whoever holds it.
	Break bool
	// EvenIfFull lets the work start without a claim if there is no quota for
	// one. No rival has room for one either, and the work stops if one appears.
	EvenIfFull bool
	// TTL is how long the lease outlasts its last renewal, in whole seconds. The default is two minutes, and 30 s for Repair.
	TTL    time.Duration
	Report progress.Reporter
}

// contender is one run. Its fields belong to one goroutine at a time.
type contender struct {
	Options
	session *openstack.Session
	// own has no id while the run has no claim that it knows of.
	own claim
	// renewed is when the last renewal that succeeded was sent.
	renewed time.Time
	// ambiguous is set once a create may have taken effect without our learning its ID.
	ambiguous bool
	// removed holds the claims that a lagging list may still show, with their runs.
	removed map[string]string
	// seen holds when each rival's claim was first seen in its present state, for a cloud that does not date them.
	seen map[string]time.Time
}

func newContender(session *openstack.Session, opts Options) *contender {
	c := &contender{Options: opts, session: session, removed: map[string]string{}, seen: map[string]time.Time{}}
	ttl := defaultTTL
	if opts.Command == Repair {
		ttl = repairTTL
	}
	c.own = claim{run: rand.Text()[:26], ttl: cmp.Or(opts.TTL, ttl), command: word(opts.Command)}
	c.own.user, c.own.host = whoami()
	return c
}

// Hold takes the lease, calls work, and gives the lease back. If the lease is
// lost meanwhile, the context of work ends and the error is ErrLost.
func Hold(ctx context.Context, session *openstack.Session, opts Options, work func(context.Context) error) error {
	c := newContender(session, opts)
	pulse := startPulse(c.own.run)
	defer func() {
		err := c.release(ctx)
		_ = pulse.Unlock()
		if err != nil {
			c.Report.Warn("the lease on %s could not be given back. This machine can take it again at once, and others in %s: %v", c.Name, c.own.ttl, err)
			return
		}
		forgetPulse(c.own.run)
		c.forgetRemoved()
	}()
	if err := c.acquireAfterRepair(ctx); openstack.IsOverQuota(err) && c.EvenIfFull {
		c.renewed = time.Now()
		c.Report.Warn("the project has no quota left for the lease's security group, so this run starts without the lease")
	} else if err != nil {
		return err
	}
	c.Break = false

	working, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	// Renewals go on while interrupted work cleans up.
	keeping, done := context.WithCancel(context.WithoutCancel(ctx))
	var keeper sync.WaitGroup
	keeper.Go(func() {
		if err := c.keep(keeping); keeping.Err() == nil {
			stop(err)
		}
	})
	defer keeper.Wait()
	defer done()
	err := work(working)
	if cause := context.Cause(working); err != nil && errors.Is(cause, ErrLost) {
		return cause
	}
	return err
}

// Tidy removes the claims of runs that are over, for a run that needs no lease.
// It writes nothing if there are none.
func Tidy(ctx context.Context, session *openstack.Session, opts Options) error {
	c := newContender(session, opts)
	_, _, err := c.survey(ctx)
	if err == nil {
		c.forgetRemoved()
	}
	return err
}

// TidyRepairs is Tidy for a controller that starts. It returns once no repair has a claim, and so waits for that of a
// killed controller to expire, which no other run may ever come to remove.
func TidyRepairs(ctx context.Context, session *openstack.Session, name string) error {
	c := newContender(session, Options{Name: name, Command: Repair})
	return wait.For(ctx, "an earlier repair's lease to end", repairTimeout, func(ctx context.Context) (string, error) {
		rivals, _, err := c.survey(ctx)
		if left := pick.First(rivals, func(rival claim) bool { return rival.command == Repair }); left != nil {
			return left.holder(), err
		}
		c.forgetRemoved()
		return "", err
	})
}

// keep renews the lease until ctx ends. It gives up well before others may take
// the lease, so that calls on their way have time to end.
func (c *contender) keep(ctx context.Context) error {
	for wait.Sleep(ctx, c.own.ttl/beatsPerTTL) == nil {
		deadline := c.renewed.Add(c.own.ttl * 2 / 3)
		inTime, cancel := context.WithTimeout(ctx, min(time.Until(deadline), c.own.ttl/4))
		err := c.beat(inTime)
		cancel()
		switch {
		case errors.Is(err, ErrHeld):
			return problem.New("%w: %w", ErrLost, err)
		case openstack.IsNotFound(err):
			return problem.New("%w on %s: it was broken, or it expired", ErrLost, c.Name).Next("Find out who else works on the cluster before you go on.")
		case err != nil && time.Now().After(deadline):
			return problem.New("%w on %s, as it could not be renewed in time: %v", ErrLost, c.Name, err)
		}
	}
	return nil
}

// beat renews the claim. A run that started without one tries to get one.
func (c *contender) beat(ctx context.Context) error {
	if c.own.beat > 0 {
		return c.renew(ctx)
	}
	began := time.Now()
	_, err := c.bid(ctx)
	if openstack.IsOverQuota(err) {
		c.renewed, err = began, nil
	}
	return err
}

func (c *contender) renew(ctx context.Context) error {
	sent, next := time.Now(), c.own
	next.beat++
	err := groups.Update(ctx, c.session.Network, c.own.id, groups.UpdateOpts{Description: new(next.String())}).Err
	if err == nil {
		c.own, c.renewed = next, sent
	}
	return err
}

func (c *contender) release(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	if err := c.withdraw(ctx); err != nil {
		return err
	}
	// A claim whose reply was lost may be late to show in a list.
	for look := 0; c.ambiguous && look < 3; look++ {
		if err := wait.Sleep(ctx, 150*time.Millisecond<<look); err != nil {
			return err
		}
		if _, _, err := c.survey(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (c *contender) withdraw(ctx context.Context) error {
	if c.own.id == "" {
		return nil
	}
	if err := c.remove(ctx, c.own); err != nil {
		return err
	}
	c.own.id, c.own.beat = "", 0
	return nil
}

func (c *contender) remove(ctx context.Context, old claim) error {
	if err := groups.Delete(ctx, c.session.Network, old.id).Err; err != nil && !openstack.IsNotFound(err) {
		return fmt.Errorf("removing the lease's security group %s: %w", old.id, err)
	}
	c.removed[old.id] = old.run
	return nil
}

// forgetRemoved comes last, as several claims may be judged by one pulse.
func (c *contender) forgetRemoved() {
	for _, run := range c.removed {
		if pulseStopped(run) {
			forgetPulse(run)
		}
	}
}
