package contract

// readers covers what a plan reads with the role reader, under the policies from before enforce_new_defaults.
func readers(s scene) {
	anonymous := s.client
	anonymous.token = ""
	holder := func(name, fields string) client {
		id := s.call(201, createCredential, s.user, "name: "+name+", secret: s, "+fields).at("application_credential.id")
		return s.holding(anonymous.call(201, credentialLogin, id, "s", ""))
	}
	reader := holder("reader", "roles: [{name: reader}]")
	for _, call := range []string{
		"nova /servers/detail", "nova /flavors/detail", "nova /os-server-groups", "nova /os-availability-zone", "nova /limits",
		"neutron /networks", "neutron /subnets", "neutron /routers", "neutron /ports", "neutron /floatingips", "neutron /security-groups",
		"glance /images", "cinder /volumes", "cinder /types",
	} {
		reader.call(200, "GET %s", call)
	}
	reader.call(403, "GET octavia /loadbalancers")
	reader.call(403, "GET swift /clusters")
	// The role alone does not keep it from writing. Access rules do.
	network := reader.call(201, "POST neutron /networks {network: {name: by-reader}}").at("network.id")
	s.call(204, "DELETE neutron /networks/%s", network)
	ruled := holder("only-get", `roles: [{name: reader}, {name: load-balancer_member}], access_rules: [`+
		`{service: network, method: GET, path: "/**"}, {service: load-balancer, method: GET, path: "/**"}]`)
	ruled.call(200, "GET neutron /networks")
	ruled.call(200, "GET octavia /loadbalancers")
	ruled.call(401, "POST neutron /networks {network: {name: by-reader}}")

	// Octavia's policy names this role, and leaves it to the operator to create it.
	role := s.admin.call(201, "POST keystone /roles {role: {name: load-balancer_observer}}").at("role.id")
	s.t.Cleanup(func() { s.admin.call(204, "DELETE keystone /roles/%s", role) })
	// Another user has it, as the end of a role revokes its holders' tokens.
	name := s.name + "-observer"
	user := s.admin.call(201, "POST keystone /users {user: {name: %s, domain_id: default, password: %[1]s}}", name).at("user.id")
	s.t.Cleanup(func() { s.admin.call(204, "DELETE keystone /users/%s", user) })
	for _, id := range []string{role, s.admin.call(200, "GET keystone /roles?name=reader").at("roles.0.id")} {
		s.admin.call(204, "PUT keystone /projects/%s/users/%s/roles/%s", s.project, user, id)
	}
	const login = "POST keystone /auth/tokens {auth: {identity: {methods: [password], password: {user: {id: %q, password: %q}}}, scope: {project: {id: %q}}}}"
	observer := s.holding(anonymous.call(201, login, user, name, s.project))
	observer.call(200, "GET octavia /loadbalancers")
	observer.call(200, "GET octavia /providers")
	observer.call(403, "POST octavia /loadbalancers {loadbalancer: {vip_subnet_id: %s}}", s.subnet)
}
