// Package must ends a test at an error that it does not expect, or at the lack of one that it does.
package must

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
)

// Succeed ends the test at an error.
func Succeed(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Fail ends the test unless there is an error that holds all the words.
func Fail(t testing.TB, err error, words ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want one with %q", words)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("want an error with %q, got: %v", word, err)
		}
	}
}

// Get returns a call's value and ends the test at its error, as in Get(os.ReadFile(path))(t).
func Get[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		Succeed(t, err)
		return value
	}
}

// Value is Get for code that has no test at hand. It panics, which ends the package's other tests too.
func Value[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Eventually calls try until it returns nil, and ends the test with its last error if that takes too long.
func Eventually(t testing.TB, what string, timeout time.Duration, try func(context.Context) error) {
	t.Helper()
	// The test's own context has ended when its clean-ups run, and they wait too.
	Succeed(t, wait.For(context.Background(), what, timeout, func(ctx context.Context) (string, error) {
		if err := try(ctx); err != nil {
			return err.Error(), nil
		}
		return "", nil
	}))
}
