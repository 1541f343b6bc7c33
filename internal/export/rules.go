package export

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/catalog/firewall"
)

// The OpenStack provider's names for its two security groups.
const (
	groupControlPlane = "controlplane"
	groupWorker       = "worker"
)

// securityGroups adds to the provider's own rules, which admit etcd, the kubelet, port 6443 and the workers' NodePorts.
func (c *newCluster) securityGroups() object {
	purposes := []firewall.Purpose{firewall.Ping, firewall.TalosProxy, firewall.Trustd, firewall.TalosAPI, firewall.CNI, firewall.Custom}
	if c.hosted {
		purposes = []firewall.Purpose{firewall.Ping, firewall.CNI, firewall.Custom}
	}
	policy := firewall.Policy(c.file, firewall.Path{})
	rules := map[string][]object{}
	for _, purpose := range purposes {
		for _, opening := range policy {
			if opening.Purpose == purpose {
				c.admit(rules, opening)
			}
		}
	}
	return omitEmpty(object{
		"allowAllInClusterTraffic":            false,
		"controlPlaneNodesSecurityGroupRules": rules[groupControlPlane], "workerNodesSecurityGroupRules": rules[groupWorker],
	})
}

// admit adds an opening to the rules of the provider's groups.
func (c *newCluster) admit(rules map[string][]object, opening firewall.Opening) {
	peers, managed := c.groupsOf(opening.Peer)
	groups, _ := c.groupsOf(opening.To)
	for _, group := range groups {
		if managed && providerAdmits(group, opening.Rule) {
			continue
		}
		for _, peer := range peers {
			r := newRule(opening.Rule, peer, managed)
			// Neutron refuses a rule that it has.
			if !slices.ContainsFunc(rules[group], func(other object) bool { return reflect.DeepEqual(r, other) }) {
				rules[group] = append(rules[group], r)
			}
		}
	}
}

// groupsOf returns the provider's groups for one of ours. A range is returned as it is.
func (c *newCluster) groupsOf(peer string) (names []string, managed bool) {
	switch {
	case peer != firewall.Nodes && peer != firewall.ControlPlanes:
		return []string{peer}, false
	case c.hosted:
		return []string{groupWorker}, true // What a CNI would run on control planes runs on workers.
	case peer == firewall.ControlPlanes:
		return []string{groupControlPlane}, true
	}
	return []string{groupControlPlane, groupWorker}, true
}

// providerAdmits reports whether the provider itself gives a group that rule between the nodes.
func providerAdmits(group string, r firewall.Rule) bool {
	nodePorts := r.Low == firewall.FirstNodePort && r.High == firewall.LastNodePort && r.Protocol != "sctp"
	return r == firewall.TCP(firewall.PortKubelet, r.Peer) || group == groupWorker && nodePorts
}

func newRule(from firewall.Rule, peer string, managed bool) object {
	// Neutron stores all ports as none, and the provider would take a full range for another rule.
	from = from.Normal()
	r := object{"direction": "ingress", "etherType": "IPv4"}
	name := cmp.Or(from.Protocol, "any")
	if from.Protocol != "" {
		r["protocol"] = from.Protocol
	}
	if from.Low != 0 {
		r["portRangeMin"], r["portRangeMax"] = from.Low, from.High
		name += fmt.Sprintf(" %d-%d", from.Low, from.High)
	}
	r["name"] = name + " from " + peer
	if managed {
		r["remoteManagedGroups"] = []string{peer}
	} else {
		r["remoteIPPrefix"] = peer
	}
	return r
}
