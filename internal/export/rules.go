package export

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/catalog/cni"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// The OpenStack provider's names for its two security groups.
const (
	groupControlPlane = "controlplane"
	groupWorker       = "worker"
)

// securityGroups adds to the provider's own rules, which admit etcd, the kubelet, port 6443 and the workers' NodePorts.
func (c *newCluster) securityGroups() object {
	rules := map[string][]object{}
	both := []string{groupControlPlane, groupWorker}
	admit := func(groups []string, protocol string, low, high int, peers ...string) {
		for _, group := range groups {
			for _, peer := range peers {
				managed := slices.Contains(both, peer)
				builtIn := managed && (protocol == "tcp" && low == 10250 && high == low || group == groupWorker && low == 30000 && high == 32767 && protocol != "sctp")
				if builtIn || c.hosted && (group == groupControlPlane || peer == groupControlPlane) {
					continue
				}
				// Neutron refuses a rule that it has.
				if r := newRule(protocol, low, high, peer, managed); !slices.ContainsFunc(rules[group], func(other object) bool { return reflect.DeepEqual(r, other) }) {
					rules[group] = append(rules[group], r)
				}
			}
		}
	}

	admit(both, "icmp", 0, 0, both...)
	planes := both[:1]
	if c.hosted {
		planes = both[1:] // What a CNI would run on control planes runs on workers.
	} else {
		admit(both, "tcp", infra.PortTalos, infra.PortTalos, groupControlPlane)
		admit(planes, "tcp", 50001, 50001, both...) // trustd
		allowed := c.file.Endpoint.TalosAllow()
		if allowed == nil {
			allowed = []string{"0.0.0.0/0"}
		}
		admit(planes, "tcp", infra.PortTalos, infra.PortTalos, allowed...)
	}
	for _, port := range cni.Ports(c.file.CNI.Name) {
		to, from := both, both
		if port.ToControlPlanes {
			to = planes
		}
		if port.FromControlPlanes {
			from = planes
		}
		admit(to, port.Protocol, port.Low, port.High, from...)
	}
	for _, extra := range c.file.Network.Rules {
		low, high := extra.PortRange()
		for _, peer := range extra.From {
			peers := []string{peer}
			if peer == spec.FromNodes {
				peers = both
			}
			admit(both, extra.Protocol, low, high, peers...)
		}
	}
	return filled(object{
		"allowAllInClusterTraffic":            false,
		"controlPlaneNodesSecurityGroupRules": rules[groupControlPlane], "workerNodesSecurityGroupRules": rules[groupWorker],
	})
}

func newRule(protocol string, low, high int, peer string, managed bool) object {
	r := object{"direction": "ingress", "etherType": "IPv4"}
	name := protocol
	if protocol != "any" {
		r["protocol"] = protocol
	}
	// Neutron stores all ports as none, and the provider would take that for another rule.
	if low != 0 && (low != 1 || high != 65535) {
		r["portRangeMin"], r["portRangeMax"] = low, high
		name += fmt.Sprintf(" %d-%d", low, high)
	}
	if r["name"] = name + " from " + peer; managed {
		r["remoteManagedGroups"] = []string{peer}
	} else {
		r["remoteIPPrefix"] = peer
	}
	return r
}
