package simulator

import (
	"fmt"
	"slices"
	"strings"
)

func listenerKind() octaviaKind {
	timeout := number(0, 1<<31-1).from(1)
	return newOctaviaKind("listener", "Listener", "listener", schema{
		"description": label(), "loadbalancer_id": anID().once(), "protocol_port": number(1, 65535).needed().once(),
		"protocol":         choice("TCP", "UDP", "SCTP", "HTTP", "HTTPS", "TERMINATED_HTTPS", "PROMETHEUS").needed().once(),
		"connection_limit": number(-1, 1<<31-1).or(-1), "default_pool_id": anID(), "default_pool": object().once(),
		"timeout_client_data": timeout.or(50000), "timeout_member_data": timeout.or(50000),
		"timeout_member_connect": timeout.or(5000), "timeout_tcp_inspect": timeout.or(0),
		"allowed_cidrs": listOf(aCIDR()).or(nil).from(12), "insert_headers": object().or(doc{}),
		"default_tls_container_ref": text(0, 255), "sni_container_refs": listOf(label()), "l7policies": listOf(object()).once(),
	}, func(_ *request, d doc) doc {
		view := doc{"loadbalancers": []doc{{"id": d["_lb"]}}}
		if len(d.strs("allowed_cidrs")) == 0 {
			view["allowed_cidrs"] = nil
		}
		return view
	}, "load_balancer_id")
}

func poolKind() octaviaKind {
	return newOctaviaKind("pool", "Pool", "pool", schema{
		"description": label(), "loadbalancer_id": anID().once(), "listener_id": anID().once(), "session_persistence": object(),
		"protocol":     choice("TCP", "UDP", "SCTP", "HTTP", "HTTPS", "PROXY", "PROXYV2").needed().once(),
		"lb_algorithm": choice("ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP", "SOURCE_IP_PORT").needed(),
		"members":      listOf(object()).once(), "healthmonitor": object().once(), "tls_enabled": boolean().or(false).from(8),
	}, func(r *request, d doc) doc {
		return doc{
			"loadbalancers": []doc{{"id": d["_lb"]}}, "listeners": references(r.where("listener", "default_pool_id", d.id())),
			"members":          references(r.where("member", "_pool", d.id())),
			"healthmonitor_id": orNull(first(r.where("healthmonitor", "_pool", d.id())).id()),
		}
	}, "load_balancer_id")
}

func memberKind() octaviaKind {
	return newOctaviaKind("member", "Member", "member", schema{
		"address": anAddress().needed().once(), "protocol_port": number(1, 65535).needed().once(), "subnet_id": anID().once(),
		"weight": number(0, 256).or(1), "backup": boolean().or(false).from(1), "monitor_address": anAddress(), "monitor_port": number(1, 65535),
	}, func(r *request, d doc) doc {
		if len(r.where("healthmonitor", "_pool", d.str("_pool"))) == 0 {
			return doc{"operating_status": "NO_MONITOR"}
		}
		return nil
	})
}

func monitorKind() octaviaKind {
	return newOctaviaKind("healthmonitor", "Health Monitor", "health_monitor", schema{
		"pool_id": anID().once(), "type": choice("TCP", "HTTP", "HTTPS", "PING", "TLS-HELLO", "UDP-CONNECT", "SCTP").needed().once(),
		"delay": number(0, 1<<31-1).needed(), "timeout": number(0, 1<<31-1).needed(),
		"max_retries": number(1, 10).needed(), "max_retries_down": number(1, 10).or(3),
		"http_method": text(1, 16), "url_path": text(1, 2048), "expected_codes": text(1, 64),
		"http_version": anything().from(10), "domain_name": text(1, 255).from(10),
	}, func(_ *request, d doc) doc { return doc{"pools": []doc{{"id": d["_pool"]}}} })
}

func (k octaviaKind) postChild(r *request) (int, any) {
	in := r.wrapped(k.name)
	k.check(r, in, true)
	parent := func(of octaviaKind, key string) doc {
		if in[key] == nil {
			refuse(400, "Invalid input for field/attribute %s. Value: 'None'. Mandatory field missing.", key)
		}
		return of.get(r, in.str(key))
	}
	var lb, d doc
	switch k.name {
	case "listener":
		lb = r.mutable(parent(loadBalancerKind(), "loadbalancer_id"))
		d = r.addListener(lb, in) // like Octavia, this ignores a nested default_pool
	case "pool":
		var listener doc
		if in["listener_id"] == nil {
			lb = r.mutable(parent(loadBalancerKind(), "loadbalancer_id"))
		} else if listener = parent(listenerKind(), "listener_id"); listener["default_pool_id"] != nil {
			refuse(409, "A pool already exists for this listener.")
		} else {
			lb = r.mutable(listener)
			checkProtocols(listener, in)
		}
		d = k.add(r, lb, in, nil)
		if listener != nil {
			listener["default_pool_id"] = d.id()
		}
	case "member":
		pool := poolKind().get(r, r.arg("pool"))
		lb = r.mutable(pool)
		d = r.addMember(lb, pool, in)
	default:
		pool := parent(poolKind(), "pool_id")
		lb = r.mutable(pool)
		d = r.addMonitor(lb, pool, in)
	}
	r.provision(lb, d)
	return 201, doc{k.name: k.show(r, d)}
}

func (k octaviaKind) deleteChild(r *request) (int, any) {
	d := k.inURL(r)
	lb := r.mutable(d)
	d[provisioning] = "PENDING_DELETE"
	r.provision(lb, d)
	return 204, nil
}

func (c *Cloud) removeChild(d doc) {
	for _, listener := range c.where("listener", "default_pool_id", d.id()) {
		listener["default_pool_id"] = nil
	}
	for _, kind := range []string{"listener", "pool", "member", "healthmonitor"} {
		c.remove(kind, append(c.where(kind, "_pool", d.id()), d)...)
	}
}

func checkProtocols(listener, pool doc) {
	datagram := func(d doc) bool { return oneOf(d.str("protocol"), "UDP", "SCTP") }
	if (datagram(listener) || datagram(pool)) && listener["protocol"] != pool["protocol"] || listener["protocol"] == "HTTP" && pool["protocol"] == "TCP" {
		refuse(400, "Validation failure: The pool protocol '%s' is invalid while the listener protocol is '%s'.", pool["protocol"], listener["protocol"])
	}
}

func (r *request) checkListener(lb, d doc) {
	for _, cidr := range d.strs("allowed_cidrs") {
		if prefixOf(cidr).Addr().Is4() != addressOf(lb.str("vip_address")).Is4() {
			refuse(400, "Validation failure: %s is not a valid CIDR for the IP version of the load balancer's VIP.", cidr)
		}
	}
	if id := d.str("default_pool_id"); id != "" {
		pool := r.find("pool", id)
		if pool.str("_lb") != lb.id() {
			refuse(404, "Pool %s not found.", id)
		}
		checkProtocols(d, pool)
	}
}

func (r *request) addListener(lb, in doc) doc {
	r.checkListener(lb, in)
	for _, other := range r.where("listener", "_lb", lb.id()) {
		if other["protocol_port"] == in["protocol_port"] && (other["protocol"] == "UDP") == (in["protocol"] == "UDP") {
			refuse(409, "Another Listener on this Load Balancer is already using protocol %s and protocol_port %d.", in["protocol"], in["protocol_port"])
		}
	}
	return listenerKind().add(r, lb, in, nil)
}

func memberKey(d doc) string { return fmt.Sprint(d["address"], " ", d["protocol_port"]) }

func (r *request) addMember(lb, pool, in doc) doc {
	if in["subnet_id"] != nil {
		r.lookUp("subnet", in.str("subnet_id"))
	}
	if slices.Contains(each(r.where("member", "_pool", pool.id()), memberKey), memberKey(in)) {
		refuse(409, "Another member on this pool is already using ip %s on protocol_port %d", in["address"], in["protocol_port"])
	}
	return memberKind().add(r, lb, in, doc{"_pool": pool.id()})
}

func (r *request) addMonitor(lb, pool, in doc) doc {
	http := doc{"http_method": "GET", "url_path": "/", "expected_codes": "200"}
	switch given := keep(http.keys(), func(key string) bool { return in[key] != nil }); {
	case len(r.where("healthmonitor", "_pool", pool.id())) > 0:
		refuse(409, "This pool already has a health monitor")
	case strings.HasPrefix(in.str("type"), "HTTP"):
		in = http.with(in)
	case len(given) > 0:
		refuse(400, "%s is not a valid option for health monitors of type %s", given[0], in["type"])
	case in["type"] == "UDP-CONNECT" && !oneOf(pool.str("protocol"), "UDP", "SCTP"):
		refuse(400, "Validation failure: The UDP-CONNECT type is only supported for pools of type UDP.")
	}
	return monitorKind().add(r, lb, in, doc{"_pool": pool.id()})
}

func (r *request) replaceMembers() (int, any) {
	k, asked := memberKind(), r.body.docs("members")
	if !listOf(object()).valid(r.body["members"]) {
		refuse(400, "Invalid input for field/attribute members. Value: '%s'.", quoted(r.body["members"]))
	}
	for _, in := range asked {
		k.check(r, in, true)
	}
	pool := poolKind().get(r, r.arg("pool"))
	lb, old := r.mutable(pool), r.where("member", "_pool", pool.id())
	for _, in := range asked {
		checkProvider(lb, k.name, in)
		if !slices.Contains(each(old, memberKey), memberKey(in)) {
			r.addMember(lb, pool, in)
		}
	}
	for _, d := range old {
		if i := slices.Index(each(asked, memberKey), memberKey(d)); i >= 0 {
			d.set(asked[i].public("subnet_id", "project_id").with(doc{provisioning: "PENDING_UPDATE"}))
		} else if !r.flag("additive_only") {
			d[provisioning] = "PENDING_DELETE"
		}
	}
	r.provision(lb, r.where("member", "_pool", pool.id())...)
	return 202, nil
}

// treePools returns the pools that a one-call create defines. A default_pool with only a name refers to one.
func treePools(in doc) []doc {
	defaults := each(in.docs("listeners"), func(listener doc) doc { return listener.sub("default_pool") })
	return append(in.docs("pools"), keep(defaults, func(pool doc) bool { return len(pool.public("name")) > 0 })...)
}

func (r *request) checkTree(in doc) {
	for _, listener := range in.docs("listeners") {
		listenerKind().check(r, listener, true)
	}
	for _, pool := range treePools(in) {
		poolKind().check(r, pool, true)
		for _, member := range pool.docs("members") {
			memberKind().check(r, member, true)
		}
		if monitor := pool.sub("healthmonitor"); monitor != nil {
			monitorKind().check(r, monitor, true)
		}
	}
}

func (r *request) addTree(lb, in doc) {
	ids := map[string]string{}
	for _, asked := range treePools(in) {
		name := asked.str("name")
		if ids[name] != "" {
			refuse(400, "Validation failure: Pool names must be unique when creating a fully populated loadbalancer.")
		}
		pool := poolKind().add(r, lb, asked, nil)
		ids[name] = pool.id()
		for _, member := range asked.docs("members") {
			r.addMember(lb, pool, member)
		}
		if monitor := asked.sub("healthmonitor"); monitor != nil {
			r.addMonitor(lb, pool, monitor)
		}
	}
	for _, listener := range in.docs("listeners") {
		name := listener.sub("default_pool").str("name")
		switch {
		case listener["default_pool"] == nil:
		case name == "":
			refuse(400, "Validation failure: Pools must be named when creating a fully populated loadbalancer.")
		case ids[name] == "":
			refuse(400, "Validation failure: Pool '%s' was referenced but no full definition was found.", name)
		default:
			listener["default_pool_id"] = ids[name]
		}
		r.addListener(lb, listener)
	}
}
