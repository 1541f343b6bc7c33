package openstack

import (
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/rules"
)

// RuleOpensTCP reports whether a security group rule lets connections in to a TCP port, from whatever source it names.
// Neutron keeps a protocol as it was given: by name, by number, or not at all.
func RuleOpensTCP(rule rules.SecGroupRule, port int) bool {
	coversTCP := slices.Contains([]string{"", "any", "0", "tcp", "6"}, rule.Protocol)
	coversPort := rule.PortRangeMax == 0 || rule.PortRangeMin <= port && port <= rule.PortRangeMax
	return rule.Direction == "ingress" && coversTCP && coversPort
}
