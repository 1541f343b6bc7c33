//go:build linux

package cluster_test

import (
	"slices"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/testenv"
)

func TestVerify(t *testing.T) {
	e := testenv.New(t, lab.Options{})
	e.WriteCluster("demo", "controlPlane: {count: 1, flavor: m1.medium}")
	c := e.Open(nil)

	_, err := c.Verify(e.RunContext())
	e.MustFail(err, "has no state folder")

	_, err = c.Up(e.RunContext(), cluster.UpOptions{Until: cluster.Installed})
	e.Must(err)
	results, err := c.Verify(e.RunContext())
	e.Must(err)
	var got []string
	for _, result := range results {
		got = append(got, result.Name+" "+string(result.Outcome))
	}
	if want := []string{"nodes passed", "load-balancer passed", "volume passed"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
