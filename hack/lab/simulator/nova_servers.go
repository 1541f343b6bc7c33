package simulator

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

const (
	taskState = "OS-EXT-STS:task_state"
	zoneField = "OS-EXT-AZ:availability_zone"
)

func (c *Cloud) routeServers() {
	c.route(Nova, "POST /v2.1/servers", (*request).createServer)
	c.route(Nova, "GET /v2.1/servers", func(r *request) (int, any) {
		return r.listServers(func(d doc) doc { return d.only("id", "name", "links") })
	})
	c.route(Nova, "GET /v2.1/servers/detail", func(r *request) (int, any) { return r.listServers(r.showServer) })
	c.route(Nova, "GET /v2.1/servers/{id}", func(r *request) (int, any) {
		d := r.server()
		groups := each(r.where("server_group", "id", d.str("_group")), doc.id)
		return 200, doc{"server": r.asOfVersion(r.showServer(d).with(doc{"server_groups": groups}), map[string]int{"server_groups": 71})}
	})
	c.route(Nova, "PUT /v2.1/servers/{id}", func(r *request) (int, any) {
		d, in := r.server(), r.wrapped("server")
		r.checkBody(schema{"name": text(1, 255), "description": label().null().from(19)}, "server", in)
		d.set(in.with(doc{"updated": now(zulu)}))
		return 200, doc{"server": r.showServer(d)}
	})
	c.route(Nova, "DELETE /v2.1/servers/{id}", func(r *request) (int, any) {
		d := r.unlockedServer()
		if r.quirks.softDelete && d["OS-SRV-USG:launched_at"] != nil {
			setStatus(d, "SOFT_DELETED")
		} else {
			r.deleteServer(d)
		}
		return 204, nil
	})
	c.route(Nova, "POST /v2.1/servers/{id}/action", (*request).act)
}

func (r *request) deleteServer(d doc) {
	d[taskState] = "deleting"
	r.later(r.delays.Server, func(r *request) {
		r.release(d)
		r.dropShelvedImage(d)
		r.remove("server", d)
	})
}

func (r *request) server() doc {
	d := r.find("server", r.arg("id"))
	if !r.owns(d) {
		refuse(404, "Instance %s could not be found.", r.arg("id"))
	}
	return d
}

func (r *request) unlockedServer() doc {
	d := r.server()
	if d.is("locked") && !r.isAdmin() {
		refuse(409, "Instance %s is locked", d.id())
	}
	return d
}

func setStatus(server doc, status string) {
	states := map[string]string{"BUILD": "building", "SHUTOFF": "stopped", "REBOOT": "active", "HARD_REBOOT": "active", "MIGRATING": "active"}
	power := map[string]int{"ACTIVE": 1, "REBOOT": 1, "HARD_REBOOT": 1, "MIGRATING": 1, "PAUSED": 3, "SHUTOFF": 4, "SHELVED_OFFLOADED": 4, "SUSPENDED": 7}
	server.set(doc{
		"status": status, "OS-EXT-STS:vm_state": cmp.Or(states[status], strings.ToLower(status)),
		"OS-EXT-STS:power_state": power[status], "updated": now(zulu),
	})
	if server[taskState] != "deleting" {
		server[taskState] = nil
	}
	delete(server, "fault")
}

func setFault(server doc, message string) {
	setStatus(server, "ERROR")
	server["fault"] = doc{"code": 500, "message": message, "created": now(zulu)}
}

func (r *request) listServers(view func(doc) doc) (int, any) {
	r.checkQuery(tagFilters(), strings.Fields(`limit marker sort_key sort_dir name status image flavor all_tenants project_id tenant_id user_id
		changes-since changes-before deleted availability_zone description metadata host hostname ip ip6 locked reservation_id uuid key_name`))
	everyone := r.flag("all_tenants")
	if everyone {
		r.needAdmin("os_compute_api:servers:detail:get_all_tenants")
	}
	// Nova hands the name to the database as a regular expression, with "|" made literal.
	name, err := regexp.Compile("(?i)" + strings.ReplaceAll(r.query.Get("name"), "|", `\|`))
	if err != nil {
		refuse(400, "Invalid input for query parameters name. Value: %s. It is not a 'regex'", r.query.Get("name"))
	}
	return r.collection("servers", newestFirst(r.listed("server")), func(d doc) bool {
		mine := d.owner() == r.token.project
		if everyone {
			mine = r.matches(d, "project_id", "tenant_id")
		}
		return mine && d["status"] != "SOFT_DELETED" && name.MatchString(d.str("name")) && r.matches(d, "status") && (r.version < 26 || r.matchesTags(d)) &&
			r.matches(doc{"image": d["_image"], "flavor": d.sub("_flavor").id()}, "image", "flavor")
	}, view)
}

func (r *request) showServer(d doc) doc {
	flavor := d.sub("_flavor")
	out := d.public("project_id").with(doc{"image": "", "flavor": flavor.only("id", "links")})
	if r.version >= 47 {
		out["flavor"] = flavor.only("vcpus", "ram", "disk", "swap", "extra_specs").with(doc{"original_name": flavor["name"], "ephemeral": flavor["OS-FLV-EXT-DATA:ephemeral"]})
	}
	if d.str("_image") != "" {
		out["image"] = doc{"id": d["_image"], "links": []doc{}}
	}
	addresses, groups := doc{}, []doc{}
	for _, port := range r.where("port", "device_id", d.id()) {
		network := r.find("network", port.str("network_id")).str("name")
		add := func(address, kind string) {
			version := map[bool]int{true: 4, false: 6}[addressOf(address).Is4()]
			addresses[network] = append(addresses.docs(network),
				doc{"addr": address, "version": version, "OS-EXT-IPS:type": kind, "OS-EXT-IPS-MAC:mac_addr": port["mac_address"]})
		}
		for _, ip := range port.docs("fixed_ips") {
			add(ip.str("ip_address"), "fixed")
		}
		for _, ip := range r.where("floatingip", "port_id", port.id()) {
			add(ip.str("floating_ip_address"), "floating")
		}
		groups = append(groups, each(port.strs("security_groups"), func(id string) doc { return r.find("security_group", id).only("name") })...)
	}
	out["addresses"] = addresses
	if len(groups) > 0 {
		out["security_groups"] = groups
	}
	out["os-extended-volumes:volumes_attached"] = each(r.where("volume", "_server", d.id()), func(volume doc) doc {
		return r.asOfVersion(doc{"id": volume.id(), "delete_on_termination": volume.is("_ephemeral")}, map[string]int{"delete_on_termination": 3})
	})
	if r.isAdmin() {
		out.set(doc{"OS-EXT-SRV-ATTR:host": d["_host"], "OS-EXT-SRV-ATTR:hypervisor_hostname": d["_host"], "OS-EXT-SRV-ATTR:user_data": d["_user_data"]})
	}
	if r.isAdmin() || r.version >= 90 {
		out["OS-EXT-SRV-ATTR:hostname"] = d["_hostname"]
	}
	return r.asOfVersion(out, map[string]int{"OS-EXT-SRV-ATTR:user_data": 3, "OS-EXT-SRV-ATTR:hostname": 3, "locked": 9, "description": 19, "tags": 26})
}

func (r *request) act() (int, any) {
	d, action := r.server(), append(r.body.keys(), "")[0]
	in := r.body.sub(action)
	switch action {
	case "os-getConsoleOutput":
		if d["_host"] == nil {
			refuse(409, "Instance %s is not ready", d.id())
		}
		lines := slices.Collect(strings.Lines(d.str("_console")))
		if n := in.num("length"); n > 0 {
			lines = lines[max(len(lines)-n, 0):]
		}
		return 200, doc{"output": strings.Join(lines, "")}
	case "forceDelete":
		r.deleteServer(r.unlockedServer())
	case "lock", "unlock":
		d["locked"] = action == "lock"
	case "os-resetState":
		r.needAdmin("os_compute_api:os-admin-actions:reset_state")
		setStatus(d, strings.ToUpper(in.str("state")))
	case "reboot":
		r.checkBody(schema{"type": choice("HARD", "Hard", "hard", "SOFT", "Soft", "soft").needed()}, action, in)
		if strings.EqualFold(in.str("type"), "soft") {
			r.transition(action, "rebooting", "ACTIVE", "ACTIVE")
			d["status"] = "REBOOT"
		} else {
			r.transition(action, "rebooting_hard", "ACTIVE", "ACTIVE", "SHUTOFF", "PAUSED", "SUSPENDED", "ERROR")
			d["status"] = "HARD_REBOOT"
		}
	case "os-stop":
		r.transition("stop", "powering-off", "SHUTOFF", "ACTIVE", "ERROR")
	case "os-start":
		r.transition("start", "powering-on", "ACTIVE", "SHUTOFF")
	case "pause":
		r.transition(action, "pausing", "PAUSED", "ACTIVE")
	case "unpause":
		r.transition(action, "unpausing", "ACTIVE", "PAUSED")
	case "shelve":
		r.shelve()
	case "unshelve":
		r.unshelve(in)
	default:
		refuse(400, "There is no such action: %s", action)
	}
	return 202, nil
}

func (r *request) transition(action, task, to string, from ...string) {
	d := r.begin(action, task, from...)
	r.then(d, func(*request) { setStatus(d, to) })
}

// then does the next part of a server's task, unless something else has taken its place.
func (r *request) then(server doc, work func(*request)) {
	task := server[taskState]
	r.later(r.delays.Server, func(r *request) {
		if server[taskState] == task {
			work(r)
		}
	})
}

// begin gives the server a task, if its state allows that.
func (r *request) begin(action, task string, from ...string) doc {
	d := r.unlockedServer()
	switch {
	case d[taskState] != nil:
		refuse(409, "Cannot '%s' instance %s while it is in task_state %s", action, d.id(), d[taskState])
	case !slices.Contains(from, d.str("status")):
		refuse(409, "Cannot '%s' instance %s while it is in vm_state %s", action, d.id(), d["OS-EXT-STS:vm_state"])
	case d["OS-SRV-USG:launched_at"] == nil:
		refuse(409, "Instance %s is not ready", d.id())
	}
	d.set(doc{taskState: task, "updated": now(zulu)})
	r.logAction(d, action)
	return d
}

func (r *request) logAction(server doc, action string) {
	server["_actions"] = slices.Insert(server.docs("_actions"), 0, doc{
		"action": action, "instance_uuid": server.id(), "request_id": "req-" + hexID(), "start_time": now(micros),
		"project_id": r.token.project, "user_id": r.token.user, "message": nil,
	})
}
