package ccm

import (
	"cmp"
	"fmt"
)

// Describe gives the settings in one line. b may be nil.
func (b *LoadBalancing) Describe() string {
	switch {
	case b == nil:
		return "unknown, as cloud.conf cannot be read"
	case !b.Enabled:
		return "off"
	}
	text := fmt.Sprintf("provider %s, subnet %s, ", b.Provider, cmp.Or(b.SubnetID, "left to the CCM"))
	if b.InternalOnly {
		text += "no floating IPs"
	} else {
		text += "floating network " + cmp.Or(b.FloatingNetworkID, "left to the CCM")
	}
	if b.ManageSecurityGroups {
		text += ", a security group for each Service"
	}
	return text
}
