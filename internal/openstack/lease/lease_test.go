//go:build linux

package lease

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/projects"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/roles"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/quotas"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

type site struct {
	*simulator.Cloud
	user, admin *openstack.Session
}

// simulate checks, when the test ends, that the project is as it was.
func simulate(t *testing.T, shape string) site {
	t.Parallel()
	sim := must.Value(simulator.Start(simulator.Options{Shape: shape}))
	t.Cleanup(sim.Close)
	file := filepath.Join(t.TempDir(), "clouds.yaml")
	if err := os.WriteFile(file, sim.CloudsYAML(), 0o600); err != nil {
		t.Fatal(err)
	}
	before := sim.Inventory().String()
	t.Cleanup(func() {
		if after := sim.Inventory().String(); after != before {
			t.Errorf("the project held\n%s\nand now holds\n%s", before, after)
		}
	})
	return site{sim, simulated.LogIn(t, file, "lab"), simulated.LogIn(t, file, "lab-admin")}
}

func nothing(context.Context) error { return nil }

func untilStopped(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func demo() Options { return Options{Name: "demo", Command: "node replace"} }

// abandon takes the lease as a run on another machine would, and never renews it.
func abandon(t *testing.T, session *openstack.Session, opts Options) *contender {
	t.Helper()
	c := newContender(session, opts)
	if err := c.acquire(t.Context()); err != nil {
		t.Fatal(err)
	}
	return c
}

func wantError(t *testing.T, err, want error, words ...string) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("the error lacks %q: %v", word, err)
		}
	}
}

// race releases ten runs together. The winner holds on until all others were
// refused, so exactly one may get in.
func race(t *testing.T, session *openstack.Session, name string) {
	t.Helper()
	const runs = 10
	var winners atomic.Int32
	var answered, ended sync.WaitGroup
	answered.Add(runs)
	for range runs {
		ended.Go(func() {
			answer := sync.OnceFunc(answered.Done)
			defer answer()
			err := Hold(t.Context(), session, Options{Name: name, Command: "up"}, func(ctx context.Context) error {
				winners.Add(1)
				answer()
				answered.Wait()
				return context.Cause(ctx)
			})
			if err != nil && !errors.Is(err, ErrHeld) {
				t.Error(err)
			}
		})
	}
	ended.Wait()
	if winners.Load() != 1 {
		t.Errorf("%d of %d runs got the lease", winners.Load(), runs)
	}
}

func TestOneOfTenWins(t *testing.T) {
	heavy := tier.AlsoHeavy(t)
	for _, shape := range []string{"amphora", "provider-network,small-pages,old-microversions"} {
		t.Run(shape, func(t *testing.T) {
			s := simulate(t, shape)
			s.SetDelays(simulator.Delays{Call: 5 * time.Millisecond})
			race(t, s.user, "demo")
		})
	}
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("faults ", seed), func(t *testing.T) {
			if seed > 1 {
				tier.HeavyPart(t, heavy)
			}
			s := simulate(t, "")
			faults := simulator.Faults{Seed: seed}
			if seed == 0 {
				faults.Kinds, faults.Rate = []simulator.Fault{simulator.StaleList}, 0.7
			}
			stop := s.RandomFaults(faults)
			race(t, s.user, "demo")
			if len(stop()) == 0 {
				t.Error("no fault was dealt")
			}
		})
	}
}

func TestALiveHolderIsNamedAndRespected(t *testing.T) {
	s := simulate(t, "")
	user, host := whoami()
	wantError(t, Hold(t.Context(), s.user, demo(), func(ctx context.Context) error {
		held := must.Value(claims(ctx, s.user, "demo"))[0]
		if _, _, isMark := owner.Parse(held.String()); isMark {
			t.Errorf("%q passes for a cluster's mark", held)
		}
		s.ResetCalls()
		wantError(t, Hold(ctx, s.user, demo(), untilStopped), ErrHeld, user+"@"+host, "`node replace`", "since "+held.since.Format(time.DateTime), "--break-lease")
		wantError(t, Tidy(ctx, s.user, demo()), nil)
		for _, call := range s.Writes() {
			if call.Method != http.MethodPut {
				t.Errorf("a refused run sent %s", call)
			}
		}
		return errors.Join(Hold(ctx, s.user, Options{Name: "Demo"}, nothing), Hold(ctx, s.user, Options{Name: "demo-2"}, nothing))
	}), nil)
}

func TestAKilledRunOfThisMachineIsNotWaitedFor(t *testing.T) {
	s := simulate(t, "")
	for _, next := range []func() error{
		func() error { return Hold(t.Context(), s.user, demo(), nothing) },
		func() error { return Tidy(t.Context(), s.user, demo()) },
	} {
		killed := abandon(t, s.user, demo())
		wantError(t, Hold(t.Context(), s.user, demo(), nothing), ErrHeld)
		wantError(t, startPulse(killed.own.run).Unlock(), nil)
		wantError(t, next(), nil)
		if must.Value(Claimed(t.Context(), s.user, "demo")) {
			t.Error("the dead run's claim is left")
		}
		_, err := os.Stat(pulsePath(killed.own.run))
		wantError(t, err, os.ErrNotExist)
	}
}

func TestExpiryGoesByTheCloudsClock(t *testing.T) {
	s := simulate(t, "")
	var date atomic.Value
	s.Intercept(func(_ *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		reply := proceed()
		if text, ok := date.Load().(string); ok {
			reply.Header.Set("Date", text)
		}
		return reply
	})
	opts := demo()
	opts.TTL = time.Hour
	abandon(t, s.user, opts)
	held := must.Value(claims(t.Context(), s.user, "demo"))[0]
	date.Store(held.since.Add(59 * time.Minute).Format(http.TimeFormat))
	wantError(t, Hold(t.Context(), s.user, demo(), nothing), ErrHeld, "expires in 1m")
	date.Store("unknown")
	wantError(t, Hold(t.Context(), s.user, demo(), nothing), ErrHeld, "cannot expire")
	date.Store(held.since.Add(62 * time.Minute).Format(http.TimeFormat))
	wantError(t, Hold(t.Context(), s.user, demo(), nothing), nil)
}

func TestARunStopsWithoutItsLease(t *testing.T) {
	opts := demo()
	opts.TTL = 6 * time.Second
	t.Run("broken", func(t *testing.T) {
		s := simulate(t, "")
		wantError(t, Hold(t.Context(), s.user, opts, func(ctx context.Context) error {
			wantError(t, Hold(t.Context(), s.user, Options{Name: "demo", Break: true}, nothing), nil)
			return untilStopped(ctx)
		}), ErrLost)
	})
	t.Run("not renewed", func(t *testing.T) {
		s := simulate(t, "")
		wantError(t, Hold(t.Context(), s.user, opts, func(ctx context.Context) error {
			s.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
				if call.Method == http.MethodPut {
					call.Wait(time.Hour)
					return simulator.Drop()
				}
				return proceed()
			})
			return untilStopped(ctx)
		}), ErrLost, "could not be renewed in time")
	})
}

func TestNothingIsLeftAfterALostReply(t *testing.T) {
	for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodDelete} {
		for _, stopped := range []bool{false, true} {
			t.Run(fmt.Sprint(method, " stopped=", stopped), func(t *testing.T) {
				s := simulate(t, "")
				ctx, stop := context.WithCancel(t.Context())
				defer stop()
				var lost atomic.Bool
				s.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
					reply := proceed()
					if call.Method != method || lost.Swap(true) {
						return reply
					}
					if stopped {
						stop()
					}
					return simulator.Drop()
				})
				err := Hold(ctx, s.user, demo(), nothing)
				if !lost.Load() || err != nil && (!stopped || !errors.Is(err, context.Canceled)) {
					t.Errorf("reply lost: %t, error: %v", lost.Load(), err)
				}
			})
		}
	}
}

func TestAFullQuota(t *testing.T) {
	s := simulate(t, "")
	limit := func(groups int) {
		must.Value(quotas.Update(t.Context(), s.admin.Network, s.ProjectID(), quotas.UpdateOpts{SecurityGroup: &groups}).Extract())
	}
	limit(0)
	if err := Hold(t.Context(), s.user, demo(), untilStopped); !openstack.IsOverQuota(err) {
		t.Errorf("got %v, want the quota's error", err)
	}
	opts := Options{Name: "demo", EvenIfFull: true, TTL: 12 * time.Second}
	wantError(t, Hold(t.Context(), s.user, opts, func(ctx context.Context) error {
		limit(10)
		for !must.Value(Claimed(ctx, s.user, "demo")) {
			time.Sleep(20 * time.Millisecond)
		}
		return nil
	}), nil)

	// A rival's lease counts even if it is what fills the quota.
	rival := abandon(t, s.user, demo())
	limit(0)
	wantError(t, Hold(t.Context(), s.user, opts, untilStopped), ErrHeld)
	wantError(t, rival.withdraw(t.Context()), nil)
}

func TestALookalikeIsLeftAlone(t *testing.T) {
	s := simulate(t, "")
	theirs := must.Value(groups.Create(t.Context(), s.user.Network, groups.CreateOpts{Name: groupPrefix + "demo", Description: "mine"}).Extract())
	wantError(t, Hold(t.Context(), s.user, Options{Name: "demo", Break: true, Command: strings.Repeat("é\n", 200)}, nothing), nil)
	wantError(t, groups.Delete(t.Context(), s.user.Network, theirs.ID).Err, nil)
}

// ownProject keeps ten claims from filling the quota that other tests use.
func ownProject(t *testing.T, cloudsFile string) *openstack.Session {
	ctx := context.WithoutCancel(t.Context())
	admin, user := simulated.LogIn(t, cloudsFile, "lab-admin"), simulated.LogIn(t, cloudsFile, "lab-password")
	project := must.Value(projects.Create(ctx, admin.Identity, projects.CreateOpts{Name: fmt.Sprint("lease-", os.Getpid())}).Extract())
	t.Cleanup(func() {
		for _, group := range must.Value(openstack.List(ctx, groups.List(admin.Network, groups.ListOpts{ProjectID: project.ID}), groups.ExtractGroups)) {
			wantError(t, groups.Delete(ctx, admin.Network, group.ID).Err, nil)
		}
		wantError(t, projects.Delete(ctx, admin.Identity, project.ID).Err, nil)
	})
	member := must.Value(openstack.List(ctx, roles.List(admin.Identity, roles.ListOpts{Name: "member"}), roles.ExtractRoles))[0]
	wantError(t, roles.Assign(ctx, admin.Identity, member.ID, roles.AssignOpts{UserID: user.UserID, ProjectID: project.ID}).Err, nil)
	there := *user.Credentials
	there.ProjectID, there.ProjectName, there.ProjectDomainID, there.ProjectDomainName = project.ID, "", "", ""
	return must.Value(openstack.Connect(ctx, &there, openstack.Options{}))
}

func TestRealOpenStackLease(t *testing.T) {
	file := tier.OpenStack(t)
	session, name := ownProject(t, file), "demo"
	rounds := 1
	if tier.AlsoHeavy(t) {
		rounds = 10
	}
	for range rounds {
		race(t, session, name)
		if must.Value(Claimed(t.Context(), session, name)) {
			t.Fatal("a claim is left")
		}
	}

	// Neutron must date a renewal, or a live run's lease would expire.
	crashed := abandon(t, session, Options{Name: name})
	defer func() { wantError(t, crashed.release(t.Context()), nil) }()
	time.Sleep(2 * time.Second)
	crashed.own.ttl = time.Second
	wantError(t, crashed.renew(t.Context()), nil)
	if group := must.Value(groups.Get(t.Context(), session.Network, crashed.own.id).Extract()); group.UpdatedAt.Sub(group.CreatedAt) < 2*time.Second {
		t.Errorf("made at %s, and renewed at %s", group.CreatedAt, group.UpdatedAt)
	}
	time.Sleep(2 * time.Second)
	wantError(t, Hold(t.Context(), session, Options{Name: name}, nothing), nil)
	if left := must.Value(claims(t.Context(), session, name)); len(left) > 0 {
		t.Errorf("claims are left: %v", left)
	}
}
