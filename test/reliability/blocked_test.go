//go:build linux

package reliability

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

const planeAndWorker = onePlane + "workers: [{name: general, count: 1, flavor: m1.medium, disk: 20}]\n"

var nodeSuffix = regexp.MustCompile(`^(demo-(?:cp|general))-\w+$`)

// mustLeave demands that, of the cluster's resources in built, exactly those are left, each given as kind and name.
func (w *world) mustLeave(built simulator.Inventory, want ...string) {
	w.Helper()
	w.settle()
	var left []string
	for _, item := range w.inventory().Only("server", "port", "network", "router", "security_group", "floatingip", "loadbalancer", "volume", "server_group") {
		ours := slices.ContainsFunc(built, func(b simulator.Item) bool { return b.ID == item.ID })
		if item.Kind == "server_group" {
			item.Name = ""
		}
		// The ports of routers and amphorae come and go with those.
		if ours && (item.Kind != "port" || strings.HasPrefix(item.Name, "demo")) {
			left = append(left, strings.TrimSpace(item.Kind+" "+nodeSuffix.ReplaceAllString(item.Name, "$1")))
		}
	}
	slices.Sort(left)
	want = slices.Sorted(slices.Values(want))
	if !slices.Equal(left, want) {
		w.Errorf("left are %q, want %q", left, want)
	}
}

// refuse makes the cloud answer the product's calls that match so.
func (w *world) refuse(pattern string, status int, message string) (stop func()) {
	matches := regexp.MustCompile(pattern)
	return w.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if !isNotOurs(*call) && matches.MatchString(call.String()) {
			return call.Fail(status, message)
		}
		return proceed()
	})
}

// obstacle is put in the way of a down, which must name it and remove all but what is left.
type obstacle struct {
	// put returns what the error must hold besides says, and how the obstacle is cleared away.
	put  func(h hand, network, subnet string) (id string, clear func())
	says string
	// foreseen obstacles are in the preview.
	foreseen bool
	left     []string
}

func obstacles() map[string]obstacle {
	const anchor, router, network = "security_group demo-node", "router demo", "network demo"
	worker := []string{anchor, router, network, "server demo-general", "port demo-general", "volume", "server_group"}
	made := func(h hand, path string, r resource) (string, func()) {
		return r.id(), func() { h.do("DELETE", strings.Replace(path, "ID", r.id(), 1), "") }
	}
	const lb = "lbaas/loadbalancers/ID?cascade=true"
	return map[string]obstacle{
		"a port": {func(h hand, network, _ string) (string, func()) {
			return made(h, "ports/ID", h.do("POST", "ports", `{"port": {"name": "bastion", "network_id": %q}}`, network))
		}, "is on the cluster's network", true, []string{anchor, router, network}},
		"another project's port": {func(h hand, network, _ string) (string, func()) {
			admin := h.as("lab-admin")
			return made(admin, "ports/ID", admin.do("POST", "ports", `{"port": {"network_id": %q}}`, network))
		}, "another project", true, []string{anchor, router, network}},
		"a subnet": {func(h hand, network, _ string) (string, func()) {
			return made(h, "subnets/ID", h.do("POST", "subnets", `{"subnet": {"network_id": %q, "ip_version": 4, "cidr": "192.168.9.0/24"}}`, network))
		}, "is on the cluster's network", true, []string{anchor, network}},
		"a load balancer": {func(h hand, _, subnet string) (string, func()) {
			return made(h, lb, h.serviceLoadBalancer("other", "web", subnet))
		}, "load balancer", true, []string{anchor, router, network}},
		"a load balancer elsewhere": {func(h hand, _, subnet string) (string, func()) {
			elsewhere, far := h.network("elsewhere", "")
			front := h.serviceLoadBalancer("other", "front", far)
			h.member(front, subnet)
			return front.id(), func() {
				h.do("DELETE", strings.Replace(lb, "ID", front.id(), 1), "")
				h.do("DELETE", "networks/"+elsewhere, "")
			}
		}, "load balancer", true, []string{anchor, router, network}},
		"a port in a group": {func(h hand, _, _ string) (string, func()) {
			elsewhere, _ := h.network("elsewhere", "")
			port := h.do("POST", "ports", `{"port": {"network_id": %q, "security_groups": [%q]}}`, elsewhere, h.find("security_group", "demo-controlplane").id())
			return port.id(), func() {
				h.do("DELETE", "ports/"+port.id(), "")
				h.do("DELETE", "networks/"+elsewhere, "")
			}
		}, "uses a security group", true, []string{anchor, "security_group demo-controlplane"}},
		"a subnet on the router": {func(h hand, _, _ string) (string, func()) {
			elsewhere, far := h.network("elsewhere", "")
			path := "routers/" + h.find("router", "demo").id()
			h.do("PUT", path+"/add_router_interface", `{"subnet_id": %q}`, far)
			h.do("PUT", path, `{"router": {"routes": [{"destination": "10.244.0.0/24", "nexthop": "10.0.0.9"}, {"destination": "172.16.0.0/24", "nexthop": "192.168.77.9"}]}}`)
			return far, func() {
				if routes := h.find("router", "demo").text("routes"); !strings.Contains(routes, "172.16.0.0") || strings.Contains(routes, "10.244.") {
					h.Errorf("the router has the routes %s, want only that of the other subnet", routes)
				}
				h.do("PUT", path, `{"router": {"routes": []}}`)
				h.do("PUT", path+"/remove_router_interface", `{"subnet_id": %q}`, far)
				h.do("DELETE", "networks/"+elsewhere, "")
			}
		}, "is attached to the cluster's router", true, []string{anchor, router}},
		"a lock": {func(h hand, _, _ string) (string, func()) {
			h.act("demo-general", "lock")
			return h.find("server", "demo-general").id(), func() { h.act("demo-general", "unlock") }
		}, "openstack server unlock", true, worker},
		"a server that Nova keeps": {func(h hand, _, _ string) (string, func()) {
			return "server demo-general", h.refuse("DELETE nova .*"+h.find("server", "demo-general").id(), 403, "Billing holds this instance.")
		}, "Billing holds this instance.", false, worker},
		"a load balancer that Octavia keeps": {func(h hand, _, subnet string) (string, func()) {
			web := h.serviceLoadBalancer(h.cloudName(), "web", subnet)
			return web.text("name"), h.refuse("DELETE octavia .*"+web.id(), 403, "It is under review.")
		}, "It is under review.", false, []string{anchor, router, network}},
		"an address that Neutron keeps": {func(h hand, _, _ string) (string, func()) {
			return "floating IP", h.refuse("DELETE neutron .*/floatingips/", 403, "Addresses are released by ticket.")
		}, "Addresses are released by ticket.", false, []string{anchor, "floatingip"}},
		"a conflict that lasts": {func(h hand, _, _ string) (string, func()) {
			return "Delete or detach that", h.refuse("PUT neutron .*/remove_router_interface", 409, "The subnet is used by a VPN service.")
		}, "The subnet is used by a VPN service.", false, []string{anchor, router, network}},
		"no answer from Glance": {func(h hand, _, _ string) (string, func()) {
			return "list of unfinished images", h.refuse("GET glance", 501, "Down for repairs.")
		}, "Down for repairs.", true, []string{anchor}},
		"no answer from Octavia": {func(h hand, _, _ string) (string, func()) {
			return "list of load balancers", h.refuse("GET octavia", 501, "Down for repairs.")
		}, "Down for repairs.", true, []string{anchor, router, network, "loadbalancer demo-api", "port demo-api"}},
		"no answer from Cinder": {func(h hand, _, _ string) (string, func()) {
			return "list of volumes", h.refuse("GET cinder", 501, "Down for repairs.")
		}, "Down for repairs.", true, append(slices.Clone(worker), "server demo-cp", "port demo-cp", "volume", "server_group", "security_group demo-controlplane")},
	}
}

// member gives the load balancer a pool with a member on that subnet, and returns the pool's ID.
func (h hand) member(lb resource, subnetID string) string {
	algorithm := "ROUND_ROBIN"
	if lb["provider"] == "ovn" {
		algorithm = "SOURCE_IP_PORT"
	}
	pool := h.do("POST", "lbaas/pools", `{"pool": {"loadbalancer_id": %q, "protocol": "TCP", "lb_algorithm": %q}}`, lb.id(), algorithm).id()
	h.do("POST", "lbaas/pools/"+pool+"/members", `{"member": {"address": "10.0.0.99", "protocol_port": 80, "subnet_id": %q}}`, subnetID)
	return pool
}

func TestAnObstacleHoldsUpOnlyWhatDependsOnIt(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	for name, o := range obstacles() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, "", planeAndWorker)
			w.run(upTo(cluster.Active))
			built := w.since(w.before)
			id, clearAway := o.put(w.as("lab"), w.find("network", "demo").id(), w.find("subnet", "demo").id())
			var preview string
			err := downWith(cluster.DownOptions{Approve: func(removal *cluster.Removal) error {
				preview = strings.Join(removal.Blockers, "\n")
				return nil
			}}, nil)(t.Context(), w)
			w.MustFail(err, id, o.says, "not removed yet: ", "security group demo-node")
			if strings.Contains(preview, o.says) != o.foreseen || strings.Contains(err.Error(), "gave up after") {
				t.Errorf("the preview has %q, and the error is: %v", preview, err)
			}
			w.mustLeave(built, o.left...)
			clearAway()
			thenDown(w, nil)
		})
	}
}

// expiring is a context whose deadline comes when its channel is closed.
type expiring struct {
	context.Context
	done chan struct{}
}

func (e expiring) Done() <-chan struct{} { return e.done }

func (e expiring) Err() error {
	select {
	case <-e.done:
		return context.DeadlineExceeded
	default:
		return nil
	}
}

func TestADownThatRunsOutOfTimeGivesTheCloudsWords(t *testing.T) {
	t.Parallel()
	const words = "The subnet is used by a VPN service."
	w := newWorld(t, "", onePlane)
	w.run(upTo(cluster.Active))
	w.refuse("PUT neutron .*/remove_router_interface", 409, words)
	ctx := expiring{context.Background(), make(chan struct{})}
	expire := sync.OnceFunc(func() { close(ctx.done) })
	_, err := w.Open(func(event cluster.Event) {
		if event.Detail == words {
			expire()
		}
	}).Down(ctx, cluster.DownOptions{})
	w.MustFail(err, "router demo", words, "not removed yet: ", "network demo")
	logs, err := filepath.Glob(w.Path(".openstack-talos/demo/logs/*down*"))
	if err != nil || len(logs) != 1 {
		t.Fatalf("the logs are %q: %v", logs, err)
	}
	log, err := os.ReadFile(logs[0])
	if err != nil || !strings.Contains(string(log), words) {
		t.Errorf("the log lacks the cloud's words: %v", err)
	}
}
