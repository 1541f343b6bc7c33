//go:build linux

package reliability

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func shapes() []string { return []string{"amphora", "ovn", "no-octavia"} }

func thenUp(w *world, whole census) {
	w.run(up)
	w.mustBeUp(whole, 1)
}

func thenDown(w *world, _ census) {
	w.run(down)
	w.mustHold(w.before)
}

// thenUpAgain follows a down. What it took may be beyond mending, such as etcd's quorum.
func thenUpAgain(w *world, whole census) {
	etcdClusters := 1
	if !w.bootstrapped() {
		etcdClusters++ // The record goes last, so this is a new cluster.
		if left := w.inventory().Only("server", "port", "network", "volume", "floatingip"); !slices.Equal(left,
			w.before.Only("server", "port", "network", "volume", "floatingip")) {
			w.Fatalf("the record of the bootstrap went before:\n%s", left)
		}
	}
	w.settle()
	w.Must(w.Sync(w.Context()))
	holds := func(kind, text string) int {
		return len(slices.DeleteFunc(w.inventory().Only(kind), func(item simulator.Item) bool { return !strings.Contains(item.Name+item.Detail, text) }))
	}
	var want string
	switch {
	case etcdClusters > 1:
	case holds("server", "demo-cp-") < 2:
		want = "etcd restore"
	case holds("floatingip", "role=api") == 0:
		want = "takes the Kubernetes API" // to put the new address into the certificates, which test/day2 does
	}
	if err := up(w.Context(), w); want == "" {
		w.Must(err)
		w.mustBeUp(whole, etcdClusters)
	} else if w.MustFail(err, want); w.EtcdClusters(w.name) != 1 {
		w.Errorf("%d etcd clusters were started", w.EtcdClusters(w.name))
	}
	thenDown(w, whole)
}

func TestSweep(t *testing.T) {
	tier.E2E(t)
	heavy := tier.HeavyCases(t)
	t.Parallel()
	for _, shape := range shapes() {
		t.Run("up on "+shape, sweep{
			shape: shape, file: threePlanes, flow: up, sample: 8,
			ways: map[string]func(*world, census){"up": thenUp, "down": thenDown},
		}.test(heavy))
		t.Run("down on "+shape, sweep{
			shape: shape, file: threePlanes, prepare: []flow{up}, flow: down, sample: 5,
			ways: map[string]func(*world, census){"up": thenUpAgain, "down": thenDown},
		}.test(heavy))
	}
	toServers, onlyDown := upTo(cluster.Active), map[string]func(*world, census){"down": thenDown}
	t.Run("down with routes and OVN's ports", sweep{
		shape: "ovn", file: onePlane, prepare: []flow{toServers, litter}, flow: down, sample: 2, ways: onlyDown,
	}.test(heavy))
	for name, next := range map[string]flow{"up": toServers, "down": down} {
		t.Run(name+" with an abandoned boot volume", sweep{
			file: onePlane, prepare: []flow{abandonVolume, finishVolumes}, flow: next, sample: 2, ways: onlyDown,
		}.test(heavy))
	}
	t.Run("up that protects", sweep{
		file: onePlane, prepare: []flow{toServers, editTo(protected)}, flow: toServers, sample: 2,
		ways: map[string]func(*world, census){"up": func(w *world, _ census) {
			w.run(toServers, editTo(onePlane))
			w.mustRefuse(down, "is protected")
		}},
	}.test(heavy))
	t.Run("up that lifts the protection", sweep{
		file: protected, prepare: []flow{toServers, editTo(onePlane)}, flow: toServers, sample: 2,
		ways: map[string]func(*world, census){"up and down": func(w *world, _ census) {
			w.run(toServers)
			thenDown(w, nil)
		}},
	}.test(heavy))
}

// No sample may miss the bootstrap. The other control planes join late here, so Talos would let a second one start etcd.
func TestAKilledBootstrapStartsOneEtcd(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	w := newWorld(t, "", threePlanes)
	w.Must(w.Fault("slow-join", "1h"))
	w.killAt(stop{write{"talos Bootstrap", 1}, false}, up)
	w.killAt(stop{write{"talos Bootstrap", 1}, true}, up)
	for _, at := range w.record(up) {
		if at.call == "talos Bootstrap" {
			t.Error("the bootstrap was sent again")
		}
	}
	w.mustBeUp(w.census(), 1)
}

// A killed run's create may be carried out only after the next run has looked.
func TestACreateThatLandsLateIsNotKeptTwice(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", onePlane)
	h := w.as("lab")
	defer w.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if call.Method == "POST" && call.Path == "/v2.0/networks" && !isNotOurs(*call) {
			h.do("POST", "networks", "%s", call.Body)
		}
		return proceed()
	})()
	w.run(upTo(cluster.Active))
	if networks := w.inventory().Only("network"); len(networks) != 1 {
		t.Errorf("the project has:\n%s", networks)
	}
}

// A run reads ports and servers side by side, and a server may get its port between the two.
func TestAPortThatIsReadTooEarlyIsNotTakenForLost(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", onePlane)
	w.run(upTo(cluster.Active))
	server := w.find("server", "demo-cp").id()
	var early sync.Once
	defer w.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		reply := proceed()
		if call.Path == "/v2.0/ports" && !isNotOurs(*call) {
			early.Do(func() { reply.Body = bytes.ReplaceAll(reply.Body, []byte(server), nil) })
		}
		return reply
	})()
	if changes := w.plan().Changes; len(changes) > 0 {
		t.Errorf("the plan is:\n%s", describe(changes))
	}
}

func TestFaultsOnAFifthOfAllCalls(t *testing.T) {
	tier.E2E(t)
	heavy := tier.HeavyCases(t)
	t.Parallel()
	seeds, sum := 1, newTally(t)
	if heavy {
		seeds = 10
	}
	for i, shape := range shapes() {
		t.Run(shape, func(t *testing.T) {
			t.Parallel()
			calm := newWorld(t, shape, threePlanes)
			calm.run(up)
			whole := calm.census()
			calm.Close()
			for seed := i * seeds; seed < (i+1)*seeds; seed++ {
				t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
					tier.Share(t)
					t.Parallel()
					w := newWorld(t, shape, threePlanes)
					spoiled := func(f flow) {
						w.Simulator.ResetCalls()
						end := w.Simulator.RandomFaults(simulator.Faults{Seed: uint64(seed), UserAgent: product})
						w.run(f)
						for fault, n := range end() {
							sum.add(string(fault), n)
							sum.add("faults", n)
						}
						sum.add("calls", len(slices.DeleteFunc(w.Simulator.Calls(), isNotOurs)))
						sum.add("runs", 1)
					}
					spoiled(up)
					w.mustBeUp(whole, 1)
					if shape != "no-octavia" { // Mending goes piece by piece, which is where Octavia says 409.
						w.as("lab").delete("lbaas/pools", "pool", "demo-talos")
						w.as("lab").delete("lbaas/listeners", "listener", "demo-talos")
						spoiled(up)
						w.mustBeUp(whole, 1)
					}
					spoiled(down)
					w.mustHold(w.before)
				})
			}
		})
	}
}
