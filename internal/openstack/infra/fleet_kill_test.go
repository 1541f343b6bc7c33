//go:build linux

package infra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/base/parallel"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// lagging makes all lists show what existed a moment ago.
func (s *site) lagging() (stop func() map[simulator.Fault]int) {
	return s.RandomFaults(simulator.Faults{Rate: 1, Kinds: []simulator.Fault{simulator.StaleList}})
}

// clear does what the controller does for the servers that have lost their claims.
func (s *site) clear() {
	s.Helper()
	f := s.fleet()
	for _, server := range must.Get(f.Servers(s.Context(), 0))(s.T) {
		if server.Claim() != "" {
			must.Succeed(s.T, f.Remove(s.Context(), server))
		}
	}
	s.tidy(f)
}

func TestAKilledLaunchDoublesAndLeaksNothing(t *testing.T) {
	for _, next := range []string{"again", "again with lagging lists", "given up"} {
		t.Run(next, func(t *testing.T) {
			s := newSite(t, "", withAllParts, func(s *site) { s.pool.Count = 0 })
			before, round := s.census(), 0
			s.sweep(3, func(kill func(func(context.Context, *Fleet) error), when string) {
				round++
				launch := s.scaled(round)
				s.ResetCalls()
				kill(func(ctx context.Context, f *Fleet) error {
					_, err := f.Launch(ctx, launch)
					return err
				})
				if next != "given up" {
					stop := func() map[simulator.Fault]int { return nil }
					if next != "again" {
						stop = s.lagging()
					}
					s.launch(s.fleet(), launch)
					stop()
					want := before.plus(1)
					want.groups++
					s.want(want, when)
					if made := slices.DeleteFunc(s.Writes(), func(call simulator.Call) bool { return !isServerCreate(call) }); len(made) > 2 {
						t.Errorf("%s, Nova was asked %d times", when, len(made))
					}
				}
				s.clear()
				s.want(before, when+" and the node's end")
			})
		})
	}
}

func TestAKilledRemovalLeaksNothing(t *testing.T) {
	for _, next := range []string{"again", "tidied"} {
		t.Run(next, func(t *testing.T) {
			s := newSite(t, "", withAllParts)
			before, round := s.census(), 0
			s.sweep(4, func(kill func(func(context.Context, *Fleet) error), when string) {
				round++
				server := s.launch(s.fleet(), s.scaled(round))
				kill(func(ctx context.Context, f *Fleet) error { return f.Remove(ctx, server) })
				if next == "again" {
					must.Succeed(t, s.fleet().Remove(t.Context(), server))
				} else {
					s.clear()
				}
				must.Eventually(t, "Cinder to finish", time.Minute, func(context.Context) error {
					if now := s.census(); now.volumes != before.volumes {
						return fmt.Errorf("there are %d volumes", now.volumes)
					}
					return nil
				})
				s.want(before, when)
			})
		})
	}
}

// heal replaces a fixed worker as the controller does: from what it finds, and under a new name each time.
func (s *site) heal(ctx context.Context, f *Fleet, sick Server, suffix string) error {
	if err := f.Vacate(ctx, sick); err != nil {
		return err
	}
	free, err := f.Vacancies(ctx)
	for _, vacancy := range free {
		_, err = f.Launch(ctx, s.into(vacancy, suffix))
		if errors.Is(err, ErrNameTaken) {
			return nil
		}
	}
	return err
}

func TestAKilledReplacementDoublesAndLeaksNothing(t *testing.T) {
	tier.E2E(t)
	s := newSite(t, "", withAllParts)
	before, port, round := s.census(), new(s.fixed()).metadata(metaPort), 0
	s.sweep(6, func(kill func(func(context.Context, *Fleet) error), when string) {
		round++
		sick := s.fixed()
		kill(func(ctx context.Context, f *Fleet) error { return s.heal(ctx, f, sick, fmt.Sprint("a", round)) })
		stop := s.lagging()
		must.Succeed(t, s.heal(t.Context(), s.fleet(), sick, fmt.Sprint("b", round)))
		stop()
		must.Succeed(t, s.heal(t.Context(), s.fleet(), sick, fmt.Sprint("c", round))) // The list may have lacked the port.
		must.Eventually(t, "the successor "+when, time.Minute, func(context.Context) error {
			if now := s.fixed(); now.Status != statusActive || now.ID == sick.ID || s.census().volumes != before.volumes {
				return fmt.Errorf("%s is %s, beside %+v", now.Name, now.Status, s.census())
			}
			return nil
		})
		s.want(before, when)
		if _, g := s.plan(); len(g.Changes()) > 0 || new(s.fixed()).metadata(metaPort) != port {
			t.Fatalf("%s, the plan is %q", when, changeLines(g))
		}
	})
}

// A killed controller's create may be carried out only after the next one has looked.
func TestACreateThatLandsLateIsNotKeptTwice(t *testing.T) {
	s := newSite(t, "")
	before := s.census()
	s.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if call.Method == "POST" && call.IsWrite() {
			proceed()
		}
		return proceed()
	})
	f := s.fleet()
	server := s.launch(f, s.scaled("a"))
	s.want(census{before.servers + 1, before.ports + 1, 0, before.groups}, "after the launch")
	if now := must.Get(f.Server(t.Context(), server.ID))(t); now == nil || now.Status != statusActive {
		t.Errorf("the launch returned what is now %+v", now)
	}
}

func TestFaultsOnAFifthOfTheFleetsCalls(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := newSite(t, "", withAllParts)
			s.setQuota(simulator.Nova, "server_group_members", 4)
			before, sick, f := s.census(), s.fixed(), s.fleet()
			built, errs := make([]*Server, 12), make([]error, 12)
			stop := s.RandomFaults(simulator.Faults{Seed: seed})
			parallel.Each(built, parallel.All, func(i int, _ *Server) { built[i], errs[i] = f.Launch(t.Context(), s.scaled(i)) })
			must.Succeed(t, errors.Join(errs...))
			must.Eventually(t, "a successor", time.Minute, func(ctx context.Context) error {
				must.Succeed(t, s.heal(ctx, f, sick, "healed"))
				if len(f.inventory.named("demo-w-healed")) == 0 {
					return errors.New("no list has shown the vacancy")
				}
				return nil
			})
			if got, want := s.census(), before.plus(12); got.servers != want.servers || got.volumes != want.volumes {
				t.Errorf("got %+v, want %+v", got, want)
			}
			parallel.Each(built, parallel.All, func(i int, server *Server) { errs[i] = f.Remove(t.Context(), *server) })
			must.Succeed(t, errors.Join(errs...))
			if dealt := stop(); len(dealt) < 5 {
				t.Errorf("only these faults were dealt: %v", dealt)
			}
			s.tidy(f)
			s.want(before, "at the end")
		})
	}
}
