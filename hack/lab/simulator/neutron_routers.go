package simulator

import "slices"

const (
	routerInterface = "network:router_interface"
	routerGateway   = "network:router_gateway"
)

func routerKind() *neutronKind {
	gateway := schema{"network_id": anID(), "enable_snat": boolean(), "external_fixed_ips": listOf(object())}
	return &neutronKind{
		name: "router", title: "Router", filters: []string{"status"},
		schema: schema{
			"name": label(), "admin_state_up": boolean().or(true), "external_gateway_info": gateway.nested().null(), "routes": routeList(),
			"availability_zone_hints": listOf(label()).once(), "distributed": boolean().forAdmin(), "ha": boolean().forAdmin(),
		},
		create: func(r *request, d, _ doc) {
			d.set(doc{"status": "ACTIVE", "availability_zones": []string{}, "flavor_id": nil})
			delete(d, "distributed")
			delete(d, "ha")
			r.setGateway(d, nil)
		},
		update: func(r *request, d, old doc) {
			if r.wrapped("router").has("external_gateway_info") {
				r.setGateway(d, old.sub("external_gateway_info"))
			}
		},
		remove: func(r *request, d doc) {
			if len(r.interfaces(d.id())) > 0 {
				refuseAs(409, "RouterInUse", "Router %s still has ports", d.id())
			}
			r.removePorts(r.where("port", "device_id", d.id())...)
		},
	}
}

func (c *Cloud) interfaces(router string) []doc {
	return c.where("port", "device_id", router, "device_owner", routerInterface)
}

func (r *request) externalNetwork(id string) doc {
	network := r.see("network", id)
	if !network.is("router:external") {
		refuseAs(400, "BadRequest", "Bad request: Network %s is not a valid external network.", id)
	}
	return network
}

func (r *request) setGateway(router, old doc) {
	asked := router.sub("external_gateway_info")
	network := asked.str("network_id")
	if asked.has("enable_snat") || asked.has("external_fixed_ips") {
		r.needAdmin("create_router:external_gateway_info:enable_snat or external_fixed_ips")
	}
	if network != "" && network == old.str("network_id") {
		router["external_gateway_info"] = old.with(asked.only("enable_snat"))
		return
	}
	if len(r.where("floatingip", "router_id", router.id())) > 0 {
		refuseAs(409, "RouterExternalGatewayInUseByFloatingIp",
			"Gateway cannot be updated for router %s, since a gateway to external network %s is required by one or more floating IPs.",
			router.id(), old.str("network_id"))
	}
	previous := r.where("port", "device_id", router.id(), "device_owner", routerGateway)
	router["external_gateway_info"] = nil
	if network != "" {
		r.externalNetwork(network)
		r.elevated(func() {
			port := r.create("port", doc{"network_id": network, "device_id": router.id(), "device_owner": routerGateway, "_unowned": true})
			router["external_gateway_info"] = doc{"enable_snat": true}.with(asked).with(doc{"external_fixed_ips": port["fixed_ips"]})
		})
	}
	r.removePorts(previous...)
}

func (c *Cloud) routeInterfaces() {
	for action, change := range map[string]func(*request, doc, doc) doc{"add": (*request).addInterface, "remove": (*request).removeInterface} {
		c.route(Neutron, "PUT /v2.0/routers/{id}/"+action+"_router_interface", func(r *request) (int, any) {
			router := r.writable("router")
			if !r.body.has("subnet_id") && !r.body.has("port_id") {
				refuseAs(400, "BadRequest", "Bad router request: Either subnet_id or port_id must be specified.")
			}
			port := change(r, router, r.body)
			subnet := first(port.docs("fixed_ips")).str("subnet_id")
			revise(router)
			return 200, router.only("id", "tenant_id").with(doc{
				"port_id": port.id(), "network_id": port["network_id"], "subnet_id": subnet, "subnet_ids": []string{subnet},
			})
		})
	}
}

func (r *request) addInterface(router, in doc) (port doc) {
	subnetID := in.str("subnet_id")
	if in.has("port_id") {
		port = r.see("port", in.str("port_id"))
		if port.str("device_id") != "" {
			refuseAs(409, "PortInUse", "Unable to complete operation on port %s. Port already has an attached device %s.", port.id(), port.str("device_id"))
		}
		subnetID = first(port.docs("fixed_ips")).str("subnet_id")
	}
	subnet := r.see("subnet", subnetID)
	for _, other := range r.where("port", "device_id", router.id()) {
		theirs := r.find("subnet", first(other.docs("fixed_ips")).str("subnet_id"))
		if theirs.id() == subnetID {
			refuseAs(400, "BadRequest", "Bad router request: Router already has a port on subnet %s.", subnetID)
		}
		if prefixOf(theirs.str("cidr")).Overlaps(prefixOf(subnet.str("cidr"))) {
			refuseAs(400, "BadRequest", "Bad router request: Cidr %s of subnet %s overlaps with cidr %s of subnet %s.",
				subnet["cidr"], subnetID, theirs["cidr"], theirs.id())
		}
	}
	device := doc{"device_id": router.id(), "device_owner": routerInterface}
	if port != nil {
		port.set(device)
		return port
	}
	if subnet["gateway_ip"] == nil || !r.owns(subnet) {
		refuseAs(400, "BadRequest", "Bad router request: Subnet for router interface must have a gateway IP and belong to the project.")
	}
	return r.create("port", device.with(doc{
		"network_id": subnet["network_id"], "project_id": router.owner(), "fixed_ips": []doc{{"subnet_id": subnetID, "ip_address": subnet["gateway_ip"]}},
	}))
}

func (r *request) removeInterface(router, in doc) doc {
	port := first(keep(r.interfaces(router.id()), func(port doc) bool {
		return port.id() == in.str("port_id") || !in.has("port_id") && addressOn(port, in.str("subnet_id")) != ""
	}))
	if port == nil && in.has("port_id") {
		refuseAs(404, "RouterInterfaceNotFound", "Router %s does not have an interface with id %s", router.id(), in.str("port_id"))
	} else if port == nil {
		refuseAs(404, "RouterInterfaceNotFoundForSubnet", "Router %s has no interface on subnet %s", router.id(), r.see("subnet", in.str("subnet_id")).id())
	}
	subnet := first(port.docs("fixed_ips")).str("subnet_id")
	if slices.ContainsFunc(r.where("floatingip", "router_id", router.id()), func(ip doc) bool {
		return addressOn(r.find("port", ip.str("port_id")), subnet) != ""
	}) {
		refuseAs(409, "RouterInterfaceInUseByFloatingIP",
			"Router interface for subnet %s on router %s cannot be deleted, as it is required by one or more floating IPs.", subnet, router.id())
	}
	cidr := prefixOf(r.find("subnet", subnet).str("cidr"))
	if slices.ContainsFunc(router.docs("routes"), func(route doc) bool { return cidr.Contains(addressOf(route.str("nexthop"))) }) {
		refuseAs(409, "RouterInterfaceInUseByRoute",
			"Router interface for subnet %s on router %s cannot be deleted, as it is required by one or more routes.", subnet, router.id())
	}
	r.removePorts(port)
	return port
}
