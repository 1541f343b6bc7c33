package contract

import (
	"slices"
	"strings"

	"github.com/google/uuid"
)

func (c client) settle(lb string) reply {
	c.t.Helper()
	return c.await("loadbalancer.provisioning_status", "ACTIVE", "GET octavia /loadbalancers/%s", lb)
}

func oneCallLoadBalancer(s scene) {
	made := s.call(201, `POST octavia /loadbalancers {loadbalancer: {name: whole, description: Mark, tags: [a, b/c], vip_subnet_id: %s, listeners: [
		{name: l, protocol: TCP, protocol_port: 6443, tags: [a], default_pool: {name: p, protocol: TCP, lb_algorithm: ROUND_ROBIN,
		members: [{address: 10.0.0.5, protocol_port: 6443}], healthmonitor: {type: TCP, delay: 5, timeout: 3, max_retries: 1}}}]}}`, s.subnet).
		is("loadbalancer.provisioning_status", "PENDING_CREATE", "loadbalancer.provider", "amphora", "loadbalancer.pools.0.healthmonitor", "null",
			"loadbalancer.pools.0.healthmonitor_id", absent, "loadbalancer.listeners.0.protocol_port", "6443", "loadbalancer.pools.0.members.0.address", "10.0.0.5")
	id, vip := made.at("loadbalancer.id"), made.at("loadbalancer.vip_port_id")
	listener, pool := made.at("loadbalancer.listeners.0.id"), made.at("loadbalancer.pools.0.id")
	s.call(409, "DELETE octavia /loadbalancers/%s?cascade=true", id).says("Invalid state PENDING_CREATE")
	ip := s.call(201, "POST neutron /floatingips {floatingip: {floating_network_id: %s, port_id: %s}}", s.public, vip).at("floatingip.id")
	s.settle(id).is("loadbalancer.listeners.0", `{"id":"`+listener+`"}`, "loadbalancer.operating_status", "OFFLINE")

	group := s.call(200, "GET neutron /ports/%s", vip).
		is("port.name", "octavia-lb-"+id, "port.device_owner", "Octavia", "port.device_id",
			"lb-"+id, "port.status", "DOWN", "port.description", "").at("port.security_groups.0")
	s.call(404, "GET neutron /security-groups/%s", group)
	amphora := s.admin.call(200, "GET octavia %sv2/octavia/amphorae?loadbalancer_id=%s", s.root("octavia"), id)
	s.call(200, "GET neutron /ports/%s", amphora.at("amphorae.0.vrrp_port_id")).is(
		"port.name", "octavia-lb-vrrp-"+amphora.at("amphorae.0.id"), "port.device_id", amphora.at("amphorae.0.compute_id"), "port.device_owner", "Octavia",
		"port.project_id", s.admin.project, "port.allowed_address_pairs.0.ip_address", made.at("loadbalancer.vip_address"))
	s.call(200, "GET octavia /listeners?loadbalancer_id=%s", id).is("listeners.#", "1", "listeners.0.default_pool_id", pool,
		"listeners.0.timeout_client_data", "50000", "listeners.0.timeout_member_connect", "5000", "listeners.0.allowed_cidrs", "null", "listeners.0.tags.0", "a")
	monitor := s.call(200, "GET octavia /pools?loadbalancer_id=%s", id).is("pools.#", "1", "pools.0.listeners.0.id", listener).at("pools.0.healthmonitor_id")
	s.call(200, "GET octavia /healthmonitors/%s", monitor).is("healthmonitor.max_retries_down", "3", "healthmonitor.pools.0.id", pool)
	for query, count := range map[string]string{
		"name=whol": "0", "description=mark": "1", "tags=a,b/c": "1", "tags=a,x": "0", "tags-any=a,x": "1", "vip_port_id=" + vip: "1",
	} {
		s.call(200, "GET octavia /loadbalancers?%s", query).is("loadbalancers.#", count)
	}
	if next := s.call(200, "GET octavia /loadbalancers?name=whole&limit=1").at("loadbalancers_links.0.href"); !strings.Contains(next, id) ||
		strings.Contains(next, "name=") {
		s.t.Errorf("the next page is %s, want a marker and no filter", next)
	}

	s.call(409, "POST octavia /listeners {listener: {loadbalancer_id: %s, protocol: TCP, protocol_port: 6443}}", id).says("Another Listener")
	s.call(409, "POST octavia /pools/%s/members {member: {address: 10.0.0.5, protocol_port: 6443}}", pool).says("Another member")
	s.call(409, "POST octavia /healthmonitors {healthmonitor: {pool_id: %s, type: TCP, delay: 5, timeout: 3, max_retries: 1}}",
		pool).says("already has a health monitor")
	s.call(400, `PUT octavia /listeners/%s {listener: {allowed_cidrs: ["::/0"]}}`, listener)
	s.call(200, "PUT octavia /listeners/%s {listener: {allowed_cidrs: [127.0.0.0/8], timeout_client_data: 3600000}}",
		listener).is("listener.provisioning_status", "PENDING_UPDATE")
	s.settle(id)
	s.call(200, "GET octavia /listeners/%s", listener).is("listener.allowed_cidrs.0", "127.0.0.0/8", "listener.timeout_client_data", "3600000")
	s.call(202, "PUT octavia /pools/%s/members {members: [{address: 10.0.0.6, protocol_port: 1}, {address: 10.0.0.7, protocol_port: 1}]}", pool)
	s.settle(id)
	members := s.call(200, "GET octavia /pools/%s/members", pool).all("members", "address")
	slices.Sort(members)
	if !slices.Equal(members, []string{"10.0.0.6", "10.0.0.7"}) {
		s.t.Errorf("the members are %v", members)
	}

	s.call(400, "DELETE octavia /loadbalancers/%s", id).says("children")
	s.call(204, "DELETE octavia /loadbalancers/%s?cascade=true", id)
	s.await("", "404", "GET octavia /loadbalancers/%s", id).is("faultcode", "Client")
	s.call(404, "DELETE octavia /loadbalancers/%s", id)
	s.call(200, "GET octavia /loadbalancers?marker=%s", id)
	s.call(404, "GET octavia /pools/%s", pool)
	s.call(404, "GET neutron /ports/%s", vip)
	s.call(404, "GET neutron /ports/%s", amphora.at("amphorae.0.vrrp_port_id"))
	s.call(200, "GET neutron /floatingips/%s", ip).is("floatingip.port_id", "null")
}

func stepwiseLoadBalancer(s scene) {
	port := s.newPort()
	network, subnet := s.newSubnet("10.6.0.0/24")
	id := s.call(201, "POST octavia /loadbalancers {loadbalancer: {vip_port_id: %s}}", port).is("loadbalancer.vip_subnet_id", s.subnet).at("loadbalancer.id")
	const listen = "POST octavia /listeners {listener: {loadbalancer_id: %s, protocol: TCP, protocol_port: 80}}"
	s.call(409, listen, id).says("is immutable and cannot be updated")
	s.settle(id)
	listener := s.call(201, listen, id).is("listener.provisioning_status", "PENDING_CREATE").at("listener.id")
	s.settle(id)
	pool := s.call(201, "POST octavia /pools {pool: {listener_id: %s, protocol: TCP, lb_algorithm: ROUND_ROBIN}}", listener).at("pool.id")
	s.settle(id)
	s.call(400, "POST octavia /healthmonitors {healthmonitor: {pool_id: %s, type: TCP, delay: 5, timeout: 3, max_retries: 1, url_path: /}}", pool)
	s.call(201, "POST octavia /pools/%s/members {member: {address: 10.6.0.5, protocol_port: 80, subnet_id: %s}}",
		pool, subnet).is("member.operating_status", "NO_MONITOR")
	s.settle(id)
	s.call(200, "GET neutron /ports?network_id=%s", network).is("ports.#", "1")
	s.call(409, "DELETE neutron /subnets/%s", subnet).fault("SubnetInUse")
	s.call(204, "DELETE octavia /loadbalancers/%s?cascade=true", id)
	s.await("", "404", "GET octavia /loadbalancers/%s", id)
	s.call(200, "GET neutron /ports?network_id=%s", network).is("ports.#", "0")
	s.call(200, "GET neutron /ports/%s", port).is("port.security_groups", "[]")
}

func refusedLoadBalancers(s scene) {
	network, subnet := s.newSubnet("10.7.0.0/24")
	const create = "POST octavia /loadbalancers {loadbalancer: {vip_subnet_id: %s, %s}}"
	s.call(400, "GET octavia /loadbalancers?colour=red")
	s.call(400, create, subnet, "colour: red")
	s.call(400, create, subnet, "provider: ovn").says("Provider 'ovn' is not enabled.")
	s.call(400, create, uuid.NewString(), "").says("not found")
	s.call(400, create, subnet, "vip_address: 10.7.0.9, listeners: [{protocol: TCP, protocol_port: 1, default_pool: {protocol: TCP, lb_algorithm: ROUND_ROBIN}}]").says("Pools must be named")
	s.call(200, "GET neutron /ports?network_id=%s", network).is("ports.#", "1", "ports.0.device_owner", "Octavia")
	s.call(500, create, subnet, "vip_address: 10.7.0.9").says("Provider 'amphora' reports error")
	s.call(200, "GET octavia /loadbalancers?vip_subnet_id=%s", subnet).is("loadbalancers.#", "0")
}
