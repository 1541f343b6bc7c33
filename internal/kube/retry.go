package kube

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
)

// Retry repeats work while it fails with a Transient error, or with one that any of also accepts,
// such as apierrors.IsConflict. Running out of time gives an error that names what and the last failure.
func Retry(ctx context.Context, what string, timeout time.Duration, work func(context.Context) error, also ...func(error) bool) error {
	return wait.For(ctx, what, timeout, func(ctx context.Context) (string, error) {
		return Pending(work(ctx), also...)
	})
}

// Pending turns an error into the result of a wait.Check: one that Retry would repeat becomes the state of the wait.
func Pending(err error, also ...func(error) bool) (string, error) {
	if err == nil {
		return "", nil
	}
	if Transient(err) || slices.ContainsFunc(also, func(accepts func(error) bool) bool { return accepts(err) }) {
		return err.Error(), nil
	}
	return "", err
}

// TimedOut reports whether a call ran into the deadline of its context.
func TimedOut(err error) bool { return errors.Is(err, context.DeadlineExceeded) }
