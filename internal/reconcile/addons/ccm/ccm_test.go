package ccm

import (
	"fmt"
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/catalog"
)

func TestImage(t *testing.T) {
	newest := catalog.DefaultKubernetes(fmt.Sprintf("v1.%d", catalog.NewestTalos))
	if _, exact := Image(newest); !exact {
		t.Errorf("no CCM release is known for Kubernetes %s, which a supported Talos runs", newest)
	}
	for version, want := range map[string]struct {
		tag   string
		exact bool
	}{
		"1.36.3": {"v1.36.0", true}, "v1.34.3+talos": {"v1.34.1", true}, "v1.33.0-rc.1": {"v1.33.1", true},
		"1.37.4": {"v1.37.1", true}, "1.40.0": {"v1.37.1", false}, "1.28.0": {"v1.31.4", false}, "": {"v1.37.1", false},
	} {
		if image, exact := Image(version); image != "registry.k8s.io/provider-os/openstack-cloud-controller-manager:"+want.tag || exact != want.exact {
			t.Errorf("%q: %s, %v", version, image, exact)
		}
	}
}

func TestSerialCallsAreADefault(t *testing.T) {
	const key = "provider-requires-serial-api-calls"
	for values, want := range map[string]string{
		"":                                  "true",
		"cloudConfig: null":                 "true",
		"cloudConfig: {loadBalancer: null}": "true",
		"cloudConfig: {loadBalancer: {lb-provider: ovn}}":   "true",
		"cloudConfig: {loadBalancer: {" + key + ": false}}": "false",
		"cloudConfig: {loadBalancer: {" + key + ": null}}":  "",
	} {
		var o Options
		o.Values = parse(t, values)
		if got := o.WithSerialCalls().Setting("LoadBalancer", key); got != want || want == "true" && o.Setting("LoadBalancer", key) != "" {
			t.Errorf("%q: got %q, and the values became %v", values, got, o.Values)
		}
	}
}
