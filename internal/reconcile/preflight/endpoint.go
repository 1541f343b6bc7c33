package preflight

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Octavia's listeners take allowed_cidrs from this version of its API on.
const allowedCIDRsSince = 12

// resolveEndpoint reports whether the network and the endpoint are settled.
func (c *check) resolveEndpoint(ctx context.Context) bool {
	var offered []string
	var whyNoOctavia string
	var reads sync.WaitGroup
	reads.Go(func() { offered, whyNoOctavia = c.readProviders(ctx) })
	traits, ok := c.resolveNetwork(ctx)
	reads.Wait()
	if whyNoOctavia == "" {
		whyNoOctavia = c.chooseProvider(offered, traits)
	}
	wanted := c.file.Endpoint
	if wanted.OctaviaProvider() != "" && whyNoOctavia != "" {
		c.wrong("endpoint.provider", whyNoOctavia, "Leave the field out.")
	}
	if !ok {
		return false
	}
	if recorded, ok := c.observed.Endpoint(); ok {
		c.desired.Endpoint, c.Why = recorded, "chosen when the cluster was made"
		if recorded.Adopted {
			c.Why = "as it was adopted"
			c.checkAdoptedEndpoint()
		}
		if recorded.Provider == infra.ProviderOVN && !recorded.Floating() && traits.unrouted && wanted.Provider == "" && !c.observed.Bootstrap().Done {
			c.wrong("endpoint", "the cluster was begun with OVN, and "+ovnNeedsRouter,
				"Run `down`, and then `up`, which does without. If the subnet does have a router, set endpoint.provider to ovn.")
		}
		c.Provider = cmp.Or(recorded.Provider, c.Provider)
		if wanted.Mode != spec.ModeAuto && wanted.Mode != recorded.Mode {
			c.add(infra.Refusal(c.file, "endpoint.mode", "the cluster's mode is %s, and the file says %s", recorded.Mode, wanted.Mode))
		} else if wanted.Provider != "" && recorded.Provider != "" && wanted.Provider != recorded.Provider {
			c.add(infra.Refusal(c.file, "endpoint.provider", "the cluster's provider is %s, and the file says %s", recorded.Provider, wanted.Provider))
		}
		if recorded.Floating() && traits.noFloating != "" {
			c.wrong("network", "the cluster needs floating IPs, and "+traits.noFloating, "Restore the router, or name its external network in network.external.")
			return false
		}
	} else if !c.chooseEndpoint(traits, whyNoOctavia) {
		return false
	}
	if wanted.FloatingIP != "" && !c.desired.Endpoint.Floating() {
		c.wrong("endpoint.floatingIP", "the endpoint's mode is direct: "+cmp.Or(traits.noFloating, c.Why), "Leave the field out.")
	}
	if traits.noRouterAPI && c.Provider != "" {
		// It would build each one, fail, and then never let the Service be deleted.
		c.Provider = ""
		c.warn("Services get no load balancers: the CCM looks for a floating IP even on an internal one, and this Neutron has no such API")
	} else if c.Provider == "" && len(offered) > 0 {
		c.warn("Services get no load balancers: %s", whyNoOctavia)
	}
	c.desired.BalancerFlavorID = c.resolveOffer(ctx, "flavor", wanted.Flavor, c.listBalancerFlavors)
	c.desired.BalancerZone = c.resolveOffer(ctx, "zone", wanted.Zone, c.listBalancerZones)
	if !c.desired.Endpoint.Adopted {
		c.checkAllowLists(ctx)
	}
	return true
}

// checkAdoptedEndpoint refuses the fields that would have no effect.
func (c *check) checkAdoptedEndpoint() {
	wanted := c.file.Endpoint
	for field, set := range map[string]bool{
		"allow": wanted.Allow != nil, "allowKubernetes": wanted.AllowKubernetes != nil, "allowTalos": wanted.AllowTalos != nil,
		"floatingIP": wanted.FloatingIP != "" && wanted.FloatingIP != c.observed.PublicAddress(), "flavor": wanted.Flavor != "", "zone": wanted.Zone != "",
	} {
		if set {
			c.wrong("endpoint."+field, "the endpoint was adopted, and stays as you built it",
				"Leave the field out, and change your own load balancer, floating IP or security groups.")
		}
	}
}

// readProviders returns Octavia's providers, or why this login can use none.
func (c *check) readProviders(ctx context.Context) (offered []string, whyNone string) {
	if c.observed.LoadBalancer == nil {
		return nil, "this cloud has no Octavia in the region " + c.observed.Region
	}
	// That it refuses a reader says nothing of the login that will apply the plan.
	if c.observed.OctaviaRefusal != nil && !c.observed.Reader {
		return nil, "Octavia refuses this login, which needs the role member, and before OpenStack 2025.1 usually load-balancer_member"
	}
	offered, err := c.observed.OctaviaProviders(ctx)
	if c.unreadable("Octavia's providers", err) {
		return []string{cmp.Or(c.file.Endpoint.OctaviaProvider(), "amphora")}, ""
	}
	return offered, ""
}

func (c *check) chooseEndpoint(traits networkTraits, noOctavia string) bool {
	canShareIP := traits.owned || c.desired.Existing.Unfiltered
	if c.file.Endpoint.Provider == spec.ProviderNone {
		noOctavia = "the file asks for no load balancer"
	}
	mode := c.file.Endpoint.Mode
	c.Why = "as the file says"
	switch {
	case mode != spec.ModeAuto:
	case traits.noFloating != "":
		mode, c.Why = spec.ModeDirect, traits.noFloating
	case noOctavia != "":
		mode, c.Why = spec.ModeVIP, noOctavia
	default:
		mode, c.Why = spec.ModeLoadBalancer, "this cloud has Octavia and floating IPs"
	}

	endpoint := infra.Endpoint{Mode: mode, Backend: infra.BackendLoadBalancer, Provider: c.Provider}
	switch {
	case mode != spec.ModeDirect && traits.noFloating != "":
		c.wrong("endpoint.mode", fmt.Sprintf("%s needs a floating IP, and %s", mode, traits.noFloating), "Use direct, or leave the mode to auto.")
		return false
	case mode == spec.ModeLoadBalancer && noOctavia != "":
		c.wrong("endpoint.mode", "loadBalancer needs Octavia, and "+noOctavia, "Use vip, or leave the mode to auto.")
		return false
	case mode == spec.ModeVIP && !canShareIP:
		c.wrong("endpoint.mode", "vip needs allowed address pairs, which only the owner of the network "+c.desired.Existing.Name+" may set",
			"Use direct, or a network of your own project.")
		return false
	case mode != spec.ModeVIP && noOctavia == "":
	case canShareIP:
		endpoint.Backend, endpoint.Provider = infra.BackendSharedIP, ""
	default:
		endpoint.Backend, endpoint.Provider = infra.BackendNode, ""
		if c.file.ControlPlane.Count > 1 {
			c.warn("neither a load balancer nor a shared address can be had here, so the endpoint is the first control plane; point endpoint.dnsName at all of them")
		}
	}
	c.desired.Endpoint = endpoint
	return true
}

// checkAllowLists makes sure that a list which the file gives is enforced by something.
func (c *check) checkAllowLists(ctx context.Context) {
	kubernetes, talos := c.file.Endpoint.KubernetesAllow(), c.file.Endpoint.TalosAllow()
	switch {
	case kubernetes == nil && talos == nil:
		c.warn("anyone may reach the Kubernetes and Talos APIs; set endpoint.allow to your own ranges")
		return
	case kubernetes == nil:
		c.warn("anyone may reach the Kubernetes API; set endpoint.allowKubernetes to limit that")
	case talos == nil:
		c.warn("anyone may reach the Talos API; set endpoint.allowTalos to limit that")
	}
	if c.desired.Existing != nil && c.desired.Existing.Unfiltered {
		c.wrong("endpoint.allow", "the network "+c.desired.Existing.Name+" has port security off, so nothing can enforce the list",
			"Use another network, or leave the list out.")
	} else if c.desired.Endpoint.Proxied() {
		if can, err := c.observed.OctaviaAtLeast(ctx, allowedCIDRsSince); !c.add(err) && !can {
			c.wrong("endpoint.allow", "this Octavia is too old to enforce an allow-list",
				"Set endpoint.mode to vip, where security groups enforce it, or leave the list out.")
		}
	}
}
