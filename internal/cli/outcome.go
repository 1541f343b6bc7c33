package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/ops"
)

// outcome ends the error of a run that writes with its log, and with goOn, which says where the run
// leaves the user and may be empty.
func outcome(ctx context.Context, err error, goOn string) error {
	logged, hasLog := errors.AsType[ops.Logged](err)
	if hasLog {
		err = logged.Err
	}
	if unchanged, ok := errors.AsType[ops.Unchanged](err); ok {
		err, goOn = unchanged.Unwrap(), "Nothing was changed."
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		err = problem.New("%w", errStopped)
	}
	parts := problem.Split(err)
	last := &parts[len(parts)-1]
	if goOn != "" {
		*last = fmt.Errorf("%w\n  %s", *last, goOn)
	}
	if hasLog {
		*last = ops.Logged{Err: *last, Path: logged.Path}
	}
	return errors.Join(parts...)
}
