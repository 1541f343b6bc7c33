package reconcile

import (
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// patchWarnings returns what Talos warns of in the patched configs.
func (r *run) patchWarnings() []string {
	trial, err := r.trialInput()
	if err != nil {
		return nil // The checks report it.
	}
	return machineconfig.Warnings(trial)
}

// lostFlannel reports whether a cluster on record with Flannel had it taken away by a patch, and the file
// now says so with cni. Such a patch is refused, so the edit is the cluster's only way on.
func (r *run) lostFlannel() bool {
	servers := r.observed.Launched()
	if r.Spec.CNI.Name != spec.CNINone || !slices.ContainsFunc(servers, func(s infra.Server) bool { return s.Setting("cni.name") == "" }) {
		return false
	}
	if r.decision != nil && r.decision.Live != nil {
		for _, node := range r.decision.Live.Nodes {
			if node.ControlPlane && node.Talos.Value.Config != nil {
				running := node.Talos.Value.Config.Cluster()
				return running.Network().CNI().Name() != constants.FlannelCNI && running.Proxy().Enabled() != r.Spec.CNI.ReplaceKubeProxy
			}
		}
	}
	// A dead cluster must still be mended or restored. The next look at one that answers checks again.
	return slices.ContainsFunc(servers, func(s infra.Server) bool { return s.Setting("talos.patches")+s.Setting("patches") != "" })
}
