//go:build linux

package clouds

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// shape is what a user writes for a kind of cloud, and what must then be true
// of the cloud and, if it runs, of Kubernetes.
type shape struct {
	file           fields
	cloud, running func(*site)
}

func (s *site) endpointIs(mode spec.Mode, provider, reason string) {
	s.Helper()
	if got := s.result.Endpoint; got.Mode != mode || got.Provider != provider || !strings.Contains(got.Reason, reason) {
		s.Errorf("the endpoint is %+v, want %s, %q and %q", got, mode, provider, reason)
	}
}

func shapes() map[string]shape {
	return map[string]shape{
		"amphora": {nil, func(s *site) {
			s.endpointIs(spec.ModeLoadBalancer, "amphora", "has Octavia")
			s.has(1, s.user.LoadBalancer, "lbaas/loadbalancers", pair("vip_port_id", s.id("ports", "demo-api")))
			s.has(2, s.user.LoadBalancer, "lbaas/listeners", `"timeout_client_data":3600000`, `"timeout_member_data":3600000`)
		}, func(s *site) {
			s.says(s.cloudConf(), `lb-provider = "amphora"`, `create-monitor = "true"`, `manage-security-groups = "false"`)
		}},
		"ovn": {nil, func(s *site) {
			s.endpointIs(spec.ModeLoadBalancer, "ovn", "has Octavia")
			s.has(2, s.user.LoadBalancer, "lbaas/pools", "SOURCE_IP_PORT")
			port := s.has(1, s.user.Network, "ports", `"name":"ovn-lb-vip-`).text("id")
			ip := s.has(1, s.user.Network, "floatingips", pair("port_id", port)).text("id")
			// OVN wires up an address only when it is attached by an update.
			if len(s.calls("PUT", ip, port)) != 1 || len(s.calls("POST", "/floatingips", port)) != 0 {
				s.Error("the floating IP was not attached to OVN's port by an update")
			}
		}, func(s *site) {
			s.says(s.cloudConf(), `lb-provider = "ovn"`, `lb-method = "SOURCE_IP_PORT"`, `manage-security-groups = "true"`)
		}},
		"no-octavia": {nil, func(s *site) {
			s.endpointIs(spec.ModeVIP, "", "no Octavia")
			s.holdsSharedAddress()
		}, func(s *site) { s.says(s.cloudConf(), `enabled = "false"`) }},
		"provider-network": {fields{"network.existing": "provider"}, func(s *site) {
			s.endpointIs(spec.ModeDirect, "amphora", "no routers or floating IPs")
			s.has(1, s.user.Network, "networks")
			s.has(1, s.user.LoadBalancer, "lbaas/loadbalancers", pair("vip_address", s.address()))
			s.says(strings.Join(s.plan().Warnings, "\n"), "Services get no load balancers")
		}, func(s *site) { s.says(s.cloudConf(), `enabled = "false"`) }},
		"existing-network": {fields{"network.existing": "team", "network.subnet": "team-b"}, func(s *site) {
			s.has(len(s.result.Nodes), s.user.Network, "ports", `"compute:`, s.id("subnets", "team-b"))
			for _, kind := range []string{"/networks", "/subnets", "/routers"} {
				if slices.ContainsFunc(s.calls(kind), isWrite) {
					s.Errorf("wrote to %s", kind)
				}
			}
		}, func(s *site) { s.says(s.cloudConf(), fmt.Sprintf("subnet-id = %q", s.id("subnets", "team-b"))) }},
		"several-externals": {fields{"network.external": "public2"}, func(s *site) {
			s.has(1, s.user.Network, "routers", s.id("networks", "public2"))
			s.has(1, s.user.Network, "floatingips", s.id("networks", "public2"), s.address())
		}, func(s *site) {
			s.says(s.cloudConf(), fmt.Sprintf("floating-network-id = %q", s.id("networks", "public2")))
		}},
		"zero-disk": {nil, func(s *site) {
			s.has(len(s.result.Nodes), s.user.Volume, "volumes/detail", `"size":20`, "in-use")
		}, nil},
		"no-cinder": {nil, func(s *site) {
			s.has(len(s.result.Nodes), s.user.Compute, "servers/detail", `"image":{`, `volumes_attached":[]`)
		}, nil},
		"zones-differ": {fields{"controlPlane.zones": "[az2]", "controlPlane.disk": "20"}, func(s *site) {
			server := s.has(1, s.user.Compute, "servers/detail", "demo-cp-", `availability_zone":"az2"`).text("id")
			s.has(1, s.user.Volume, "volumes/detail", server, `"availability_zone":"storage`)
		}, func(s *site) {
			s.says(s.kubectl("get", "nodes", "-l", "topology.kubernetes.io/zone=az2"), s.result.Nodes[0].Name)
		}},
		"zones-match": {fields{"controlPlane.zones": "[az2]"}, func(s *site) {
			s.says(strings.Join(s.plan().Warnings, "\n"), "no:csi.zone")
		}, func(s *site) {
			s.says(s.kubectl("-n", "kube-system", "get", "daemonset", "cinder-csi-controller", "-o", "json"), "--with-topology=true")
		}},
		"mtu-1450": {nil, func(s *site) {
			if mtu := s.plan().MTU; mtu != 1450 {
				s.Errorf("the plan shows an MTU of %d", mtu)
			}
			s.says(s.config(s.result.Nodes[0]), "no:mtu:")
		}, nil},
		"old-microversions": {nil, func(s *site) {
			if len(s.calls("POST", "os-server-groups", `"policies":["soft-anti-affinity"]`)) == 0 {
				s.Error("no server group was made in the old form")
			}
		}, nil},
		"small-pages": {nil, func(s *site) {
			s.plan()
			if len(s.calls("GET", "/flavors", "marker=")) == 0 || len(s.calls("GET", "/security-groups", "marker=")) == 0 {
				s.Error("no second page was read")
			}
		}, nil},
		"odd-catalog": {fields{"controlPlane.disk": "20"}, func(s *site) {
			if !slices.ContainsFunc(s.calls("os-quota-sets"), func(c simulator.Call) bool { return c.Service == simulator.Cinder && c.Status == 200 }) {
				s.Error("Cinder was not found as block-storage")
			}
		}, func(s *site) { s.says(s.cloudConf(), `ca-file = "/etc/config/ca.crt"`, `auth-url = "https://`) }},
		"pending-children": {nil, func(s *site) {
			s.has(2, s.user.LoadBalancer, "lbaas/listeners", pair("provisioning_status", "ACTIVE"))
			s.has(2, s.user.LoadBalancer, "lbaas/pools", pair("provisioning_status", "ACTIVE"))
		}, func(s *site) {
			s.says(s.cloudConf(), `provider-requires-serial-api-calls = "true"`)
			if len(s.calls("POST", "/loadbalancers?", "kube_service_", `"listeners"`)) > 0 || len(s.calls("POST", "/pools?", "kube_service_")) == 0 {
				s.Error("the CCM did not build its load balancer piece by piece")
			}
		}},
	}
}

func (s *site) holdsSharedAddress() {
	s.Helper()
	port := s.has(1, s.user.Network, "ports", pair("name", "demo-api"))
	shared := port["fixed_ips"].([]any)[0].(map[string]any)["ip_address"].(string)
	s.has(1, s.user.Network, "floatingips", s.address(), pair("port_id", port.text("id")))
	s.has(1, s.user.Network, "floatingips", pair("fixed_ip_address", s.result.Nodes[0].Address))
	s.has(1, s.user.Network, "ports", "demo-cp-", `"allowed_address_pairs":[{`+pair("ip_address", shared))
	s.says(s.config(s.result.Nodes[0]), "kind: Layer2VIPConfig", "name: "+shared)
}

// liveOn takes a cluster through its life on just the quota that its plan asks for.
func (s *site) liveOn(names string, also ...func(*site)) {
	var all []shape
	for name := range strings.SplitSeq(names, ",") {
		known, ok := shapes()[name]
		if !ok {
			s.Fatalf("the shape %s has no row in shapes()", name)
		}
		s.set(known.file)
		all = append(all, known)
	}
	needs := s.leaveFree(0)
	s.live(func() {
		s.limit(needs, func(cluster.Quota) int { return plenty })
		s.checkNodes()
		for _, shape := range all {
			shape.cloud(s)
			if shape.running != nil && s.until == cluster.Verified {
				shape.running(s)
			}
		}
		for _, check := range also {
			check(s)
		}
	})
}

// checkNodes holds on every cloud.
func (s *site) checkNodes() {
	s.Helper()
	plane := s.result.Nodes[0]
	s.says(s.config(plane), "hostname: "+plane.Name, "- "+s.address())
	for _, node := range s.result.Nodes {
		s.has(1, s.user.Compute, "servers/detail", pair("name", node.Name), pair("config_drive", "True"))
	}
	if s.until != cluster.Verified {
		return
	}
	for _, node := range s.result.Nodes {
		s.says(s.kubectl("get", "node", node.Name, "-o", "jsonpath={.spec}"), "openstack:///"+node.ServerID, "no:uninitialized")
	}
	s.says(s.kubectl("-n", "kube-system", "get", "daemonsets", "-o", "json"), `"dnsPolicy": "Default"`, "demo-"+s.result.ID)
	want := api.CheckPassed
	if s.user.LoadBalancer == nil || s.file["network.existing"] == "provider" {
		want = api.CheckNotApplicable
	}
	volume := api.CheckPassed
	if s.user.Volume == nil {
		volume = api.CheckNotApplicable
	}
	if proofs := s.result.Proofs; len(proofs) != 3 || proofs[0].Outcome != api.CheckPassed || proofs[1].Outcome != want || proofs[2].Outcome != volume {
		s.Errorf("want the nodes proved, the load balancer %s and the volume %s, got %s", want, volume, must.Get(json.Marshal(proofs))(s.T))
	}
}

func TestEachShapeWithoutKubernetes(t *testing.T) {
	t.Parallel()
	for _, shape := range simulator.Shapes() {
		t.Run(shape.Name, func(t *testing.T) {
			t.Parallel()
			s := cheapSite(t, shape.Name)
			s.set(oneWorker())
			s.liveOn(shape.Name)
		})
	}
}

// liveOnASharedNetwork has a provider network in a Neutron that does know of routers. With
// no worker, the test load balancer has only the control plane for a member.
func liveOnASharedNetwork(s *site, shapes string) {
	// The upper half of the simulator's own loopback range is free.
	octets := strings.Split(s.has(1, s.admin.Network, "subnets").text("cidr"), ".")
	network := s.send(s.admin.Network, "POST networks {network: {name: campus, shared: true}}").text("id")
	s.send(s.admin.Network, "POST subnets {subnet: {network_id: %s, ip_version: 4, cidr: 127.%s.128.0/24, enable_dhcp: false}}", network, octets[1])
	s.loopback = true
	s.set(fields{"network.existing": "campus"})
	s.liveOn(shapes, func(s *site) {
		s.endpointIs(spec.ModeDirect, "amphora", "sees no router")
		s.says(s.cloudConf(), `internal-lb = "true"`, "no:floating-network-id")
	})
}

func TestShapesCombined(t *testing.T) {
	tier.E2E(t)
	combined := map[string]func(s *site, names string){
		"ovn,several-externals,zero-disk,zones-differ,odd-catalog": func(s *site, names string) {
			s.set(oneWorker().with(allowLists("127.0.0.1", false)).with(fields{"cloud": "lab-password"}))
			s.liveOn(names, enforcesAllowLists("127.0.0.1"), func(s *site) { s.tryEdits(withCinder) })
		},
		"no-octavia,no-cinder,mtu-1450": func(s *site, names string) {
			s.set(allowLists("127.0.0.1", false))
			s.liveOn(names, enforcesAllowLists("127.0.0.1"), func(s *site) { s.tryEdits(withKubernetes) })
		},
		"provider-network,zones-match":              func(s *site, names string) { s.liveOn(names) },
		"old-microversions,small-pages":             liveOnASharedNetwork,
		"amphora,pending-children,existing-network": liveInAnAirGapBehindABastion,
	}
	var covered []string
	for names, live := range combined {
		covered = append(covered, strings.Split(names, ",")...)
		t.Run(names, func(t *testing.T) { live(newSite(t, lab.Options{Shape: names}), names) })
	}
	for _, shape := range simulator.Shapes() {
		if !slices.Contains(covered, shape.Name) {
			t.Errorf("no combination has the shape %s", shape.Name)
		}
	}
}

func TestEachShapeAlone(t *testing.T) {
	tier.HeavyPart(t, tier.HeavyCases(t)) // A cluster for each shape takes minutes.
	for _, shape := range simulator.Shapes() {
		t.Run(shape.Name, func(t *testing.T) {
			tier.Share(t)
			newSite(t, lab.Options{Shape: shape.Name}).liveOn(shape.Name)
		})
	}
}

// These never go past Active, as their nodes have private addresses.
func TestDirectMode(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	t.Run("on a network of its own, the control planes share an address", func(t *testing.T) {
		s := cheapSite(t, "no-octavia")
		s.set(fields{"endpoint.mode": "direct", "controlPlane.count": "3"})
		s.live(func() {
			s.has(0, s.user.Network, "floatingips")
			s.has(1, s.user.Network, "routers", s.id("networks", "public"))
			s.has(3, s.user.Network, "ports", `"allowed_address_pairs":[{`+pair("ip_address", s.address()))
		})
	})
	t.Run("on a provider network without Octavia, the first control plane is the endpoint", func(t *testing.T) {
		s := cheapSite(t, "no-octavia,provider-network")
		s.set(fields{"network.existing": "provider", "controlPlane.count": "3"})
		s.says(strings.Join(s.plan().Warnings, "\n"), "the endpoint is the first control plane")
		s.live(func() {
			s.says(s.config(s.result.Nodes[2]), "endpoint: https://"+s.result.Nodes[0].Address+":6443", "no:Layer2VIPConfig")
		})
	})
}

func TestUnusualExistingNetworks(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	s := cheapSite(t, "no-octavia")
	network := func(name, more string) (subnet string) {
		id := s.send(s.user.Network, "POST networks {network: {name: %s, %s}}", name, more).text("id")
		return s.send(s.user.Network, "POST subnets {subnet: {network_id: %s, ip_version: 4, cidr: 192.168.0.0/24}}", id).text("id")
	}
	s.run("behind the operator's router", func(s *site) {
		s.set(fields{"network.existing": "routed", "network.external": "public"})
		subnet := network("routed", "")
		s.refused("network.external: no router connects the network routed")
		router := s.send(s.admin.Network, "POST routers {router: {external_gateway_info: {network_id: %s}}}", s.id("networks", "public")).text("id")
		s.send(s.admin.Network, "PUT routers/%s/add_router_interface {subnet_id: %s}", router, subnet)
		if endpoint := s.plan().Endpoint; endpoint.Mode != spec.ModeVIP {
			s.Errorf("the endpoint is %+v", endpoint)
		}
		s.set(fields{"network.external": ""})
		s.says(s.plan().Endpoint.Reason, "set network.external")
	})
	s.run("without port security", func(s *site) {
		network("open", "port_security_enabled: false")
		s.set(fields{"network.existing": "open", "endpoint.allow": "[192.0.2.0/24]", "controlPlane.securityGroups": "[default]"})
		s.refused("endpoint.allow: the network open has port security off", "controlPlane.securityGroups: ")
		s.set(fields{"endpoint.allow": "", "controlPlane.securityGroups": ""})
		s.live(func() {
			s.has(1, s.user.Network, "ports", "demo-cp-", `"security_groups":[]`, `"allowed_address_pairs":[]`)
		})
	})
}
