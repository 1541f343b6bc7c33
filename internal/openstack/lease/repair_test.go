//go:build linux

package lease

import (
	"context"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
)

func TestARunWaitsForARepair(t *testing.T) {
	s := simulate(t, "")
	controller := abandon(t, s.user, Options{Name: "demo", Command: Repair, TTL: time.Hour})
	var notices []string
	var finish sync.Once
	opts := demo()
	opts.Report = func(event api.Event) {
		notices = append(notices, event.Detail)
		finish.Do(func() { must.Succeed(t, controller.release(t.Context())) })
	}
	must.Succeed(t, Hold(t.Context(), s.user, opts, func(ctx context.Context) error {
		wantError(t, Hold(ctx, s.user, Options{Name: "demo", Command: Repair}, nothing), ErrHeld, "node replace")
		return nil
	}))
	if len(notices) != 1 || !strings.Contains(notices[0], "The controller is replacing a worker") {
		t.Errorf("got the notices %q", notices)
	}
}

func TestAKilledControllersLeaseEndsOnACloudThatDatesNothing(t *testing.T) {
	s := simulate(t, "")
	dates := regexp.MustCompile(`"updated_at":\s*"[^"]*"`)
	s.Intercept(func(_ *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		reply := proceed()
		reply.Body = dates.ReplaceAll(reply.Body, []byte(`"updated_at":null`))
		return reply
	})
	abandon(t, s.user, Options{Name: "demo", Command: Repair, TTL: time.Second})
	if found := must.Get(claims(t.Context(), s.user, "demo"))(t); len(found) != 1 || found[0].idle >= 0 {
		t.Fatalf("want one claim without a date, got %+v", found)
	}
	must.Succeed(t, Hold(t.Context(), s.user, demo(), nothing))
}

func TestAControllerClearsAwayOnlyAKilledOnesLease(t *testing.T) {
	s := simulate(t, "")
	abandon(t, s.user, Options{Name: "demo", Command: Repair, TTL: time.Second})
	must.Succeed(t, TidyRepairs(t.Context(), s.user, "demo"))
	if must.Get(Claimed(t.Context(), s.user, "demo"))(t) {
		t.Error("the claim stays")
	}
	must.Succeed(t, Hold(t.Context(), s.user, demo(), func(ctx context.Context) error {
		must.Succeed(t, TidyRepairs(ctx, s.user, "demo"))
		wantError(t, Hold(ctx, s.user, demo(), nothing), ErrHeld)
		return nil
	}))
}

func TestHeldForOnlyReads(t *testing.T) {
	s := simulate(t, "")
	want := func(command string) {
		t.Helper()
		s.ResetCalls()
		if got := must.Get(HeldFor(t.Context(), s.user, "demo"))(t); got != command || len(s.Calls()) != 1 {
			t.Errorf("got %q after %v, want %q", got, s.Calls(), command)
		}
	}
	want("")
	holder := abandon(t, s.user, demo())
	want("node replace")
	must.Succeed(t, holder.release(t.Context()))
	want("")
}

func TestHoldNeedsNoFileAndNoUser(t *testing.T) {
	cloud := simulated.Start(t, "")
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
	t.Setenv("HOME", "")
	t.Setenv("USER", "")
	must.Succeed(t, Hold(t.Context(), cloud.Restricted, Options{Name: "demo", Command: Repair}, func(ctx context.Context) error {
		if found := must.Get(claims(ctx, cloud.Restricted, "demo"))(t); len(found) != 1 || found[0].ttl != repairTTL || pulseStopped(found[0].run) {
			t.Errorf("got the claims %+v", found)
		}
		return nil
	}))
}
