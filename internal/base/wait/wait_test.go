package wait_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
)

func TestAWaitEndsAtOnceWhenDoneOrFailed(t *testing.T) {
	for _, want := range []error{nil, errors.New("ERROR")} {
		synctest.Test(t, func(t *testing.T) {
			looks := 0
			err := wait.For(t.Context(), "the server", time.Hour, func(context.Context) (string, error) {
				looks++
				if looks < 3 {
					return "BUILD", nil
				}
				return "", want
			})
			if !errors.Is(err, want) || looks != 3 {
				t.Errorf("got %v after %d looks", err, looks)
			}
		})
	}
}

func TestATimeoutNamesTheThingAndItsLastState(t *testing.T) {
	steady := func(context.Context) (string, error) { return "BUILD", nil }
	looked := false
	cutShort := func(ctx context.Context) (string, error) {
		if !looked {
			looked = true
			return "BUILD", nil
		}
		<-ctx.Done()
		return "", ctx.Err()
	}
	for _, c := range []struct {
		limit, deadline time.Duration
		check           wait.Check
	}{{time.Minute, time.Hour, steady}, {time.Hour, time.Minute, steady}, {time.Minute, time.Hour, cutShort}} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
			defer cancel()
			err := wait.For(ctx, "the server", c.limit, c.check)
			if !wait.IsTimeout(fmt.Errorf("wrapped: %w", err)) || err.Error() != "gave up after 1m0s waiting for the server: BUILD" {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestACancelIsNoTimeout(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	err := wait.For(ctx, "the server", time.Hour, func(context.Context) (string, error) {
		cancel()
		return "BUILD", nil
	})
	if !errors.Is(err, context.Canceled) || wait.IsTimeout(err) {
		t.Errorf("got %v", err)
	}
}

func TestPausesGrowWithTheWaitWithinBounds(t *testing.T) {
	for pending, want := range map[time.Duration]time.Duration{0: 50 * time.Millisecond, 6 * time.Second: time.Second, time.Hour: 5 * time.Second} {
		if got := wait.Pause(pending); got != want {
			t.Errorf("after %s the pause is %s, want %s", pending, got, want)
		}
	}
}

func TestASlowCloudIsAskedLessOften(t *testing.T) {
	const ms = time.Millisecond
	for look, want := range map[time.Duration]time.Duration{ms: 50 * ms, 100 * ms: time.Second, time.Second: 1500 * ms, 8 * time.Second: 8 * time.Second} {
		if got := wait.Gently(0, look); got != want {
			t.Errorf("after a look of %s the pause is %s, want %s", look, got, want)
		}
	}
}

func TestALingeringContextOutlivesItsParentByTheGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parent, stop := context.WithTimeout(t.Context(), time.Hour)
		defer stop()
		start := time.Now()
		ctx, cancel := wait.Linger(parent, time.Minute)
		defer cancel()
		<-ctx.Done()
		if got := time.Since(start); got != time.Hour+time.Minute {
			t.Errorf("it ended after %s", got)
		}
	})
}

func TestOnlyATimeoutGetsTheAdvice(t *testing.T) {
	advised := wait.Advise(&wait.TimeoutError{What: "a server"}, "Read the log of %s.", "a")
	if !wait.IsTimeout(advised) || problem.NextStep(advised) != "Read the log of a." {
		t.Errorf("a timeout became %v", advised)
	}
	if err := wait.Advise(context.Canceled, "Read the log."); err.Error() != context.Canceled.Error() {
		t.Errorf("another error became %v", err)
	}
	if err := wait.Advise(nil, "Read the log."); err != nil {
		t.Errorf("no error became %v", err)
	}
}
