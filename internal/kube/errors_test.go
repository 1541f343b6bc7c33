package kube

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestRetry(t *testing.T) {
	away := apierrors.NewServiceUnavailable("restarting")
	conflict := apierrors.NewConflict(schema.GroupResource{}, "a", errors.New("stale"))
	for name, c := range map[string]struct {
		// The last reply is repeated.
		replies []error
		also    []func(error) bool
		want    string
	}{
		"an outage":            {replies: []error{away, away, nil}, want: "<nil>"},
		"a conflict":           {replies: []error{conflict, nil}, want: conflict.Error()},
		"an accepted conflict": {replies: []error{conflict, nil}, also: []func(error) bool{apierrors.IsConflict}, want: "<nil>"},
		"a lasting outage":     {replies: []error{away}, want: "gave up after 1m0s waiting for the API: restarting"},
	} {
		synctest.Test(t, func(t *testing.T) {
			calls := 0
			err := Retry(t.Context(), "the API", time.Minute, func(context.Context) error {
				calls++
				return c.replies[min(calls, len(c.replies))-1]
			}, c.also...)
			if fmt.Sprint(err) != c.want {
				t.Errorf("%s: got %v, want %s", name, err, c.want)
			}
		})
	}
}
