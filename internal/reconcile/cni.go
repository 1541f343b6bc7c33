package reconcile

import (
	"cmp"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// checkCNI refuses another CNI than the cluster was built with. It goes by the servers'
// record, so that it holds also while the cluster does not answer. live may be nil.
func checkCNI(file *spec.Cluster, observed *infra.Observed, live *cluster.State) error {
	servers := observed.Launched()
	if !observed.Bootstrap().Done || len(servers) == 0 || lostFlannel(file, servers, live) {
		return nil
	}
	if was := cmp.Or(servers[0].Setting("cni.name"), spec.CNIFlannel); was != file.CNI.Name {
		return infra.Refusal(file, "cni.name", "the cluster's CNI is %s, and the file says %s", was, file.CNI.Name)
	}
	if was := servers[0].Setting("cni.replaceKubeProxy") != ""; was != file.CNI.ReplaceKubeProxy {
		return infra.Refusal(file, "cni.replaceKubeProxy", "the cluster was built with %t, and the file says %t", was, !was)
	}
	return nil
}

// lostFlannel reports whether a cluster on record with Flannel had it taken away by a patch, and the file
// now says so with cni. Such a patch is refused, so the edit is the cluster's only way on.
func lostFlannel(file *spec.Cluster, servers []infra.Server, live *cluster.State) bool {
	if file.CNI.Name != spec.CNINone || !slices.ContainsFunc(servers, func(s infra.Server) bool { return s.Setting("cni.name") == "" }) {
		return false
	}
	if live != nil {
		for _, node := range live.Nodes {
			if node.ControlPlane && node.Talos.Value.Config != nil {
				running := node.Talos.Value.Config.Cluster()
				return running.Network().CNI().Name() != constants.FlannelCNI && running.Proxy().Enabled() != file.CNI.ReplaceKubeProxy
			}
		}
	}
	// A dead cluster must still be mended or restored. The next look at one that answers checks again.
	return slices.ContainsFunc(servers, func(s infra.Server) bool { return s.Setting("talos.patches")+s.Setting("patches") != "" })
}
