//go:build linux

package clouds

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

const plenty = 1_000_000

// limit sets quotas, which it takes by the names that the user reads.
func (s *site) limit(quotas []cluster.Quota, to func(cluster.Quota) int) {
	s.Helper()
	nova := map[string]string{"servers": "instances", "cores": "cores", "RAM (MiB)": "ram", "server groups": "server_groups"}
	cinder := map[string]string{"volumes": "volumes", "volume space (GiB)": "gigabytes", "size of one volume (GiB)": "per_volume_gigabytes"}
	neutron := map[string]string{
		"networks": "network", "subnets": "subnet", "routers": "router", "ports": "port", "floating IPs": "floatingip",
		"security groups": "security_group", "security group rules": "security_group_rule",
	}
	octavia := map[string]string{
		"load balancers": "load_balancer", "listeners": "listener", "load balancer pools": "pool",
		"load balancer members": "member", "health monitors": "health_monitor",
	}
	for _, quota := range quotas {
		switch name, volumeType, _ := strings.Cut(quota.Resource, " of type "); {
		case nova[name] != "":
			s.send(s.admin.Compute, "PUT os-quota-sets/%s {quota_set: {%s: %d}}", s.user.ProjectID, nova[name], to(quota))
		case cinder[name] != "":
			name = cinder[name]
			if volumeType != "" {
				name += "_" + volumeType
			}
			s.send(s.admin.Volume, "PUT os-quota-sets/%s {quota_set: {%s: %d}}", s.user.ProjectID, name, to(quota))
		case neutron[name] != "":
			s.send(s.admin.Network, "PUT quotas/%s {quota: {%s: %d}}", s.user.ProjectID, neutron[name], to(quota))
		case octavia[name] != "":
			s.send(s.admin.LoadBalancer, "PUT lbaas/quotas/%s {quota: {%s: %d}}", s.user.ProjectID, octavia[name], to(quota))
		default:
			s.Fatalf("unknown quota %q", quota.Resource)
		}
	}
}

// leaveFree lowers every quota of the plan to its need and that much more, and returns them.
func (s *site) leaveFree(more int) []cluster.Quota {
	s.Helper()
	s.limit(s.plan().Quotas, func(cluster.Quota) int { return plenty })
	quotas := s.plan().Quotas
	s.limit(quotas, func(quota cluster.Quota) int { return plenty - *quota.Free + quota.Need + more })
	return quotas
}

func needsOf(quotas []cluster.Quota) map[string]int {
	needs := map[string]int{}
	for _, quota := range quotas {
		needs[quota.Resource] = quota.Need
	}
	return needs
}

func TestEveryQuotaIsSummed(t *testing.T) {
	t.Parallel()
	s := cheapSite(t, "")
	// No run here gets past its preflight, which then counts the test load balancer and the test volume.
	s.until = cluster.Verified
	fast := s.send(s.admin.Volume, "POST types {volume_type: {name: fast}}").text("id")
	s.set(oneWorker().with(fields{"controlPlane.count": "3", "controlPlane.disk": "30", "workers[0].count": "5", "workers[0].volumeType": fast}))
	s.send(s.admin.Compute, "PUT os-quota-sets/%s {quota_set: {server_group_members: 3}}", s.user.ProjectID)
	s.send(s.admin.Volume, "PUT os-quota-sets/%s {quota_set: {volumes_fast: 99, gigabytes_fast: 999, volumes___DEFAULT__: 99, gigabytes___DEFAULT__: 999, per_volume_gigabytes: 99}}", s.user.ProjectID)
	// What the project holds already is not free.
	network := s.send(s.user.Network, "POST networks {network: {name: other}}").text("id")
	subnet := s.send(s.user.Network, "POST subnets {subnet: {network_id: %s, ip_version: 4, cidr: 192.168.0.0/24}}", network).text("id")
	s.send(s.user.LoadBalancer, "POST lbaas/loadbalancers {loadbalancer: {vip_subnet_id: %s}}", subnet)
	s.send(s.admin.LoadBalancer, "PUT lbaas/quotas/%s {quota: {load_balancer: 2}}", s.user.ProjectID)
	s.refused("load balancers is short by 1: this run needs 2, and 1 are free")
	s.send(s.admin.LoadBalancer, "PUT lbaas/quotas/%s {quota: {load_balancer: -1}}", s.user.ProjectID)

	want := map[string]int{
		"servers": 8, "cores": 3*2 + 5, "RAM (MiB)": 3*4096 + 5*2048, "server groups": 1 + 2,
		"networks": 1, "subnets": 1, "routers": 1, "ports": 8 + 4, "floating IPs": 2, "security groups": 2 + 1, "security group rules": 3*2 + 6 + 5,
		"volumes": 8 + 1, "volume space (GiB)": 3*30 + 5*20 + 1, "size of one volume (GiB)": 30,
		"volumes of type fast": 5, "volume space (GiB) of type fast": 5 * 20,
		"volumes of type __DEFAULT__": 3 + 1, "volume space (GiB) of type __DEFAULT__": 3*30 + 1,
		"load balancers": 2, "listeners": 3, "load balancer pools": 3, "load balancer members": 2*3 + 5, "health monitors": 3,
	}
	if got := needsOf(s.leaveFree(-1)); !maps.Equal(got, want) {
		t.Errorf("the plan needs %v, want %v", got, want)
	}
	var shortfalls []string
	for name, need := range want {
		shortfalls = append(shortfalls, fmt.Sprintf("the quota of %s is short by 1: this run needs %d, and %d are free", name, need, need-1))
	}
	s.refused(shortfalls...)
	s.onlyTheFileExists()

	code, stdout, _ := s.Try(testenv.KubectlPlugin, "plan")
	s.says(strings.Join(strings.Fields(stdout), " "), "QUOTA NEED FREE SHORT servers 8 7 1 cores 11 10 1")
	if code != 1 {
		t.Errorf("plan exited with %d", code)
	}
	s.until = cluster.Installed
	if plan, _ := s.tryPlan(); needsOf(plan.Quotas)["load balancers"] != 1 {
		t.Errorf("without the proof, the plan needs %v", needsOf(plan.Quotas))
	}
}

func TestWhatMayNotBeReadIsUnchecked(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	s := cheapSite(t, "")
	s.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		for _, part := range []string{"quota", "/limits", "os-availability-zone", "/types", "/providers"} {
			if strings.Contains(call.Path, part) {
				return call.Fail(403, "Policy does not allow this request to be performed.")
			}
		}
		return proceed()
	})
	s.set(fields{"controlPlane.zones": "[az1]", "controlPlane.volumeType": "__DEFAULT__"})
	plan := s.plan()
	for _, quota := range plan.Quotas {
		if !quota.Unchecked || quota.Free != nil {
			t.Errorf("%+v passes for checked", quota)
		}
	}
	warnings := strings.Join(plan.Warnings, "\n")
	for _, what := range []string{
		"the availability zones", "the volume types", "Octavia's providers", "the quota of server group members",
		"the quota of cores", "the quota of ports", "the quota of volumes", "the quota of listeners",
	} {
		s.says(warnings, "unchecked: "+what+", ")
	}
	s.live(func() {})
}
