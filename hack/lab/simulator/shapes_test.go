package simulator_test

import (
	"crypto/tls"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/flavors"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/rules"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/test/must"
)

const wholeLB = `POST lbaas/loadbalancers {loadbalancer: {name: lb, vip_subnet_id: %s, listeners: [
	{protocol: TCP, protocol_port: 1, default_pool: {name: p, protocol: TCP, lb_algorithm: %s}}]}}`

func (u user) newLoadBalancer(algorithm string) {
	u.expect(201, "", u.octavia, wholeLB, u.newSubnet(), algorithm)
	u.await(`"ACTIVE"`, u.octavia, "lbaas/loadbalancers")
}

func (u user) count(kind string, want int) {
	u.t.Helper()
	if got := u.Inventory().Only(kind); len(got) != want {
		u.t.Errorf("want %d of kind %s, got:\n%s", want, kind, got)
	}
}

func TestShapes(t *testing.T) {
	checks := map[string]func(u user){
		"amphora": func(u user) {
			u.newLoadBalancer("ROUND_ROBIN")
			u.count("port", 2)
			u.expect(501, "SOURCE_IP_PORT", u.octavia, "PUT lbaas/pools/%s {pool: {lb_algorithm: SOURCE_IP_PORT}}", u.id("pool"))
		},
		"ovn": func(u user) {
			u.newLoadBalancer("SOURCE_IP_PORT")
			u.count("port", 1)
			u.expect(500, "already allocated", u.octavia, "POST lbaas/loadbalancers {loadbalancer: {vip_port_id: %s}}", u.id("port"))
			u.expect(400, "not enabled", u.octavia, "POST lbaas/loadbalancers {loadbalancer: {provider: amphora, vip_subnet_id: %s}}", u.id("subnet"))
			u.expect(501, "ROUND_ROBIN", u.octavia, wholeLB, u.id("subnet"), "ROUND_ROBIN")
			u.expect(501, "allowed_cidrs", u.octavia, "PUT lbaas/listeners/%s {listener: {allowed_cidrs: [127.0.0.0/8]}}", u.id("listener"))
			u.expect(501, "HTTP", u.octavia, "POST lbaas/healthmonitors {healthmonitor: {pool_id: %s, type: HTTP, delay: 1, timeout: 1, max_retries: 1}}", u.id("pool"))
		},
		"no-octavia": func(u user) {
			if u.octavia != nil || u.cinder == nil {
				u.t.Error("want Cinder and no Octavia")
			}
		},
		"no-cinder": func(u user) {
			if u.octavia == nil || u.cinder != nil {
				u.t.Error("want Octavia and no Cinder")
			}
		},
		"provider-network": func(u user) {
			for _, path := range []string{"routers", "floatingips", "extensions/router"} {
				u.expect(404, "", u.neutron, "GET %s", path)
			}
			subnet := u.expect(200, `"cidr":"127.`, u.neutron, "GET subnets?name=provider")
			u.expect(201, `"ip_address":"127.`, u.neutron, "POST ports {port: {network_id: %s}}", field(subnet, "network_id"))
			u.expect(403, "", u.neutron, "PUT ports/%s {port: {allowed_address_pairs: [{ip_address: 127.0.0.9}]}}", u.id("port"))
			u.expect(201, "", u.octavia, wholeLB, field(subnet, "id"), "ROUND_ROBIN")
		},
		"existing-network": func(u user) {
			u.count("subnet", 2)
			public := field(u.expect(200, "", u.neutron, "GET networks?name=public"), "id")
			subnet := field(u.expect(200, "", u.neutron, "GET subnets?name=team-b"), "id")
			port := field(u.expect(201, "", u.neutron, "POST ports {port: {network_id: %s, fixed_ips: [{subnet_id: %s}]}}", u.id("network"), subnet), "id")
			u.expect(201, "", u.neutron, "POST floatingips {floatingip: {floating_network_id: %s, port_id: %s}}", public, port)
		},
		"several-externals": func(u user) { u.expect(200, `"public2"`, u.neutron, "GET networks?router:external=true") },
		"zero-disk":         func(u user) { u.newServer(403, "a") },
		"zones-differ": func(u user) {
			u.expect(400, "is invalid", u.cinder, "POST volumes {volume: {size: 1, availability_zone: nova}}")
		},
		"zones-match": func(u user) {
			u.expect(202, `"availability_zone":"az2"`, u.cinder, "POST volumes {volume: {size: 1, availability_zone: az2}}")
		},
		"mtu-1450": func(u user) { u.expect(201, `"mtu":1450`, u.neutron, "POST networks {network: {}}") },
		"old-microversions": func(u user) {
			u.newLoadBalancer("ROUND_ROBIN")
			u.expect(400, "", u.octavia, "GET lbaas/loadbalancers?tags=a")
			u.expect(400, "tags", u.octavia, "PUT lbaas/listeners/%s {listener: {tags: [a]}}", u.id("listener"))
			u.expect(400, "allowed_cidrs", u.octavia, "PUT lbaas/listeners/%s {listener: {allowed_cidrs: []}}", u.id("listener"))
			u.nova.Microversion = "2.61"
			u.expect(406, "2.60", u.nova, "GET servers")
		},
		"small-pages": func(u user) {
			for range 3 {
				u.expect(201, "", u.glance, "POST images {name: i}")
			}
			u.ResetCalls()
			ctx := u.t.Context()
			f := must.Value(flavors.ExtractFlavors(must.Value(flavors.ListDetail(u.nova, nil).AllPages(ctx))))
			r := must.Value(rules.ExtractRules(must.Value(rules.List(u.neutron, rules.ListOpts{}).AllPages(ctx))))
			i := must.Value(images.ExtractImages(must.Value(images.List(u.glance, nil).AllPages(ctx))))
			if len(f) != 6 || len(r) != 4 || len(i) != 3 || len(u.Calls()) != 4+3+2 {
				u.t.Errorf("%d flavors, %d rules and %d images in the calls %v", len(f), len(r), len(i), u.Calls())
			}
		},
		"odd-catalog": func(u user) {
			u.expect(200, "__DEFAULT__", u.cinder, "GET types")
			u.expect(200, "amphora", u.octavia, "GET lbaas/providers")
			_, err := http.DefaultClient.Do(must.Value(http.NewRequestWithContext(u.t.Context(), "GET", u.nova.Endpoint, nil)))
			if unverified := new(tls.CertificateVerificationError); !errors.As(err, &unverified) || !strings.HasSuffix(u.nova.Endpoint, "/compute/v2.1/") {
				u.t.Errorf("%s without the CA: %v", u.nova.Endpoint, err)
			}
		},
		"pending-children": func(u user) {
			u.newLoadBalancer("ROUND_ROBIN")
			u.expect(200, "PENDING_CREATE", u.octavia, "GET lbaas/pools")
			u.expect(409, "immutable", u.octavia, "PUT lbaas/pools/%s/members {members: []}", u.id("pool"))
			u.expect(204, "", u.octavia, "DELETE lbaas/loadbalancers/%s?cascade=true", u.id("loadbalancer"))
		},
	}
	for _, shape := range simulator.Shapes() {
		t.Run(shape.Name, func(t *testing.T) { checks[shape.Name](start(t, shape.Name)) })
	}
	t.Run("combined", func(t *testing.T) {
		u := start(t, "ovn,mtu-1450,odd-catalog")
		checks["ovn"](u)
		checks["mtu-1450"](u)
	})
}

func TestBadShapesAreRefused(t *testing.T) {
	for shape, want := range map[string]string{"ovm": "the shapes are amphora, ovn", "ovn,no-octavia": "cannot be combined"} {
		if _, err := simulator.Start(simulator.Options{Shape: shape}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", shape, err, want)
		}
	}
}
