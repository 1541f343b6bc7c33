package preflight

import (
	"context"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/flavors"

	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
)

// otherAddresses are those of a subnet that no node can have: its own two, and those of the router, DHCP and the endpoint.
const otherAddresses = 8

// fitScaled holds each flavor that the controller may choose to what the pool's own must meet.
func (c *check) fitScaled(pool *infra.Pool, offered []flavors.Flavor, img *image.Image) {
	if !slices.Contains(c.opts.Templates, pool.Name) || pool.Autoscale == nil {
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
	// The file's own ranges are checked with the file.
	subnet := c.desired.Subnet()
	if room := max(1<<min(32-subnet.Bits(), 30)-otherAddresses, 0); c.desired.Existing != nil && nodes > room {
		c.warn("at every autoscale.max the cluster has %d nodes, and the subnet %s has room for about %d", nodes, subnet, room)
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
