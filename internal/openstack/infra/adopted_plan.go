package infra

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog/firewall"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// checkAdopted refuses what a plan cannot do for an adopted cluster.
func (l *Layout) checkAdopted() {
	endpoint, file := l.desired.Endpoint, l.desired.Spec
	if !endpoint.Adopted {
		return
	}
	if err := l.observed.UnfinishedAdoption(); err != nil {
		l.refuse(err)
	}
	if l.desired.Membership.Restoring && endpoint.Backend != BackendLoadBalancer && endpoint.Backend != BackendSharedIP {
		l.refuse(problem.New("a restore builds new control planes, and the adopted endpoint, %s, would not lead to them", l.observed.PublicAddress()).
			Next("Restore the snapshot as a new cluster, from a file with another name and without `adopted`."))
	}
	if existing := l.desired.Existing; existing == nil || existing.Unfiltered || len(file.Network.Rules) > 0 {
		return
	}
	for _, pool := range l.desired.Pools {
		switch {
		case len(pool.SecurityGroups) > 0:
		case pool.ControlPlane:
			l.refuse(problem.New("%s: only your own groups let anyone reach the APIs of an adopted cluster", file.Locate(pool.Field+".securityGroups")).
				Next("Name the groups that the control planes have."))
		default:
			l.warn("the pool %s has none of your security groups, so it may lack ports that your CNI or load balancers need; set its securityGroups", pool.Name)
		}
	}
}

// withinAdopted cuts the policy down to what lets no one new in: the user's own groups go on deciding who reaches an adopted cluster.
func (e Endpoint) withinAdopted(policy []firewall.Opening) []firewall.Opening {
	return xslices.Filter(policy, func(opening firewall.Opening) bool {
		return !e.Adopted || opening.Peer == roleNode || opening.Peer == roleControlPlane || opening.Purpose == firewall.Custom ||
			opening.Purpose == firewall.NodePorts && strings.Contains(e.nodePorts, opening.Protocol)
	})
}

// planAdoptedBalancer changes only the members for the control planes.
func (l *Layout) planAdoptedBalancer() {
	// Only a plan that is just shown gets this far without Octavia's answer.
	if l.desired.Endpoint.Backend != BackendLoadBalancer || l.observed.OctaviaRefusal != nil {
		return
	}
	l.loadBalancerID = l.observed.tags().value(tagBalancer)
	found := l.observed.loadBalancer()
	if found == nil {
		l.refuse(problem.New("the adopted load balancer %s is gone or in ERROR, and is not ours to build again", l.loadBalancerID).
			Next("Try `openstack loadbalancer failover %s`. If you make another at %s, run `adopt --undo` and then `adopt`.", l.loadBalancerID, l.addresses.Public))
		return
	}
	fixes := l.fixes(l.observed.balancing)
	if len(fixes) == 0 {
		return
	}
	step := graph.Step{
		ID: stepLoadBalancer, Action: graph.Update, Resource: api.ResourceLoadBalancer, Name: found.Name, Effect: StaleMembers{},
		Detail: "adopted; members", After: []graph.Key{stepControlPlanePorts}, Run: l.finishLoadBalancer,
	}
	if l.desired.Membership.Restoring {
		step.After = append(step.After, stepRemoveServers) // The old members are saved through it.
	}
	l.graph.Add(step)
}

// joinAdoptedGroups puts new nodes where the pool's others are, as far as there is room, and returns the rest.
func (l *Layout) joinAdoptedGroups(pool *Pool, waiting []*Node) []*Node {
	for _, group := range l.observed.adoptedGroups {
		holdsPool := slices.ContainsFunc(l.observed.Servers, func(server Server) bool {
			return server.Pool() == pool.Name && slices.Contains(group.Members, server.ID)
		})
		if !holdsPool || policyOf(group) != novaPolicy(pool.AntiAffinity) {
			continue
		}
		// Several pools may share it.
		joining := xslices.Filter(l.Nodes, func(node *Node) bool { return node.group != nil && node.group.id == group.ID })
		for room := cmp.Or(l.desired.GroupSize, math.MaxInt) - len(group.Members) - len(joining); room > 0 && len(waiting) > 0; room-- {
			waiting[0].group, waiting = &serverGroup{id: group.ID, name: group.ID}, waiting[1:]
		}
	}
	return waiting
}

// memberFixes brings the adopted pools to those control planes. It touches one member at a time, as a
// batch would drop the members of others, and reset the weights and names that the user gave.
func (s *Observed) memberFixes(inside balancing, subnetID string, wanted []string) []fix {
	var additions, removals []fix
	octavia, mark := s.LoadBalancer, s.Owner.String()
	for _, recorded := range s.tags().values(tagPool) {
		id, text, _ := strings.Cut(recorded, ":")
		port, _ := strconv.Atoi(text)
		pool := pick.First(inside.pools, func(pool pools.Pool) bool { return pool.ID == id })
		if pool == nil {
			continue
		}
		for _, address := range wanted {
			if !slices.ContainsFunc(pool.Members, func(member pools.Member) bool { return member.Address == address }) {
				additions = append(additions, fix{what: fmt.Sprintf("member %s of port %d", address, port), apply: func(ctx context.Context) error {
					return pools.CreateMember(ctx, octavia, id, pools.CreateMemberOpts{Name: mark, Address: address, ProtocolPort: port, SubnetID: subnetID}).Err
				}})
			}
		}
		for _, member := range pool.Members {
			removal := fix{what: fmt.Sprintf("removes the member %s of port %d", member.Address, port), apply: func(ctx context.Context) error {
				return gone(pools.DeleteMember(ctx, octavia, id, member.ID).Err)
			}}
			switch {
			case !slices.Contains(wanted, member.Address):
				if member.Name == mark || slices.Contains(s.tags().values(tagMember), member.Address) {
					removal.drops = true
					removals = append(removals, removal)
				}
			case member.ProvisioningStatus == statusError:
				removal.failed = &part{kind: partMember, address: member.Address, port: port}
				removals = append(removals, removal)
			}
		}
	}
	// In this order a pool never runs empty.
	return append(additions, removals...)
}
