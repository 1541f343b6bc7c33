package infra

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/routers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/rules"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const (
	keptAdopted = "it was adopted; --delete-adopted deletes it"
	// keptForGood is for a teardown that removes the record.
	keptForGood = "it was adopted, and is yours to delete once a `down` without --delete-adopted is done"
	keptInUse   = "it was adopted, and something else uses it"
)

// estate is what only a teardown reads of an adopted cluster.
type estate struct {
	// network is nil if it is gone, or was only used.
	network   *networks.Network
	subnets   []subnets.Subnet
	onNetwork []ports.Port
	routers   []Router
}

func (s *Surroundings) observeEstate(ctx context.Context) error {
	if !s.Adopted() {
		return nil
	}
	e, record := &s.estate, s.tags()
	return all(ctx, func(ctx context.Context) error {
		for _, id := range record.values(tagRouter) {
			router, err := routers.Get(ctx, s.Network, id).Extract()
			if err == nil {
				var subnetIDs []string
				subnetIDs, err = s.attachedSubnets(ctx, id)
				e.routers = append(e.routers, Router{Router: *router, SubnetIDs: subnetIDs})
			}
			if gone(err) != nil {
				return err
			}
		}
		return nil
	}, func(ctx context.Context) error {
		id := record.value(tagNetwork)
		if id == "" {
			return nil
		}
		network, err := networks.Get(ctx, s.Network, id).Extract()
		if err != nil {
			return gone(err)
		}
		e.network = network
		if e.subnets, err = openstack.List(ctx, subnets.List(s.Network, subnets.ListOpts{NetworkID: id}), subnets.ExtractSubnets); err != nil {
			return err
		}
		e.onNetwork, err = s.queryPorts(ctx, portQuery{"network_id": {id}})
		return err
	})
}

// Spares reports whether a teardown leaves adopted nodes running.
func (o TeardownOptions) Spares(observed *Observed) bool {
	return !o.DeleteAdopted && len(observed.AdoptedServers()) > 0
}

// Check refuses a teardown that would break the cluster which it seems to leave running.
func (o TeardownOptions) Check(observed *Observed) error {
	// Servers that lack the record would not be spared, and would lose their endpoint and their CCM's credential.
	if err := observed.UnfinishedAdoption(); err != nil {
		return err
	}
	planes := ControlPlaneServers(observed.Launched())
	built := xslices.Filter(planes, func(server Server) bool { return !server.Adopted() })
	if !o.Spares(observed) || len(built) == 0 || len(planes)-len(built) > len(planes)/2 {
		return nil
	}
	return problem.WithCode(api.ErrorDataAtRisk, problem.New("the adopted nodes would stay without a working etcd, which needs %s, built since the adoption",
		problem.List(xslices.Map(built, func(server Server) string { return server.NodeName() }))).
		Next("Add --delete-adopted to remove the whole cluster, or run `adopt --undo` to let go of it as it runs."))
}

// settleAdopted decides on all that was adopted. What goes joins the cluster's own resources in the teardown's copy of
// the observation, so that the usual steps remove it. What stays is claimed, or taken out of that copy.
func (t *Teardown) settleAdopted() {
	if !t.observed.Adopted() {
		return
	}
	found, observed := *t.found, *t.observed
	t.found, t.observed, found.Observed = &found, &observed, &observed
	t.Survives = t.opts.Spares(&observed)
	if t.Survives {
		t.keepAdoptedNodes()
	} else {
		t.inheritServices()
		t.inheritNodes()
		// The port of a server that someone else deleted would hold our groups.
		left := t.leaveGroups(func(port ports.Port) bool { return port.DeviceID == "" })
		found.ports = xslices.Filter(found.ports, func(port ports.Port) bool { return !slices.Contains(left, port.ID) })
	}
	t.settleEndpoint()
	t.settleGroups()
	t.settleNetwork()
}

// goes reports whether an adopted resource is to be deleted, and names it otherwise.
func (t *Teardown) goes(kind, name, id string, inUse bool) bool {
	switch {
	case inUse:
		t.keep(kind, name, id, keptInUse)
	case t.Survives:
		t.keep(kind, name, id, keptAdopted)
	case !t.opts.DeleteAdopted:
		t.keep(kind, name, id, keptForGood)
	default:
		t.claims.Delete(id)
		t.inherited = append(t.inherited, id)
		return true
	}
	return false
}

// keepAdoptedNodes leaves the record too, so that a later run can delete them or let go.
func (t *Teardown) keepAdoptedNodes() {
	observed := t.observed
	stays := func(id string) bool { return slices.ContainsFunc(observed.AdoptedServers(), withID(id)) }
	for _, port := range observed.Ports {
		if stays(port.DeviceID) {
			t.claim(port.ID)
		}
	}
	for _, server := range observed.AdoptedServers() {
		t.keep("server", server.Name, t.claim(server.ID), keptAdopted)
		held, ips := observed.belongings(server)
		for _, port := range held {
			t.keep("port", cmp.Or(port.Name, port.ID), port.ID, keptAdopted)
		}
		for _, ip := range ips {
			t.keep("floating IP", ip.FloatingIP, ip.ID, keptAdopted)
		}
	}
	t.giveBackFloatingIPs(anyOne)
	for _, ip := range observed.FloatingIPs {
		if observed.isIngress(ip) || t.claimed(ip.PortID) {
			t.keep("floating IP", ip.FloatingIP, t.claim(ip.ID), "the adopted nodes use it")
		}
	}
	for _, role := range []string{roleNode, roleControlPlane} {
		if group := observed.securityGroup(role); group != nil {
			t.keep("security group", group.Name, t.claim(group.ID), "the adopted nodes are in it; `adopt --undo` removes it")
		}
	}
	observed.Servers = xslices.Filter(observed.Servers, func(server Server) bool { return !server.Adopted() })
}

// inheritNodes has the ports and floating IPs of the adopted servers go with them.
func (t *Teardown) inheritNodes() {
	observed := t.observed
	for _, server := range observed.AdoptedServers() {
		held, ips := observed.belongings(server)
		for _, port := range held {
			t.goes("port", port.Name, port.ID, false)
		}
		for _, ip := range ips {
			t.inheritFloatingIP(ip)
		}
		t.inherited = append(t.inherited, server.ID)
		t.add(graph.Step{ID: marking(server.ID), Also: stepTakeOver, Action: graph.Wait, Kind: "taking over the ports of", Name: server.Name, Group: "taking over ports"},
			func(ctx context.Context) error { return observed.markAsOwn(ctx, held, ips) })
	}
}

func (t *Teardown) inheritFloatingIP(ip floatingips.FloatingIP) {
	if t.goes("floating IP", ip.FloatingIP, ip.ID, false) {
		t.observed.FloatingIPs = append(slices.Clip(t.observed.FloatingIPs), ip)
		t.observed.OtherFloatingIPs = xslices.Filter(t.observed.OtherFloatingIPs, func(other floatingips.FloatingIP) bool { return other.ID != ip.ID })
	}
}

func (t *Teardown) settleEndpoint() {
	observed, record := t.observed, t.observed.tags()
	// free holds the ports that the endpoint's floating IP may be on, if it is to go.
	free, known := []string{""}, []string{""}
	if port := pick.First(observed.Ports, func(port ports.Port) bool { return port.ID == record.value(tagPort) }); port != nil {
		t.goes("port", cmp.Or(port.Name, port.ID), port.ID, false)
	}
	if lb := pick.First(observed.LoadBalancers, func(lb loadbalancers.LoadBalancer) bool { return observed.adopted[lb.ID] }); lb != nil {
		known = append(known, lb.VipPortID)
		if t.goes("load balancer", lb.Name, lb.ID, observed.balancesForOthers()) {
			free = append(free, lb.VipPortID)
			t.redescribeBalancer(lb.ID, t.Owner.String())
		} else {
			t.removeOwnMembers(*lb)
		}
	} else {
		t.redescribeBalancer(record.value(tagBalancer), t.Owner.String()) // It is gone, though a list may still show it.
	}
	if ip := pick.First(observed.OtherFloatingIPs, func(ip floatingips.FloatingIP) bool { return ip.ID == record.value(tagFloatingIP) }); ip != nil {
		if slices.Contains(free, ip.PortID) || observed.ownsPort(ip.PortID) || !t.opts.DeleteAdopted && slices.Contains(known, ip.PortID) {
			t.inheritFloatingIP(*ip)
		} else {
			t.goes("floating IP", ip.FloatingIP, ip.ID, true)
		}
	}
}

// balancesForOthers reports whether the adopted load balancer has a listener that is not for the control planes.
func (s *Observed) balancesForOthers() bool {
	return slices.ContainsFunc(s.balancing.listeners, func(listener listeners.Listener) bool {
		return len(s.tags().values(tagPool+listener.DefaultPoolID+":")) == 0
	})
}

// removeOwnMembers takes the control planes that go out of a load balancer that stays, as others may get their addresses.
func (t *Teardown) removeOwnMembers(lb loadbalancers.LoadBalancer) {
	var staying []string
	for _, port := range t.observed.Ports {
		if t.claimed(port.ID) {
			staying = append(staying, ipv4Of(port).IPAddress)
		}
	}
	removals := func(inside balancing) []fix {
		return xslices.Filter(t.observed.memberFixes(inside, "", staying), func(f fix) bool { return f.drops })
	}
	if !usable(lb) || len(removals(t.observed.balancing)) == 0 {
		return
	}
	l := &Layout{changes: t.changes, desired: &Desired{Endpoint: Endpoint{Provider: lb.Provider}}, loadBalancerID: lb.ID}
	l.addresses.Private, _ = netip.ParseAddr(lb.VipAddress)
	t.graph.Add(graph.Step{
		Action: graph.Update, Resource: api.ResourceLoadBalancer, Name: lb.Name, Detail: "adopted; it loses the control planes that go",
		After: t.observed.AfterControlPlanes(),
		Run:   func(ctx context.Context, task *progress.Task) error { return l.fixLoadBalancer(ctx, task, removals) },
	})
}

func (t *Teardown) settleGroups() {
	observed := t.observed
	recorded := observed.tags().values(tagGroup)
	for _, group := range observed.otherGroups {
		if !slices.Contains(recorded, group.ID) {
			continue
		}
		held := slices.ContainsFunc(observed.projectPorts, func(port ports.Port) bool { return inGroup(group)(port) && !t.leaves(port) })
		// Neutron would drop such a rule without a word.
		named := slices.ContainsFunc(observed.otherGroups, func(other groups.SecGroup) bool {
			return !slices.Contains(recorded, other.ID) && slices.ContainsFunc(other.Rules, func(rule rules.SecGroupRule) bool { return rule.RemoteGroupID == group.ID })
		})
		if t.goes("security group", group.Name, group.ID, held || named) {
			observed.SecurityGroups = append(slices.Clip(observed.SecurityGroups), group)
		}
	}
	for _, group := range observed.adoptedGroups {
		if t.goes("server group", group.Name, group.ID, slices.ContainsFunc(group.Members, func(id string) bool { return !observed.ownsServer(id) })) {
			observed.ServerGroups = append(slices.Clip(observed.ServerGroups), group)
		}
	}
}

// leaves reports whether a port is the cluster's, or goes with one of its servers.
func (t *Teardown) leaves(port ports.Port) bool {
	return t.observed.ownsPort(port.ID) || t.observed.ownsServer(port.DeviceID) && port.Name == ""
}

// settleNetwork lets the network and its routers go together, or not at all.
func (t *Teardown) settleNetwork() {
	observed, e := t.observed, t.found.estate
	inUse := slices.ContainsFunc(e.routers, func(router Router) bool {
		return !subset(router.SubnetIDs, xslices.Map(e.subnets, func(subnet subnets.Subnet) string { return subnet.ID }))
	})
	if e.network != nil {
		inUse = inUse || e.network.Shared || slices.ContainsFunc(e.onNetwork, t.isStranger) ||
			slices.ContainsFunc(t.found.loadBalancers, func(lb loadbalancers.LoadBalancer) bool {
				ours, others := t.usersOf(lb)
				leaves := ours && !others || lb.ID == observed.tags().value(tagBalancer) || lb.ProvisioningStatus == "PENDING_DELETE"
				return lb.VipNetworkID == e.network.ID && !leaves
			}) || observed.balancesForOthers()
	}
	inUse = inUse && !t.Survives // The nodes' own Services are not told apart then.
	if e.network != nil && t.goes("network", e.network.Name, e.network.ID, inUse) {
		observed.Networks, observed.Subnets = append(slices.Clip(observed.Networks), *e.network), slices.Concat(observed.Subnets, e.subnets)
	}
	for _, router := range e.routers {
		if t.goes("router", router.Name, router.ID, inUse) {
			observed.Routers = append(slices.Clip(observed.Routers), router)
			t.found.routers = xslices.Filter(t.found.routers, func(other routers.Router) bool { return other.ID != router.ID })
		}
	}
}

// isStranger reports whether a port on the adopted network is there for something else than the cluster.
func (t *Teardown) isStranger(port ports.Port) bool {
	switch {
	case t.leaves(port), t.observed.owns(port.Description, port.ProjectID):
		return false
	case isRouterInterface(port):
		return !slices.ContainsFunc(t.found.estate.routers, func(router Router) bool { return router.ID == port.DeviceID })
	case port.ProjectID != t.ProjectID:
		// It may be a server's, on a network that is shared with a few, or that of an amphora with members here.
		port.ProjectID = t.ProjectID
	}
	return !t.servicePort(port)
}

// sayAdopted has the plan tell what goes without having been built by us.
func (t *Teardown) sayAdopted() {
	for _, step := range t.graph.Changes() {
		if slices.ContainsFunc(t.inherited, func(id string) bool { return step.Also == removal(id) }) {
			step.Detail = strings.TrimSuffix("adopted; "+step.Detail, "; ")
		}
	}
	t.graph.Delay(stepRemoveGroups, stepLeaveGroups)
	if t.observed.Adopted() {
		t.graph.Delay(stepRemoveServers, stepTakeOver) // Workers too are proof of what is the cluster's.
	}
}

// RemoveRecordAfter keeps the cluster's record until other steps are done.
func (t *Teardown) RemoveRecordAfter(steps ...graph.Key) {
	t.graph.Delay(stepRemoveStateGroup, steps...)
}
