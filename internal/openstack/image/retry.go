package image

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
)

// Each failure uses up some patience: more if it was slow, or is unlikely to pass.
const (
	patience = 12
	hiccup   = 1
	setback  = 4
)

// passing is a failure that another attempt may not meet.
type passing struct {
	error
	cost int
}

func (p passing) Unwrap() error { return p.error }

// retry repeats attempt, which is told the failure before it, while its failures are passing.
func retry(ctx context.Context, attempt func(last error) error) error {
	var last error
	for spent, pause := 0, 100*time.Millisecond; ; pause = min(2*pause, 5*time.Second) {
		err := attempt(last)
		failure, ok := errors.AsType[passing](err)
		if !ok {
			return err
		}
		if spent, last = spent+failure.cost, failure.error; spent >= patience {
			return last
		}
		if wait.Sleep(ctx, pause) != nil {
			return ctx.Err()
		}
	}
}

// firstLine leaves out an error's next step.
func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}
