package simulator

import "strings"

// UnregisterLimits has Nova use unified limits with none registered for those quotas, such as
// cores. It then enforces none of them, and gives each as 0.
func (c *Cloud) UnregisterLimits(quotas ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.traits.unregistered = quotas
}

// LiftQuotas lets the project lab have any number of servers, with their volumes and ports.
func (c *Cloud) LiftQuotas() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.quotas[Nova+c.lab].set(doc{"instances": -1, "cores": -1, "ram": -1})
	c.quotas[Cinder+c.lab].set(doc{"volumes": -1, "gigabytes": -1})
	c.quotas[Neutron+c.lab].set(doc{"port": -1})
}

func (c *Cloud) isUnregistered(service, quota string) bool {
	return service == Nova && includes(c.traits.unregistered, quota)
}

// limits returns a project's quotas in one service.
func (c *Cloud) limits(service, project string) doc {
	var limits doc
	switch service {
	case Nova:
		limits = doc{"instances": 10, "cores": 20, "ram": 51200, "server_groups": 10, "server_group_members": 10, "key_pairs": 100, "metadata_items": 128}
	case Cinder:
		limits = doc{"volumes": 10, "gigabytes": 1000, "per_volume_gigabytes": -1, "snapshots": 10, "backups": 10, "backup_gigabytes": 1000, "groups": 10}
		for _, kind := range c.where("volume_type") {
			limits.set(doc{"volumes_" + kind.str("name"): -1, "gigabytes_" + kind.str("name"): -1, "snapshots_" + kind.str("name"): -1})
		}
	case Neutron:
		limits = doc{"network": 100, "subnet": 100, "subnetpool": -1, "port": 500, "rbac_policy": 10, "security_group": 10, "security_group_rule": 100}
		if !c.traits.providerNetwork {
			limits.set(doc{"router": 10, "floatingip": 50})
		}
	case Octavia:
		limits = doc{"load_balancer": -1, "listener": -1, "pool": -1, "member": -1, "health_monitor": -1, "l7policy": -1, "l7rule": -1}
	}
	limits = limits.with(c.quotas[service+project])
	for quota := range limits {
		if c.isUnregistered(service, quota) {
			limits[quota] = -1
		}
	}
	return limits
}

func (c *Cloud) used(project, quota string) (total int) {
	sum := func(rows []doc, amount func(doc) int) int {
		for _, d := range rows {
			total += amount(d)
		}
		return total
	}
	switch name, volumeType, typed := strings.Cut(quota, "_"); {
	case oneOf(quota, "cores", "ram"):
		key := map[string]string{"cores": "vcpus", "ram": "ram"}[quota]
		return sum(c.where("server", "project_id", project), func(d doc) int { return d.sub("_flavor").num(key) })
	case oneOf(name, "volumes", "gigabytes"):
		volumes := keep(c.where("volume", "project_id", project), func(d doc) bool { return !typed || d.str("volume_type") == volumeType })
		if name == "volumes" {
			return len(volumes)
		}
		return sum(volumes, func(d doc) int { return d.num("size") })
	}
	kinds := map[string]string{"instances": "server", "server_groups": "server_group", "load_balancer": "loadbalancer", "health_monitor": "healthmonitor"}
	if kind, ok := kinds[quota]; ok {
		quota = kind
	}
	return len(c.where(quota, "project_id", project))
}

// fits reports whether the project may take that much more.
func (c *Cloud) fits(service, project, quota string, more int) bool {
	limit := c.limits(service, project).num(quota)
	return limit < 0 || c.used(project, quota)+more <= limit
}

// routeQuotas adds the calls on path, which holds {of}.
func (c *Cloud) routeQuotas(service, path, wrapper string) {
	c.route(service, "GET "+path, func(r *request) (int, any) {
		if service == Cinder && r.flag("usage") {
			return r.showQuotas(wrapper, "in_use")
		}
		return r.showQuotas(wrapper, "")
	})
	c.route(service, "PUT "+path, func(r *request) (int, any) {
		r.needAdmin("quotas:update")
		changes, project := r.wrapped(wrapper).public("force", "tenant_id"), r.arg("of")
		for key, value := range changes {
			if !c.limits(service, project).has(key) || !number(-1, 1<<31-1).valid(value) {
				refuse(400, "Invalid input for quota %s: %v", key, value)
			}
		}
		c.quotas[service+project] = c.quotas[service+project].with(changes)
		return map[string]int{Nova: 200, Cinder: 200, Neutron: 200, Octavia: 202}[service], doc{wrapper: c.limits(service, project)}
	})
	c.route(service, "DELETE "+path, func(r *request) (int, any) {
		r.needAdmin("quotas:delete")
		delete(c.quotas, service+r.arg("of"))
		return map[string]int{Nova: 202, Cinder: 200, Neutron: 204, Octavia: 202}[service], nil
	})
	if service != Octavia {
		suffix := map[string]string{Nova: "/defaults", Cinder: "/defaults", Neutron: "/default"}[service]
		c.route(service, "GET "+path+suffix, func(*request) (int, any) { return 200, doc{wrapper: c.limits(service, "")} })
	}
}

// showQuotas gives bare limits, or with a usedKey also the usage under that name.
func (r *request) showQuotas(wrapper, usedKey string) (int, any) {
	project := r.arg("of")
	if project != r.token.project {
		r.needAdmin("quotas:show")
	}
	limits := r.limits(r.service, project)
	for key, limit := range limits {
		if usedKey != "" {
			limits[key] = doc{"limit": limit, usedKey: r.used(project, key), "reserved": 0}
		}
	}
	if wrapper == "quota_set" {
		limits["id"] = project
	}
	return 200, doc{wrapper: limits}
}

// absoluteLimits answers /limits. The maps lead from the reply's keys to quotas.
func absoluteLimits(most, used map[string]string) handler {
	return func(r *request) (int, any) {
		limits, absolute := r.limits(r.service, r.token.project), doc{}
		for key, quota := range most {
			absolute[key] = limits[quota]
			if r.isUnregistered(r.service, quota) {
				absolute[key] = 0
			}
		}
		for key, quota := range used {
			absolute[key] = r.used(r.token.project, quota)
		}
		return 200, doc{"limits": doc{"rate": []doc{}, "absolute": absolute}}
	}
}
