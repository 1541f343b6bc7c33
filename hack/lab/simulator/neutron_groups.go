package simulator

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"
)

const groupRule = "security_group_rule"

func groupKind() *neutronKind {
	refuseDefault := func(d doc) {
		if strings.EqualFold(d.str("name"), "default") {
			refuseAs(409, "SecurityGroupDefaultAlreadyExists", "Default security group already exists.")
		}
	}
	return &neutronKind{
		name: "security_group", title: "SecurityGroup", filters: []string{"shared"},
		schema: schema{"name": label(), "stateful": boolean().or(true)},
		create: func(r *request, d, in doc) {
			d["shared"] = false
			if r.quirks.stateless && !in.has("stateful") {
				d["stateful"] = false
			}
			if !in.is("_default") {
				refuseDefault(d)
				if !r.fits(Neutron, d.owner(), groupRule, 2) {
					refuseAs(409, "OverQuota", "Quota exceeded for resources: ['security_group_rule'].")
				}
			}
			for _, ethertype := range []string{"IPv4", "IPv6"} {
				rule := r.neutron[groupRule].schema.filled(d.only("project_id", "tenant_id", "tags", "created_at", "updated_at")).with(doc{
					"security_group_id": d.id(), "ethertype": ethertype, "description": nil, "normalized_cidr": nil, "revision_number": 0,
				})
				r.insert(groupRule, rule.with(doc{"id": uuid.NewString(), "direction": "egress"}))
				if in.is("_default") {
					r.insert(groupRule, rule.with(doc{"id": uuid.NewString(), "direction": "ingress", "remote_group_id": d.id()}))
				}
			}
		},
		update: func(_ *request, d, old doc) {
			if d["name"] != old["name"] {
				refuseDefault(d)
				refuseDefault(old)
			}
		},
		remove: func(r *request, d doc) {
			if slices.ContainsFunc(r.where("port"), func(port doc) bool { return slices.Contains(port.strs("security_groups"), d.id()) }) {
				refuseAs(409, "SecurityGroupInUse", "Security Group %s in use.", d.id())
			}
			if d.is("_default") && !r.isAdmin() {
				refuseAs(409, "SecurityGroupCannotRemoveDefault", "Insufficient rights for removing default security group.")
			}
			r.removeGroup(d)
		},
		view: func(r *request, d doc) doc {
			return doc{groupRule + "s": each(r.where(groupRule, "security_group_id", d.id()), func(d doc) doc { return d.public() })}
		},
	}
}

func (c *Cloud) removeGroup(d doc) {
	c.remove(groupRule, c.where(groupRule, "security_group_id", d.id())...)
	c.remove(groupRule, c.where(groupRule, "remote_group_id", d.id())...)
	c.remove("security_group", d)
}

func (r *request) defaultGroup(project string) doc {
	if d := first(r.where("security_group", "project_id", project, "name", "default")); d != nil {
		return d
	}
	return r.create("security_group", doc{"project_id": project, "name": "default", "description": "Default security group", "_default": true})
}

func ruleKind() *neutronKind {
	port := number(0, 65535).null().once()
	return &neutronKind{
		name: groupRule, title: "SecurityGroupRule", filters: []string{"normalized_cidr"},
		schema: schema{
			"security_group_id": anID().needed().once(), "direction": choice("ingress", "egress").needed().once(),
			"ethertype": choice("IPv4", "IPv6").or("IPv4").once(), "protocol": anything().once(), "description": label().once(),
			"port_range_min": port, "port_range_max": port, "remote_ip_prefix": aCIDR().null().once(),
			"remote_group_id": anID().null().once(), "remote_address_group_id": anID().null().once(),
		},
		create: (*request).createRule,
		remove: func(r *request, d doc) { revise(r.find("security_group", d.str("security_group_id"))) },
		shared: func(r *request, d doc) bool { return r.owns(r.find("security_group", d.str("security_group_id"))) },
	}
}

// protocolNumber is -1 for any protocol.
func protocolNumber(protocol any) int {
	if protocol == nil {
		return -1
	}
	name := strings.ToLower(fmt.Sprint(protocol))
	numbers := map[string]int{
		"icmp": 1, "igmp": 2, "ipip": 4, "tcp": 6, "egp": 8, "udp": 17, "dccp": 33, "rsvp": 46, "gre": 47, "esp": 50, "ah": 51,
		"icmpv6": 58, "ipv6-icmp": 58, "ospf": 89, "vrrp": 112, "pgm": 113, "sctp": 132, "udplite": 136,
	}
	if n, ok := numbers[name]; ok {
		return n
	}
	n, err := strconv.Atoi(name)
	if err != nil || n < 0 || n > 255 {
		refuseAs(400, "SecurityGroupRuleInvalidProtocol", "Security group rule protocol %s not supported.", name)
	}
	return n
}

// ruleKey is equal for rules that Neutron takes for duplicates.
func ruleKey(d doc) string {
	prefix, low, high := d.str("remote_ip_prefix"), d["port_range_min"], d["port_range_max"]
	if oneOf(prefix, "0.0.0.0/0", "::/0") {
		prefix = ""
	}
	if low == 1 && high == 65535 {
		low, high = nil, nil
	}
	return fmt.Sprintln(d["direction"], cmp.Or(d.str("ethertype"), "IPv4"), protocolNumber(d["protocol"]), low, high, prefix, d.str("remote_group_id"))
}

func checkBulkRules(rules []doc) {
	seen := map[string]bool{}
	for _, rule := range rules {
		if rule.str("security_group_id") != rules[0].str("security_group_id") {
			refuseAs(400, "SecurityGroupNotSingleGroupRules", "Only allowed to update rules for one security profile at a time")
		}
		if seen[ruleKey(rule)] {
			refuseAs(409, "DuplicateSecurityGroupRuleInPost", "Duplicate Security Group Rule in POST.")
		}
		seen[ruleKey(rule)] = true
	}
}

func (r *request) createRule(d, _ doc) {
	protocol, prefix := protocolNumber(d["protocol"]), prefixOf(d.str("remote_ip_prefix"))
	low, high := d.num("port_range_min"), d.num("port_range_max")
	ranged, hasPorts := d["port_range_min"] != nil || d["port_range_max"] != nil, slices.Contains([]int{6, 17, 33, 132, 136}, protocol)
	switch {
	case ranged && protocol < 0:
		refuseAs(400, "SecurityGroupProtocolRequiredWithPorts", "Must also specify protocol if port range is given.")
	case ranged && hasPorts && (low == 0 || low > high):
		refuseAs(400, "SecurityGroupInvalidPortRange", "For TCP/UDP protocols, port_range_min must be <= port_range_max")
	case ranged && !hasPorts && protocol != 1 && protocol != 58:
		refuseAs(400, "SecurityGroupInvalidProtocolForPort", "Port cannot be specified for protocol %v.", d["protocol"])
	case prefix.IsValid() && d["remote_group_id"] != nil:
		refuseAs(400, "SecurityGroupMultipleRemoteEntites", "Only one of remote_ip_prefix or remote_group_id or remote_address_group_id may be provided.")
	case prefix.IsValid() && prefix.Addr().Is4() != (d.str("ethertype") == "IPv4"):
		refuseAs(400, "SecurityGroupRuleParameterConflict", "Conflicting value ethertype %s for CIDR %s", d.str("ethertype"), prefix)
	}
	group := r.see("security_group", d.str("security_group_id"))
	if d["remote_group_id"] != nil {
		r.see("security_group", d.str("remote_group_id"))
	}
	if protocol >= 0 {
		d["protocol"] = strings.ToLower(fmt.Sprint(d["protocol"]))
	}
	if low == 1 && high == 65535 {
		d["port_range_min"], d["port_range_max"] = nil, nil
	}
	d["normalized_cidr"] = nil
	if prefix.IsValid() {
		d["remote_ip_prefix"], d["normalized_cidr"] = prefix.String(), prefix.Masked().String()
	}
	for _, other := range r.where(groupRule, "security_group_id", group.id()) {
		if ruleKey(other) == ruleKey(d) {
			refuseAs(409, "SecurityGroupRuleExists", "Security group rule already exists. Rule id is %s.", other.id())
		}
	}
	revise(group)
}
