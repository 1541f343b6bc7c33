package contract

import "strings"

func neutronLists(s scene) {
	s.call(201, `POST neutron /networks {networks: [{name: twin, description: "Mark a"}, {name: twin, description: "Mark a"}]}`)
	s.call(200, "GET neutron /networks?name=twi").is("networks.#", "0")
	s.call(200, "GET neutron /networks?description=mark+A+").is("networks.#", "2", "networks_links", absent)
	s.call(400, "GET neutron /networks?colour=red").says("invalid attribute for filtering")
	s.call(400, "POST neutron /networks {network: {colour: red}}").says("Unrecognized attribute")
	s.call(400, "POST neutron /networks {network: {description: %s}}", strings.Repeat("x", 256))
	page := s.call(200, "GET neutron /networks?name=twin&limit=1&fields=id&fields=name").is("networks.0.status", absent, "networks_links.1.rel", "previous")
	page = s.call(200, "GET neutron %s", page.at("networks_links.0.href")).is("networks.0.name", "twin", "networks_links.0.rel", "next")
	s.call(200, "GET neutron %s", page.at("networks_links.0.href")).is("networks.#", "0")
	s.with("If-Match", "revision_number=99").call(412, "PUT neutron /networks/%s {network: {name: x}}",
		page.at("networks.0.id")).fault("RevisionNumberConstraintFailed")
}

func neutronTags(s scene) {
	s.call(400, "POST neutron /networks {network: {tags: [a]}}").says("Attribute 'tags' not allowed in POST")
	port := s.call(201, "POST neutron /ports {port: {network_id: %s, tags: [a]}}", s.network).is("port.tags", "[]").at("port.id")
	s.call(200, "PUT neutron /ports/%s/tags {tags: [a, b=c]}", port).is("tags.#", "2")
	s.call(400, "PUT neutron /ports/%s/tags {tags: [a, a]}", port)
	s.call(201, "PUT neutron /ports/%s/tags/x", port)
	s.call(201, "PUT neutron /ports/%s/tags/x", port)
	s.call(200, "GET neutron /ports?tags=a,x").is("ports.#", "1", "ports.0.tags.#", "3")
	s.call(204, "DELETE neutron /ports/%s/tags/x", port)
	s.call(404, "DELETE neutron /ports/%s/tags/x", port)
	s.call(200, "GET neutron /ports?tags=a,x").is("ports.#", "0")
	s.call(200, "GET neutron /ports?tags-any=a,x").is("ports.#", "1")
}

func subnets(s scene) {
	network, subnet := s.newSubnet("10.1.0.0/24")
	const create = "POST neutron /subnets {subnet: {network_id: %s, ip_version: 4, cidr: %s}}"
	s.call(200, "GET neutron /subnets/%s", subnet).
		is("subnet.gateway_ip", "10.1.0.1", "subnet.enable_dhcp", "true", "subnet.allocation_pools", `[{"end":"10.1.0.254","start":"10.1.0.2"}]`)
	s.call(400, create, network, "10.1.0.128/25").fault("InvalidInput")
	s.call(400, create, network, "127.9.0.0/24")
	s.call(409, create, network, "10.2.0.0/24, allocation_pools: [{start: 10.2.0.1, end: 10.2.0.9}]").fault("GatewayConflictWithAllocationPools")
	s.call(400, create, network, "10.2.0.0/24, allocation_pools: [{start: 10.2.0.2, end: 10.2.1.9}]").fault("OutOfBoundsAllocationPool")
	s.call(200, "PUT neutron /subnets/%s {subnet: {dns_nameservers: [10.1.0.53]}}", subnet).is("subnet.dns_nameservers.0", "10.1.0.53")
	s.call(400, "PUT neutron /subnets/%s {subnet: {cidr: 10.1.0.0/23}}", subnet)
	port := s.call(201, "POST neutron /ports {port: {network_id: %s}}", network).at("port.id")
	s.call(409, "DELETE neutron /subnets/%s", subnet).fault("SubnetInUse")
	s.call(409, "DELETE neutron /networks/%s", network).fault("NetworkInUse")
	s.call(204, "DELETE neutron /ports/%s", port)
	s.call(204, "DELETE neutron /networks/%s", network)
	s.call(404, "GET neutron /subnets/%s", subnet)
}

func ports(s scene) {
	network, subnet := s.newSubnet("10.3.0.0/24")
	const bulk = "POST neutron /ports {ports: [{network_id: %s, security_groups: [], description: d}, {network_id: %[1]s, fixed_ips: [{ip_address: %s}]}]}"
	made := s.call(201, bulk, network, "10.3.0.1").
		is("ports.0.status", "DOWN", "ports.0.security_groups", "[]", "ports.1.security_groups.#", "1", "ports.1.fixed_ips.0.subnet_id", subnet)
	s.call(409, "POST neutron /ports {port: {network_id: %s, fixed_ips: [{ip_address: 10.3.0.1}]}}", network).fault("IpAddressAlreadyAllocated")
	s.call(400, bulk, network, "10.4.0.1")
	s.call(200, "GET neutron /ports?network_id=%s", network).is("ports.#", "2")
	s.call(200, "GET neutron /ports?network_id=%s&description=d", network).is("ports.#", "1")
	s.call(200, "GET neutron /ports?network_id=%s&security_groups=%s", network, made.at("ports.1.security_groups.0")).is("ports.#", "1")
	s.call(200, "GET neutron /ports?fixed_ips=ip_address=10.3.0.1").is("ports.#", "1")
	s.call(200, "PUT neutron /ports/%s {port: {allowed_address_pairs: [{ip_address: 10.3.0.9}]}}", made.at("ports.0.id")).
		is("port.allowed_address_pairs.0.mac_address", made.at("ports.0.mac_address"))
	s.call(409, "PUT neutron /ports/%s {port: {port_security_enabled: false}}", made.at("ports.1.id")).fault("PortSecurityPortHasSecurityGroup")
	const paired = "{network_id: %s, allowed_address_pairs: [{ip_address: 10.3.0.9}]}"
	s.call(201, "POST neutron /ports {port: "+paired+"}", network).is("port.allowed_address_pairs.#", "1")
	s.call(201, "POST neutron /ports {ports: ["+paired+"]}", network).is("ports.0.allowed_address_pairs", "[]")
}

func securityGroups(s scene) {
	const create = "POST neutron /security-groups {security_group: {name: %s}}"
	s.call(409, create, "default").fault("SecurityGroupDefaultAlreadyExists")
	s.call(200, "GET neutron /security-groups?name=default").is("security_groups.0.security_group_rules.#", "4")
	a := s.call(201, create, "g").is("security_group.security_group_rules.#", "2").at("security_group.id")
	b := s.call(201, create, "g").at("security_group.id")
	rule := func(group, fields string) string {
		return "{security_group_id: " + group + ", direction: ingress, " + fields + "}"
	}
	one := func(status int, fields string) reply {
		s.t.Helper()
		return s.call(status, "POST neutron /security-group-rules {security_group_rule: %s}", rule(a, fields))
	}
	const bulk = "POST neutron /security-group-rules {security_group_rules: [%s, %s]}"
	s.call(400, bulk, rule(a, "protocol: tcp"), rule(b, "protocol: udp")).fault("SecurityGroupNotSingleGroupRules")
	s.call(409, bulk, rule(a, "protocol: tcp"), rule(a, "protocol: tcp")).fault("DuplicateSecurityGroupRuleInPost")
	tcp := s.call(201, bulk, rule(a, "protocol: tcp"), rule(a, "remote_group_id: "+b)).at("security_group_rules.0.id")
	one(409, `protocol: "6", remote_ip_prefix: 0.0.0.0/0, description: other`).says("SecurityGroupRuleExists", tcp)
	one(201, "protocol: udp, port_range_min: 1, port_range_max: 65535, remote_ip_prefix: 127.1.2.3/24").
		is("security_group_rule.port_range_min", "null", "security_group_rule.remote_ip_prefix",
			"127.1.2.3/24", "security_group_rule.normalized_cidr", "127.1.2.0/24")
	one(201, "protocol: icmp, remote_ip_prefix: 127.1.2.3").is("security_group_rule.remote_ip_prefix", "127.1.2.3/32")
	one(400, `remote_ip_prefix: "::/0"`).fault("SecurityGroupRuleParameterConflict")
	one(400, "port_range_min: 1, port_range_max: 2").fault("SecurityGroupProtocolRequiredWithPorts")
	one(400, "protocol: tcp, port_range_min: 2, port_range_max: 1").fault("SecurityGroupInvalidPortRange")
	s.call(201, "POST neutron /ports {port: {network_id: %s, security_groups: [%s]}}", s.network, a)
	s.call(409, "DELETE neutron /security-groups/%s", a).fault("SecurityGroupInUse")
	s.call(204, "DELETE neutron /security-groups/%s", b)
	s.call(200, "GET neutron /security-group-rules?security_group_id=%s&direction=ingress", a).is("security_group_rules.#", "3")
}

func routers(s scene) {
	network, subnet := s.newSubnet("10.5.0.0/24")
	port := s.call(201, "POST neutron /ports {port: {network_id: %s}}", network).at("port.id")
	const (
		float  = "POST neutron /floatingips {floatingip: {floating_network_id: %s, port_id: %s}}"
		create = "POST neutron /routers {router: {description: d, external_gateway_info: {network_id: %s}}}"
		plug   = "PUT neutron /routers/%s/%s_router_interface {subnet_id: %s}"
	)
	s.call(404, float, s.public, port).fault("ExternalGatewayForFloatingIPNotFound")
	s.call(403, float, s.public, "null, floating_ip_address: 127.77.0.9")
	s.call(403, create, s.public+", enable_snat: false")
	router := s.call(201, create, s.public).is("router.external_gateway_info.enable_snat",
		"true", "router.external_gateway_info.external_fixed_ips.#", "1").at("router.id")
	inner := s.call(200, plug, router, "add", subnet).at("port_id")
	s.call(400, plug, router, "add", subnet).says("Router already has a port on subnet")
	s.call(200, "GET neutron /ports?device_id=%s", router).
		is("ports.#", "1", "ports.0.device_owner", "network:router_interface", "ports.0.description", "", "ports.0.fixed_ips.0.ip_address", "10.5.0.1")
	ip := s.call(201, float, s.public, port).is("floatingip.status", "DOWN", "floatingip.router_id", router).says(`"127.`).at("floatingip.id")
	s.call(200, "GET neutron /floatingips?port_id=%s", port).is("floatingips.0.status", "ACTIVE")
	s.call(409, float, s.public, port).fault("FloatingIPPortAlreadyAssociated")
	s.call(409, "DELETE neutron /ports/%s", inner).fault("ServicePortInUse")
	s.call(409, "DELETE neutron /routers/%s", router).fault("RouterInUse")
	s.call(409, plug, router, "remove", subnet).fault("RouterInterfaceInUseByFloatingIP")
	s.call(409, "PUT neutron /routers/%s {router: {external_gateway_info: {}}}", router).fault("RouterExternalGatewayInUseByFloatingIp")
	s.call(200, "PUT neutron /floatingips/%s {floatingip: {port_id: null}}", ip).is("floatingip.fixed_ip_address", "null")
	s.call(200, "PUT neutron /floatingips/%s {floatingip: {port_id: %s}}", ip, port)
	s.call(200, "PUT neutron /floatingips/%s {floatingip: {description: d}}", ip).is("floatingip.port_id", port)
	s.call(204, "DELETE neutron /ports/%s", port)
	s.call(200, "GET neutron /floatingips/%s", ip).is("floatingip.port_id", "null")
	s.call(200, plug, router, "remove", subnet)
	s.call(404, plug, router, "remove", subnet).fault("RouterInterfaceNotFoundForSubnet")
	s.call(204, "DELETE neutron /routers/%s", router)
	s.call(404, "DELETE neutron /routers/%s", router)
	s.call(404, "GET neutron /routers?limit=1&marker=%s", router)
}
