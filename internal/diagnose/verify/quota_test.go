package verify

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/preflight"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

func TestQuotaOfTheChecks(t *testing.T) {
	desired := func(mode spec.Mode, schedulable bool) *infra.Desired {
		return &infra.Desired{
			Spec:     &spec.Cluster{ControlPlane: spec.ControlPlane{Schedulable: &schedulable}},
			Endpoint: infra.Endpoint{Mode: mode},
			Pools:    []*infra.Pool{{NodePool: spec.NodePool{ControlPlane: true, Count: 3}}, {NodePool: spec.NodePool{Count: 2}}},
		}
	}
	scaling := func(flavors ...string) *infra.Desired {
		d := desired(spec.ModeDirect, false)
		d.Pools[1] = &infra.Pool{NodePool: spec.NodePool{Autoscale: &spec.Autoscale{Max: 9, Flavors: flavors}}, VCPUs: 2, RAM: 4096, VolumeGiB: 20}
		return d
	}
	for name, c := range map[string]struct {
		resolved preflight.Result
		scaled   int
		want     map[string]int
	}{
		"neither Octavia nor Cinder": {want: map[string]int{}},
		"a volume of the default type": {
			resolved: preflight.Result{Storage: &preflight.Storage{DefaultType: "fast"}},
			want:     map[string]int{"volumes": 1, "volumes of type fast": 1, "volume space (GiB)": 1, "volume space (GiB) of type fast": 1},
		},
		"amphora behind a floating IP": {
			resolved: preflight.Result{Provider: "amphora", Desired: desired(spec.ModeLoadBalancer, false)},
			want: map[string]int{
				"load balancers": 1, "listeners": 1, "load balancer pools": 1, "health monitors": 1, "ports": 1,
				"load balancer members": 2, "floating IPs": 1,
			},
		},
		"no worker yet": {
			resolved: preflight.Result{Storage: &preflight.Storage{}, Desired: scaling()},
			want:     map[string]int{infra.QuotaServers: 1, infra.QuotaCores: 2, infra.QuotaRAM: 4096, "ports": 1, "volumes": 2, "volume space (GiB)": 21},
		},
		"no worker yet, and a choice of flavors": {
			resolved: preflight.Result{Provider: "amphora", Desired: scaling("small", "large")},
			want: map[string]int{
				infra.QuotaServers: 1, "load balancers": 1, "listeners": 1, "load balancer pools": 1, "health monitors": 1, "ports": 2, "load balancer members": 1,
			},
		},
		"scaled workers": {
			resolved: preflight.Result{Provider: "amphora", Desired: scaling()}, scaled: 4,
			want: map[string]int{"load balancers": 1, "listeners": 1, "load balancer pools": 1, "health monitors": 1, "ports": 1, "load balancer members": 4},
		},
		"OVN, also to the control planes": {
			resolved: preflight.Result{Provider: infra.ProviderOVN, Desired: desired(spec.ModeDirect, true)},
			want: map[string]int{
				"load balancers": 1, "listeners": 1, "load balancer pools": 1, "health monitors": 1, "ports": 1,
				"load balancer members": 5, "security groups": 1, "security group rules": 3,
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(c.want, Quota(&c.resolved, c.scaled)); diff != "" {
				t.Error(diff)
			}
		})
	}
}
