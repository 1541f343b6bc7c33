package reconcile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

func TestTheCNIOfARunningClusterIsFixed(t *testing.T) {
	builtWith := func(settings map[string]string) *infra.Observed {
		server := infra.Server{Status: "ACTIVE", Metadata: map[string]string{}}
		for field, value := range settings {
			server.Metadata["openstack-talos.setting."+field] = value
		}
		return bootstrapped(server)
	}
	cilium := map[string]string{"cni.name": "cilium"}
	for name, c := range map[string]struct {
		observed *infra.Observed
		file     spec.CNI
		refusal  string
	}{
		"the same":           {builtWith(cilium), spec.CNI{Name: "cilium"}, ""},
		"none on record":     {builtWith(nil), spec.CNI{Name: spec.CNIFlannel}, ""},
		"another":            {builtWith(nil), spec.CNI{Name: "cilium"}, "the cluster's CNI is flannel, and the file says cilium"},
		"without kube-proxy": {builtWith(cilium), spec.CNI{Name: "cilium", ReplaceKubeProxy: true}, "built with false, and the file says true"},
		"before etcd runs":   {&infra.Observed{Servers: builtWith(nil).Servers}, spec.CNI{Name: "cilium"}, ""},
		"no server is left":  {bootstrapped(), spec.CNI{Name: "cilium"}, ""},

		"Flannel is dropped":                 {builtWith(nil), spec.CNI{Name: spec.CNINone}, "the file says none"},
		"a patch may have taken Flannel out": {builtWith(map[string]string{"talos.patches": "x"}), spec.CNI{Name: spec.CNINone}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			err := checkCNI(&spec.Cluster{CNI: c.file}, c.observed, nil)
			if (err == nil) != (c.refusal == "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
				t.Errorf("got %v, want %q", err, c.refusal)
			}
		})
	}
}
