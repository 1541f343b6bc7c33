package simulator

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
)

func portKind() *neutronKind {
	return &neutronKind{
		name: "port", title: "Port", filters: []string{"status"},
		schema: schema{
			"name": label(), "network_id": anID().needed().once(), "admin_state_up": boolean().or(true), "mac_address": text(17, 17),
			"device_id": label(), "device_owner": label(), "port_security_enabled": boolean(), "security_groups": listOf(anID()).null(),
			"fixed_ips":             listOf(schema{"subnet_id": anID(), "ip_address": anAddress()}.nested()),
			"allowed_address_pairs": listOf(schema{"ip_address": aCIDR().needed(), "mac_address": text(17, 17)}.nested()).null(),
			"extra_dhcp_opts":       listOf(object()), "binding:vnic_type": label().or("normal"), "binding:host_id": label().forAdmin(),
		},
		create: (*request).createPort,
		update: func(r *request, d, _ doc) {
			in := r.wrapped("port")
			if in.has("fixed_ips") {
				r.assignAddresses(d, in)
			}
			r.checkPort(d, in)
		},
		remove: func(r *request, d doc) {
			if oneOf(d.str("device_owner"), routerInterface, routerGateway, "network:floatingip") {
				refuseAs(409, "ServicePortInUse", "Port %s cannot be deleted directly via the port API: has device owner %s.", d.id(), d.str("device_owner"))
			}
			r.removePorts(d)
		},
		shared: func(r *request, d doc) bool { return r.owns(r.find("network", d.str("network_id"))) },
	}
}

func (r *request) createPort(d, in doc) {
	network := r.see("network", d.str("network_id"))
	if !r.owns(network) && !network.is("shared") {
		r.needAdmin("create_port")
	}
	d["status"] = "DOWN"
	if !in.has("mac_address") {
		d["mac_address"] = fmt.Sprintf("fa:16:3e:%02x:%02x:%02x", rand.IntN(256), rand.IntN(256), rand.IntN(256))
	}
	if !in.has("port_security_enabled") {
		d["port_security_enabled"] = network.is("port_security_enabled") && !strings.HasPrefix(d.str("device_owner"), "network:")
	}
	if !in.has("security_groups") && d.is("port_security_enabled") {
		d["security_groups"] = []string{r.defaultGroup(d.owner()).id()}
	}
	r.checkPort(d, in)
	r.assignAddresses(d, in)
}

func (r *request) checkPort(d, in doc) {
	if !r.owns(r.find("network", d.str("network_id"))) {
		chosen := slices.ContainsFunc(in.docs("fixed_ips"), func(ip doc) bool { return ip.has("ip_address") })
		if chosen || in.has("mac_address") || in.has("port_security_enabled") || len(in.docs("allowed_address_pairs")) > 0 {
			r.needAdmin("create_port on another project's network with these attributes")
		}
	}
	for _, id := range in.strs("security_groups") {
		r.see("security_group", id)
	}
	d["security_groups"] = append([]string{}, slices.Compact(slices.Sorted(slices.Values(d.strs("security_groups"))))...)
	pairs := each(d.docs("allowed_address_pairs"), func(pair doc) doc { return doc{"mac_address": d["mac_address"]}.with(pair) })
	d["allowed_address_pairs"] = pairs
	switch secured := d.is("port_security_enabled"); {
	case len(pairs) > 10:
		refuseAs(400, "AllowedAddressPairExhausted", "The number of allowed address pair exceeds the maximum 10.")
	case !secured && len(pairs) > 0:
		refuseAs(409, "AddressPairAndPortSecurityRequired", "Port Security must be enabled in order to have allowed address pairs on a port.")
	case !secured && len(in.strs("security_groups")) > 0:
		refuseAs(400, "PortSecurityAndIPRequiredForSecurityGroups", "Port security must be enabled and port must have an IP address in order to use security groups.")
	case !secured && len(d.strs("security_groups")) > 0:
		refuseAs(409, "PortSecurityPortHasSecurityGroup",
			"Port has security group associated. Cannot disable port security or IP address until security group is removed.")
	}
}

func (r *request) assignAddresses(d, in doc) {
	network := d.str("network_id")
	subnets, taken := r.where("subnet", "network_id", network), map[netip.Addr]bool{}
	for _, port := range r.where("port", "network_id", network) {
		for _, ip := range port.docs("fixed_ips") {
			taken[addressOf(ip.str("ip_address"))] = port.id() != d.id()
		}
	}
	assigned := []doc{}
	take := func(subnet doc, address netip.Addr) {
		taken[address] = true
		assigned = append(assigned, doc{"subnet_id": subnet.id(), "ip_address": address.String()})
	}
	pick := func(candidates ...doc) {
		for _, subnet := range candidates {
			if address := freeAddress(subnet, taken); address.IsValid() {
				take(subnet, address)
				return
			}
		}
		if len(candidates) > 0 {
			refuseAs(409, "IpAddressGenerationFailure", "No more IP addresses available on network %s.", network)
		}
	}
	if !in.has("fixed_ips") {
		slices.SortFunc(subnets, func(a, b doc) int { return strings.Compare(a.id(), b.id()) }) // not the oldest first
		for _, version := range []int{4, 6} {
			pick(keep(subnets, func(s doc) bool { return s.num("ip_version") == version })...)
		}
	}
	for _, ip := range in.docs("fixed_ips") {
		address := addressOf(ip.str("ip_address"))
		subnet := first(keep(subnets, func(s doc) bool { return prefixOf(s.str("cidr")).Contains(address) }))
		if ip.has("subnet_id") {
			subnet = r.see("subnet", ip.str("subnet_id"))
		}
		switch cidr := prefixOf(subnet.str("cidr")); {
		case subnet == nil:
			refuseAs(400, "InvalidIpForNetwork", "IP address %s is not a valid IP for any of the subnets on the specified network.", address)
		case subnet.str("network_id") != network:
			invalidInput("Failed to create port on network %s, because fixed_ips included invalid subnet %s", network, subnet.id())
		case !address.IsValid():
			pick(subnet)
		case !cidr.Contains(address.Prev()) || !cidr.Contains(address.Next()):
			refuseAs(400, "InvalidIpForSubnet", "IP address %s is not a valid IP for the specified subnet.", address)
		case taken[address]:
			refuseAs(409, "IpAddressAlreadyAllocated", "IP address %s already allocated in subnet %s", address, subnet.id())
		default:
			take(subnet, address)
		}
	}
	d["fixed_ips"] = assigned
}

// removePorts leaves their floating IPs detached.
func (c *Cloud) removePorts(ports ...doc) {
	for _, port := range ports {
		for _, ip := range c.where("floatingip", "port_id", port.id()) {
			detach(ip)
			revise(ip)
		}
		c.remove("port", port)
	}
}

func (r *request) matchesPort(d doc) bool {
	if groups := r.query["security_groups"]; groups != nil &&
		!slices.ContainsFunc(d.strs("security_groups"), func(id string) bool { return includes(groups, id) }) {
		return false
	}
	wanted := map[string][]string{}
	for _, filter := range r.query["fixed_ips"] {
		key, value, _ := strings.Cut(filter, "=")
		wanted[key] = append(wanted[key], value)
	}
	for key, values := range wanted {
		if !slices.ContainsFunc(d.docs("fixed_ips"), func(ip doc) bool {
			return includes(values, ip.str(key)) || key == "ip_address_substr" && strings.Contains(ip.str("ip_address"), values[0])
		}) {
			return false
		}
	}
	return true
}
