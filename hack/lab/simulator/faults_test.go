package simulator_test

import (
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
)

func TestInterceptLosesACallOrItsReply(t *testing.T) {
	u := start(t, "")
	u.ResetCalls()
	for networks, takesEffect := range []bool{false, true} {
		remove := u.Intercept(func(_ *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
			if takesEffect {
				proceed()
			}
			return simulator.Drop()
		})
		u.expect(0, "", u.neutron, "POST networks {network: {}}")
		u.count("network", networks)
		remove()
	}
	u.expect(200, "", u.neutron, "GET networks")
	calls := u.Calls()
	if len(calls) != 3 || len(u.Writes()) != 2 || calls[0].Status != 0 || calls[2].Status != 200 || calls[2].String() != "GET neutron /v2.0/networks" {
		t.Errorf("recorded %v", calls)
	}
}

func TestMostInFlight(t *testing.T) {
	u := start(t, "")
	var arrived, done sync.WaitGroup
	arrived.Add(3)
	u.Intercept(func(_ *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		arrived.Done()
		arrived.Wait()
		return proceed()
	})
	for range 3 {
		done.Go(func() { u.send(u.nova, "GET servers") })
	}
	done.Wait()
	if u.MostInFlight() != 3 {
		t.Errorf("%d in flight, want 3", u.MostInFlight())
	}
}

func TestEachFault(t *testing.T) {
	for fault, want := range map[simulator.Fault]struct{ class, made int }{
		simulator.Throttled: {4, 0}, simulator.ErrorBefore: {5, 0}, simulator.ErrorAfter: {5, 1}, simulator.ResetBefore: {0, 0},
		simulator.ResetAfter: {0, 1}, simulator.Hang: {2, 1}, simulator.ExpiredToken: {4, 0}, simulator.Busy: {4, 0},
	} {
		t.Run(string(fault), func(t *testing.T) {
			u := start(t, "")
			u.newLoadBalancer("ROUND_ROBIN")
			stop := u.RandomFaults(simulator.Faults{Rate: 1, Kinds: []simulator.Fault{fault}, Hang: time.Millisecond})
			status, _ := u.send(u.octavia, "POST lbaas/pools/%s/members {member: {address: 10.0.0.9, protocol_port: 1}}", u.id("pool"))
			if dealt := stop(); status/100 != want.class || dealt[fault] != 1 {
				t.Errorf("status %d after %v", status, dealt)
			}
			u.count("member", want.made)
		})
	}
}

func TestAStaleListLagsAndCatchesUp(t *testing.T) {
	u := start(t, "")
	u.RandomFaults(simulator.Faults{Rate: 1, Kinds: []simulator.Fault{simulator.StaleList}})
	// A loaded machine may take longer than the lag between two calls, hence the tries.
	for try := 0; ; try++ {
		u.expect(201, "", u.neutron, "POST networks {network: {name: n%d}}", try)
		if _, body := u.send(u.neutron, "GET networks?name=n%d", try); body == `{"networks":[]}` {
			break
		} else if try == 50 {
			t.Fatalf("no list was stale: %s", body)
		}
	}
	u.await(`"n0"`, u.neutron, "networks")
}

func TestRandomFaultsFollowTheSeedAndTheUserAgent(t *testing.T) {
	u := start(t, "")
	run := func(seed uint64, agent string) (spoilt []int) {
		defer u.RandomFaults(simulator.Faults{Seed: seed, UserAgent: agent, Kinds: []simulator.Fault{simulator.Throttled, simulator.ErrorBefore}})()
		for i := range 100 {
			if status, _ := u.send(u.nova, "GET servers"); status != 200 {
				spoilt = append(spoilt, i)
			}
		}
		return spoilt
	}
	one := run(1, "gophercloud")
	if len(one) < 10 || len(one) > 30 || !slices.Equal(one, run(1, "")) || slices.Equal(one, run(2, "")) || len(run(1, "other")) > 0 {
		t.Errorf("seed 1 spoilt the calls %v", one)
	}
}

func TestSwitches(t *testing.T) {
	u := start(t, "")
	u.FailLoadBalancers(regexp.MustCompile("^lb$"))
	u.expect(201, "", u.octavia, wholeLB, u.newSubnet(), "ROUND_ROBIN")
	u.await(`"ERROR"`, u.octavia, "lbaas/loadbalancers")
	u.expect(204, "", u.octavia, "DELETE lbaas/loadbalancers/%s?cascade=true", u.id("loadbalancer"))

	u.FailServers(regexp.MustCompile("^bad$"), "out of luck")
	u.newServer(202, "bad")
	u.await("out of luck", u.nova, "servers/detail?name=bad")
	u.newServer(202, "able")
	u.await(`"ACTIVE"`, u.nova, "servers/detail?name=able")
	if u.SetConsoleLog("able", "panic\n") != nil || u.SetServerStatus("able", "SHUTOFF", "") != nil || u.SetServerStatus("nobody", "ERROR", "") == nil {
		t.Error("want the switches to find able, and only able")
	}
	u.expect(200, "panic", u.nova, "POST servers/%s/action {os-getConsoleOutput: {}}", u.id("server"))
	u.expect(200, `"stopped"`, u.nova, "GET servers/%s", u.id("server"))
	u.ExpireTokens()
	u.expect(401, "", u.nova, "GET servers")
}
