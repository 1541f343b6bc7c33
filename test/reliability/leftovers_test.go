//go:build linux

package reliability

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
)

// route does what the CCM's route controller would.
func (h hand) route(router string) {
	hop := h.find("port", "demo-cp")["fixed_ips"].([]any)[0].(map[string]any)["ip_address"]
	h.do("PUT", "routers/"+h.find("router", router).id(), `{"router": {"routes": [{"destination": "10.244.0.0/24", "nexthop": %q}]}}`, hop)
}

// monitorNextDoor makes a monitored load balancer on another network, whose port for
// the monitors has the same address as the cluster's. OVN then leaves the cluster's behind.
func (h hand) monitorNextDoor() {
	ours := h.find("port", "ovn-lb-hm-")["fixed_ips"].([]any)[0].(map[string]any)
	cidr := h.do("GET", fmt.Sprint("subnets/", ours["subnet_id"]), "").text("cidr")
	before := h.inventory()
	network := h.do("POST", "networks", `{"network": {"name": "next door"}}`).id()
	subnet := h.do("POST", "subnets", `{"subnet": {"network_id": %q, "ip_version": 4, "cidr": %q, "allocation_pools": [{"start": %q, "end": %[3]q}]}}`,
		network, cidr, ours["ip_address"]).id()
	lb := h.do("POST", "lbaas/loadbalancers", `{"loadbalancer": {"vip_subnet_id": %q, "vip_address": %q}}`, subnet, strings.Replace(cidr, ".0/24", ".200", 1))
	h.do("POST", "lbaas/healthmonitors", `{"healthmonitor": {"pool_id": %q, "type": "TCP", "delay": 5, "timeout": 3, "max_retries": 2}}`, h.member(lb, subnet))
	h.before = append(h.before, h.since(before)...)
}

// litter puts into the cluster's router and network what would hold them for ever.
func litter(_ context.Context, w *world) error {
	h := w.as("lab")
	h.route("demo")
	h.monitorNextDoor()
	h.do("POST", "ports", `{"port": {"name": "ovn-lb-vip-00000000-0000-4000-8000-000000000000", "network_id": %q}}`, w.find("network", "demo").id())
	return nil
}

// abandonVolume is an up whose server fails for its slow boot volume. All else is built
// before, as the failure would cut it short at another place each time.
func abandonVolume(ctx context.Context, w *world) error {
	w.run(upTo(cluster.Active))
	w.as("lab").do("DELETE", "servers/"+w.find("server", "demo").id(), "")
	w.Simulator.SlowBootVolumes(true)
	w.MustFail(upTo(cluster.Active)(ctx, w), "Cinder did not deliver its boot volume", "its status is downloading", "block_device_allocate_retries")
	return nil
}

func finishVolumes(_ context.Context, w *world) error {
	w.Simulator.SlowBootVolumes(false)
	w.settle()
	return nil
}

// finishVolumesWhenAsked lets Cinder end its download only once the product has seen it under way.
func (w *world) finishVolumesWhenAsked() {
	w.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		reply := proceed()
		if call.Method == "GET" && call.Service == simulator.Cinder && strings.Contains(call.Path, "/volumes/") && !strings.HasSuffix(call.Path, "/detail") {
			defer w.Simulator.SlowBootVolumes(false)
		}
		return reply
	})
}

func TestDownClearsWhatOthersLeftInItsRouterAndNetwork(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "ovn", onePlane)
	w.run(upTo(cluster.Active), litter)
	monitors := w.find("port", "ovn-lb-hm-"+w.find("subnet", "demo").id()).id()
	thenDown(w, nil)
	for _, call := range w.Simulator.Calls() {
		if call.Method == "DELETE" && strings.HasSuffix(call.Path, monitors) {
			return
		}
	}
	t.Error("OVN did not leave its port behind")
}

func TestDownListsWhatStaysOnAnExistingNetwork(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "ovn,existing-network", onePlane+"network: {existing: team, subnet: team-a}\n")
	w.run(upTo(cluster.Active))
	h, monitors := w.as("lab"), w.find("port", "ovn-lb-hm-").id()
	h.route("")
	h.monitorNextDoor()
	var removal cluster.Removal
	w.run(downWith(cluster.DownOptions{}, &removal))
	w.mustKeep(removal, map[string]string{
		w.find("network", "team").id(): "not the cluster's own", w.find("router", "").id(): "10.244.0.0/24", monitors: "health monitors",
	})
}

func TestABootVolumeThatNovaGaveUpOnIsDeleted(t *testing.T) {
	t.Parallel()
	for name, next := range map[string]flow{"by up": upTo(cluster.Active), "by down": down} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, "", onePlane)
			w.run(abandonVolume)
			abandoned := w.find("volume", "downloading").id()
			w.finishVolumesWhenAsked()
			w.run(next)
			if volumes := w.inventory().Only("volume").String(); strings.Contains(volumes, abandoned) {
				t.Errorf("the project still has:\n%s", volumes)
			}
			thenDown(w, nil)
		})
	}
}

func TestABootVolumeThatCinderKeepsDoesNotStopUp(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", onePlane)
	w.run(abandonVolume, finishVolumes)
	abandoned := w.find("volume", "").id()
	stop := w.refuse("DELETE cinder", 403, "Not now.")
	warnings := make(chan string, 100)
	_, err := w.Open(func(event cluster.Event) {
		if event.Kind == "warning" && strings.Contains(event.Detail, abandoned) {
			warnings <- event.Detail
		}
	}).Up(t.Context(), w.upOptions(cluster.Active))
	if err != nil || len(warnings) != 1 {
		t.Fatalf("%d warnings name the volume, and the run ended with: %v", len(warnings), err)
	}
	stop()
	thenDown(w, nil)
}

func TestABootVolumeWhoseProofIsGoneIsListed(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", onePlane)
	w.run(abandonVolume, finishVolumes)
	abandoned := w.find("volume", "").id()
	w.as("lab").do("DELETE", "servers/"+w.find("server", "demo").id(), "")
	var removal cluster.Removal
	w.run(upTo(cluster.Active), downWith(cluster.DownOptions{DeleteVolumes: true}, &removal))
	w.mustKeep(removal, map[string]string{abandoned: "nothing shows"})
}
