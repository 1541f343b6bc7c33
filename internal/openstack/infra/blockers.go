package infra

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

// observeNeighbours reads what sits on the cluster's networks or uses its security groups.
func (s *Surroundings) observeNeighbours(ctx context.Context) error {
	return all(ctx, s.observeNeighbouringPorts, s.observeRoutes, func(ctx context.Context) error {
		for _, id := range s.networkIDs() {
			found, err := openstack.List(ctx, subnets.List(s.Network, subnets.ListOpts{NetworkID: id}), subnets.ExtractSubnets)
			if err != nil {
				return err
			}
			s.subnets = append(s.subnets, found...)
		}
		return nil
	})
}

func (s *Surroundings) observeNeighbouringPorts(ctx context.Context) error {
	queries := xslices.Map(s.networkIDs(), func(id string) portQuery { return portQuery{"network_id": {id}} })
	groupIDs := xslices.Map(s.SecurityGroups, func(group groups.SecGroup) string { return group.ID })
	if len(groupIDs) > 0 {
		queries = append(queries, portQuery{"security_groups": groupIDs})
	}
	listed := map[string]bool{}
	for _, query := range queries {
		found, err := s.queryPorts(ctx, query)
		// An older Neutron cannot filter by group. It still refuses to delete one that is in use.
		if err != nil && (query["security_groups"] == nil || openstack.Status(err) != 400) {
			return err
		}
		for _, port := range found {
			if !listed[port.ID] {
				s.ports, listed[port.ID] = append(s.ports, port), true
			}
			// A killed run's last create may have landed since the observation.
			if s.owns(port.Description, port.ProjectID) && !s.ownsPort(port.ID) && port.DeviceID == "" {
				s.Ports = append(s.Ports, port)
			}
		}
	}
	return nil
}

// fromOtherProject is true of a stranger's port on a shared network, and of the
// one by which an amphora reaches its members, which may have no name.
func (s *Surroundings) fromOtherProject(port ports.Port) bool {
	return port.ProjectID != s.ProjectID && slices.Contains(s.networkIDs(), port.NetworkID) &&
		!strings.HasPrefix(port.DeviceOwner, "network:") && !strings.HasPrefix(port.Name, "octavia-lb-vrrp-")
}

// observePlugged finds the load balancers behind such ports, and behind that of OVN's monitors.
func (s *Surroundings) observePlugged(ctx context.Context) error {
	s.plugged = map[string]bool{}
	amphorae, monitors := slices.ContainsFunc(s.ports, s.fromOtherProject), slices.ContainsFunc(s.ports, s.isMonitorPort)
	for _, lb := range s.loadBalancers {
		if s.holdsNetwork(lb) || !amphorae && (!monitors || lb.Provider != ProviderOVN) {
			continue
		}
		inside, err := s.readBalancing(ctx, &lb)
		if err != nil {
			return err
		}
		s.plugged[lb.ID] = slices.ContainsFunc(inside.members(), func(member pools.Member) bool { return s.ownsSubnet(member.SubnetID) })
	}
	return nil
}

func (s *Surroundings) holdsNetwork(lb loadbalancers.LoadBalancer) bool {
	return s.ownsSubnet(lb.VipSubnetID) || s.plugged[lb.ID]
}

// blocker is something that a teardown cannot clear away.
type blocker struct {
	kind, name string
	err        error
	// holds are the IDs of the steps that cannot be done while it lasts.
	holds []graph.Key
}

// block records a resource of someone else's.
func (t *Teardown) block(kind, name, id, why string, holds ...graph.Key) {
	err := problem.New("it %s, and is not the cluster's", why).Next("Delete or move it.")
	t.blockers = append(t.blockers, blocker{kind, strings.TrimSpace(name + " (" + id + ")"), err, holds})
}

// blockServer records why one of the cluster's own servers cannot go.
func (t *Teardown) blockServer(server Server, err error) {
	t.blockers = append(t.blockers, blocker{"server", server.Name + " (" + server.ID + ")", err, []graph.Key{removal(server.ID)}})
}

// holdUp turns a blocker into a step that fails, and that those steps wait for.
func (t *Teardown) holdUp(b blocker) {
	id := graph.NewKey("blocker").For(strconv.Itoa(len(t.Blockers)))
	step := graph.Step{
		ID: id, Action: graph.Wait, Kind: b.kind, Name: b.name,
		Run: func(context.Context, *progress.Task) error { return b.err },
	}
	t.graph.Add(step)
	for _, held := range append(b.holds, stepRemoveStateGroup) {
		t.graph.Delay(held, id)
	}
	t.Blockers = append(t.Blockers, &graph.StepError{Step: &step, Err: b.err})
}

// Unread records that the cloud did not list some kind of resource. That holds up
// those steps, and the state group, by which a later teardown finds the rest.
func (t *Teardown) Unread(what string, err error, holds ...graph.Key) {
	if err == nil {
		return
	}
	if refusal, ok := errors.AsType[*openstack.Error](err); ok && refusal.Next == "" {
		err = problem.New("%w", err).Next("Wait for that service to answer again, or tell the cloud's operator.")
	}
	t.holdUp(blocker{kind: "list of", name: what, err: err, holds: holds})
}

// servicePort reports whether OpenStack made the port for itself, and removes it by itself.
func (p Project) servicePort(port ports.Port) bool {
	return port.ProjectID != p.ProjectID || strings.HasPrefix(port.Name, "octavia-lb-") || strings.HasPrefix(port.Name, "ovn-lb-") ||
		strings.HasPrefix(port.DeviceOwner, "network:") && !isRouterInterface(port)
}

func (t *Teardown) findBlockers() {
	observed := t.observed
	// An amphora keeps its port for a while after its last member there has gone.
	amphorae := observed.OctaviaRefusal != nil || observed.octaviaFailure != nil ||
		slices.ContainsFunc(t.found.loadBalancers, func(lb loadbalancers.LoadBalancer) bool {
			ours, _ := observed.usersOf(lb)
			return lb.Provider != ProviderOVN && (t.found.plugged[lb.ID] || ours && !observed.ownsSubnet(lb.VipSubnetID))
		})
	for _, port := range t.found.ports {
		onOurs := slices.Contains(observed.networkIDs(), port.NetworkID) && !t.claimed(port.NetworkID)
		ourRouter := slices.ContainsFunc(observed.Routers, func(r Router) bool { return r.ID == port.DeviceID })
		holds := xslices.Map(port.SecurityGroups, removal)
		if onOurs {
			// Whoever is on the network may need its router too.
			holds = append(holds, removal(port.NetworkID), stepRemoveRouters)
		}
		blockPort := func(why string) { t.block("port", port.Name, describePort(port), why, holds...) }
		switch {
		case onOurs && t.found.fromOtherProject(port) && !amphorae && !strings.HasPrefix(port.Name, "octavia-lb-"):
			blockPort("is on the cluster's network, from another project")
		case observed.owns(port.Description, port.ProjectID), observed.ownsServer(port.DeviceID), ourRouter,
			observed.servicePort(port), slices.Contains(t.leavingPorts, port.ID):
		case onOurs && isRouterInterface(port):
			t.block("router", port.DeviceID, "port "+port.ID, "is attached to the cluster's network", removal(port.NetworkID))
		case onOurs:
			blockPort("is on the cluster's network")
		default:
			blockPort("uses a security group of the cluster")
		}
	}
	for _, port := range observed.Ports {
		if observed.heldByStranger(port) {
			t.block("server", port.DeviceID, "port "+port.ID, "uses the cluster's port "+port.Name, removal(port.ID))
		}
	}
	t.blockLocked()
	// Neutron would delete these with the network, without a word.
	for _, subnet := range t.found.subnets {
		if !observed.owns(subnet.Description, subnet.ProjectID) {
			t.block("subnet", subnet.Name, subnet.ID, "is on the cluster's network", removal(subnet.NetworkID))
		}
	}
	for _, router := range observed.Routers {
		for _, id := range observed.strangersSubnets(router) {
			t.block("subnet", id, "router "+router.ID, "is attached to the cluster's router", removal(router.ID))
		}
	}
}

// blockLocked records the locked servers, which Nova would let an administrator delete.
func (t *Teardown) blockLocked() {
	for _, server := range t.observed.Servers {
		if server.Locked {
			t.blockServer(server, problem.New("it is locked").Next("If it is to go, run `openstack server unlock %s`.", server.ID))
		}
	}
}
