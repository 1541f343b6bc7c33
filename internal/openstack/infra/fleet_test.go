//go:build linux

package infra

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servergroups"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/volumeattach"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/parallel"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
)

func isServerCreate(call simulator.Call) bool {
	return call.Method == "POST" && call.Path == "/v2.1/servers"
}

func TestAScaledNodeIsBuiltLikeAFixedOne(t *testing.T) {
	s := newSite(t, "", withAllParts)
	fixed, scaled := s.fixed(), s.launch(s.fleet(), s.scaled("a"))
	// What is left of a request without the node's own names must be the same.
	own := regexp.MustCompile(`demo-w-\w+|"(openstack-talos\.)?port":"[^"]*"|"openstack-talos\.(claim|template|flavor-id)":"[^"]*",| scaled=true`)
	for _, path := range []string{"/v2.1/servers", "/v2.0/ports"} {
		var bodies []string
		for _, call := range s.Writes() {
			if call.Path == path && strings.Contains(string(call.Body), "demo-w-") {
				bodies = append(bodies, own.ReplaceAllString(string(call.Body), ""))
			}
		}
		if len(bodies) != 2 || bodies[0] != bodies[1] {
			t.Errorf("%s got\n%s", path, strings.Join(bodies, "\n"))
		}
	}
	if scaled.Claim() != "w-a" || scaled.TemplateHash() != "hash" || scaled.FlavorID() != s.small.ID || scaled.Zone == "" || fixed.Claim() != "" {
		t.Errorf("got %+v", scaled)
	}
}

func TestAPlanLeavesScaledNodesAloneAndATeardownRemovesThem(t *testing.T) {
	s := newSite(t, "", withAllParts, func(s *site) { s.pool.Count = 0 })
	f := s.fleet()
	first := s.launch(f, s.scaled("a"))
	must.Succeed(t, f.Remove(t.Context(), first))
	if _, g := s.plan(); len(g.Changes()) > 0 {
		t.Errorf("with a group that the controller may be about to fill, the plan is %q", changeLines(g))
	}
	scaled := s.launch(f, s.scaled("b"))
	s.killAt(1, true, func(ctx context.Context, f *Fleet) error {
		_, err := f.Launch(ctx, s.scaled("c"))
		return err
	})
	s.desired.Spec.Controller.OwnNodePools = false
	layout, g := s.plan()
	if observed := layout.observed; len(g.Changes()) > 0 || len(observed.Servers) != 1 || len(observed.Scaled) != 1 || observed.Address(scaled) == "" {
		t.Errorf("the plan is %q, for %d fixed and %d scaled servers", changeLines(g), len(observed.Servers), len(observed.Scaled))
	}
	s.pool.Count = 1
	before := s.census()
	s.up()
	s.want(before.plus(1), "after the pool has grown")

	g = &graph.Graph{}
	PlanTeardown(g, must.Get(ObserveSurroundings(t.Context(), s.project))(t), TeardownOptions{})
	must.Succeed(t, g.RunAll(t.Context(), nil))
	if left := s.Inventory().Without("security_group_rule").String(); left != s.empty {
		t.Errorf("the project held\n%s\nand now holds\n%s", s.empty, left)
	}
}

func TestAPlanFindsAnotherGroupIfItsOwnIsFilledOrDeletedMeanwhile(t *testing.T) {
	s := newSite(t, "")
	s.setQuota(simulator.Nova, "server_group_members", 2)
	s.pool.Count, s.desired.GroupSize = 4, 2
	layout, g := s.plan()
	s.launch(s.fleet(), s.scaled("a"))
	var deleted atomic.Bool
	s.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if last := layout.Nodes[4]; isServerCreate(*call) && strings.Contains(string(call.Body), last.Name) && !deleted.Swap(true) {
			if err := servergroups.Delete(t.Context(), s.Password.Compute, last.group.id).Err; err != nil {
				t.Error(err)
			}
		}
		return proceed()
	})
	must.Succeed(t, g.Run(t.Context(), nil))
	must.Succeed(t, layout.RemoveDuplicates(t.Context(), nil))
	grouped := slices.ContainsFunc(must.Get(s.project.listServerGroups(t.Context()))(t), func(g servergroups.ServerGroup) bool {
		return slices.Contains(g.Members, layout.Nodes[4].ServerID)
	})
	if got := s.census(); got.servers != 6 || !grouped {
		t.Errorf("the project holds %+v, and the last node is in a group: %t", got, grouped)
	}
}

func TestManyLaunchesAtOnceAndBack(t *testing.T) {
	const nodes = 200
	s := newSite(t, "")
	for name, limit := range map[string]int{"instances": -1, "server_groups": 16, "server_group_members": 10} {
		s.setQuota(simulator.Nova, name, limit)
	}
	before, f := s.census(), s.fleet()
	s.ResetCalls()
	built, errs := make([]*Server, nodes), make([]error, nodes)
	parallel.Each(built, parallel.All, func(i int, _ *Server) { built[i], errs[i] = f.Launch(t.Context(), s.scaled(i)) })
	must.Succeed(t, errors.Join(errs...))
	s.want(census{before.servers + nodes, before.ports + nodes, 0, 16}, "after the launches")
	for _, group := range must.Get(s.project.listServerGroups(t.Context()))(t) {
		if strings.Contains(group.Name, "pool=w") && len(group.Members) != 10 {
			t.Errorf("%s has %d members", group.Name, len(group.Members))
		}
	}
	if calls := len(s.Calls()); calls > 5*nodes {
		t.Errorf("%d launches took %d calls", nodes, calls)
	}

	must.Get(f.Servers(t.Context(), 0))(t)
	must.Get(f.FindFlavor(t.Context(), "m1.small"))(t)
	must.Get(f.Zones(t.Context()))(t)
	s.ResetCalls()
	for range 20 {
		listed, zones := must.Get(f.Servers(t.Context(), time.Hour))(t), must.Get(f.Zones(t.Context()))(t)
		_, err := f.FindFlavor(t.Context(), "m1.none")
		if len(listed) != nodes+2 || !slices.Equal(zones, []string{"az1", "az2"}) || !errors.Is(err, ErrNoFlavor) || len(s.Calls()) > 0 {
			t.Fatalf("got %d servers, the zones %v and %v, with the calls %v", len(listed), zones, err, s.Calls())
		}
	}
	must.Get(f.Servers(t.Context(), 0))(t)
	if calls := s.Calls(); len(calls) != 1 {
		t.Errorf("a fresh list took %v", calls)
	}

	parallel.Each(built, parallel.All, func(i int, server *Server) { errs[i] = f.Remove(t.Context(), *server) })
	must.Succeed(t, errors.Join(errs...))
	if listed := must.Get(f.Servers(t.Context(), time.Hour))(t); len(listed) != 2 {
		t.Errorf("%d servers are listed", len(listed))
	}
	s.tidy(f)
	s.want(before, "after the removals")
}

func TestGroupsAreOpenedWhereNovaDoesNotTellTheirSize(t *testing.T) {
	s := newSite(t, "old-microversions,small-pages")
	s.setQuota(simulator.Nova, "server_group_members", 2)
	s.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if strings.HasSuffix(call.Path, "/limits") {
			return call.Fail(403, "Policy doesn't allow os_compute_api:limits to be performed.")
		}
		return proceed()
	})
	before, f, errs := s.census(), s.fleet(), make([]error, 7)
	parallel.Each(errs, parallel.All, func(i int, _ error) { _, errs[i] = f.Launch(t.Context(), s.scaled(i)) })
	must.Succeed(t, errors.Join(errs...))
	s.want(census{before.servers + 7, before.ports + 7, 0, before.groups + 3}, "after the launches")
	if specs := must.Get(f.FindFlavor(t.Context(), "m1.unschedulable"))(t).ExtraSpecs; !maps.Equal(specs, map[string]string{"resources:VGPU": "1"}) {
		t.Errorf("an old Nova's extra specs are %v", specs)
	}
}

func TestALaunchWithoutRoomLeavesNothing(t *testing.T) {
	quota := func(service, name string, limit int) func(*site, *Launch) {
		return func(s *site, _ *Launch) { s.setQuota(service, name, limit) }
	}
	for name, c := range map[string]struct {
		cause            func(*site, *Launch)
		quota, anyFlavor bool
	}{
		"cores":     {quota(simulator.Nova, "cores", 2), true, false},
		"RAM":       {quota(simulator.Nova, "ram", 4096), true, false},
		"instances": {quota(simulator.Nova, "instances", 2), true, true},
		"ports":     {quota(simulator.Neutron, "port", 1), true, true},
		"volumes":   {quota(simulator.Cinder, "volumes", 1), true, true},
		"gigabytes": {quota(simulator.Cinder, "gigabytes", 30), true, true},
		"no host":   {func(s *site, _ *Launch) { s.FillHosts(func(_, _ string) bool { return true }) }, false, false},
		"no zone":   {func(_ *site, launch *Launch) { launch.Zone = "closed" }, false, true},
		"a hard group": {func(s *site, launch *Launch) {
			s.setQuota(simulator.Nova, "server_group_members", 1)
			launch.Template.AntiAffinity = spec.AntiAffinityHard
			first := s.scaled("first")
			first.Template = launch.Template
			s.launch(s.fleet(), first)
		}, true, true},
		"addresses": {func(s *site, launch *Launch) {
			launch.Template.NICs[1].NetworkID = s.network("tiny", "10.8.0.0/29")
			for opts := (ports.CreateOpts{NetworkID: launch.Template.NICs[1].NetworkID}); ports.Create(s.Context(), s.project.Network, opts).Err == nil; {
			}
		}, true, true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, "", withAllParts)
			launch := s.scaled("a")
			c.cause(s, &launch)
			before := s.census()
			_, err := s.fleet().Launch(t.Context(), launch)
			if full, ok := errors.AsType[*NoRoomError](err); !ok || full.Quota != c.quota || full.AnyFlavor != c.anyFlavor {
				t.Errorf("got %#v: %[1]v", err)
			}
			s.want(before, "after the refusal")
		})
	}
}

func TestARejectedLaunchLeavesNothing(t *testing.T) {
	s := newSite(t, "", withAllParts)
	before, f := s.census(), s.fleet()
	noFlavor, noGroup := s.scaled("a"), s.scaled("b")
	noFlavor.Flavor.ID = "retired"
	noGroup.Template.NICs = slices.Clone(noGroup.Template.NICs)
	noGroup.Template.NICs[0].SecurityGroupIDs = []string{"6f1d0c1e-0000-4000-8000-000000000000"}
	for _, launch := range []Launch{noFlavor, noGroup} {
		_, err := f.Launch(t.Context(), launch)
		if refusal, ok := errors.AsType[*NoRoomError](err); !ok || !refusal.Rejected {
			t.Errorf("%s: got %#v: %[2]v", launch.Name, err)
		}
	}
	s.want(before, "after the refusals")

	s.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if isServerCreate(*call) {
			return call.Fail(409, "The port is still in use.")
		}
		return proceed()
	})
	if _, err := f.Launch(t.Context(), s.scaled("c")); err == nil || errors.As(err, new(*NoRoomError)) {
		t.Errorf("a conflict may pass, but got %#v", err)
	}
}

func TestAFailedBuildLeavesNothing(t *testing.T) {
	s := newSite(t, "", withAllParts)
	before := s.census()
	s.SlowBootVolumes(true)
	// Cinder finishes the volume that Nova gave up on once that is marked.
	s.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if call.Service == simulator.Cinder && call.IsWrite() {
			s.SlowBootVolumes(false)
		}
		return proceed()
	})
	if _, err := s.fleet().Launch(t.Context(), s.scaled("a")); !errors.Is(err, ErrBuildFailed) || !strings.Contains(err.Error(), "did not finish") {
		t.Errorf("got %v", err)
	}
	s.want(before, "after the failure")
}

func TestALaunchEndsOnceTheServerHasAHost(t *testing.T) {
	s := newSite(t, "")
	s.SetDelays(simulator.Delays{Spawn: time.Hour})
	before, f := s.census(), s.fleet()
	server := s.launch(f, s.scaled("a"))
	if server.Status != statusBuild || server.Zone == "" {
		t.Errorf("got %+v", server)
	}
	s.tidy(f)
	s.want(census{before.servers + 1, before.ports + 1, 0, before.groups}, "while it is being built")
	must.Succeed(t, f.Remove(t.Context(), server))
	s.want(before, "after the removal")
}

func TestANameIsNotTakenTwice(t *testing.T) {
	s := newSite(t, "")
	f := s.fleet()
	first := s.launch(f, s.scaled("a"))
	s.ResetCalls()
	again := s.scaled("a")
	again.Prepare = func(context.Context) error { return errors.New("it was prepared again") }
	if server := s.launch(s.fleet(), again); server.ID != first.ID {
		t.Errorf("got %s, and before %s", server.ID, first.ID)
	}
	for _, name := range []string{first.Name, s.fixed().Name} {
		other := s.scaled("b")
		other.Name = name
		if _, err := f.Launch(t.Context(), other); !errors.Is(err, ErrNameTaken) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	controlPlane := must.Get(f.Servers(t.Context(), 0))(t)[0]
	must.Fail(t, f.Remove(t.Context(), controlPlane), "not one of the cluster's workers")
	must.Fail(t, f.Vacate(t.Context(), first), "scaled node")
	if writes := s.Writes(); len(writes) > 0 {
		t.Errorf("got the writes %v", writes)
	}
}

// hide takes a server out of Nova's lists, as a cell that is down does.
func (s *site) hide(id string) (show func()) {
	return s.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		reply := proceed()
		if call.Path == "/v2.1/servers/detail" {
			var list struct{ Servers []map[string]any }
			must.Succeed(s.T, json.Unmarshal(reply.Body, &list))
			reply.Body = must.Value(json.Marshal(map[string]any{"servers": slices.DeleteFunc(list.Servers, func(item map[string]any) bool { return item["id"] == id })}))
		}
		return reply
	})
}

func TestAServerIsGoneOnlyByItsOwn404(t *testing.T) {
	s := newSite(t, "")
	running, fixed := s.fleet(), s.fixed()
	must.Get(running.Servers(t.Context(), 0))(t)
	s.hide(fixed.ID)
	for _, f := range []*Fleet{running, s.fleet()} {
		if listed, free := must.Get(f.Servers(t.Context(), 0))(t), must.Get(f.Vacancies(t.Context()))(t); len(listed) != 2 || len(free) > 0 {
			t.Errorf("got %d servers and the vacancies %v", len(listed), free)
		}
	}
	answer := s.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if !strings.HasSuffix(call.Path, fixed.ID) {
			return proceed()
		}
		reply := call.Fail(503, "The cell is down.")
		reply.Header.Set("Retry-After", "3600")
		return reply
	})
	for _, f := range []*Fleet{running, s.fleet()} {
		_, err := f.Servers(t.Context(), 0)
		must.Fail(t, err, "The cell is down")
	}
	answer()
	must.Succeed(t, servers.Delete(t.Context(), s.project.Compute, fixed.ID).Err)
	must.Eventually(t, "a vacancy", time.Minute, func(ctx context.Context) error {
		if listed := must.Get(running.Servers(ctx, 0))(t); len(listed) != 1 || len(must.Get(running.Vacancies(ctx))(t)) != 1 {
			return fmt.Errorf("there are %d servers", len(listed))
		}
		return nil
	})
}

func TestADataVolumeOutlivesItsServer(t *testing.T) {
	s := newSite(t, "", withAllParts)
	before, f := s.census(), s.fleet()
	server := s.launch(f, s.scaled("a"))
	data := must.Get(volumes.Create(t.Context(), s.project.Volume, volumes.CreateOpts{Name: "data", Size: 1}, nil).Extract())(t)
	must.Eventually(t, "the attachment", time.Minute, func(ctx context.Context) error {
		return volumeattach.Create(ctx, s.project.Compute, server.ID, volumeattach.CreateOpts{VolumeID: data.ID, DeleteOnTermination: true}).Err
	})
	must.Succeed(t, f.Remove(t.Context(), server))
	s.tidy(f)
	before.volumes++
	s.want(before, "after the removal")
	must.Get(volumes.Get(t.Context(), s.project.Volume, data.ID).Extract())(t)
}

func TestACloudThatDeletesSoftly(t *testing.T) {
	s := newSite(t, "", withAllParts)
	s.SoftDelete()
	before, f := s.census(), s.fleet()
	must.Succeed(t, f.Remove(t.Context(), s.launch(f, s.scaled("a"))))
	s.want(before, "after a forced delete")

	s.project.ApplicationCredential.AccessRules = []openstack.AccessRule{{Service: "compute", Method: "DELETE", Path: "/**"}}
	fixed := s.fixed()
	must.Succeed(t, f.Remove(t.Context(), s.launch(f, s.scaled("b"))))
	must.Succeed(t, f.Vacate(t.Context(), fixed))
	free := must.Get(f.Vacancies(t.Context()))(t)
	if len(free) != 1 || free[0].PortID == fixed.metadata(metaPort) || free[0].Name != fixed.Name {
		t.Fatalf("got the vacancies %v", free)
	}
	s.launch(f, s.into(free[0], "c"))
	s.want(census{before.servers + 2, before.ports, before.volumes + 2, before.groups}, "with two servers left to the cloud")
	if listed := must.Get(s.fleet().Servers(t.Context(), 0))(t); len(listed) != 2 {
		t.Errorf("%d servers are listed", len(listed))
	}
}

func TestTidyingOnePoolLeavesTheOthers(t *testing.T) {
	s := newSite(t, "", func(s *site) { s.pool.Count = 0 })
	before, f := s.census(), s.fleet()
	must.Succeed(t, f.Remove(t.Context(), s.launch(f, s.scaled("a"))))
	must.Succeed(t, s.fleet().TidyPool(t.Context(), "other"))
	s.want(census{before.servers, before.ports, 0, before.groups + 1}, "after another pool was tidied")
	must.Succeed(t, s.fleet().TidyPool(t.Context(), "w"))
	s.want(before, "after its pool was tidied")
}
