package catalog

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

// Needed returns the next Talos release that reads a value of a config, or "" if talos does.
// The path is the document's kind, if it has one, and the keys, with [] for a list.
func Needed(talos, path, value string) string {
	under := func(field string) bool { return strings.HasPrefix(path+".", field+".") }
	size := strings.HasSuffix(path, "VolumeConfig.provisioning.maxSize")
	var since string
	switch {
	case strings.Contains(path, ".extraArgs.") && strings.HasSuffix(path, "[]"),
		under("cluster.network.cni.flannel.kubeNetworkPoliciesEnabled"),
		under("VolumeConfig.mount"), under("UserVolumeConfig.mount"),
		under("ExistingVolumeConfig.mount.secure"), under("ExistingVolumeConfig.mount.disableAccessTime"),
		size && strings.HasPrefix(value, "-"):
		since = "v1.13.0"
	case under("machine.install.grubUseUKICmdline"), under("EthernetConfig.wakeOnLan[]"), under("UserVolumeConfig.volumeType"),
		strings.Contains(path, "VolumeConfig.encryption.keys[].tpm.options"),
		size && strings.Contains(value, "%"):
		since = "v1.12.0"
	case under("machine.network.kubespan.filters.excludeAdvertisedNetworks[]"):
		since = "v1.12.4"
	case under("OOMConfig.strictCgroupClassOrdering") && talosMinor(talos) == 13:
		since = "v1.13.4"
	case under("OOMConfig.strictCgroupClassOrdering"):
		since = "v1.12.9"
	// Talos reads the kubelet's settings with the library that it was built with.
	case under("machine.kubelet.extraConfig.memoryReservationPolicy"), under("machine.kubelet.extraConfig.tlsCurvePreferences[]"):
		since = "v1.13.1"
	case under("machine.kubelet.extraConfig.defaultPodSysctls"):
		since = "v1.14.0"
	default:
		return ""
	}
	// A version without a patch release stands for its newest.
	release, err := version.ParseSemantic(talos)
	if talosMinor(talos) < Minor(since) || err == nil && release.WithPreRelease("").LessThan(version.MustParseGeneric(since)) {
		return since
	}
	return ""
}
