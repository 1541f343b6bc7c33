package image

import (
	"context"
	"errors"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
)

// Each failure uses up some of the budget: more if it was slow, or is unlikely to pass.
const (
	retryBudget = 12
	lowCost     = 1
	highCost    = 4
)

// transient is a failure that another attempt may not meet.
type transient struct {
	error
	cost int
}

func (p transient) Unwrap() error { return p.error }

// retry repeats attempt, which is told the failure before it, while its failures are transient.
func retry(ctx context.Context, attempt func(last error) error) error {
	var last error
	for spent, pause := 0, 100*time.Millisecond; ; pause = min(2*pause, 5*time.Second) {
		err := attempt(last)
		failure, ok := errors.AsType[transient](err)
		if !ok {
			return err
		}
		spent, last = spent+failure.cost, failure.error
		if spent >= retryBudget {
			return last
		}
		if wait.Sleep(ctx, pause) != nil {
			return ctx.Err()
		}
	}
}
