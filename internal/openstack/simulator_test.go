package openstack_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/test/must"
)

func TestOddCatalogSmallPagesAndExpiredTokens(t *testing.T) {
	lab := must.Get(simulator.Start(simulator.Options{Shape: "odd-catalog,small-pages,old-microversions"}))(t)
	defer lab.Close()
	path := filepath.Join(t.TempDir(), "clouds.yaml")
	if err := os.WriteFile(path, lab.CloudsYAML(), 0o600); err != nil {
		t.Fatal(err)
	}
	s := must.Get(logIn(t, texts{"OS_CLIENT_CONFIG_FILE": path, "OS_CLOUD": "lab"}))(t)
	if calls := lab.Calls(); len(calls) != 2 || s.Compute.Microversion != "2.60" {
		t.Errorf("connected at %s with %v", s.Compute.Microversion, calls)
	}
	for path, client := range map[string]*gophercloud.ServiceClient{
		"servers": s.Compute, "ports": s.Network, "volumes": s.Volume, "lbaas/loadbalancers": s.LoadBalancer,
	} {
		if _, err := client.Get(t.Context(), client.ServiceURL(path), nil, nil); err != nil {
			t.Error(path, err)
		}
	}
	for i := range 10 {
		lab.ExpireTokens()
		must.Get(images.Create(t.Context(), s.Image, images.CreateOpts{Name: fmt.Sprint("image-", i%2)}).Extract())(t)
	}
	if found := must.Get(openstack.List(t.Context(), images.List(s.Image, images.ListOpts{Name: "image-1"}), images.ExtractImages))(t); len(found) != 5 {
		t.Errorf("found %d of the 5 images", len(found))
	}
}
