package infra

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/routers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

var stepRemoveRouters = graph.NewKey("remove routers")

// Router is a router and the subnets it is attached to.
type Router struct {
	routers.Router
	SubnetIDs []string
}

// isRouterInterface reports whether the port is a router's own, on a tenant subnet.
func isRouterInterface(port ports.Port) bool {
	return strings.HasPrefix(port.DeviceOwner, "network:router_interface") || port.DeviceOwner == "network:ha_router_replicated_interface"
}

func (p Project) listRouters(ctx context.Context) ([]routers.Router, error) {
	found, err := openstack.List(ctx, routers.List(p.Network, routers.ListOpts{Description: p.Owner.String()}), routers.ExtractRouters)
	// A Neutron without the router extension has no such path.
	return xslices.Filter(found, func(r routers.Router) bool { return p.owns(r.Description, r.ProjectID) }), gone(err)
}

func (p Project) attachedSubnets(ctx context.Context, routerID string) ([]string, error) {
	found, err := p.queryPorts(ctx, portQuery{"device_id": {routerID}})
	var ids []string
	for _, port := range xslices.Filter(found, isRouterInterface) {
		for _, ip := range port.FixedIPs {
			ids = append(ids, ip.SubnetID)
		}
	}
	return ids, err
}

func (s *Observed) observeRouters(ctx context.Context) error {
	found, err := s.listRouters(ctx)
	if err != nil {
		return err
	}
	for _, router := range found {
		ids, err := s.attachedSubnets(ctx, router.ID)
		if err != nil {
			return err
		}
		s.Routers = append(s.Routers, Router{Router: router, SubnetIDs: ids})
	}
	return nil
}

func (s *Observed) router() *Router {
	return inUse(s.Routers, func(r Router) bool { return len(r.SubnetIDs) > 0 })
}

// ExternalNetworkID returns the external network that the cluster already uses, or "".
func (s *Observed) ExternalNetworkID() string {
	if router := s.router(); router != nil && router.GatewayInfo.NetworkID != "" {
		return router.GatewayInfo.NetworkID
	}
	if len(s.FloatingIPs) > 0 {
		return s.FloatingIPs[0].FloatingNetworkID
	}
	return ""
}

func (l *Layout) planRouter() {
	external := l.desired.External
	if current := l.observed.ExternalNetworkID(); current != "" && current != external.ID {
		l.refuse(Refusal(l.desired.Spec, "network.external", "the cluster uses the external network %s, and the file says %s", current, external.Name))
	}
	if l.desired.Existing != nil || external.ID == "" {
		return
	}
	gateway := &routers.GatewayInfo{NetworkID: external.ID}
	step := graph.Step{
		ID: stepRouter, Resource: api.ResourceRouter, Name: l.Owner.Name, Detail: "gateway on " + external.Name, After: []graph.Key{stepStateGroup},
	}
	found := l.observed.router()
	if found != nil {
		l.routerID = l.claim(found.ID)
	}
	if found == nil {
		step.Action, step.Needs = graph.Create, map[string]int{QuotaRouters: 1}
		step.Run = func(ctx context.Context, task *progress.Task) error {
			made, err := create(ctx, l, func(ctx context.Context) (*routers.Router, error) {
				return routers.Create(ctx, l.Network, routers.CreateOpts{Name: step.Name, Description: l.Owner.String(), GatewayInfo: gateway}).Extract()
			}, finder(l.listRouters, anyOne))
			if err == nil {
				l.routerID = l.claim(made.ID)
				task.Result("%s", step.Detail)
			}
			return err
		}
		l.graph.Add(step)
	} else if found.GatewayInfo.NetworkID == "" || !found.AdminStateUp {
		step.Action = graph.Update
		update := routers.UpdateOpts{GatewayInfo: gateway, AdminStateUp: new(true)}
		if found.GatewayInfo.NetworkID != "" {
			update.GatewayInfo, step.Detail = nil, enablesIt
		}
		l.add(step, func(ctx context.Context) error {
			return routers.Update(ctx, l.Network, found.ID, update).Err
		})
	}

	if found == nil || !slices.Contains(found.SubnetIDs, l.SubnetID) {
		l.add(graph.Step{
			ID: stepInterface, Action: graph.Create, Resource: api.ResourceRouterInterface, Name: step.Name,
			After: []graph.Key{stepSubnet, stepRouter}, Needs: map[string]int{QuotaPorts: 1},
		}, l.addInterface)
	}
}

func (l *Layout) addInterface(ctx context.Context) error {
	err := routers.AddInterface(ctx, l.Network, l.routerID, routers.AddInterfaceOpts{SubnetID: l.SubnetID}).Err
	if err != nil {
		// This PUT is not idempotent: a repeat after a lost reply is refused.
		if ids, _ := l.attachedSubnets(ctx, l.routerID); slices.Contains(ids, l.SubnetID) {
			return nil
		}
	}
	return err
}

func (s *Observed) ownsSubnet(id string) bool {
	return slices.ContainsFunc(s.Subnets, func(subnet subnets.Subnet) bool { return subnet.ID == id })
}

// strangersSubnets are those on the router that are not the cluster's.
func (s *Observed) strangersSubnets(router Router) []string {
	return xslices.Filter(router.SubnetIDs, func(id string) bool { return !s.ownsSubnet(id) })
}

func (c *changes) removeRouters() {
	for _, router := range c.observed.Routers {
		if c.claimed(router.ID) {
			continue
		}
		step := graph.Step{ID: stepRemoveRouters, Also: removal(router.ID), Resource: api.ResourceRouter, Name: router.Name, After: c.observed.afterNetworkUsers()}
		if c.teardown && len(c.observed.strangersSubnets(router)) > 0 {
			// Those hold the router, which need not hold the network.
			if slices.ContainsFunc(router.SubnetIDs, c.observed.ownsSubnet) {
				c.remove(graph.Step{ID: stepRemoveRouters, Resource: api.ResourceRouterInterface, Name: router.Name, After: step.After},
					func(ctx context.Context) error { return c.detachRouter(ctx, router.ID) })
			}
			step.ID = graph.NewKey("remove shared routers")
		}
		c.remove(step, func(ctx context.Context) error {
			if err := c.detachRouter(ctx, router.ID); err != nil {
				return err
			}
			return routers.Delete(ctx, c.Network, router.ID).Err
		})
	}
}

// detachRouter reads the interfaces at each try, so that one which the observation missed cannot hold the router for ever.
func (c *changes) detachRouter(ctx context.Context, routerID string) error {
	ids, err := c.attachedSubnets(ctx, routerID)
	if err != nil {
		return err
	}
	for _, subnet := range c.observed.Subnets {
		if !slices.Contains(ids, subnet.ID) {
			continue
		}
		detach := func() error {
			return gone(routers.RemoveInterface(ctx, c.Network, routerID, routers.RemoveInterfaceOpts{SubnetID: subnet.ID}).Err)
		}
		err := detach()
		if openstack.IsConflict(err) {
			if err := c.clearRoutes(ctx, routerID, subnet); err != nil {
				return err
			}
			err = detach()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// clearRoutes drops the routes that lead into the subnet, such as the CCM's route controller leaves.
func (c *changes) clearRoutes(ctx context.Context, routerID string, subnet subnets.Subnet) error {
	router, err := routers.Get(ctx, c.Network, routerID).Extract()
	if err != nil {
		return err
	}
	cidr, err := netip.ParsePrefix(subnet.CIDR)
	if err != nil {
		return err
	}
	// An empty list must be sent as [], and not as null.
	others := slices.DeleteFunc(router.Routes, func(route routers.Route) bool {
		hop, err := netip.ParseAddr(route.NextHop)
		return err == nil && cidr.Contains(hop)
	})
	if len(others) == len(router.Routes) {
		return nil
	}
	return routers.Update(ctx, c.Network, routerID, routers.UpdateOpts{Routes: &others}).Err
}

// observeRoutes reads the project's routers if the nodes are on a network that is not the cluster's.
func (s *Surroundings) observeRoutes(ctx context.Context) (err error) {
	if s.SubnetID() == "" || s.ownsSubnet(s.SubnetID()) {
		return nil
	}
	s.routers, err = openstack.List(ctx, routers.List(s.Network, routers.ListOpts{ProjectID: s.ProjectID}), routers.ExtractRouters)
	if openstack.IsForbidden(err) {
		return nil
	}
	return gone(err)
}

// keepRoutes names the routes to the nodes that stay on other people's routers.
func (t *Teardown) keepRoutes() {
	toNode := func(route routers.Route) bool {
		return slices.ContainsFunc(t.observed.Ports, func(port ports.Port) bool { return ipv4Of(port).IPAddress == route.NextHop })
	}
	for _, router := range t.found.routers {
		destinations := xslices.Map(xslices.Filter(router.Routes, toNode), func(route routers.Route) string { return route.DestinationCIDR })
		if len(destinations) > 0 && !t.Owner.On(router.Description) {
			t.keep("router", router.Name, router.ID, "it is not the cluster's, and routes "+problem.List(destinations)+
				" to the nodes' addresses; `openstack router remove route` ends that")
		}
	}
}
