//go:build linux

package clouds

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func (s *site) warnings() string {
	s.Helper()
	return strings.Join(s.plan().Warnings, "\n")
}

func (s *site) plansEndpoint(mode spec.Mode, provider string) {
	s.Helper()
	if got := s.plan().Endpoint; got.Mode != mode || got.Provider != provider {
		s.Errorf("the endpoint is %+v, want %s and %q", got, mode, provider)
	}
}

func (s *site) upFails(texts ...string) {
	s.Helper()
	_, err := s.tryUp(s.until)
	if err == nil {
		s.Fatalf("up succeeded, and should have said %q", texts)
	}
	s.says(err.Error(), texts...)
}

func TestOVNIsNotChosenWithoutARouter(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	s := cheapSite(t, "ovn,provider-network")
	s.set(fields{"network.existing": "provider", "endpoint.provider": "ovn"})
	s.refused("endpoint.provider: the nodes' subnet has no router")
	s.set(fields{"endpoint.provider": ""})
	s.says(s.warnings(), "Services get no load balancers", "OVN's load balancers carry no traffic")
	s.live(func() {
		s.has(0, s.user.LoadBalancer, "lbaas/loadbalancers")
		s.says(s.config(s.result.Nodes[0]), "endpoint: https://"+s.result.Nodes[0].Address+":6443")
	})

	s = cheapSite(t, "ovn,existing-network")
	s.set(fields{"network.existing": "team", "network.subnet": "team-a", "endpoint.mode": "direct"})
	s.plansEndpoint(spec.ModeDirect, "ovn")
	network := s.send(s.admin.Network, "POST networks {network: {name: campus, shared: true}}").text("id")
	s.send(s.admin.Network, "POST subnets {subnet: {network_id: %s, ip_version: 4, cidr: 192.168.0.0/24}}", network)
	s.set(fields{"network.existing": "campus", "network.subnet": ""})
	s.plansEndpoint(spec.ModeDirect, "")
	s.set(fields{"endpoint.provider": "ovn"}) // It may have a router that this login cannot see.
	s.plansEndpoint(spec.ModeDirect, "ovn")
}

func TestTheFileMayAskForNoLoadBalancer(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	s := cheapSite(t, "")
	s.set(fields{"endpoint.provider": "none"})
	s.plansEndpoint(spec.ModeVIP, "")
	s.set(fields{"endpoint.mode": "loadBalancer"})
	s.refused("endpoint.provider: cannot be used with mode loadBalancer")
	s.set(fields{"endpoint.mode": "direct"})
	s.live(func() {
		s.has(0, s.user.LoadBalancer, "lbaas/loadbalancers")
		s.has(1, s.user.Network, "ports", `"allowed_address_pairs":[{`+pair("ip_address", s.address()))
	})
}

func TestAPartInErrorIsMadeAnew(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	s := cheapSite(t, "")
	s.set(fields{"controlPlane.count": "3"})
	s.Simulator.FailParts("member", 1)
	s.up()
	pathOf := func(kind string) string {
		if kind != "member" {
			return "lbaas/" + kind + "s"
		}
		return "lbaas/pools/" + s.has(1, s.user.LoadBalancer, "lbaas/pools", "demo-talos").text("id") + "/members"
	}
	parts := func(kind string) (found []resource) {
		path := pathOf(kind)
		reply := map[string]any{}
		_ = must.Get(s.user.LoadBalancer.Get(s.RunContext(), s.user.LoadBalancer.ServiceURL(path), &reply, nil))(t).Body.Close()
		for _, item := range reply[kind+"s"].([]any) {
			found = append(found, item.(map[string]any))
		}
		return found
	}
	s.settled()

	for kind, want := range map[string]struct {
		name  string
		count int
	}{"listener": {"listener", 2}, "pool": {"pool", 2}, "member": {"member", 3}, "healthmonitor": {"monitor", 2}} {
		failed := parts(kind)[0].text("id")
		if err := s.Simulator.SetPartStatus(kind, failed, "ERROR"); err != nil {
			t.Fatal(err)
		}
		if changes := s.plan().Changes; len(changes) != 1 || !strings.HasPrefix(changes[0].Detail, "remakes the "+want.name) {
			t.Errorf("with a %s in ERROR the plan is %+v", kind, changes)
		}
		s.up()
		now := parts(kind)
		for _, part := range now {
			if part.text("id") == failed || part.text("provisioning_status") != "ACTIVE" || len(now) != want.count {
				t.Errorf("after a %s in ERROR there are %v", kind, now)
			}
		}
		s.settled()
	}

	s.Simulator.FailParts("listener", plenty)
	s.set(fields{"endpoint.allowTalos": "[192.0.2.0/24]"})
	s.upFails("Octavia keeps putting the listener of port 50000 in ERROR", "Give the operator")
	s.Simulator.FailParts("", 0)
	s.up()
	s.has(1, s.user.LoadBalancer, "lbaas/listeners", "192.0.2.0/24", pair("provisioning_status", "ACTIVE"))
	s.settled()
}

func TestOVNMayBuildItsPartsLate(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	s := cheapSite(t, "ovn")
	s.Simulator.DelayOVNParts(100 * time.Millisecond)
	s.up()
	s.settled()
	if built := len(s.calls("POST", "/loadbalancers?")); built != 1 {
		t.Errorf("the load balancer was built %d times", built)
	}
}

func TestTheEndpointsProviderFlavorAndZone(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	s := cheapSite(t, "amphora,ovn")
	sim := s.Simulator
	standby := sim.AddLoadBalancerFlavor("standby", true)
	sim.AddLoadBalancerFlavor("single", true)
	sim.AddLoadBalancerFlavor("retired", false)
	sim.AddLoadBalancerZone("east", true)
	s.set(fields{"endpoint.flavor": "retired", "endpoint.zone": "eest"})
	s.refused("endpoint.flavor: the load balancer flavor retired is disabled", `Did you mean "east"?`)
	s.set(fields{"endpoint.flavor": "standby", "endpoint.zone": "east", "endpoint.provider": "ovn"})
	s.refused("endpoint.flavor: OVN's", "endpoint.zone: OVN's")

	s.set(fields{"endpoint.provider": ""})
	sim.FailLoadBalancers(regexp.MustCompile("demo"))
	s.upFails("Octavia put it in ERROR", "endpoint.provider: ovn or none")
	sim.FailLoadBalancers(nil)
	s.up()
	s.has(1, s.user.LoadBalancer, "lbaas/loadbalancers", pair("flavor_id", standby), pair("availability_zone", "east"))
	s.settled()
	s.set(fields{"endpoint.flavor": "single"})
	s.refused("endpoint.flavor: the load balancer was built with another flavor")
}

func TestAnExternalNetworkNeedsIPv4(t *testing.T) {
	t.Parallel()
	s := cheapSite(t, "")
	v6 := s.send(s.admin.Network, "POST networks {network: {name: ext-v6, 'router:external': true, shared: true}}").text("id")
	s.send(s.admin.Network, "POST subnets {subnet: {network_id: %s, ip_version: 6, cidr: '2001:db8:1::/64', enable_dhcp: false}}", v6)
	s.says(s.Stdout(testenv.KubectlPlugin, "init", "--yes", "--os-cloud", "lab"), "no:ext-v6")
	s.says(s.Stdout("cat", "cluster.yaml"), "external: public")
	s.plansEndpoint(spec.ModeLoadBalancer, "amphora")
	s.set(fields{"network.external": "ext-v6"})
	s.refused("network.external: the network ext-v6 has only IPv6 subnets", "Choose from: public.")

	body := map[string]any{"floatingip": map[string]string{"floating_network_id": v6}}
	if _, err := s.user.Network.Post(s.RunContext(), s.user.Network.ServiceURL("floatingips"),
		body, nil, nil); err == nil || !strings.Contains(err.Error(), "any IPv4 subnet") {
		t.Errorf("a floating IP on that network gave %v", err)
	}
}

func TestANeutronWithoutTagsIsRefused(t *testing.T) {
	t.Parallel()
	s := cheapSite(t, "")
	s.Simulator.Intercept(func(_ *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		reply := proceed()
		reply.Body = []byte(strings.ReplaceAll(string(reply.Body), "standard-attr-tag", "another-extension"))
		return reply
	})
	s.refused("cannot tag security groups")
}

func TestALimitThatIsNotRegisteredIsNoLimit(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	s := cheapSite(t, "")
	s.Simulator.UnregisterLimits("cores", "ram", "server_groups", "server_group_members")
	for _, quota := range []string{"cores", "RAM (MiB)", "server groups", "server group members"} {
		s.says(s.warnings(), "unchecked: the quota of "+quota+", which Nova gives as 0")
	}
	s.up()
	s.limit([]cluster.Quota{{Resource: "servers"}}, func(cluster.Quota) int { return 0 })
	s.set(oneWorker().with(fields{"controlPlane.schedulable": "true"}))
	s.refused("the quota of servers is short by 1")
}

func TestPinnedCoresAreNotHeldAgainstTheQuotaOfCores(t *testing.T) {
	t.Parallel()
	s := cheapSite(t, "")
	flavor := s.has(1, s.user.Compute, "flavors/detail", `"m1.large"`).text("id")
	s.send(s.admin.Compute, "POST flavors/%s/os-extra_specs {extra_specs: {'hw:cpu_policy': dedicated}}", flavor)
	s.set(oneWorker().with(fields{"workers[0].flavor": "m1.large"}))
	s.limit([]cluster.Quota{{Resource: "cores"}}, func(cluster.Quota) int { return 2 })
	s.says(s.warnings(), "unchecked: the quota for the pinned cores of the flavor m1.large")
}

func TestAZoneThatHoldsEtcdsQuorumIsNamed(t *testing.T) {
	t.Parallel()
	s := cheapSite(t, "")
	for count, says := range map[string]string{"1": "no:stops etcd", "3": "the zone az1 holds 2 of the 3 control planes", "5": "the zone az1 holds 3 of the 5"} {
		s.set(fields{"controlPlane.count": count, "controlPlane.zones": "[az1, az2]"})
		s.says(s.warnings(), says, "no:the zone az2")
	}
}
