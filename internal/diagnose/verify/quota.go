package verify

import (
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/preflight"
)

// Quota returns what the checks of a load balancer and of a volume use up while they run, beside that many scaled nodes.
func Quota(resolved *preflight.Result, scaled int) map[string]int {
	needs := map[string]int{}
	if resolved.Storage == nil && resolved.Provider == "" {
		return needs
	}
	if pool := poolToGrow(resolved.Desired); pool != nil && scaled == 0 {
		scaled = 1
		needs = map[string]int{infra.QuotaServers: 1}
		// Among several flavors, it is for the controller to find one that fits.
		if len(pool.Autoscale.Flavors) == 0 {
			needs = pool.Needs()
		}
		needs[infra.QuotaPorts] = 1 + len(pool.Networks)
	}
	if storage := resolved.Storage; storage != nil {
		for quota, amount := range map[string]int{infra.QuotaVolumes: 1, infra.QuotaVolumeGiB: VolumeGiB} {
			needs[quota] += amount
			if storage.DefaultType != "" {
				needs[infra.OfType(quota, storage.DefaultType)] += amount
			}
		}
	}
	if resolved.Provider == "" {
		return needs
	}
	for _, quota := range []string{infra.QuotaLoadBalancers, infra.QuotaListeners, infra.QuotaPools, infra.QuotaMonitors, infra.QuotaPorts} {
		needs[quota]++
	}
	desired := resolved.Desired
	needs[infra.QuotaMembers] = scaled
	for _, pool := range desired.Pools {
		if !pool.ControlPlane || desired.Spec.SchedulableControlPlanes() {
			needs[infra.QuotaMembers] += pool.Count
		}
	}
	if desired.Endpoint.Floating() {
		needs[infra.QuotaFloatingIPs] = 1
	}
	if resolved.Provider == infra.ProviderOVN {
		needs[infra.QuotaSecurityGroups] = 1
		needs[infra.QuotaRules] = 3
	}
	return needs
}

// poolToGrow returns a pool that would get a node for the test pods, or nil if a fixed node can take them.
func poolToGrow(desired *infra.Desired) *infra.Pool {
	if desired == nil || desired.Spec.SchedulableControlPlanes() {
		return nil
	}
	var growing *infra.Pool
	for _, pool := range desired.Pools {
		if !pool.ControlPlane && pool.Count > 0 {
			return nil
		}
		if pool.Autoscale != nil && (growing == nil || pool.VCPUs < growing.VCPUs) {
			growing = pool
		}
	}
	return growing
}
