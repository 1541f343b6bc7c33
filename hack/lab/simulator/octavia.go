package simulator

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

const provisioning = "provisioning_status"

// An octaviaKind is a load balancer or one of its children. Every row has the load balancer's ID in "_lb".
type octaviaKind struct {
	name, title, quota string
	schema             schema
	filters            []string // beyond the schema's fields
	view               func(r *request, d doc) doc
}

func newOctaviaKind(name, title, quota string, fields schema, view func(*request, doc) doc, filters ...string) octaviaKind {
	fields = fields.with(schema{"name": label(), "admin_state_up": boolean().or(true), "tags": listOf(text(0, 255)).from(5), "project_id": text(0, 36).once()})
	for key, f := range fields {
		fields[key] = f.null()
	}
	return octaviaKind{name, title, quota, fields, filters, view}
}

func (c *Cloud) routeOctavia() {
	c.routeOpen(Octavia, "GET /{$}", func(r *request) (int, any) {
		var versions []doc
		for minor := range c.newest(Octavia) + 1 {
			versions = append(versions, doc{"id": fmt.Sprint("v2.", minor), "status": "SUPPORTED", "links": r.self("/v2")})
		}
		versions[len(versions)-1]["status"] = "CURRENT"
		return 200, doc{"versions": versions}
	})
	c.route(Octavia, "GET /v2/lbaas/providers", answer(doc{
		"providers": each(c.providers(), func(name string) doc { return doc{"name": name, "description": name} }),
	}))
	c.route(Octavia, "GET /v2/lbaas/l7policies", answer(doc{"l7policies": []doc{}, "l7policies_links": []doc{}}))
	c.route(Octavia, "GET /v2/lbaas/flavors", func(r *request) (int, any) {
		return r.collection("flavors", r.where("octavia_flavor"), func(doc) bool { return true }, func(d doc) doc { return d.public() })
	})
	c.route(Octavia, "GET /v2/lbaas/availabilityzones", func(r *request) (int, any) {
		return r.collection("availability_zones", r.where("octavia_zone"), func(doc) bool { return true }, func(d doc) doc { return d.public("id") })
	})
	c.routeQuotas(Octavia, "/v2/lbaas/quotas/{of}", "quota")
	c.routeQuotas(Octavia, "/v2/quotas/{of}", "quota")
	c.route(Octavia, "GET /v2/octavia/amphorae", func(r *request) (int, any) {
		r.needAdmin("os_load-balancer_api:amphora:get_all")
		return r.collection("amphorae", r.where("amphora"), func(d doc) bool { return r.matches(d, "loadbalancer_id") }, func(d doc) doc { return d.public() })
	})
	for _, k := range []octaviaKind{loadBalancerKind(), listenerKind(), poolKind(), memberKind(), monitorKind()} {
		path := " /v2/lbaas/" + k.name + "s"
		if k.name == "member" {
			path = " /v2/lbaas/pools/{pool}/members"
			c.route(Octavia, "PUT"+path, (*request).replaceMembers)
		}
		c.route(Octavia, "GET"+path, k.list)
		c.route(Octavia, "GET"+path+"/{id}", func(r *request) (int, any) { return 200, doc{k.name: k.show(r, k.inURL(r))} })
		c.route(Octavia, "PUT"+path+"/{id}", k.put)
		if k.name == "loadbalancer" {
			c.route(Octavia, "POST"+path, (*request).createLoadBalancer)
			c.route(Octavia, "DELETE"+path+"/{id}", (*request).deleteLoadBalancer)
			c.route(Octavia, "GET"+path+"/{id}/status", (*request).statusTree)
			c.route(Octavia, "GET"+path+"/{id}/statuses", (*request).statusTree)
		} else {
			c.route(Octavia, "POST"+path, k.postChild)
			c.route(Octavia, "DELETE"+path+"/{id}", k.deleteChild)
		}
	}
}

// The first provider is the default.
func (c *Cloud) providers() (names []string) {
	if c.traits.amphora {
		names = []string{"amphora", "octavia"}
	}
	if c.traits.ovn {
		names = append(names, "ovn")
	}
	return names
}

func (k octaviaKind) get(r *request, id string) doc {
	d := r.find(k.name, id)
	if d == nil {
		refuse(404, "%s %s not found.", k.title, id)
	}
	if !r.owns(d) {
		refuse(403, "Policy does not allow this request to be performed.")
	}
	return d
}

func (k octaviaKind) inURL(r *request) doc {
	d := k.get(r, r.arg("id"))
	if k.name == "member" && d.str("_pool") != r.arg("pool") {
		refuse(404, "Member %s not found.", d.id())
	}
	return d
}

func (k octaviaKind) show(r *request, d doc) doc {
	out := d.public().with(k.view(r, d)).with(doc{"tenant_id": d.owner()})
	maps.DeleteFunc(out, func(key string, _ any) bool { return k.schema[key].since > r.newest(Octavia) })
	return out
}

func references(rows []doc) []doc { return each(rows, func(d doc) doc { return d.only("id") }) }

func (k octaviaKind) list(r *request) (int, any) {
	fields := keep(slices.Collect(maps.Keys(k.schema)), func(key string) bool { return key != "tags" && k.schema[key].since <= r.version })
	fields = slices.Concat(fields, k.filters, []string{"id", "tenant_id", provisioning, "operating_status", "created_at", "updated_at"})
	known := []string{"limit", "marker", "sort", "sort_key", "sort_dir", "fields", "page_reverse"}
	if r.version >= 5 {
		known = append(known, tagFilters()...)
	}
	if len(r.unknownFilters(fields, known)) > 0 {
		refuse(400, "One or more arguments are either duplicate or invalid")
	}
	if !oneOf(r.query.Get("project_id"), "", r.token.project) {
		r.needAdmin("os_load-balancer_api:get_all-global")
	}
	if k.name == "member" {
		poolKind().get(r, r.arg("pool"))
	}
	return r.collection(k.name+"s", r.listed(k.name), func(d doc) bool {
		aliases := doc{"loadbalancer_id": d["_lb"], "load_balancer_id": d["_lb"], "pool_id": d["_pool"], "tenant_id": d.owner()}
		return r.owns(d) && r.matches(d.with(aliases), fields...) && r.matchesTags(d) && (k.name != "member" || d.str("_pool") == r.arg("pool"))
	}, func(d doc) doc { return k.show(r, d) })
}

func (k octaviaKind) check(r *request, in doc, creating bool) {
	switch problem, key := k.schema.check(in, creating, r.version); problem {
	case unknownField, fixedField:
		refuse(400, "Unknown attribute for argument %s: %s", k.name, key)
	case missingField:
		refuse(400, "Invalid input for field/attribute %s. Value: 'None'. Mandatory field missing.", key)
	case badValue:
		refuse(400, "Invalid input for field/attribute %s. Value: '%s'. Value is not valid.", key, quoted(in[key]))
	}
}

// add stores a new row, pending, without the input's references and nested children.
func (k octaviaKind) add(r *request, lb, in, more doc) doc {
	if !r.fits(Octavia, lb.owner(), k.quota, 1) {
		refuse(403, "Quota has been met for resources: %s", k.title)
	}
	d := k.schema.filled(in).public("loadbalancer_id", "listener_id", "pool_id", "listeners", "pools", "default_pool", "members", "healthmonitor").with(doc{
		"project_id": lb.owner(), provisioning: "PENDING_CREATE", "operating_status": "OFFLINE", "created_at": now(seconds), "updated_at": nil, "_lb": lb.id(),
	}).with(more)
	checkProvider(lb, k.name, d)
	return r.insert(k.name, d)
}

func (k octaviaKind) put(r *request) (int, any) {
	in := r.wrapped(k.name)
	k.check(r, in, false)
	d := k.inURL(r)
	if k.name == "loadbalancer" && d.str(provisioning) != "ACTIVE" {
		refuse(409, "Invalid state %s of loadbalancer resource %s", d[provisioning], d.id())
	}
	lb := r.mutable(d)
	changed := k.schema.filled(d.with(in)).only(in.keys()...)
	if k.name == "listener" {
		r.checkListener(lb, d.with(changed))
	}
	checkProvider(lb, k.name, d.with(changed))
	d.set(changed.with(doc{provisioning: "PENDING_UPDATE"}))
	r.provision(lb, d)
	return 200, doc{k.name: k.show(r, d)}
}

// mutable returns the load balancer of a row, if the row and all above it may be changed now.
func (r *request) mutable(d doc) doc {
	lb, pool := r.find("loadbalancer", d.str("_lb")), r.find("pool", d.str("_pool"))
	pending := func(d doc) bool { return strings.HasPrefix(d.str(provisioning), "PENDING") }
	if lb.str(provisioning) != "ACTIVE" || pending(d) || pending(pool) {
		refuse(409, "Load Balancer %s is immutable and cannot be updated.", lb.id())
	}
	return lb
}

// provision takes the load balancer through PENDING_UPDATE, and the rows to where they are headed.
func (r *request) provision(lb doc, rows ...doc) {
	lb[provisioning] = "PENDING_UPDATE"
	r.later(r.delays.Update, func(r *request) {
		for _, d := range rows {
			if d.str(provisioning) == "PENDING_DELETE" {
				r.removeChild(d)
			}
		}
		r.plugMembers(lb)
		r.finishParts(rows...)
		activate(lb)
	})
}

// finishParts activates them, bar those that are to fail.
func (r *request) finishParts(parts ...doc) {
	activate(parts...)
	for _, d := range parts {
		if r.traits.partFailures > 0 && r.find(r.traits.failingPart, d.id()) != nil {
			d[provisioning] = "ERROR"
			r.traits.partFailures--
		}
	}
}

func activate(rows ...doc) {
	for _, d := range rows {
		d.set(doc{provisioning: "ACTIVE", "updated_at": now(seconds)})
	}
}

// checkProvider holds the limits of ovn-octavia-provider's driver.
func checkProvider(lb doc, kind string, d doc) {
	var what string
	switch {
	case lb["provider"] != "ovn":
		if d["lb_algorithm"] == "SOURCE_IP_PORT" {
			what = "Amphora provider does not support SOURCE_IP_PORT algorithm."
		}
	case d.has("protocol") && !oneOf(d.str("protocol"), "TCP", "UDP", "SCTP"):
		what = fmt.Sprintf("OVN provider does not support %s protocol", d["protocol"])
	case kind == "pool" && d["lb_algorithm"] != "SOURCE_IP_PORT":
		what = fmt.Sprintf("OVN provider does not support %s algorithm", d["lb_algorithm"])
	case len(d.strs("allowed_cidrs")) > 0:
		what = "OVN provider does not support allowed_cidrs option"
	case kind == "healthmonitor" && !oneOf(d.str("type"), "TCP", "UDP-CONNECT", "SCTP"):
		what = fmt.Sprintf("OVN provider does not support %s health monitor type", d["type"])
	case cmp.Or(d["monitor_address"], d["monitor_port"]) != nil:
		what = "OVN Load Balancer does not support different member monitor address or port."
	}
	if what != "" {
		refuse(501, "Provider '%s' does not support a requested option: %s", lb["provider"], what)
	}
}
