package preflight

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/limits"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"

	"github.com/openstack-talos/openstack-talos/internal/base/parallel"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// quotaVolumeSize limits each volume by itself.
const quotaVolumeSize = "size of one volume (GiB)"

// Needs completes what the steps of a run need. If there is no Desired, and so no
// step, it gives what the servers need, which is known all the same.
func (r *Result) Needs(steps map[string]int) map[string]int {
	needs := map[string]int{}
	maps.Copy(needs, steps)
	for pool, count := range r.missing {
		if r.Desired == nil {
			for quota, amount := range pool.Needs() {
				needs[quota] += count * amount
			}
		}
		if count == 0 || pool.VolumeGiB == 0 {
			continue
		}
		needs[quotaVolumeSize] = max(needs[quotaVolumeSize], pool.VolumeGiB)
		if pool.VolumeType == "" && r.defaultVolumeType != "" {
			needs[infra.OfType(infra.QuotaVolumes, r.defaultVolumeType)] += count
			needs[infra.OfType(infra.QuotaVolumeGiB, r.defaultVolumeType)] += count * pool.VolumeGiB
		}
	}
	// A roll holds only some of its new volumes beside the old ones.
	for _, quota := range []string{infra.QuotaVolumes, infra.QuotaVolumeGiB} {
		if typed := infra.OfType(quota, r.defaultVolumeType); r.defaultVolumeType != "" {
			needs[typed] = min(needs[typed], needs[quota])
		}
	}
	return needs
}

// usage is a limit, negative for none, and how much of it is taken.
type usage struct{ limit, used int }

// quotaReader reads the quotas of one service.
type quotaReader struct {
	prefixes []string
	read     func(context.Context, *openstack.Session) (map[string]usage, error)
}

// Quotas checks needs, as the steps of a run sum them up. Each shortfall is an error.
func Quotas(ctx context.Context, session *openstack.Session, needs map[string]int) ([]api.Quota, error) {
	needs = maps.Clone(needs)
	maps.DeleteFunc(needs, func(_ string, amount int) bool { return amount <= 0 })
	readers := []quotaReader{
		{[]string{infra.QuotaServers, infra.QuotaCores, infra.QuotaRAM, infra.QuotaServerGroups}, novaQuotas},
		{[]string{
			infra.QuotaNetworks, infra.QuotaSubnets, infra.QuotaRouters, infra.QuotaPorts,
			infra.QuotaFloatingIPs, infra.QuotaSecurityGroups, infra.QuotaRules,
		}, neutronQuotas},
		{[]string{infra.QuotaVolumes, infra.QuotaVolumeGiB, quotaVolumeSize}, cinderQuotas},
		{[]string{infra.QuotaLoadBalancers, infra.QuotaListeners, infra.QuotaPools, infra.QuotaMembers, infra.QuotaMonitors}, octaviaQuotas},
	}
	rows, errs := make([][]api.Quota, len(readers)), make([]error, len(readers))
	parallel.Each(readers, parallel.All, func(i int, reader quotaReader) { rows[i], errs[i] = reader.check(ctx, session, needs) })
	quotas := slices.Concat(rows...)
	for _, quota := range quotas {
		if quota.Short > 0 {
			errs = append(errs, problem.WithCode(api.ErrorQuotaExceeded, problem.New("the quota of %s is short by %d: this run needs %d, and %d are free", quota.Resource, quota.Short, quota.Need, *quota.Free).
				Next("Free some, ask for less in the file, or have the cloud's operator raise it.")))
		}
	}
	return quotas, errors.Join(errs...)
}

func (r quotaReader) check(ctx context.Context, session *openstack.Session, needs map[string]int) ([]api.Quota, error) {
	var quotas []api.Quota
	names := slices.Sorted(maps.Keys(needs))
	for _, prefix := range r.prefixes {
		for _, name := range names {
			if name == prefix || strings.HasPrefix(name, infra.OfType(prefix, "")) {
				quotas = append(quotas, api.Quota{Resource: name, Need: needs[name]})
			}
		}
	}
	if len(quotas) == 0 {
		return nil, nil
	}
	usages, err := r.read(ctx, session)
	if err != nil && !openstack.IsForbidden(err) && !openstack.IsNotFound(err) {
		return nil, err
	}
	for i := range quotas {
		quota := &quotas[i]
		switch found, known := usages[quota.Resource]; {
		case !known:
			quota.Unchecked = true
		case found.limit == 0 && slices.Contains([]string{infra.QuotaCores, infra.QuotaRAM, infra.QuotaServerGroups}, quota.Resource):
			quota.Unchecked, quota.ZeroLimit = true, true
		case found.limit >= 0:
			quota.Free = new(max(found.limit-found.used, 0))
			quota.Short = max(quota.Need-*quota.Free, 0)
		}
	}
	// Few clouds limit a volume's type or size, and a row that says so is noise.
	return slices.DeleteFunc(quotas, func(quota api.Quota) bool {
		return quota.Free == nil && (quota.Resource == quotaVolumeSize || !slices.Contains(r.prefixes, quota.Resource))
	}), nil
}

func novaQuotas(ctx context.Context, session *openstack.Session) (map[string]usage, error) {
	found, err := limits.Get(ctx, session.Compute, nil).Extract()
	if err != nil {
		return nil, err
	}
	nova := found.Absolute
	return map[string]usage{
		infra.QuotaServers:      {nova.MaxTotalInstances, nova.TotalInstancesUsed},
		infra.QuotaCores:        {nova.MaxTotalCores, nova.TotalCoresUsed},
		infra.QuotaRAM:          {nova.MaxTotalRAMSize, nova.TotalRAMUsed},
		infra.QuotaServerGroups: {nova.MaxServerGroups, nova.TotalServerGroupsUsed},
	}, nil
}

// readDetails reads Neutron's or Cinder's quotas by their own names, since Cinder has
// further ones for each volume type. rename turns such a name into ours.
func readDetails(ctx context.Context, client *gophercloud.ServiceClient, url, key string, rename func(string) string) (map[string]usage, error) {
	var reply map[string]map[string]json.RawMessage
	err := getJSON(ctx, client, url, &reply)
	usages := map[string]usage{}
	for name, raw := range reply[key] {
		var detail struct {
			Limit *int
			Used  int
			InUse int `json:"in_use"`
			// Some releases of Neutron send it as a string.
			Reserved json.Number
		}
		if json.Unmarshal(raw, &detail) == nil && detail.Limit != nil {
			reserved, _ := detail.Reserved.Int64()
			usages[rename(name)] = usage{*detail.Limit, detail.Used + detail.InUse + int(reserved)}
		}
	}
	return usages, err
}

func neutronQuotas(ctx context.Context, session *openstack.Session) (map[string]usage, error) {
	names := map[string]string{
		"network": infra.QuotaNetworks, "subnet": infra.QuotaSubnets, "router": infra.QuotaRouters, "port": infra.QuotaPorts,
		"floatingip": infra.QuotaFloatingIPs, "security_group": infra.QuotaSecurityGroups, "security_group_rule": infra.QuotaRules,
	}
	url := session.Network.ServiceURL("quotas", session.ProjectID, "details")
	return readDetails(ctx, session.Network, url, "quota", func(name string) string { return names[name] })
}

func cinderQuotas(ctx context.Context, session *openstack.Session) (map[string]usage, error) {
	if session.Volume == nil {
		return nil, nil // The need of a volume is a finding already.
	}
	names := map[string]string{"volumes": infra.QuotaVolumes, "gigabytes": infra.QuotaVolumeGiB, "per_volume_gigabytes": quotaVolumeSize}
	url := session.Volume.ServiceURL("os-quota-sets", session.ProjectID) + "?usage=true"
	return readDetails(ctx, session.Volume, url, "quota_set", func(name string) string {
		quota, volumeType, _ := strings.Cut(name, "_")
		return cmp.Or(names[name], infra.OfType(names[quota], volumeType))
	})
}

// octaviaQuotas counts the usage itself, as Octavia tells only the limits.
func octaviaQuotas(ctx context.Context, session *openstack.Session) (map[string]usage, error) {
	octavia, project := session.LoadBalancer, session.ProjectID
	var reply struct{ Quota map[string]*int }
	err := getJSON(ctx, octavia, octavia.ServiceURL("lbaas", "quotas", project), &reply)
	usages, limited := map[string]usage{}, false
	for theirs, ours := range map[string]string{
		"load_balancer": infra.QuotaLoadBalancers, "loadbalancer": infra.QuotaLoadBalancers, "listener": infra.QuotaListeners, "pool": infra.QuotaPools,
		"member": infra.QuotaMembers, "health_monitor": infra.QuotaMonitors, "healthmonitor": infra.QuotaMonitors,
	} {
		// Null stands for the cloud's default, which only the operator may read.
		if limit := reply.Quota[theirs]; limit != nil {
			usages[ours], limited = usage{limit: *limit}, limited || *limit >= 0
		}
	}
	if err != nil || !limited {
		return usages, err
	}
	count := func(name, projectID string, amount int) {
		if found, ok := usages[name]; ok && projectID == project {
			usages[name] = usage{found.limit, found.used + amount}
		}
	}
	balancers, err1 := openstack.List(ctx, loadbalancers.List(octavia, loadbalancers.ListOpts{ProjectID: project}), loadbalancers.ExtractLoadBalancers)
	for _, lb := range balancers {
		count(infra.QuotaLoadBalancers, lb.ProjectID, 1)
	}
	allListeners, err2 := openstack.List(ctx, listeners.List(octavia, listeners.ListOpts{ProjectID: project}), listeners.ExtractListeners)
	for _, listener := range allListeners {
		count(infra.QuotaListeners, listener.ProjectID, 1)
	}
	allPools, err3 := openstack.List(ctx, pools.List(octavia, pools.ListOpts{ProjectID: project}), pools.ExtractPools)
	for _, pool := range allPools {
		count(infra.QuotaPools, pool.ProjectID, 1)
		count(infra.QuotaMembers, pool.ProjectID, len(pool.Members))
		if pool.MonitorID != "" {
			count(infra.QuotaMonitors, pool.ProjectID, 1)
		}
	}
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, fmt.Errorf("counting what uses Octavia's quota: %w", err)
	}
	return usages, nil
}
