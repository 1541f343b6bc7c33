//go:build linux

package infra

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/flavors"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/must"
)

func (s *site) observed() *Observed {
	s.Helper()
	return must.Get(Observe(s.Context(), s.project))(s.T)
}

func (s *site) shelve(ctx context.Context) error {
	g := &graph.Graph{}
	if _, err := PlanShelving(g, s.observed()); err != nil {
		return err
	}
	return g.RunAll(ctx, nil)
}

func (s *site) wake(ctx context.Context) error {
	g := &graph.Graph{}
	PlanWaking(g, s.observed())
	return g.RunAll(ctx, nil)
}

// serversAre demands the status and zone of each server, in the order of their names.
func (s *site) serversAre(want string) {
	s.Helper()
	var got []string
	for _, server := range s.observed().AllServers() {
		got = append(got, strings.TrimSpace(server.Status+server.TaskState+" "+server.Zone))
	}
	if strings.Join(got, ", ") != want {
		s.Fatalf("the servers are %q, want %s", got, want)
	}
}

// actedOn returns the pools of the servers that were sent an action, in order.
func (s *site) actedOn() (pools []string) {
	for _, call := range s.Writes() {
		for _, server := range s.observed().AllServers() {
			if strings.HasSuffix(call.Path, server.ID+"/action") {
				pools = append(pools, server.Pool())
			}
		}
	}
	s.ResetCalls()
	return pools
}

func TestShelvedServersWakeInTheirZonesWithAllThatTheyHad(t *testing.T) {
	s := newSite(t, "", withAllParts)
	// Left to itself, Nova would bring this one back in az1.
	s.FillHosts(func(_, zone string) bool { return zone == "az1" })
	s.launch(s.fleet(), s.scaled(1))
	s.FillHosts(nil)
	before := s.Inventory().String()
	s.ResetCalls()

	must.Succeed(t, s.shelve(t.Context()))
	s.serversAre("SHELVED_OFFLOADED, SHELVED_OFFLOADED, SHELVED_OFFLOADED")
	if order := s.actedOn(); !slices.Equal(order, []string{"w", "w", "cp"}) {
		t.Errorf("they were shelved in the order %v", order)
	}
	var held []string
	for _, item := range s.observed().Billable(t.Context()) {
		held = append(held, fmt.Sprint(item.Count, " ", item.Resource, " ", item.GiB))
	}
	if want := []string{"2 volume 40", "1 image 1"}; !slices.Equal(held, want) {
		t.Errorf("the cluster holds %q, want %q", held, want)
	}

	must.Succeed(t, s.wake(t.Context()))
	s.serversAre("ACTIVE az1, ACTIVE az1, ACTIVE az2")
	if order := s.actedOn(); !slices.Equal(order, []string{"cp", "w", "w"}) {
		t.Errorf("they were woken in the order %v", order)
	}
	if after := s.Inventory().String(); after != before {
		t.Errorf("the project held:\n%s\nand now holds:\n%s", before, after)
	}
}

func TestAKilledShelvingOrWakingGoesOnOrBack(t *testing.T) {
	for _, next := range []string{"on", "back"} {
		t.Run(next, func(t *testing.T) {
			s := newSite(t, "", withAllParts)
			before := s.Inventory().String()
			const running, shelved = "ACTIVE az1, ACTIVE az1", "SHELVED_OFFLOADED, SHELVED_OFFLOADED"
			shelve := func() {
				must.Succeed(t, s.shelve(t.Context()))
				s.serversAre(shelved)
			}
			wake := func() {
				must.Succeed(t, s.wake(t.Context()))
				s.serversAre(running)
			}
			s.sweep(2, func(kill func(func(context.Context, *Fleet) error), _ string) {
				kill(func(ctx context.Context, _ *Fleet) error { return s.shelve(ctx) })
				if next == "on" {
					shelve()
				}
				wake()
			})
			s.sweep(2, func(kill func(func(context.Context, *Fleet) error), _ string) {
				shelve()
				kill(func(ctx context.Context, _ *Fleet) error { return s.wake(ctx) })
				if next == "back" {
					shelve()
				}
				wake()
			})
			if after := s.Inventory().String(); after != before {
				t.Errorf("the project held:\n%s\nand now holds:\n%s", before, after)
			}
		})
	}
}

func TestShelvingOnOtherClouds(t *testing.T) {
	t.Run("Nova keeps them on their hosts", func(t *testing.T) {
		s := newSite(t, "")
		s.KeepShelved()
		must.Succeed(t, s.shelve(t.Context()))
		if first := s.observed().Billable(t.Context())[0]; first.Resource != api.ResourceServer || first.Count != 2 {
			t.Errorf("the first that is billable is %+v", first)
		}
		must.Succeed(t, s.wake(t.Context()))
		s.serversAre("ACTIVE az1, ACTIVE az1")
	})
	t.Run("Nova takes no zone, and replies get lost", func(t *testing.T) {
		s := newSite(t, "")
		lost := map[string]bool{}
		s.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
			if bytes.Contains(call.Body, []byte("availability_zone")) {
				return call.Fail(406, "Version 2.77 is not supported by the API.")
			}
			reply := proceed()
			if key := call.Path + string(call.Body); call.Method == "POST" && !lost[key] {
				lost[key] = true
				return call.Fail(502, "Bad Gateway")
			}
			return reply
		})
		must.Succeed(t, s.shelve(t.Context()))
		must.Succeed(t, s.wake(t.Context()))
		s.serversAre("ACTIVE az1, ACTIVE az1")
	})
	t.Run("Glance takes no disk", func(t *testing.T) {
		s := newSite(t, "", withAllParts)
		s.LimitGlance(simulator.GlanceLimits{ReadOnlyStore: true})
		must.Fail(t, s.shelve(t.Context()), "demo-cp-", "Nova gave up shelving it", "openstack server event list")
		s.serversAre("ACTIVE az1, SHELVED_OFFLOADED")
	})
	t.Run("no host has room for one", func(t *testing.T) {
		s := newSite(t, "")
		must.Succeed(t, s.shelve(t.Context()))
		placed := 0
		s.FillHosts(func(string, string) bool {
			placed++
			return placed > 2 // The zone has two hosts to ask of.
		})
		must.Fail(t, s.wake(t.Context()), "demo-w-", "no host in its zone has room")
		s.serversAre("ACTIVE az1, SHELVED_OFFLOADED")
	})
}

func TestServersThatCannotBeShelved(t *testing.T) {
	s := newSite(t, "")
	worker := s.fixed()
	must.Succeed(t, servers.Lock(t.Context(), s.project.Compute, worker.ID).ExtractErr())
	must.Fail(t, s.shelve(t.Context()), "is locked", "openstack server unlock "+worker.ID)
	s.serversAre("ACTIVE az1, ACTIVE az1")

	must.Succeed(t, servers.Unlock(t.Context(), s.project.Compute, worker.ID).ExtractErr())
	must.Succeed(t, s.SetServerStatus(worker.ID, "ERROR", "broken"))
	must.Succeed(t, s.shelve(t.Context()))
	s.serversAre("SHELVED_OFFLOADED, ERROR az1")
}

func TestShelvingLosesEphemeralDisks(t *testing.T) {
	s := newSite(t, "", func(s *site) {
		opts := flavors.CreateOpts{Name: "io", VCPUs: 1, RAM: 2048, Disk: new(20), Ephemeral: new(70)}
		s.pool.FlavorID = must.Get(flavors.Create(t.Context(), s.Admin.Compute, opts).Extract())(t).ID
	})
	want := "shelving destroys the ephemeral disk of " + s.fixed().Name
	if losses := s.observed().ShelvingLosses(); len(losses) != 1 || losses[0].String() != want {
		t.Errorf("got %q, want %q", losses, want)
	}
	must.Succeed(t, s.shelve(t.Context()))
	if losses := s.observed().ShelvingLosses(); len(losses) > 0 {
		t.Errorf("a shelved server still has %q to lose", losses)
	}
}

func TestEachClusterOfAProjectIsFoundWithTwoLists(t *testing.T) {
	s := newSite(t, "")
	s.launch(s.fleet(), s.scaled(1))
	must.Succeed(t, s.observed().RecordStopped(t.Context(), true))
	s.project.Owner.ClusterID, s.pool.Count, s.desired.Spec.Network.CIDR = "ffffffffffff", 0, "10.4.0.0/22"
	s.up()
	s.ResetCalls()

	var got []string
	for _, c := range must.Get(ObserveClusters(t.Context(), s.project.Session))(t) {
		got = append(got, fmt.Sprint(c.Owner.CloudName(), " ", len(c.Servers), len(c.Scaled), c.Bootstrap().Done, c.Stopped()))
	}
	if want := []string{"demo-0123456789ab 2 1 true true", "demo-ffffffffffff 1 0 false false"}; !slices.Equal(got, want) || len(s.Calls()) != 2 {
		t.Errorf("%d calls found %q, want %q", len(s.Calls()), got, want)
	}
}
