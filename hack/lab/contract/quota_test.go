package contract

func quotas(s scene) {
	s.client = s.admin.newProject("member", "load-balancer_member")
	s.image = s.newImage("")
	network, subnet := s.newSubnet("10.0.0.0/24")
	s.call(200, "GET nova /limits").is("limits.absolute.maxTotalInstances", "10", "limits.absolute.maxTotalCores", "20",
		"limits.absolute.maxTotalRAMSize", "51200", "limits.absolute.maxServerGroups", "10", "limits.absolute.maxServerGroupMembers", "10")
	s.call(200, "GET cinder /limits").is("limits.absolute.maxTotalVolumes", "10", "limits.absolute.maxTotalVolumeGigabytes", "1000")
	s.call(200, "GET neutron /quotas/%s/details", s.project).is("quota.network", `{"limit":100,"reserved":0,"used":1}`, "quota.port.limit", "500",
		"quota.router.limit", "10", "quota.floatingip.limit", "50", "quota.security_group.used", "1", "quota.security_group_rule.used", "4")
	s.call(200, "GET octavia /quotas/%s", s.project).is("quota.load_balancer", "-1")
	s.call(403, "PUT neutron /quotas/%s {quota: {port: 1}}", s.project)

	limit := func(status int, path, body string) {
		s.admin.call(status, "PUT %s/%s %s", path, s.project, body)
		s.t.Cleanup(func() { s.admin.send("DELETE %s/%s", path, s.project) })
	}
	limit(200, "nova /os-quota-sets", "{quota_set: {instances: 1, server_groups: 0}}")
	limit(200, "cinder /os-quota-sets", "{quota_set: {gigabytes: 1}}")
	limit(200, "neutron /quotas", "{quota: {port: 1, security_group_rule: 4}}")
	limit(202, "octavia /quotas", "{quota: {load_balancer: 0}}")

	s.call(409, "POST neutron /ports {ports: [{network_id: %s}, {network_id: %[1]s}]}", network).says("OverQuota", "Quota exceeded for resources: ['port'].")
	s.call(200, "GET neutron /ports").is("ports.#", "0")
	s.call(409, "POST neutron /security-groups {security_group: {name: g}}").fault("OverQuota")
	s.call(403, "POST octavia /loadbalancers {loadbalancer: {vip_subnet_id: %s}}", subnet).says("Quota has been met for resources: Load Balancer")
	s.call(403, "POST nova /os-server-groups {server_group: {name: g, policies: [affinity]}}").says("Quota exceeded, too many server groups.")
	s.call(413, "POST cinder /volumes {volume: {size: 2}}").says("overLimit", "VolumeSizeExceedsAvailableQuota")
	id := s.boot(202, "2.60", "m1.medium", "name: a, networks: none, %s", s.bootVolume(2)).at("server.id")
	s.await("server.status", "ERROR", "GET nova /servers/%s", id).says("Build of instance " + id + " aborted: VolumeSizeExceedsAvailableQuota")
	s.boot(403, "2.60", "m1.small", "name: b, networks: none, imageRef: %s",
		s.image).says("Quota exceeded for instances: Requested 1, but already used 1 of 1 instances")
	s.call(200, "GET nova /os-quota-sets/%s/detail", s.project).is("quota_set.cores", `{"in_use":2,"limit":20,"reserved":0}`)
	s.call(200, "GET cinder /os-quota-sets/%s?usage=true", s.project).is("quota_set.gigabytes", `{"in_use":0,"limit":1,"reserved":0}`)
}
