package infra

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/rules"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/catalog/cni"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// The ports of the two APIs.
const (
	PortKubernetes = 6443
	PortTalos      = 50000
)

var stepRemoveRules = graph.NewKey("remove rules")

const anyone = "0.0.0.0/0"

// rule is a security group rule in the form in which Neutron compares them.
type rule struct {
	egress bool
	// protocol is "" for all, and low is 0 for all ports.
	protocol  string
	low, high int
	// peer is a range, or the role of one of the cluster's groups.
	peer string
}

func tcp(port int, peer string) rule { return rule{protocol: "tcp", low: port, high: port, peer: peer} }

func (r rule) String() string {
	text := cmp.Or(r.protocol, "all")
	if r.low != 0 {
		text += fmt.Sprintf(" %d", r.low)
	}
	if r.high != r.low {
		text += fmt.Sprintf("-%d", r.high)
	}
	if r.egress {
		return text + " to " + r.peer
	}
	return text + " from " + r.peer
}

// nodeRules is what every node admits.
func (l *Layout) nodeRules() []rule {
	subnet := l.addresses.Subnet.String()
	wanted := []rule{
		tcp(PortTalos, roleControlPlane),
		tcp(10250, roleNode), // the kubelet
		{protocol: "icmp", peer: roleNode},
		// NodePorts, for amphorae and health monitors, which are in no group of ours.
		{protocol: "tcp", low: 30000, high: 32767, peer: subnet},
		{protocol: "udp", low: 30000, high: 32767, peer: subnet},
	}
	wanted = append(wanted, l.cniRules(false)...)
	for _, extra := range l.desired.Spec.Network.Rules {
		added := rule{protocol: strings.TrimPrefix(extra.Protocol, "any")}
		added.low, added.high = extra.PortRange()
		for _, added.peer = range extra.From {
			if added.peer == spec.FromNodes {
				added.peer = roleNode
			}
			wanted = append(wanted, added)
		}
	}
	return wanted
}

// controlPlaneRules is what control planes admit besides.
func (l *Layout) controlPlaneRules() []rule {
	wanted := []rule{
		tcp(PortKubernetes, roleNode),
		tcp(50001, roleNode), // trustd
		{protocol: "tcp", low: 2379, high: 2380, peer: roleControlPlane}, // etcd
	}
	wanted = append(wanted, l.cniRules(true)...)
	for _, api := range l.apis() {
		if l.desired.Endpoint.Backend == BackendLoadBalancer {
			wanted = append(wanted, tcp(api.port, l.addresses.Subnet.String()))
		}
		if l.desired.Endpoint.Proxied() {
			continue
		}
		if api.allow == nil {
			wanted = append(wanted, tcp(api.port, anyone))
		}
		for _, peer := range api.allow {
			wanted = append(wanted, tcp(api.port, peer))
		}
	}
	return wanted
}

// cniRules is what the CNI needs of the control planes alone, or else of every node.
func (l *Layout) cniRules(controlPlanes bool) (wanted []rule) {
	for _, port := range cni.Ports(l.desired.Spec.CNI.Name) {
		peer := roleNode
		if port.FromControlPlanes {
			peer = roleControlPlane
		}
		if port.ToControlPlanes == controlPlanes {
			wanted = append(wanted, rule{protocol: port.Protocol, low: port.Low, high: port.High, peer: peer})
		}
	}
	return wanted
}

// api is one of the two APIs, and who may reach it; nil is anyone.
type api struct {
	name  string
	port  int
	allow []string
}

func (l *Layout) apis() []api {
	endpoint := l.desired.Spec.Endpoint
	return []api{{"kubernetes", PortKubernetes, endpoint.KubernetesAllow()}, {"talos", PortTalos, endpoint.TalosAllow()}}
}

// normal writes a rule as Neutron stores it, where all ports are none.
func (r rule) normal() rule {
	if r.low == 1 && r.high == 65535 {
		r.low, r.high = 0, 0
	}
	if prefix, err := netip.ParsePrefix(r.peer); err == nil {
		r.peer = prefix.Masked().String()
	}
	return r
}

func (l *Layout) readRule(stored rules.SecGroupRule) rule {
	r := rule{egress: stored.Direction == string(rules.DirEgress), low: stored.PortRangeMin, high: stored.PortRangeMax}
	names := map[string]string{"1": "icmp", "6": "tcp", "17": "udp", "132": "sctp", "58": "icmp", "ipv6-icmp": "icmp", "icmpv6": "icmp"}
	r.protocol = cmp.Or(names[stored.Protocol], strings.TrimPrefix(stored.Protocol, "any"))
	switch {
	case stored.RemoteGroupID != "":
		roles := map[string]string{l.nodeGroupID: roleNode, l.planeGroupID: roleControlPlane}
		r.peer = cmp.Or(roles[stored.RemoteGroupID], stored.RemoteGroupID)
	case stored.EtherType == string(rules.EtherType6):
		r.peer = cmp.Or(stored.RemoteAddressGroupID, stored.RemoteIPPrefix, "::/0")
	default:
		r.peer = cmp.Or(stored.RemoteAddressGroupID, stored.RemoteIPPrefix, anyone)
	}
	return r.normal()
}

func (l *Layout) writeRule(r rule, groupID string) rules.CreateOpts {
	opts := rules.CreateOpts{
		SecGroupID: groupID, Description: l.observed.Owner.String(), Direction: rules.DirIngress, EtherType: rules.EtherType4,
		Protocol: rules.RuleProtocol(r.protocol), PortRangeMin: r.low, PortRangeMax: r.high,
	}
	if r.egress {
		opts.Direction = rules.DirEgress
	}
	switch r.peer {
	case roleNode:
		opts.RemoteGroupID = l.nodeGroupID
	case roleControlPlane:
		opts.RemoteGroupID = l.planeGroupID
	default:
		opts.RemoteIPPrefix = r.peer
		if strings.Contains(r.peer, ":") {
			opts.EtherType = rules.EtherType6
		}
	}
	return opts
}

func (l *Layout) planRules() {
	l.planRulesOf(roleNode, &l.nodeGroupID, l.nodeRules())
	l.planRulesOf(roleControlPlane, &l.planeGroupID, l.controlPlaneRules())
}

func (l *Layout) planRulesOf(role string, groupID *string, wanted []rule) {
	var unique []rule
	for _, r := range wanted {
		if r = r.normal(); !slices.Contains(unique, r) {
			unique = append(unique, r)
		}
	}
	group := l.observed.securityGroup(role)
	if group == nil {
		group = &groups.SecGroup{}
	}
	missing := l.claimRules(group, unique)
	for _, stored := range group.Rules {
		if r := l.readRule(stored); !r.egress && !l.claimed(stored.ID) && !l.observed.Owner.On(stored.Description) {
			l.Warnings = append(l.Warnings, fmt.Sprintf("security group %s has a rule that is not from the file, and it stays: %s", group.Name, r))
		}
	}
	// Neutron gives a new group its egress rules, unless the operator changed that or someone deleted them.
	egress := rule{egress: true, peer: anyone}
	needsEgress := func(group *groups.SecGroup) bool {
		return role == roleNode && !slices.ContainsFunc(group.Rules, func(stored rules.SecGroupRule) bool {
			return stored.Direction == string(rules.DirEgress) && stored.EtherType == string(rules.EtherType4)
		})
	}
	if group.ID != "" && needsEgress(group) {
		missing = append(missing, egress)
	}
	if len(missing) == 0 {
		return
	}

	texts := make([]string, len(missing))
	for i, r := range missing {
		texts[i] = r.String()
	}
	l.graph.Add(graph.Step{
		ID: stepEndpoint, Action: graph.Create, Kind: "security group rules", Lead: "rules of", Name: l.observed.Owner.Name + "-" + role, Detail: strings.Join(texts, ", "),
		After: []graph.Key{stepAnchor, stepGroups}, Needs: map[string]int{QuotaRules: len(missing)},
		Run: func(ctx context.Context, task *progress.Task) error {
			task.Result("%d added", len(missing))
			// look leaves in missing what the group still lacks.
			look := func(ctx context.Context) (*struct{}, error) {
				now, err := groups.Get(ctx, l.observed.Network, *groupID).Extract()
				if err != nil {
					return nil, err
				}
				if missing = l.claimRules(now, missing); needsEgress(now) && !slices.Contains(missing, egress) {
					missing = append(missing, egress)
				}
				if len(missing) > 0 {
					return nil, nil
				}
				return &struct{}{}, nil
			}
			if group.ID == "" {
				if done, err := look(ctx); done != nil || err != nil {
					return err
				}
			}
			_, err := create(ctx, l.changes, func(ctx context.Context) (*struct{}, error) {
				opts := make([]rules.CreateOpts, len(missing))
				for i, r := range missing {
					opts[i] = l.writeRule(r, *groupID)
				}
				made, err := rules.CreateBulk(ctx, l.observed.Network, opts).Extract()
				for _, stored := range made {
					l.claim(stored.ID)
				}
				return &struct{}{}, err
			}, look)
			return err
		},
	})
}

// claimRules claims one stored rule for each wanted one, and returns those that have none.
func (l *Layout) claimRules(group *groups.SecGroup, wanted []rule) []rule {
	missing := slices.Clone(wanted)
	for _, stored := range group.Rules {
		if i := slices.Index(missing, l.readRule(stored)); i >= 0 {
			l.claim(stored.ID)
			missing = slices.Delete(missing, i, i+1)
		}
	}
	return missing
}

// removeRules deletes rules of ours that the file no longer asks for, after
// their successors are in place.
func (c *changes) removeRules() {
	if c.teardown {
		return
	}
	for _, group := range c.observed.SecurityGroups {
		for _, stored := range group.Rules {
			if !c.claimed(group.ID) || c.claimed(stored.ID) || !c.observed.Owner.On(stored.Description) || stored.Direction == string(rules.DirEgress) {
				continue
			}
			shown := rule{protocol: stored.Protocol, low: stored.PortRangeMin, high: stored.PortRangeMax, peer: cmp.Or(stored.RemoteIPPrefix, "a security group")}
			c.remove(graph.Step{ID: stepRemoveRules, Kind: "security group rule", Lead: "rule of", Name: group.Name + ": " + shown.String(), After: []graph.Key{stepEndpoint}},
				func(ctx context.Context) error { return rules.Delete(ctx, c.observed.Network, stored.ID).Err })
		}
	}
}
