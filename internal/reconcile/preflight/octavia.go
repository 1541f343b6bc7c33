package preflight

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/flavors"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
)

// OVN attaches a load balancer to routers, and to no network that has a physical one behind it.
// It reports ACTIVE all the same, and only an administrator can tell the kinds of network apart.
const ovnNeedsRouter = "OVN's load balancers carry no traffic on a provider network without a router"

// chooseProvider sets Provider, or returns why there is none.
func (c *check) chooseProvider(offered []string, traits networkTraits) string {
	given := c.file.Endpoint.OctaviaProvider()
	if given != "" && !slices.Contains(offered, given) {
		c.wrong("endpoint.provider", fmt.Sprintf("Octavia has no provider %q", given), problem.Suggest(given, offered))
	}
	usable := slices.DeleteFunc(slices.Clone(offered), func(name string) bool { return name == infra.ProviderOVN && traits.unrouted })
	// The router of another project's network cannot be seen, so there the file's word counts.
	if given == infra.ProviderOVN && traits.unrouted && (traits.owned || traits.noRouterAPI) && !c.observed.Bootstrap().Done {
		c.wrong("endpoint.provider", "the nodes' subnet has no router, and "+ovnNeedsRouter, "Leave the field out, or attach a router to the subnet.")
	}
	c.Provider = cmp.Or(given, openstack.PickProvider(usable))
	c.desired.OtherProviders = slices.DeleteFunc(usable, func(name string) bool {
		return name == c.Provider || openstack.IsAmphora(name) && openstack.IsAmphora(c.Provider)
	})
	switch {
	case c.Provider != "":
		return ""
	case len(offered) > 0:
		return "this login sees no router of the nodes' subnet, and " + ovnNeedsRouter
	}
	return "Octavia has no provider"
}

// offer is one of Octavia's flavors or zones.
type offer struct {
	ID, Name string
	Enabled  bool
}

// resolveOffer returns the ID of the flavor or zone that the file names for the load balancer of the endpoint.
func (c *check) resolveOffer(ctx context.Context, kind, given string, list func(context.Context) ([]offer, error)) string {
	field := "endpoint." + kind
	switch endpoint := c.desired.Endpoint; {
	case given == "":
		return ""
	case endpoint.Backend != infra.BackendLoadBalancer:
		c.wrong(field, "the endpoint has no load balancer: "+c.Why, "Leave the field out.")
		return ""
	case endpoint.Provider == infra.ProviderOVN:
		c.wrong(field, "OVN's load balancers have no "+kind, "Leave the field out.")
		return ""
	}
	offers, err := list(ctx)
	if c.unreadable("Octavia's "+kind+"s", err) {
		return given
	}
	found := choose(c, field, "load balancer "+kind, given, offers, func(o offer) (id, name string) { return o.ID, o.Name })
	if found == nil {
		return ""
	}
	// A cloud may retire it under a running cluster.
	if !found.Enabled && !c.observed.HasLoadBalancer() {
		c.wrong(field, fmt.Sprintf("the load balancer %s %s is disabled", kind, found.Name), "Name another, or leave the field out.")
	}
	return found.ID
}

func (c *check) listBalancerFlavors(ctx context.Context) ([]offer, error) {
	found, err := openstack.List(ctx, flavors.List(c.observed.LoadBalancer, nil), flavors.ExtractFlavors)
	return xslices.Map(found, func(flavor flavors.Flavor) offer { return offer{flavor.ID, flavor.Name, flavor.Enabled} }), err
}

func (c *check) listBalancerZones(ctx context.Context) ([]offer, error) {
	var reply struct {
		Zones []offer `json:"availability_zones"`
	}
	octavia := c.observed.LoadBalancer
	err := getJSON(ctx, octavia, octavia.ServiceURL("lbaas", "availabilityzones"), &reply)
	for i, zone := range reply.Zones {
		reply.Zones[i].ID = zone.Name
	}
	return reply.Zones, err
}
