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

// ForbiddenArguments returns the extraArgs that a Talos version keeps to itself,
// for the section of the config that holds them, such as cluster.apiServer.
func ForbiddenArguments(talos, section string) []string {
	var always, until13, from14 string
	switch section {
	case "machine.kubelet":
		always = "bootstrap-kubeconfig cert-dir config container-runtime container-runtime-endpoint kubeconfig"
	case "cluster.apiServer":
		always = `authorization-config client-ca-file encryption-provider-config etcd-cafile etcd-certfile etcd-keyfile etcd-servers
			kubelet-client-certificate kubelet-client-key proxy-client-cert-file proxy-client-key-file requestheader-client-ca-file
			service-account-key-file service-account-signing-key-file tls-cert-file tls-private-key-file`
		from14 = "tls-min-version"
	case "cluster.controllerManager":
		always = `authentication-kubeconfig authorization-kubeconfig cluster-signing-cert-file cluster-signing-key-file root-ca-file
			service-account-private-key-file`
	case "cluster.scheduler":
		always = "authentication-kubeconfig authorization-kubeconfig config kubeconfig"
	case "cluster.proxy":
		always = "kubeconfig"
	case "cluster.etcd":
		always = `auto-tls cert-file client-cert-auth data-dir key-file listen-client-urls listen-peer-urls name peer-auto-tls
			peer-cert-file peer-client-cert-auth peer-key-file peer-trusted-ca-file trusted-ca-file`
		until13 = "experimental-compact-hash-check-enabled experimental-initial-corrupt-check experimental-watch-progress-notify-interval"
		from14 = "feature-gates listen-client-http-urls tls-min-version watch-progress-notify-interval"
	}
	if talosMinor(talos) >= 14 {
		return strings.Fields(always + " " + from14)
	}
	return strings.Fields(always + " " + until13)
}

// DocumentSince returns the minor version of Talos that first read a kind of
// config document, or 0 if all that we support do.
func DocumentSince(kind string) int {
	switch kind {
	case "BondConfig", "BridgeConfig", "DHCPv4Config", "DHCPv6Config", "DummyLinkConfig", "HCloudVIPConfig", "HostnameConfig",
		"Layer2VIPConfig", "LinkAliasConfig", "LinkConfig", "OOMConfig", "RegistryAuthConfig", "RegistryMirrorConfig",
		"RegistryTLSConfig", "ResolverConfig", "StaticHostConfig", "TimeSyncConfig", "VLANConfig", "WireguardConfig":
		return 12
	case "BlackholeRouteConfig", "EnvironmentConfig", "ExternalVolumeConfig", "ImageVerificationConfig", "KubeSpanConfig",
		"RoutingRuleConfig", "TCPProbeConfig", "VRFConfig":
		return 13
	}
	return 0
}
