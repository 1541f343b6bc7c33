package reconcile

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// longestSetting keeps a value within what Nova's metadata holds.
const longestSetting = 200

// Settings returns what a pool's servers are built with and cannot change. The
// texts are stored with each server, so no release may change them. They come
// from the file and not from the generated config, so a newer plugin sees no edit.
func Settings(file *spec.Cluster, pool spec.NodePool, bundle *secrets.Bundle) map[string]string {
	// The preflight has put a volume type's name in place of its ID, but only in pools that grow.
	pools := file.Pools()
	pool = pools[slices.IndexFunc(pools, func(written spec.NodePool) bool { return written.Name == pool.Name })]
	// The hash is keyed, as anyone in the project can read it, and a patch may hold a password.
	var key string
	if bundle != nil {
		key = bundle.Cluster.Secret
	}
	hashed := func(text string) string {
		mac := hmac.New(sha256.New, []byte(key))
		mac.Write([]byte(text))
		return infra.HashedSetting + hex.EncodeToString(mac.Sum(nil)[:8])
	}
	set := func(names []string) string { return strings.Join(slices.Sorted(slices.Values(names)), ", ") }
	plain := map[string]string{
		"flavor": pool.Flavor, "volumeType": pool.VolumeType, "zones": set(pool.Zones),
		"networks": strings.Join(pool.Networks, ", "), "securityGroups": set(pool.SecurityGroups),
		"extensions": set(pool.Extensions), "talos.extensions": set(file.Talos.Extensions),
		"talos.image": file.Talos.Image, "talos.imageFile": file.Talos.ImageFile,
	}
	if pool.Disk > 0 {
		plain["disk"] = strconv.Itoa(int(pool.Disk))
	}
	if pool.AntiAffinity != spec.AntiAffinitySoft {
		plain["antiAffinity"] = pool.AntiAffinity
	}
	if file.Talos.Architecture != "amd64" {
		plain["talos.architecture"] = file.Talos.Architecture
	}
	if file.CNI.Name != spec.CNIFlannel {
		plain["cni.name"] = file.CNI.Name
	}
	if file.CNI.ReplaceKubeProxy {
		plain["cni.replaceKubeProxy"] = "true"
	}
	if pool.ControlPlane {
		plain["count"] = strconv.Itoa(pool.Count)
	}

	all := map[string]string{}
	for field, text := range plain {
		if len(text) > longestSetting {
			all[field] = hashed(text)
		} else if text != "" {
			all[field] = text
		}
	}
	for field, text := range machineconfig.Settings(file, pool) {
		all[field] = hashed(text)
	}
	return all
}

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
	// A dead cluster must still be repaired or restored. The next look at one that answers checks again.
	return slices.ContainsFunc(servers, func(s infra.Server) bool { return s.Setting("talos.patches")+s.Setting("patches") != "" })
}
