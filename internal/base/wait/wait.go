// Package wait owns polling: every wait has a deadline and names what it waits for.
package wait

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// CallTimeout is how long a node or a cluster that should be running gets to answer one call.
const CallTimeout = 10 * time.Second

const (
	shortestPause = 50 * time.Millisecond
	longestPause  = 5 * time.Second
	longestRest   = 1500 * time.Millisecond
)

// TimeoutError is a wait that ran out of time.
type TimeoutError struct {
	// What is the thing waited for, and Last its state when it was last seen.
	What, Last string
	After      time.Duration
}

func (e *TimeoutError) Error() string {
	text := fmt.Sprintf("gave up after %s waiting for %s", e.After.Round(time.Second), e.What)
	if e.Last != "" {
		text += ": " + e.Last
	}
	return text
}

// IsTimeout reports whether err is, or wraps, a TimeoutError.
func IsTimeout(err error) bool {
	return errors.As(err, new(*TimeoutError))
}

// Advise gives a timeout its next step, and returns any other error, or nil, as it is.
func Advise(err error, format string, args ...any) error {
	if !IsTimeout(err) {
		return err
	}
	return problem.New("%w", err).Next(format, args...)
}

// Check looks once. It returns "" when the wait is over, and otherwise the
// state it found. An error ends the wait at once.
type Check func(ctx context.Context) (pending string, err error)

// For calls check until it is satisfied. Running into the timeout or into the
// deadline of ctx gives a TimeoutError.
func For(ctx context.Context, what string, timeout time.Duration, check Check) error {
	return Paced(ctx, what, timeout, func(pending, _ time.Duration) time.Duration { return Pause(pending) }, check)
}

// Pace gives the pause after a look, from how long the wait and that look have taken.
type Pace func(pending, look time.Duration) time.Duration

// Paced is For with other pauses.
func Paced(ctx context.Context, what string, timeout time.Duration, pace Pace, check Check) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	start, last := time.Now(), ""
	for {
		asked := time.Now()
		pending, err := check(ctx)
		switch {
		case err == nil && pending == "":
			return nil
		case ctx.Err() == nil && err != nil:
			return err
		case ctx.Err() == nil || last == "" && err == nil:
			last = pending
		}
		if err := Sleep(ctx, pace(time.Since(start), time.Since(asked))); errors.Is(err, context.DeadlineExceeded) {
			return &TimeoutError{What: what, Last: last, After: time.Since(start)}
		} else if err != nil {
			return err
		}
	}
}

// Pause is the time between two looks at something that has been pending for
// so long. It grows with the wait, so that a quick change is seen quickly and a
// slow one costs few calls.
func Pause(pending time.Duration) time.Duration {
	return min(max(pending/6, shortestPause), longestPause)
}

// Gently is the Pace for a cloud's slow work. A cloud that is slow to answer is
// slow to build too, so it gets a rest of ten looks' time, up to a point, and is
// never kept busy for more than half of the wait. The calls that this saves early
// on are spent later, where the end is nearer.
func Gently(pending, look time.Duration) time.Duration {
	return max(Pause(pending/2), min(10*look, longestRest), look)
}

// Sleep pauses, unless ctx ends first.
func Sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(pause):
	}
	return ctx.Err()
}

// Linger returns a context that ends only grace after ctx does, for a call whose reply a stopped run still needs.
func Linger(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		_ = Sleep(lingering, grace) // Either end of the pause ends the call.
		cancel()
	})
	return lingering, func() {
		stop()
		cancel()
	}
}
