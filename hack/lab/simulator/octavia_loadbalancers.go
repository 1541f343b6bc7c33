package simulator

import (
	"cmp"
	"slices"
	"time"

	"github.com/google/uuid"
)

func loadBalancerKind() octaviaKind {
	return newOctaviaKind("loadbalancer", "Load Balancer", "load_balancer", schema{
		"description": label(), "vip_address": anAddress().once(), "vip_port_id": anID().once(), "vip_subnet_id": anID().once(),
		"vip_network_id": anID().once(), "vip_qos_policy_id": anID(), "provider": text(0, 64).once(), "flavor_id": anID().once(),
		"availability_zone": text(0, 255).once().from(14), "additional_vips": listOf(object()).once().from(26),
		"listeners": listOf(object()).once(), "pools": listOf(object()).once(),
	}, func(r *request, d doc) doc {
		return doc{"listeners": references(r.where("listener", "_lb", d.id())), "pools": references(r.where("pool", "_lb", d.id()))}
	})
}

func (c *Cloud) children(lb doc) []doc {
	return slices.Concat(each([]string{"listener", "pool", "member", "healthmonitor"}, func(kind string) []doc { return c.where(kind, "_lb", lb.id()) })...)
}

func (r *request) createLoadBalancer() (int, any) {
	k, in := loadBalancerKind(), r.wrapped("loadbalancer")
	k.check(r, in, true)
	r.checkTree(in)
	id, provider := uuid.NewString(), cmp.Or(in.str("provider"), r.providers()[0])
	flavor, zone := r.find("octavia_flavor", in.str("flavor_id")), first(r.where("octavia_zone", "name", in.str("availability_zone")))
	switch {
	case !slices.Contains(r.providers(), provider):
		refuse(400, "Provider '%s' is not enabled.", provider)
	case in["flavor_id"] != nil && flavor == nil:
		refuse(400, "Validation failure: Invalid flavor_id.")
	case in["availability_zone"] != nil && zone == nil:
		refuse(400, "Validation failure: Invalid availability zone.")
	case flavor != nil && !flavor.is("enabled"), zone != nil && !zone.is("enabled"):
		refuse(400, "The selected flavor or availability_zone is not allowed in this deployment.")
	case provider == "ovn" && (flavor != nil || zone != nil):
		refuse(501, "Provider 'ovn' does not support a requested action: This provider does not support flavors or availability zones.")
	case !oneOf(in.owner(), "", r.token.project):
		r.needAdmin("os_load-balancer_api:loadbalancer:post")
	}
	subnet, port := r.vipSubnet(in)
	lb := doc{"id": id, "provider": provider, "project_id": cmp.Or(in.owner(), r.token.project)}
	if !r.fits(Octavia, lb.owner(), k.quota, 1) {
		refuse(403, "Quota has been met for resources: Load Balancer")
	}
	switch {
	case port == nil:
		port = r.newVIPPort(lb, subnet, in.str("vip_address"))
	case provider == "ovn":
		// Before July 2026 the driver passed over vip_port_id, and asked Neutron for a second port with that address.
		port = r.newVIPPort(lb, subnet, addressOn(port, subnet.id()))
	}
	lb = k.add(r, lb, in, lb.with(doc{
		"vip_port_id": port.id(), "vip_subnet_id": subnet.id(), "vip_network_id": subnet["network_id"], "vip_address": addressOn(port, subnet.id()),
	}))
	r.addTree(lb, in)
	r.later(r.delays.LoadBalancer, func(r *request) { r.buildLoadBalancer(lb) })
	return 201, doc{"loadbalancer": k.show(r, lb).with(doc{
		"listeners": each(r.where("listener", "_lb", id), func(d doc) doc { return listenerKind().show(r, d).public("loadbalancers") }),
		"pools": each(r.where("pool", "_lb", id), func(d doc) doc {
			members := each(r.where("member", "_pool", d.id()), func(d doc) doc { return memberKind().show(r, d) })
			return poolKind().show(r, d).public("loadbalancers", "healthmonitor_id").with(doc{"members": members, "healthmonitor": nil})
		}),
	})}
}

// lookUp finds a Neutron resource on the caller's behalf.
func (r *request) lookUp(kind, id string) doc {
	k, d := r.neutron[kind], r.find(kind, id)
	if !k.visible(r, d) {
		refuse(400, "%s %s not found.", k.title, id)
	}
	return d
}

func (r *request) vipSubnet(in doc) (subnet, port doc) {
	switch {
	case in["vip_port_id"] != nil:
		port = r.lookUp("port", in.str("vip_port_id"))
		fixed := keep(port.docs("fixed_ips"), func(ip doc) bool {
			return oneOf(in.str("vip_subnet_id"), "", ip.str("subnet_id")) && oneOf(in.str("vip_address"), "", ip.str("ip_address"))
		})
		if len(fixed) != 1 {
			refuse(400, "Validation failure: VIP port's subnet could not be determined. Please specify either a VIP subnet or address.")
		}
		return r.find("subnet", fixed[0].str("subnet_id")), port
	case in["vip_subnet_id"] != nil:
		subnet = r.lookUp("subnet", in.str("vip_subnet_id"))
		if !oneOf(in.str("vip_network_id"), "", subnet.str("network_id")) {
			refuse(400, "Subnet %s not found.", subnet.id())
		}
	case in["vip_network_id"] != nil:
		subnet = first(r.where("subnet", "network_id", r.lookUp("network", in.str("vip_network_id")).id()))
		if subnet == nil {
			refuse(400, "Validation failure: Supplied network does not contain a subnet.")
		}
	default:
		refuse(400, "Validation failure: VIP must contain one of: vip_port_id, vip_network_id, vip_subnet_id.")
	}
	return subnet, nil
}

func (r *request) newVIPPort(lb, subnet doc, address string) (port doc) {
	fixed := doc{"subnet_id": subnet.id()}
	if address != "" {
		fixed["ip_address"] = address
	}
	in := doc{
		"name": "octavia-lb-" + lb.id(), "device_id": "lb-" + lb.id(), "device_owner": "Octavia", "admin_state_up": false,
		"project_id": lb.owner(), "network_id": subnet["network_id"], "fixed_ips": []doc{fixed}, "_lb": lb.id(),
	}
	if lb["provider"] == "ovn" {
		in.set(doc{"name": "ovn-lb-vip-" + lb.id(), "device_id": "", "device_owner": "", "admin_state_up": true})
	}
	if no := attempt(func() { r.elevated(func() { port = r.create("port", in) }) }); no != nil {
		refuse(500, "Provider '%s' reports error: %s", lb["provider"], no.message)
	}
	r.undo = nil // the port outlives a refusal of the children, as it does in Octavia
	return port
}

func (r *request) buildLoadBalancer(lb doc) {
	failed := r.failingLBs != nil && r.failingLBs.MatchString(lb.str("name"))
	if failed || lb["provider"] != "ovn" && r.transact(func() { r.bootAmphora(lb) }) != nil {
		lb.set(doc{provisioning: "ERROR", "updated_at": now(seconds)})
		return
	}
	activate(lb)
	if r.traits.pendingChildren {
		return
	}
	r.plugMembers(lb)
	for i, part := range r.children(lb) {
		if lb["provider"] == "ovn" && r.traits.partDelay > 0 {
			r.later(time.Duration(i+1)*r.traits.partDelay, func(r *request) { r.finishParts(part) })
		} else {
			r.finishParts(part)
		}
	}
}

func (r *request) bootAmphora(lb doc) {
	id, compute, vip := uuid.NewString(), uuid.NewString(), r.see("port", lb.str("vip_port_id"))
	groups := []string{r.create("security_group", doc{"name": "lb-" + lb.id(), "_lb": lb.id()}).id()}
	port := r.create("port", doc{
		"name": "octavia-lb-vrrp-" + id, "network_id": lb["vip_network_id"], "fixed_ips": []doc{{"subnet_id": lb["vip_subnet_id"]}},
		"device_id": compute, "device_owner": "Octavia", "security_groups": groups,
		"allowed_address_pairs": []doc{{"ip_address": lb["vip_address"]}}, "_lb": lb.id(),
	})
	vip["security_groups"] = groups
	revise(vip)
	r.insert("amphora", doc{
		"id": id, "loadbalancer_id": lb.id(), "compute_id": compute, "status": "ALLOCATED", "role": "STANDALONE", "_lb": lb.id(),
		"ha_ip": lb["vip_address"], "ha_port_id": vip.id(), "vrrp_port_id": port.id(), "vrrp_ip": addressOn(port, lb.str("vip_subnet_id")),
	})
}

// plugMembers gives the amphora a port in each network that has members, and in no other but the VIP's.
func (r *request) plugMembers(lb doc) {
	r.plugMonitors(lb)
	amphora := first(r.where("amphora", "_lb", lb.id()))
	if amphora == nil {
		return
	}
	wanted := map[string]string{lb.str("vip_network_id"): ""}
	for _, member := range r.where("member", "_lb", lb.id()) {
		if subnet := r.find("subnet", member.str("subnet_id")); subnet != nil {
			wanted[subnet.str("network_id")] = subnet.id()
		}
	}
	for _, port := range r.where("port", "device_id", amphora.str("compute_id")) {
		if _, ok := wanted[port.str("network_id")]; !ok {
			r.removePorts(port)
		}
		delete(wanted, port.str("network_id"))
	}
	delete(wanted, lb.str("vip_network_id"))
	for network, subnet := range wanted {
		// A full subnet leaves the members there out of reach.
		_ = r.transact(func() {
			r.create("port", doc{"network_id": network, "fixed_ips": []doc{{"subnet_id": subnet}}, "device_id": amphora["compute_id"], "_lb": lb.id()})
		})
	}
}

func (r *request) deleteLoadBalancer() (int, any) {
	lb := loadBalancerKind().inURL(r)
	if len(r.children(lb)) > 0 && !r.flag("cascade") {
		refuse(400, "Validation failure: Cannot delete Load Balancer %s with children", lb.id())
	}
	if !oneOf(lb.str(provisioning), "ACTIVE", "ERROR") {
		refuse(409, "Invalid state %s of loadbalancer resource %s", lb[provisioning], lb.id())
	}
	lb[provisioning] = "PENDING_DELETE"
	r.later(r.delays.LoadBalancer, func(r *request) {
		r.removePorts(r.where("port", "_lb", lb.id())...)
		for _, group := range r.where("security_group", "_lb", lb.id()) {
			if vip := r.find("port", lb.str("vip_port_id")); vip != nil {
				vip["security_groups"] = without(vip.strs("security_groups"), group.id())
			}
			r.removeGroup(group)
		}
		for _, kind := range []string{"amphora", "healthmonitor", "member", "pool", "listener", "loadbalancer"} {
			r.remove(kind, r.where(kind, "_lb", lb.id())...)
		}
		r.plugMonitors(lb)
	})
	return 204, nil
}

func (r *request) statusTree() (int, any) {
	brief := func(d doc) doc {
		return d.only("id", "name", provisioning, "operating_status", "address", "protocol_port", "type")
	}
	lb := loadBalancerKind().inURL(r)
	listeners := each(r.where("listener", "_lb", lb.id()), func(listener doc) doc {
		return brief(listener).with(doc{"pools": each(r.where("pool", "id", listener.str("default_pool_id")), func(pool doc) doc {
			out := brief(pool).with(doc{"members": each(r.where("member", "_pool", pool.id()), brief)})
			if monitor := first(r.where("healthmonitor", "_pool", pool.id())); monitor != nil {
				out["health_monitor"] = brief(monitor)
			}
			return out
		})})
	})
	return 200, doc{"statuses": doc{"loadbalancer": brief(lb).with(doc{"listeners": listeners})}}
}
