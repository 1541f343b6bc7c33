//go:build linux

package compat

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/test/must"
)

// Programs that import pkg/ would get the controller's libraries too, with all that those do when they load.
func TestOnlyTheControllerLinksKarpenterAndAManager(t *testing.T) {
	t.Parallel()
	for pattern, want := range map[string]bool{
		"./cmd/kubectl-openstack_talos": false, "./cmd/talosctl-openstack": false, "./pkg/...": false, "./cmd/openstack-talos-controller": true,
	} {
		list := exec.CommandContext(t.Context(), "go", "list", "-deps", pattern)
		list.Dir = root
		linked := "\n" + string(must.Get(list.Output())(t))
		for _, library := range []string{"sigs.k8s.io/karpenter/", "sigs.k8s.io/controller-runtime/pkg/manager\n"} {
			if strings.Contains(linked, "\n"+library) != want {
				t.Errorf("%s links %s: want %t", pattern, strings.TrimSpace(library), want)
			}
		}
	}
}
