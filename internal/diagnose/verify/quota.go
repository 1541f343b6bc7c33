package verify

import (
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/preflight"
)

// Quota returns what the checks of a load balancer and of a volume use up while they run.
func Quota(resolved *preflight.Result) map[string]int {
	needs := map[string]int{}
	if storage := resolved.Storage; storage != nil {
		for quota, amount := range map[string]int{infra.QuotaVolumes: 1, infra.QuotaVolumeGiB: VolumeGiB} {
			needs[quota] = amount
			if storage.DefaultType != "" {
				needs[infra.OfType(quota, storage.DefaultType)] = amount
			}
		}
	}
	if resolved.Provider == "" {
		return needs
	}
	for _, quota := range []string{infra.QuotaLoadBalancers, infra.QuotaListeners, infra.QuotaPools, infra.QuotaMonitors, infra.QuotaPorts} {
		needs[quota] = 1
	}
	desired := resolved.Desired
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
