package infra

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/rules"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/catalog/firewall"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

var stepRemoveRules = graph.NewKey("remove rules")

func (l *Layout) readRule(stored rules.SecGroupRule) firewall.Rule {
	return parseRule(stored, map[string]string{l.nodeGroupID: roleNode, l.controlPlaneGroupID: roleControlPlane})
}

// parseRule names a group by its role, if roles has one for its ID.
func parseRule(stored rules.SecGroupRule, roles map[string]string) firewall.Rule {
	r := firewall.Rule{Egress: stored.Direction == string(rules.DirEgress), Low: stored.PortRangeMin, High: stored.PortRangeMax}
	names := map[string]string{"1": "icmp", "6": "tcp", "17": "udp", "132": "sctp", "58": "icmp", "ipv6-icmp": "icmp", "icmpv6": "icmp"}
	r.Protocol = cmp.Or(names[stored.Protocol], strings.TrimPrefix(stored.Protocol, "any"))
	switch {
	case stored.RemoteGroupID != "":
		r.Peer = cmp.Or(roles[stored.RemoteGroupID], stored.RemoteGroupID)
	case stored.EtherType == string(rules.EtherType6):
		r.Peer = cmp.Or(stored.RemoteAddressGroupID, stored.RemoteIPPrefix, "::/0")
	default:
		r.Peer = cmp.Or(stored.RemoteAddressGroupID, stored.RemoteIPPrefix, firewall.Anyone)
	}
	return r.Normal()
}

func (l *Layout) writeRule(r firewall.Rule, groupID string) rules.CreateOpts {
	opts := rules.CreateOpts{
		SecGroupID: groupID, Description: l.Owner.String(), Direction: rules.DirIngress, EtherType: rules.EtherType4,
		Protocol: rules.RuleProtocol(r.Protocol), PortRangeMin: r.Low, PortRangeMax: r.High,
	}
	if r.Egress {
		opts.Direction = rules.DirEgress
	}
	switch r.Peer {
	case roleNode:
		opts.RemoteGroupID = l.nodeGroupID
	case roleControlPlane:
		opts.RemoteGroupID = l.controlPlaneGroupID
	default:
		opts.RemoteIPPrefix = r.Peer
		if strings.Contains(r.Peer, ":") {
			opts.EtherType = rules.EtherType6
		}
	}
	return opts
}

func (l *Layout) planRules() {
	endpoint := l.desired.Endpoint
	path := firewall.Path{Subnet: l.addresses.Subnet.String(), Balanced: endpoint.Backend == BackendLoadBalancer, Proxied: endpoint.Proxied()}
	policy := endpoint.withinAdopted(firewall.Policy(l.desired.Spec, path))
	l.planRulesOf(roleNode, &l.nodeGroupID, policy)
	l.planRulesOf(roleControlPlane, &l.controlPlaneGroupID, policy)
}

func (l *Layout) planRulesOf(role string, groupID *string, policy []firewall.Opening) {
	var unique []firewall.Rule
	for _, opening := range policy {
		if r := opening.Normal(); opening.To == role && !slices.Contains(unique, r) {
			unique = append(unique, r)
		}
	}
	group := cmp.Or(l.observed.securityGroup(role), &groups.SecGroup{})
	missing := l.claimRules(group, unique)
	for _, stored := range group.Rules {
		if r := l.readRule(stored); !r.Egress && !l.claimed(stored.ID) && !l.Owner.On(stored.Description) {
			l.warn("security group %s has a rule that is not from the file, and it stays: %s", group.Name, r)
		}
	}
	// Neutron gives a new group its egress rules, unless the operator changed that or someone deleted them.
	egress := firewall.Rule{Egress: true, Peer: firewall.Anyone}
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

	l.graph.Add(graph.Step{
		ID: stepEndpoint, Action: graph.Create, Resource: api.ResourceSecurityGroupRules, Lead: "rules of",
		Name: l.Owner.Name + "-" + role, Detail: strings.Join(xslices.Map(missing, firewall.Rule.String), ", "),
		After: []graph.Key{stepStateGroup, stepControlPlaneGroup}, Needs: map[string]int{QuotaRules: len(missing)}, Effect: MissingRules(missing),
		Run: func(ctx context.Context, task *progress.Task) error {
			task.Result("%d added", len(missing))
			// look leaves in missing what the group still lacks.
			look := func(ctx context.Context) (*struct{}, error) {
				now, err := groups.Get(ctx, l.Network, *groupID).Extract()
				if err != nil {
					return nil, err
				}
				missing = l.claimRules(now, missing)
				if needsEgress(now) && !slices.Contains(missing, egress) {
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
			_, err := create(ctx, l, func(ctx context.Context) (*struct{}, error) {
				opts := xslices.Map(missing, func(r firewall.Rule) rules.CreateOpts { return l.writeRule(r, *groupID) })
				made, err := rules.CreateBulk(ctx, l.Network, opts).Extract()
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
func (l *Layout) claimRules(group *groups.SecGroup, wanted []firewall.Rule) []firewall.Rule {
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
			if !c.claimed(group.ID) || c.claimed(stored.ID) || !c.Owner.On(stored.Description) || stored.Direction == string(rules.DirEgress) {
				continue
			}
			shown := firewall.Rule{
				Protocol: stored.Protocol, Low: stored.PortRangeMin, High: stored.PortRangeMax, Peer: cmp.Or(stored.RemoteIPPrefix, "a security group"),
			}
			c.remove(graph.Step{
				ID: stepRemoveRules, Resource: api.ResourceSecurityGroupRules, Subject: &group.Name,
				Kind: "security group rule", Lead: "rule of", Name: group.Name + ": " + shown.String(), After: []graph.Key{stepEndpoint},
			}, func(ctx context.Context) error { return rules.Delete(ctx, c.Network, stored.ID).Err })
		}
	}
}

// MissingRules is the Effect of a step on api.ResourceSecurityGroupRules: what the security group lacks.
type MissingRules []firewall.Rule

// Egress reports whether the nodes cannot send.
func (m MissingRules) Egress() bool {
	return slices.ContainsFunc(m, func(r firewall.Rule) bool { return r.Egress })
}

// TCP reports whether a rule is missing whose range starts at one of those ports.
func (m MissingRules) TCP(ports ...int) bool {
	return slices.ContainsFunc(m, func(r firewall.Rule) bool { return r.Protocol == "tcp" && slices.Contains(ports, r.Low) })
}
