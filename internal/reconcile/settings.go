package reconcile

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// longestSetting keeps a value within what Nova's metadata holds.
const longestSetting = 200

// settings returns what a pool's servers are built with and cannot change. The
// texts are stored with each server, so no release may change them. They come
// from the file and not from the generated config, so a newer plugin sees no edit.
func settings(file *spec.Cluster, pool spec.NodePool, bundle *secrets.Bundle) map[string]string {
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
