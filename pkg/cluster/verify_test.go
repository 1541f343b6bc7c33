//go:build linux

package cluster_test

import (
	"slices"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func TestVerify(t *testing.T) {
	tier.E2E(t)
	e := testenv.New(t, lab.Options{})
	e.WriteCluster("demo", "controlPlane: {count: 1, flavor: m1.medium}")
	c := e.Open(nil)

	_, err := c.Verify(e.RunContext())
	e.MustFail(err, "has no state folder")

	_, err = c.Up(e.RunContext(), cluster.UpOptions{Until: cluster.Installed})
	e.Must(err)
	results, err := c.Verify(e.RunContext())
	e.Must(err)
	var passed []string
	for _, result := range results {
		if result.Outcome == api.CheckPassed {
			passed = append(passed, result.Name)
		}
	}
	if !slices.Equal(passed, []string{api.NodesCheck, api.LoadBalancerCheck, api.VolumeCheck}) {
		t.Errorf("only %q passed: %+v", passed, results)
	}
}
