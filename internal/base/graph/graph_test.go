package graph_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

type run = func(context.Context, *progress.Task) error

func TestTheCriticalPathFollowsWhatEachStepWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		watch, g := progress.NewStopwatch(), &graph.Graph{}
		report := progress.Reporter(watch.Record)
		alone := func(title string) {
			_ = report.Task("", title).Run(func() error {
				time.Sleep(time.Second)
				return nil
			})
		}
		add := func(id, name string, seconds time.Duration, after ...string) {
			g.Add(graph.Step{ID: graph.NewKey(id), Kind: name, After: keys(after), Run: func(context.Context, *progress.Task) error {
				time.Sleep(seconds * time.Second)
				return nil
			}})
		}
		add("ports", "ports", 1)
		add("image", "image", 6) // It ends in the same instant as the slow server.
		add("servers", "slow", 5, "ports")
		add("servers", "quick", 2, "ports")
		add("balancer", "balancer", 4, "ports")
		add("etcd", "etcd", 3, "servers", "balancer")
		alone("preflight")
		if err := g.Run(t.Context(), report); err != nil {
			t.Fatal(err)
		}
		alone("proof")
		timings := watch.Timings()
		want := []progress.Timing{
			{Step: "preflight", Start: 0, Seconds: 1, Critical: true}, {Step: "ports", Start: 1, Seconds: 1, Critical: true},
			{Step: "slow", Start: 2, Seconds: 5, Critical: true}, {Step: "etcd", Start: 7, Seconds: 3, Critical: true},
			{Step: "proof", Start: 10, Seconds: 1, Critical: true},
		}
		path := slices.DeleteFunc(slices.Clone(timings.Steps), func(step progress.Timing) bool { return !step.Critical })
		if !slices.Equal(path, want) || timings.Seconds != 11 || len(timings.Steps) != 8 {
			t.Errorf("got %+v", timings)
		}
	})
}

func TestAStepStartsAsSoonAsItsOwnInputsAreDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		begin, started := time.Now(), map[string]time.Duration{}
		g := &graph.Graph{}
		add := func(id, name string, takes time.Duration, after ...string) {
			g.Add(graph.Step{ID: graph.NewKey(id), Name: name, After: keys(after), Run: func(context.Context, *progress.Task) error {
				mu.Lock()
				started[name] = time.Since(begin)
				mu.Unlock()
				time.Sleep(takes)
				return nil
			}})
		}
		add("etcd", "etcd", 1, "servers", "not needed")
		add("servers", "quick", 2, "ports")
		add("servers", "slow", 5, "ports")
		add("ports", "ports", 1)
		add("balancer", "balancer", 100)
		if err := g.Run(t.Context(), nil); err != nil {
			t.Fatal(err)
		}
		if want := (map[string]time.Duration{"ports": 0, "balancer": 0, "quick": 1, "slow": 1, "etcd": 6}); !maps.Equal(started, want) {
			t.Errorf("started at %v, want %v", started, want)
		}
	})
}

func TestAFailureStopsTheOthersAndWaitsForThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cause, cleaned := errors.New("no valid host"), false
		g := &graph.Graph{}
		g.Add(graph.Step{ID: graph.NewKey("server"), Kind: "server", Name: "a", Run: func(context.Context, *progress.Task) error {
			time.Sleep(time.Nanosecond)
			return cause
		}})
		g.Add(graph.Step{ID: graph.NewKey("image"), Run: func(ctx context.Context, _ *progress.Task) error {
			<-ctx.Done()
			time.Sleep(time.Second)
			cleaned = true
			return ctx.Err()
		}})
		g.Add(graph.Step{ID: graph.NewKey("etcd"), After: []graph.Key{graph.NewKey("server")}, Run: never(t)})
		if err := g.Run(t.Context(), nil); !errors.Is(err, cause) || err.Error() != "server a: no valid host" || !cleaned {
			t.Errorf("got %v; cleaned up: %t", err, cleaned)
		}
	})
}

func never(t *testing.T) run {
	return func(context.Context, *progress.Task) error {
		t.Error("a step ran that must not")
		return nil
	}
}

func TestNothingRunsInACircleOrAfterACancel(t *testing.T) {
	g := &graph.Graph{}
	g.Add(graph.Step{ID: graph.NewKey("free"), Run: never(t)})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := g.Run(ctx, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	g.Add(graph.Step{ID: graph.NewKey("a"), After: []graph.Key{graph.NewKey("b")}, Run: never(t)})
	g.Add(graph.Step{ID: graph.NewKey("b"), After: []graph.Key{graph.NewKey("a")}, Run: never(t)})
	if err := g.Run(t.Context(), nil); err == nil || !strings.Contains(err.Error(), "waits for itself") {
		t.Errorf("got %v", err)
	}
}

func TestAQueuedStepSaysWhatItWaitsFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := &graph.Graph{}
		pause := func(context.Context, *progress.Task) error {
			time.Sleep(time.Nanosecond)
			return nil
		}
		g.Add(graph.Step{ID: graph.NewKey("image"), Kind: "image", Name: "talos", Run: pause})
		g.Add(graph.Step{ID: graph.NewKey("server"), Kind: "server", After: []graph.Key{graph.NewKey("image")}, Run: pause})
		var told []string
		if err := g.Run(t.Context(), func(event api.Event) {
			if event.Task == "server" {
				told = append(told, string(event.Kind)+" "+event.Detail)
			}
		}); err != nil {
			t.Fatal(err)
		}
		if want := []string{"queued waiting for image talos", "started ", "done "}; !slices.Equal(told, want) {
			t.Errorf("told %q, want %q", told, want)
		}
	})
}

func TestWaitsAreNoChangesAndFreedQuotaCounts(t *testing.T) {
	g := &graph.Graph{}
	g.Add(graph.Step{ID: graph.NewKey("old"), Action: graph.Delete, Needs: map[string]int{"cores": -2}})
	g.Add(graph.Step{Action: graph.Wait})
	g.Add(graph.Step{Action: graph.Create, After: []graph.Key{graph.NewKey("old")}, Needs: map[string]int{"cores": 8, "ports": 1}})
	if len(g.Changes()) != 2 || len(g.Steps()) != 3 || !maps.Equal(g.Needs(), map[string]int{"cores": 6, "ports": 1}) {
		t.Errorf("%d changes of %d steps need %v", len(g.Changes()), len(g.Steps()), g.Needs())
	}
}

func TestRunAllHoldsUpOnlyWhatWaitsForAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, refused := &graph.Graph{}, errors.New("refused")
		var ran sync.Map
		add := func(id, also string, err error, after ...string) {
			g.Add(graph.Step{ID: graph.NewKey(id), Also: graph.NewKey(also), Kind: also, After: keys(after), Run: func(ctx context.Context, _ *progress.Task) error {
				if err == nil {
					time.Sleep(time.Second)
					ran.Store(also, ctx.Err())
				}
				return err
			}})
		}
		add("servers", "stuck server", refused)
		add("servers", "server", nil)
		add("ports", "stuck port", nil, "stuck server")
		add("ports", "port", nil, "server")
		add("networks", "network", nil, "ports")
		incomplete, ok := errors.AsType[*graph.Incomplete](g.RunAll(t.Context(), nil))
		if !ok || !errors.Is(incomplete, refused) || len(incomplete.Failures) != 1 {
			t.Fatalf("got %v", incomplete)
		}
		var held []string
		for _, step := range incomplete.Held {
			held = append(held, step.Title())
		}
		if got, want := maps.Collect(ran.Range), (map[any]any{"server": nil, "port": nil}); !maps.Equal(got, want) ||
			!slices.Equal(held, []string{"stuck port", "network"}) {
			t.Errorf("%v ran, and %q were held", got, held)
		}
	})
}

func TestADeadlineDoesNotHideWhatAStepWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := &graph.Graph{}
		g.Add(graph.Step{ID: graph.NewKey("router"), Kind: "router", Run: func(ctx context.Context, _ *progress.Task) error {
			<-ctx.Done()
			time.Sleep(time.Second)
			return errors.New("it still has routes")
		}})
		g.Add(graph.Step{ID: graph.NewKey("image"), Kind: "image", Run: func(ctx context.Context, _ *progress.Task) error {
			<-ctx.Done()
			return ctx.Err()
		}})
		g.Add(graph.Step{ID: graph.NewKey("network"), After: []graph.Key{graph.NewKey("router")}})
		for _, run := range []func(context.Context, progress.Reporter) error{g.Run, g.RunAll} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			err := run(ctx, nil)
			cancel()
			if err == nil || !strings.HasPrefix(err.Error(), "router: it still has routes") {
				t.Errorf("got %v", err)
			}
		}
	})
}

func keys(names []string) []graph.Key {
	var all []graph.Key
	for _, name := range names {
		all = append(all, graph.NewKey(name))
	}
	return all
}
