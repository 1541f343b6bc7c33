//go:build linux

package infra

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/rules"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/hack/lab/handmade"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func TestAnAdoptedClusterLivesAndGoes(t *testing.T) {
	t.Parallel()
	for _, shape := range []string{"amphora,small-pages", "ovn", "old-microversions"} {
		t.Run(shape, func(t *testing.T) {
			t.Parallel()
			h := newByHand(t, shape, 2)
			must.Get(servers.CreateMetadatum(t.Context(), h.project.Compute, h.nodes[0].ID, servers.MetadatumOpts{"team": "blue"}).Extract())(t)
			found := h.holdings()
			h.do(h.adopt)
			h.wantNoChanges("after the adoption")
			observed := h.observe()
			talos, _ := observed.TalosAccess()
			got := fmt.Sprint(len(observed.Servers), observed.AdoptionDone(), observed.PrivateAddress(), talos, observed.EndpointURL(), " ", observed.CCMName())
			if want := fmt.Sprint(3, true, h.made.Endpoint.String(), h.in.Endpoint, "https://k8s.example.com:6443 kubernetes"); got != want {
				t.Errorf("the cloud records %s, want %s", got, want)
			}
			h.do(h.undo)
			h.wantAsBefore(found, "after the release")

			h.do(h.adopt)
			for _, old := range []handmade.Server{h.nodes[0], h.nodes[2]} {
				must.Succeed(t, h.replace(t.Context(), old))
				if h.exists(old.ID) || h.exists(old.PortID) {
					t.Errorf("something of %s is left:\n%s", old.Name, h.Inventory())
				}
			}
			h.wantNoChanges("after the replacements")
			observed = h.observe()
			stays, built := h.nodes[1].Address.String(), observed.Address(observed.Servers[0])
			if want := []string{stays, stays, built, built}; !slices.Equal(h.members(), slices.Sorted(slices.Values(want))) || len(h.Inventory().Only("floatingip")) != 1 {
				t.Errorf("the members are %v, want %v, beside %s", h.members(), want, h.Inventory().Only("floatingip"))
			}

			kept := must.Get(h.down(t.Context(), TeardownOptions{}))(t)
			wantText(t, kept, h.nodes[1].ID, h.made.LoadBalancerID, h.made.NetworkID, h.made.GroupID, h.made.Endpoint.String())
			if left := h.Inventory().Only("server"); len(left) != 1 || left[0].ID != h.nodes[1].ID || !slices.Equal(h.members(), []string{stays, stays}) {
				t.Errorf("down left the members %v and:\n%s", h.members(), left)
			}
			h.do(h.deleteAll)
			h.wantAsBefore(h.bare, "after down with --delete-adopted")
		})
	}
}

func TestOurGroupsLetNoOneNewInOrOut(t *testing.T) {
	t.Parallel()
	h := newByHand(t, "", 1)
	// The user admits one range to the APIs and nothing else, and sends only DNS.
	for _, rule := range h.Inventory().Only("security_group_rule") {
		if h.field(rule.ID, "security_group_id") == h.made.GroupID {
			must.Succeed(t, rules.Delete(t.Context(), h.project.Network, rule.ID).Err)
		}
	}
	for _, rule := range []object{
		{"direction": "ingress", "protocol": "tcp", "remote_ip_prefix": "192.0.2.0/24"},
		{"direction": "egress", "protocol": "udp", "port_range_min": 53, "port_range_max": 53},
	} {
		rule["security_group_id"] = h.made.GroupID
		h.neutron("POST", "security-group-rules", "security_group_rule", rule)
	}
	h.do(h.adopt)
	h.wantNoChanges("after the adoption")
	observed := h.observe()
	for _, group := range observed.SecurityGroups {
		for _, rule := range group.Rules {
			if rule.RemoteGroupID == "" {
				t.Errorf("%s has the rule %s", group.Name, parseRule(rule, nil))
			}
		}
		if joined := len(xslices.Filter(observed.Ports, inGroup(group))); len(group.Rules) == 0 || joined != map[string]int{"demo-node": 2, "demo-controlplane": 1}[group.Name] {
			t.Errorf("%s has %d rules and %d ports", group.Name, len(group.Rules), joined)
		}
	}
}

func TestAnAdoptedLoadBalancerKeepsWhatIsNotOurs(t *testing.T) {
	t.Parallel()
	h := newByHand(t, "", 1)
	id, pool := h.made.LoadBalancerID, h.Inventory().Only("pool")[0].ID
	stranger := h.octavia(id, "pools/"+pool+"/members", "member", object{"address": "10.5.0.250", "protocol_port": 50000, "weight": 7})
	listener := h.octavia(id, "listeners", "listener", object{"loadbalancer_id": id, "protocol": "TCP", "protocol_port": 443})
	web := h.octavia(id, "pools", "pool", object{"name": "web", "listener_id": listener, "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"})
	h.octavia(id, "pools/"+web+"/members", "member", object{"address": h.nodes[0].Address, "protocol_port": 30443})
	wantText(t, h.survey().Notes, "the pool web of the load balancer old stay yours", "closes idle connections to port 6443 after 50s")
	parts := h.Inventory().Only("listener", "healthmonitor")

	h.do(h.adopt)
	must.Succeed(t, h.replace(t.Context(), h.nodes[0]))
	if now := h.Inventory().Only("listener", "healthmonitor"); !slices.Equal(now, parts) || len(h.members()) != 4 || h.field(stranger, "weight") != 7.0 {
		t.Errorf("the load balancer has the members %v, and %v", h.members(), now)
	}
	kept := must.Get(h.down(t.Context(), TeardownOptions{DeleteAdopted: true}))(t)
	wantText(t, kept, id+" "+keptInUse, h.made.NetworkID+" "+keptInUse)
	if !h.exists(listener) || len(h.members()) != 2 || len(h.Inventory().Only("floatingip")) != 1 || len(h.Inventory().Only("server")) > 0 {
		t.Errorf("down left the members %v, and:\n%s", h.members(), h.Inventory())
	}
}

func TestDownTakesOnlyWhatIsProvenTheAdoptedClusters(t *testing.T) {
	t.Parallel()
	h := newByHand(t, "", 1)
	// Another cluster has the same network, group, CCM name and Service.
	neighbour := must.Get(h.made.AddServer(t.Context(), handmade.Server{Name: "neighbour"}))(t)
	theirs := h.addService("kubernetes", "shop/web", h.made.SubnetID, neighbour.Address)
	ours := h.addService("kubernetes", "shop/web", h.made.SubnetID, h.nodes[1].Address)
	h.do(h.adopt)
	wantText(t, must.Get(h.observe().ServicesSendingTo(t.Context(), h.nodes[1].Address.String()))(t), "[shop/web]")

	adopted := h.holdings()
	must.Get(h.down(t.Context(), TeardownOptions{}))(t)
	h.wantAsBefore(adopted, "after down with nothing built")

	kept := must.Get(h.down(t.Context(), TeardownOptions{DeleteAdopted: true}))(t)
	wantText(t, kept, theirs, h.made.NetworkID+" "+keptInUse, h.made.GroupID+" "+keptInUse)
	for id, want := range map[string]bool{
		theirs: true, neighbour.ID: true, h.made.NetworkID: true, h.made.GroupID: true, ours: false, h.made.LoadBalancerID: false, h.nodes[1].PortID: false,
	} {
		if h.exists(id) != want {
			t.Errorf("that %s exists is not %t:\n%s", id, want, h.Inventory())
		}
	}
	if left := h.Inventory().Only("floatingip", "router"); len(left) != 2 {
		t.Errorf("down left:\n%s", left)
	}
}

func TestDownDoesNotBreakTheClusterThatItLeaves(t *testing.T) {
	t.Parallel()
	h := newByHand(t, "", 1)
	h.do(h.adopt)
	must.Succeed(t, TeardownOptions{}.Check(h.observe()))

	unfinished := h.observe()
	group := unfinished.securityGroup(roleNode)
	for i := range unfinished.SecurityGroups {
		unfinished.SecurityGroups[i].Tags = xslices.Filter(group.Tags, func(tag string) bool { return tag != tagDone })
	}
	wantText(t, TeardownOptions{}.Check(unfinished), "only partly adopted")

	must.Succeed(t, h.replace(t.Context(), h.nodes[0]))
	wantText(t, TeardownOptions{}.Check(h.observe()), "without a working etcd, which needs demo-cp-new1")
	must.Succeed(t, TeardownOptions{DeleteAdopted: true}.Check(h.observe()))
}

func TestDownWaitsForTheInsideOfTheLoadBalancers(t *testing.T) {
	t.Parallel()
	h := newByHand(t, "", 1)
	service := h.addService("kubernetes", "shop/web", h.made.SubnetID, h.nodes[1].Address)
	h.do(h.adopt)
	mend := h.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if strings.Contains(call.String(), "/listeners") {
			return simulator.Reply{Status: 400, Body: []byte("{}")}
		}
		return proceed()
	})
	g := &graph.Graph{}
	PlanTeardown(g, must.Get(ObserveSurroundings(t.Context(), h.project))(t), TeardownOptions{DeleteAdopted: true})
	if err := g.RunAll(t.Context(), nil); err == nil || !h.exists(h.made.LoadBalancerID) || !h.exists(service) {
		t.Errorf("down ends with %v, and leaves:\n%s", err, h.Inventory())
	}
	mend()
	h.do(h.deleteAll)
	h.wantAsBefore(h.bare, "after the second run")
}

func TestAnAdoptedServerThatOthersDeletedHoldsNothingUp(t *testing.T) {
	t.Parallel()
	h := newByHand(t, "", 1)
	h.do(h.adopt)
	must.Succeed(t, servers.Delete(t.Context(), h.project.Compute, h.nodes[1].ID).Err)
	h.up()
	h.do(h.deleteAll)
	// Its record went with it, so its port counts as someone else's.
	if !h.exists(h.nodes[1].PortID) || !h.observe().Empty() {
		t.Errorf("down left:\n%s", h.Inventory())
	}
}

func TestAnAdoptedServerIsNotMissedByALaggingList(t *testing.T) {
	t.Parallel()
	h := newByHand(t, "", 1)
	h.do(h.adopt)
	defer h.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		reply := proceed()
		if strings.Contains(call.String(), "/servers/detail") {
			reply.Body = []byte(`{"servers": []}`)
		}
		return reply
	})()
	h.wantNoChanges("with a list that lacks the servers")
}

func TestARestoreReplacesAdoptedControlPlanes(t *testing.T) {
	t.Parallel()
	h := newByHand(t, "", 1)
	h.do(h.adopt)
	observed, g := h.observe(), &graph.Graph{}
	old := ControlPlaneServers(observed.Servers)
	h.desired.Membership.Restoring = true
	must.Get(Plan(g, observed.ForRestore(old, observed.PrivateAddress()), h.desired))(t)
	g.Add(graph.Step{ID: StepServersGone, Run: func(ctx context.Context, _ *progress.Task) error {
		if len(h.members()) != 2 || h.members()[0] != h.nodes[0].Address.String() {
			t.Errorf("before the old control plane is saved, the members are %v", h.members())
		}
		return observed.DeleteServers(ctx, nil, old)
	}})
	must.Succeed(t, g.Run(t.Context(), nil))
	h.desired.Membership.Restoring = false
	h.wantNoChanges("after the restore")
	if h.exists(h.nodes[0].PortID) || len(h.members()) != 2 {
		t.Errorf("the members are %v, in:\n%s", h.members(), h.Inventory())
	}
}

// withSharedIP gives the control plane a Talos VIP, with a reserved port and a floating IP.
func (h *byHand) withSharedIP() (vip, public netip.Addr) {
	port := h.neutron("POST", "ports", "port", object{"name": "kubeapi", "network_id": h.made.NetworkID, "security_groups": []string{h.made.GroupID}})
	ip := h.neutron("POST", "floatingips", "floatingip", object{"floating_network_id": h.made.ExternalID, "port_id": port})
	vip, public = netip.MustParseAddr(h.field(ip, "fixed_ip_address").(string)), netip.MustParseAddr(h.field(ip, "floating_ip_address").(string))
	h.neutron("PUT", "ports/"+h.nodes[0].PortID, "port", object{"allowed_address_pairs": []object{{"ip_address": vip.String() + "/32"}}})
	h.in.SharedIP, h.in.Endpoint = vip, []netip.Addr{public}
	return vip, public
}

func TestASharedAddressAndNovasOwnParts(t *testing.T) {
	t.Parallel()
	h := newByHand(t, "no-octavia", 1)
	vip, public := h.withSharedIP()
	ip := h.neutron("POST", "floatingips", "floatingip", object{"floating_network_id": h.made.ExternalID, "port_id": h.nodes[0].PortID})
	h.in.TalosEndpoints = []netip.Addr{netip.MustParseAddr(h.field(ip, "floating_ip_address").(string))}

	// This worker has a name unlike its Node's, a port that Nova made, a boot volume and a server group.
	group := h.send(h.project.Compute, "POST", "os-server-groups", "server_group", object{"name": "spread", "policy": "anti-affinity"})
	made := must.Get(servers.Create(t.Context(), h.project.Compute, servers.CreateOpts{
		Name: "worker #7", FlavorRef: must.Get(h.fleet().FindFlavor(t.Context(), "m1.small"))(t).ID, SecurityGroups: []string{h.made.GroupID},
		Networks: []servers.Network{{UUID: h.made.NetworkID}},
		BlockDevice: []servers.BlockDevice{{
			SourceType: servers.SourceImage, UUID: h.Inventory().Only("image")[0].ID, DestinationType: servers.DestinationVolume, VolumeSize: 30, DeleteOnTermination: true,
		}},
	}, servers.SchedulerHintOpts{Group: group}).Extract())(t)
	watch := &serverWatch{project: h.project, list: h.project.listAllServers}
	must.Succeed(t, watch.until(t.Context(), made.ID, "", bootTimeout, func(s *Server) (string, error) { return strings.TrimPrefix(s.Status, statusActive), nil }))
	port := must.Get(h.project.queryPorts(t.Context(), portQuery{"device_id": {made.ID}}))(t)[0]
	h.in.Machines = append(h.in.Machines, Machine{Name: "talos-abc-123", Addresses: []netip.Addr{netip.MustParseAddr(ipv4Of(port).IPAddress)}})

	survey := h.survey()
	if want := (Endpoint{Mode: "vip", Backend: BackendSharedIP, Adopted: true, talos: talosAtFloating, nodePorts: "tcp,udp"}); survey.Endpoint != want ||
		survey.Addresses.Private != vip || survey.Addresses.Public != public {
		t.Errorf("the endpoint is %+v at %+v", survey.Endpoint, survey.Addresses)
	}
	node := survey.Nodes[2]
	if got := fmt.Sprintln(node.ServerID, node.Shape.Flavor, node.Shape.Disk, node.Shape.VolumeType, node.Shape.AntiAffinity, node.Shape.SecurityGroups); got != made.ID+" m1.small 30  hard [old]\n" {
		t.Errorf("the worker is described as %s", got)
	}
	h.do(h.adopt)
	h.wantNoChanges("after the adoption")

	must.Succeed(t, h.replace(t.Context(), h.nodes[0]))
	observed := h.observe()
	successor := observed.Servers[0]
	if talos, _ := observed.TalosAccess(); successor.FloatingIP() == "" || talos[0] != successor.FloatingIP() || h.exists(ip) ||
		!covers(observed.portOf(&successor).AllowedAddressPairs[0], vip.String()) {
		t.Errorf("Talos is reached at %v, with:\n%s", talos, h.Inventory())
	}
	h.wantNoChanges("after the replacement")

	// A successor is kept apart from the old nodes by their own server group.
	h.desired.Pools[1].AntiAffinity = "hard"
	must.Succeed(t, h.replace(t.Context(), h.nodes[1]))
	if members := h.observe().adoptedGroups[0].Members; len(members) != 2 {
		t.Errorf("the adopted server group has the members %v", members)
	}
	h.wantNoChanges("after the worker's replacement")
	h.do(h.deleteAll)
	h.wantAsBefore(h.bare, "after down with --delete-adopted")
}

func TestAnEndpointThatNoRunCanMove(t *testing.T) {
	t.Parallel()
	h := newByHand(t, "no-octavia", 2)
	own := h.neutron("POST", "floatingips", "floatingip", object{"floating_network_id": h.made.ExternalID, "port_id": h.nodes[1].PortID})
	found := h.holdings()
	for address, want := range map[string]string{
		h.nodes[0].Address.String():                  "node [old-cp0]",
		h.field(own, "floating_ip_address").(string): "node [old-cp1]",
		"192.0.2.1": "external [old-cp0 old-cp1]",
	} {
		h.in.Endpoint = []netip.Addr{netip.MustParseAddr(address)}
		h.in.TalosEndpoints = h.in.Endpoint
		wantText(t, h.survey().Notes, "cannot be replaced")
		h.do(h.adopt)
		h.wantNoChanges("with the endpoint at " + address)
		holders := xslices.Filter(h.observe().Servers, func(s Server) bool { return s.HoldsEndpoint() != nil })
		if got := fmt.Sprint(h.desired.Endpoint.Backend, " ", xslices.Map(holders, func(s Server) string { return s.NodeName() })); got != want {
			t.Errorf("the endpoint %s is %s, want %s", address, got, want)
		}
		h.desired.Membership.Restoring = true
		_, err := Plan(&graph.Graph{}, h.observe(), h.desired)
		wantText(t, err, "would not lead to them")
		h.do(h.undo)
		h.wantAsBefore(found, "after the release")
	}
}

func TestNodesWithoutPortSecurity(t *testing.T) {
	t.Parallel()
	h := newByHand(t, "", 1)
	for i, node := range h.nodes {
		h.neutron("PUT", "ports/"+node.PortID, "port", object{"security_groups": []string{}, "port_security_enabled": false})
		if _, err := TakeSurvey(t.Context(), h.project.Session, h.in); i == 0 {
			wantText(t, err, "the ports of old-cp0 have no security group and the others do")
		}
	}
	wantText(t, h.survey().Network.Rules, "any  [0.0.0.0/0]")
	h.do(h.adopt)
	h.wantNoChanges("after the adoption")
}

func TestWhatCannotBeAdoptedIsRefusedBeforeAnyWrite(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	for want, spoil := range map[string]func(*byHand){
		"can be shown to be the node old-w": func(h *byHand) { h.in.Machines[1].Addresses = []netip.Addr{netip.MustParseAddr("10.9.9.9")} },
		// Another project's cluster has the same private addresses.
		"can be shown to be the node far-cp": func(h *byHand) { h.in.Machines[0].Name, h.in.Machines[1].Name = "far-cp", "far-w" },
		"are both the server": func(h *byHand) {
			h.in.Machines = append(h.in.Machines, Machine{Name: "stale", Addresses: h.in.Machines[1].Addresses})
		},
		"is ERROR, so Nova takes no metadata":     func(h *byHand) { must.Succeed(h.T, h.SetServerStatus("old-w", "ERROR", "lost")) },
		"is in ERROR, so it takes no new members": func(h *byHand) { must.Succeed(h.T, h.SetLoadBalancerStatus("old", "ERROR")) },
		"has no IPv4 address":                     func(h *byHand) { h.in.Endpoint = nil },
		"none of the cluster's machines":          func(h *byHand) { h.in.Machines = h.in.Machines[1:] },
		"does not pass port 6443":                 func(h *byHand) { h.in.Machines[0].ControlPlane, h.in.Machines[1].ControlPlane = false, true },
		"no IPv4 subnet in common": func(h *byHand) {
			here := h.made
			h.made = handmade.Existing(h.client, h.neutron("POST", "networks", "network", object{"name": "far"}), here.GroupID)
			h.neutron("POST", "subnets", "subnet", object{"network_id": h.made.NetworkID, "cidr": "10.6.0.0/24", "ip_version": 4})
			h.addNode(handmade.Server{Name: "far"})
		},
		"belong to the cluster demo (0123456789ab)": func(h *byHand) {
			h.do(h.adopt)
			h.project.Owner.Name = "second"
		},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			h := newByHand(t, "", 1)
			spoil(h)
			before := h.holdings()
			survey, err := TakeSurvey(t.Context(), h.project.Session, h.in)
			if err == nil {
				err = PlanAdoption(&graph.Graph{}, h.observe(), survey, h.describe(survey))
			}
			wantText(t, err, want)
			h.wantAsBefore(before, "after the refusal")
		})
	}
}

func TestAReleaseLeavesBuiltNodesRunningAndUnmarked(t *testing.T) {
	t.Parallel()
	h := newByHand(t, "", 1)
	h.do(h.adopt)
	must.Succeed(t, h.replace(t.Context(), h.nodes[0]))
	before, members := h.holdings(), h.members()
	kept := must.Get(PlanRelease(&graph.Graph{}, h.observe()))(t)
	wantText(t, xslices.Map(kept, func(k api.Kept) string { return k.Kind + " " + k.Name }), "server demo-cp-new1", "security group demo-nodes")
	h.do(h.undo)
	h.wantHandedOver(before, "after the release")

	// It can be adopted again, with its new node.
	port := must.Get(h.project.queryPorts(t.Context(), portQuery{"name": {"demo-cp-new1"}}))(t)[0]
	h.in.Machines[0] = Machine{Name: port.Name, ControlPlane: true, Addresses: []netip.Addr{netip.MustParseAddr(ipv4Of(port).IPAddress)}}
	h.do(h.adopt)
	h.wantNoChanges("after the second adoption")
	if !slices.Equal(h.members(), members) {
		t.Errorf("the members were %v, and are %v", members, h.members())
	}
}

// wantHandedOver demands that nothing was deleted or left a group, and that only a server group has the mark.
func (h *byHand) wantHandedOver(before simulator.Inventory, when string) {
	h.Helper()
	for _, item := range before {
		for _, port := range before.Only("port") {
			if item.Kind == "security_group" && strings.Contains(port.Detail, item.ID) && !strings.Contains(fmt.Sprint(h.field(port.ID, "security_groups")), item.ID) {
				h.Errorf("%s, the port %s has left the group %s", when, port.Name, item.Name)
			}
		}
		if !h.exists(item.ID) {
			h.Errorf("%s, the %s %s is gone", when, item.Kind, item.Name)
		}
	}
	for _, item := range h.Inventory().Only("server", "port", "floatingip", "security_group") {
		if strings.Contains(item.Detail, h.project.Owner.ClusterID) {
			h.Errorf("%s, the %s %s has the mark: %s", when, item.Kind, item.Name, item.Detail)
		}
	}
}
