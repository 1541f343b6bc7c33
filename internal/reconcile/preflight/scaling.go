package preflight

import (
	"context"
	"net/netip"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/flavors"

	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
)

const (
	// otherAddresses are those of a subnet that no node can have: its own two, and those of the router, DHCP and the endpoint.
	otherAddresses = 8
	// nodePodBits is the prefix length of the range that Kubernetes gives each node's pods.
	nodePodBits = 24
)

// fitScaled holds each flavor that the controller may choose to what the pool's own must meet.
func (c *check) fitScaled(pool *infra.Pool, offered []flavors.Flavor, img *image.Image) {
	if !c.opts.Templates || pool.Autoscale == nil {
		return
	}
	for i, name := range pool.Autoscale.Flavors {
		scaled := *pool
		if name != pool.Flavor {
			scaled.Flavor = name
			c.fitMachine(&scaled, element(pool.Field+".autoscale.flavors", i), offered, img)
		}
		if least := c.smallest[pool]; least == nil || scaled.RAM < least.RAM {
			c.smallest[pool] = &scaled
		}
	}
}

// checkMaxima warns of what would stop the pools before they reach their max. It refuses nothing, as they may never get that far.
func (c *check) checkMaxima(ctx context.Context) {
	if len(c.smallest) == 0 {
		return
	}
	nodes, needs := 0, map[string]int{}
	add := func(pool *infra.Pool, count int) {
		for quota, amount := range pool.Needs() {
			needs[quota] += count * amount
		}
		needs[infra.QuotaPorts] += count * (1 + len(pool.Networks))
	}
	for _, pool := range c.desired.Pools {
		nodes += pool.Count
		add(pool, c.missing[pool])
		if least := c.smallest[pool]; least != nil {
			nodes += pool.Autoscale.Max - pool.Count
			add(least, max(pool.Autoscale.Max-pool.Count-c.scaledIn(pool), 0))
		}
	}
	if subnet := c.desired.Subnet(); nodes > blocks(subnet, 32)-otherAddresses {
		c.warn("at every autoscale.max the cluster has %d nodes, and the subnet %s has room for about %d", nodes, subnet, max(blocks(subnet, 32)-otherAddresses, 0))
	}
	if pods, err := netip.ParsePrefix(c.file.Kubernetes.PodCIDR); err == nil && nodes > blocks(pods, nodePodBits) {
		c.warn("at every autoscale.max the cluster has %d nodes, and kubernetes.podCIDR has room for %d", nodes, blocks(pods, nodePodBits))
	}
	// The error holds the shortfalls, or a failed read that the run can do without.
	quotas, _ := Quotas(ctx, c.observed.Session, needs)
	for _, quota := range quotas {
		if quota.Short > 0 {
			c.warn("to reach every autoscale.max, even with the smallest flavors, the quota of %s is short by %d", quota.Resource, quota.Short)
		}
	}
}

func (c *check) scaledIn(pool *infra.Pool) (count int) {
	for _, server := range c.observed.Scaled {
		if server.Pool() == pool.Name {
			count++
		}
	}
	return count
}

// blocks counts the ranges of that prefix length in a wider one.
func blocks(wider netip.Prefix, bits int) int { return 1 << min(max(bits-wider.Bits(), 0), 30) }
