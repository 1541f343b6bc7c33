//go:build linux

package reliability

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func (h hand) delete(path, kind, text string) { h.do("DELETE", path+"/"+h.find(kind, text).id(), "") }

// set changes fields of a resource, given as JSON without its braces.
func (h hand) set(path, kind, text, fields string) {
	h.do("PUT", path+"/"+h.find(kind, text).id(), `{%q: {%s}}`, kind, fields)
}

func (h hand) act(server, action string) {
	h.do("POST", "servers/"+h.find("server", server).id()+"/action", `{%q: null}`, action)
}

func (h hand) detachRouter() {
	for _, ip := range h.inventory().Only("floatingip") {
		h.do("PUT", "floatingips/"+ip.ID, `{"floatingip": {"port_id": null}}`)
	}
	h.do("PUT", "routers/"+h.find("router", "demo").id()+"/remove_router_interface", `{"subnet_id": %q}`, h.find("subnet", "demo").id())
}

func (h hand) deleteLoadBalancer() {
	h.do("DELETE", "lbaas/loadbalancers/"+h.find("loadbalancer", "demo-api").id()+"?cascade=true", "")
}

func TestChangesByHandShowInThePlanAndAreMended(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	const off, all, octavia = `"admin_state_up": false`, "amphora ovn no-octavia", "amphora ovn"
	firstMember := func(h hand) string {
		pool := h.find("pool", "demo-talos")
		return "lbaas/pools/" + pool.id() + "/members/" + h.find("member", `:50000`).id()
	}
	edits := []struct {
		// shapes says where the edit is made, and shown what the plan must then say.
		name, shapes, shown string
		edit                func(hand)
	}{
		{"rule deleted", all, "tcp 10250", func(h hand) { h.delete("security-group-rules", "security_group_rule", ":10250") }},
		{"group deleted", "amphora", "security group demo-controlplane", func(h hand) {
			group := h.find("security_group", "demo-controlplane").id()
			for _, port := range h.inventory().Only("port") {
				if strings.Contains(port.Detail, group) {
					h.set("ports", "port", port.Name, fmt.Sprintf(`"security_groups": [%q]`, h.find("security_group", "demo-node").id()))
				}
			}
			h.do("DELETE", "security-groups/"+group, "")
		}},
		{"port disabled", "amphora", "enables", func(h hand) { h.set("ports", "port", "demo-general", off) }},
		{"network disabled", "amphora", "enables", func(h hand) { h.set("networks", "network", "demo", off) }},
		{"DHCP off", "amphora", "DHCP", func(h hand) { h.set("subnets", "subnet", "demo", `"enable_dhcp": false`) }},
		{"router disabled", "amphora", "enables", func(h hand) { h.set("routers", "router", "demo", off) }},
		{"floating IP detached", all, "attaches the floating IP", func(h hand) { h.set("floatingips", "floatingip", "role=api", `"port_id": null`) }},
		{"interface and gateway removed", "amphora", "router interface", func(h hand) {
			h.detachRouter()
			h.set("routers", "router", "demo", `"external_gateway_info": {}`)
		}},
		{"router deleted", all, "create router demo", func(h hand) {
			h.detachRouter()
			h.delete("routers", "router", "demo")
		}},
		{"listener deleted", octavia, "listener of port 6443", func(h hand) { h.delete("lbaas/listeners", "listener", "demo-kubernetes") }},
		{"listener disabled", octavia, "listener settings", func(h hand) { h.set("lbaas/listeners", "listener", "demo-talos", off) }},
		{"timeout shortened", "amphora", "listener settings", func(h hand) { h.set("lbaas/listeners", "listener", "demo-talos", `"timeout_client_data": 50000`) }},
		{"allow-list set", "amphora", "allow-list", func(h hand) { h.set("lbaas/listeners", "listener", "demo-talos", `"allowed_cidrs": ["127.9.0.0/16"]`) }},
		{"pool deleted", octavia, "pool of port 50000", func(h hand) { h.delete("lbaas/pools", "pool", "demo-talos") }},
		{"pool disabled", "amphora", "pool settings", func(h hand) { h.set("lbaas/pools", "pool", "demo-talos", off) }},
		{"member deleted", octavia, "members of port 50000", func(h hand) { h.do("DELETE", firstMember(h), "") }},
		{"member disabled", "amphora", "members of port 50000", func(h hand) { h.do("PUT", firstMember(h), `{"member": {%s}}`, off) }},
		{"monitor deleted", octavia, "monitor of port 50000", func(h hand) { h.delete("lbaas/healthmonitors", "healthmonitor", "demo-talos") }},
		{"load balancer disabled", "amphora", "enables", func(h hand) { h.set("lbaas/loadbalancers", "loadbalancer", "demo-api", off) }},
		{"load balancer deleted", octavia, "create load balancer", hand.deleteLoadBalancer},
		{"load balancer in ERROR", octavia, "old load balancer", func(h hand) {
			h.Must(h.Simulator.SetLoadBalancerStatus(h.find("loadbalancer", "demo-api").id(), "ERROR"))
		}},
		{"load balancer and its port deleted", "amphora", "create port demo-api", func(h hand) {
			h.deleteLoadBalancer()
			h.delete("ports", "port", "role=api")
		}},
		{"shared address deleted", "no-octavia", "create port demo-api", func(h hand) { h.delete("ports", "port", "role=api") }},
		{"worker deleted", all, "create server demo-general", func(h hand) { h.delete("servers", "server", "demo-general") }},
		{"worker, port and server group deleted", "amphora", "create server group", func(h hand) {
			h.delete("servers", "server", "demo-general")
			h.delete("ports", "port", "demo-general")
			h.delete("os-server-groups", "server_group", "pool=general")
		}},
		{"control plane deleted", all, "delete etcd member demo-cp-", func(h hand) { h.delete("servers", "server", "demo-cp") }},
	}
	for _, shape := range shapes() {
		t.Run(shape, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, shape, threePlanes)
			w.run(up)
			h, whole, endpoint := w.as("lab"), w.census(), w.plan().Endpoint.URL
			for _, edit := range edits {
				if !slices.Contains(strings.Fields(edit.shapes), shape) {
					continue
				}
				t.Log(edit.name)
				edit.edit(h)
				w.Must(w.Sync(t.Context()))
				if plan := describe(w.plan().Changes); !strings.Contains(plan, edit.shown) {
					t.Errorf("the plan lacks %q:\n%s", edit.shown, plan)
				}
				w.run(up)
				w.settle()
				w.mustBeUp(whole, 1)
				if t.Failed() {
					return
				}
			}
			if now := w.plan().Endpoint.URL; now != endpoint {
				t.Errorf("the endpoint moved from %s to %s", endpoint, now)
			}
			thenDown(w, nil)
		})
	}
}

func describe(changes []cluster.Change) string {
	var text strings.Builder
	for _, change := range changes {
		fmt.Fprintln(&text, change.Action, change.Kind, change.Name, change.Detail)
	}
	return text.String()
}

func (w *world) mustWarn(words string) {
	w.Helper()
	if plan := w.plan(); len(plan.Changes) > 0 || !strings.Contains(strings.Join(plan.Warnings, "\n"), words) {
		w.Errorf("want no change and a warning with %q, got %q and:\n%s", words, plan.Warnings, describe(plan.Changes))
	}
	before := w.inventory()
	if w.find("server", "demo-general").text("status") == "ACTIVE" {
		w.run(up)
	} else {
		w.MustFail(up(w.Context(), w), "its server is ", "node replace demo-general")
	}
	w.mustHold(before)
}

func TestWhatMayHoldDataOrIsNotOursIsOnlyReported(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	w := newWorld(t, "", threePlanes)
	w.run(up)
	h := w.as("lab")
	worker := w.find("server", "demo-general").id()
	for _, status := range []string{"SHUTOFF", "SHELVED_OFFLOADED", "ERROR"} {
		w.Must(w.Simulator.SetServerStatus(worker, status, "the host failed"))
		w.mustWarn(" is " + status)
	}
	w.mustWarn("the host failed")
	// A cloud that hides when a server was launched does not say that it never was.
	restore := w.Simulator.Intercept(func(_ *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		reply := proceed()
		reply.Body = bytes.ReplaceAll(reply.Body, []byte("OS-SRV-USG:launched_at"), []byte("OS-SRV-USG:hidden_away"))
		return reply
	})
	w.mustWarn(" is ERROR")
	restore()
	w.Must(w.Simulator.SetServerStatus(worker, "ACTIVE", ""))

	h.do("POST", "security-group-rules",
		`{"security_group_rule": {"security_group_id": %q, "direction": "ingress", "protocol": "tcp", "port_range_min": 22, "port_range_max": 22}}`,
		w.find("security_group", "demo-node").id())
	w.mustWarn("tcp 22")
	h.delete("os-server-groups", "server_group", "pool=general")
	w.mustWarn("server group of demo-general")

	// Mending a port's groups must not take the CCM's away.
	ccm := h.do("POST", "security-groups", `{"security_group": {"name": "lb-sg-web"}}`).id()
	h.set("ports", "port", "demo-general", fmt.Sprintf(`"security_groups": [%q]`, ccm))
	w.run(up)
	if groups := w.find("port", "demo-general").text("security_groups"); !strings.Contains(groups, ccm) ||
		!strings.Contains(groups, w.find("security_group", "demo-node").id()) {
		t.Errorf("the port is in the groups %s", groups)
	}
}

func TestWhatCannotBeMendedIsRefused(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	w := newWorld(t, "", threePlanes)
	w.run(up)
	h := w.as("lab")

	plane := w.find("server", "demo-cp")
	h.do("DELETE", "servers/"+plane.id()+"/metadata/openstack-talos.owner", "")
	w.mustRefuse(up, plane.id(), "lacks the cluster's ownership label")
	h.do("POST", "servers/"+plane.id()+"/metadata", `{"metadata": {"openstack-talos.owner": %q}}`, plane["metadata"].(map[string]any)["openstack-talos.owner"])

	h.delete("ports", "port", "demo-general")
	w.mustRefuse(up, "demo-general", "has lost its port")
	h.delete("servers", "server", "demo-general")

	h.delete("servers", "server", "demo-cp")
	h.delete("servers", "server", "demo-cp")
	w.Must(w.Sync(t.Context()))
	w.mustRefuse(up, "no control plane is touched while etcd has no quorum", "etcd restore")
	h.delete("servers", "server", "demo-cp")
	w.mustRefuse(upTo(cluster.Provisioned), "all the cluster's control planes are gone", "etcd restore")
	thenDown(w, nil)
}

func TestAnUnconfirmedBootstrapIsNotRepeatedOnNewServers(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", onePlane)
	w.killAt(stop{write{"talos Bootstrap", 1}, true}, up)
	w.as("lab").delete("servers", "server", "demo-cp")
	w.mustRefuse(up, "all the cluster's control planes are gone")
}

func TestERRORStopsTheRunAndTheNextReplacesWhatNeverRan(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	w := newWorld(t, "", threePlanes)
	w.Simulator.FailServers(regexp.MustCompile("general"), "No valid host was found.")
	w.MustFail(up(t.Context(), w), "server demo-general", "No valid host was found.")
	w.Simulator.FailServers(nil, "")
	w.settle()
	failed := w.find("server", "demo-general").id()
	w.run(upTo(cluster.Active))
	if servers := w.inventory().Only("server"); len(servers) != 4 || slices.ContainsFunc(servers, func(s simulator.Item) bool { return s.ID == failed }) {
		t.Errorf("after %s failed, the project has:\n%s", failed, servers)
	}
	whole := w.census()

	w.as("lab").deleteLoadBalancer()
	w.Simulator.FailLoadBalancers(regexp.MustCompile(""))
	w.MustFail(up(t.Context(), w), "load balancer demo-api", "ERROR")
	w.Simulator.FailLoadBalancers(nil)
	thenUp(w, whole)

	w.Must(w.Simulator.SetLoadBalancerStatus("demo-api", "ERROR"))
	w.Must(w.Simulator.SetServerStatus(w.find("server", "demo-general").id(), "ERROR", "the host failed"))
	thenDown(w, nil)
}
