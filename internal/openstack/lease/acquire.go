package lease

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

const (
	// contentionTimeout is how long runs that keep meeting try to get out of each other's way.
	contentionTimeout = time.Minute
	// A quota may be full only of claims that are about to be withdrawn.
	mostOverQuota = 3
	mostAmbiguous = 8
	// repairTimeout outlasts the deletion of a server on a slow cloud.
	repairTimeout = 20 * time.Minute
)

// heldForRepair is an ErrHeld that is worth waiting out.
type heldForRepair struct{ error }

func (h heldForRepair) Unwrap() error { return h.error }

// acquireAfterRepair is acquire, but waits for the controller to finish.
func (c *contender) acquireAfterRepair(ctx context.Context) error {
	for start, round := time.Now(), 0; ; round++ {
		err := c.acquire(ctx)
		if !errors.As(err, new(heldForRepair)) || time.Since(start) > repairTimeout {
			return err
		}
		if round == 0 {
			c.Report.Notice("The controller is replacing a worker of %s. Waiting for it to give the lease back.", c.Name)
		}
		if err := wait.Sleep(ctx, min(wait.Pause(time.Since(start)), 2*time.Second)); err != nil {
			return err
		}
	}
}

// acquire bids until it wins, or finds that another run has.
func (c *contender) acquire(ctx context.Context) error {
	start, full, ambiguous := time.Now(), 0, 0
	for round := 1; ; round++ {
		began := time.Now()
		rivals, err := c.bid(ctx)
		// Only those who were there first are pushed aside.
		c.Break = c.Break && err != nil
		switch {
		case c.own.beat > 0:
			return nil
		case errors.Is(err, ErrHeld):
			return err
		case openstack.IsOverQuota(err) && full+1 < mostOverQuota:
			full++
		case openstack.IsAmbiguous(err) && ambiguous+1 < mostAmbiguous:
			ambiguous++
		case err != nil:
			return fmt.Errorf("taking the lease on %s: %w", c.Name, err)
		case time.Since(start) < contentionTimeout:
			full = 0
		case len(rivals) > 0:
			return c.heldBy(rivals[0])
		default:
			return problem.New("the lease on %s is removed as soon as it is made", c.Name).Next("Check that nothing deletes the security group %s.", groupPrefix+c.Name)
		}
		// The pause is in units of a bid, so that on any cloud one run soon bids alone.
		unit := min(max(time.Since(began), 50*time.Millisecond), 2*time.Second)
		if err := wait.Sleep(ctx, rand.N(unit*time.Duration(min(round+2*len(rivals), 10)))); err != nil {
			return err
		}
	}
}

// bid makes one try. It has won if own.beat is above zero afterwards.
func (c *contender) bid(ctx context.Context) (rivals []claim, err error) {
	rivals, _, err = c.survey(ctx)
	if err == nil && len(rivals) == 0 {
		rivals, err = c.stake(ctx)
	}
	if err == nil && len(rivals) == 0 {
		err = c.renew(ctx)
		if err == nil {
			return nil, nil
		}
	}
	if openstack.IsNotFound(err) && c.own.id != "" {
		err = nil // Someone broke the claim before it had won.
	}
	if err == nil {
		err = c.withdraw(ctx)
	}
	for _, rival := range rivals {
		if err == nil && rival.beat > 0 {
			// A list may still show a lease that has been given back.
			err = groups.Get(ctx, c.session.Network, rival.id).Err
			if err == nil {
				err = c.heldBy(rival)
			} else if openstack.IsNotFound(err) {
				err = nil
			}
		}
	}
	return rivals, err
}

// stake creates the claim, and returns the rivals that came before it.
func (c *contender) stake(ctx context.Context) (rivals []claim, err error) {
	if err := c.create(ctx); err != nil {
		return nil, err
	}
	err = wait.For(ctx, "Neutron to list the lease", c.own.ttl/4, func(ctx context.Context) (string, error) {
		var listed bool
		// A list that lacks this claim lags, and may lack earlier ones too.
		if rivals, listed, err = c.survey(ctx); err != nil || listed {
			return "", err
		}
		return "not listed yet", groups.Get(ctx, c.session.Network, c.own.id).Err
	})
	return rivals, err
}

func (c *contender) create(ctx context.Context) error {
	if c.own.id != "" || ctx.Err() != nil {
		return ctx.Err()
	}
	// A stopped run waits for the reply, as it needs the ID to withdraw.
	ctx, cancel := wait.Linger(ctx, grace)
	defer cancel()
	made, err := groups.Create(ctx, c.session.Network, groups.CreateOpts{Name: groupPrefix + c.Name, Description: c.own.String()}).Extract()
	if err == nil {
		c.own.id = made.ID
	}
	c.ambiguous = c.ambiguous || openstack.IsAmbiguous(err)
	return err
}

// survey removes the claims that count for nothing, and returns those of other
// live runs. listed tells whether it saw this run's.
func (c *contender) survey(ctx context.Context) (rivals []claim, listed bool, err error) {
	found, err := claims(ctx, c.session, c.Name)
	for _, other := range found {
		switch _, removed := c.removed[other.id]; {
		case removed:
			continue
		case other.id == c.own.id:
			listed = true
			continue
		case other.run == c.own.run: // The reply to its create was lost.
		case other.host == c.own.host && pulseStopped(other.run):
		case other.expired() || c.unchangedFor(other) > other.ttl:
			c.Report.Notice("The lease of %s has expired.", other.holder())
		case c.Break:
			c.Report.Warn("breaking the lease of %s", other.holder())
		default:
			rivals = append(rivals, other)
			continue
		}
		if err := c.remove(ctx, other); err != nil {
			return nil, false, err
		}
	}
	return rivals, listed, err
}

func (c *contender) heldBy(rival claim) error {
	expiry := "this cloud does not date the lease, so it cannot expire"
	if rival.idle >= 0 {
		expiry = fmt.Sprintf("the lease expires in %s", rival.ttl-rival.idle+time.Second)
	}
	err := problem.New("%w on %s: %s", ErrHeld, c.Name, rival.holder()).
		Next("Wait for that run to end. If it has crashed, %s; --break-lease takes it now.", expiry)
	if rival.command == Repair {
		return heldForRepair{err}
	}
	return err
}

// unchangedFor is how long this run has seen the controller's claim go without a renewal. Other claims are not waited for.
func (c *contender) unchangedFor(rival claim) time.Duration {
	if rival.command != Repair {
		return 0
	}
	state := rival.id + rival.String()
	if c.seen[state].IsZero() {
		c.seen[state] = time.Now()
	}
	return time.Since(c.seen[state])
}
