package machineconfig

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"math/big"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config"
	document "github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/container"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"github.com/siderolabs/talos/pkg/machinery/config/types/network"
	"github.com/siderolabs/talos/pkg/machinery/config/types/runtime/extensions"
	"github.com/siderolabs/talos/pkg/machinery/config/types/siderolink"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"

	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// User data stays with a server for life. So a worker boots with a first config, which lacks
// the late parts: those that may be secret, play no role in joining, and apply without a reboot.

// The lengths of a bootstrap token's halves, as Kubernetes demands them.
const tokenIDLength, tokenSecretLength = 6, 16

// JoinToken returns the kubelet bootstrap token in a worker's first config. It is derived, so that
// any run can find it again, and from no CA, as those can be replaced. A release must never change it.
func JoinToken(bundle *secrets.Bundle, hostname string) string {
	return tokenOf(hostname, clusterMAC(bundle, "openstack-talos join token\x00"+hostname))
}

func clusterMAC(bundle *secrets.Bundle, text string) []byte {
	mac := hmac.New(sha256.New, []byte(bundle.Secrets.BootstrapToken+"\x00"+bundle.Cluster.Secret))
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

func tokenOf(hostname string, mac []byte) string {
	return JoinTokenID(hostname) + "." + base36(mac, tokenSecretLength)
}

// JoinTokenID returns the public half of a worker's bootstrap token, whoever built it.
func JoinTokenID(hostname string) string {
	sum := sha256.Sum256([]byte("openstack-talos join token ID\x00" + hostname))
	return base36(sum[:], tokenIDLength)
}

// base36 returns the last digits of a hash in base 36. The leading byte keeps the number from being too short.
func base36(hash []byte, digits int) string {
	text := new(big.Int).SetBytes(append([]byte{1}, hash...)).Text(36)
	return text[len(text)-digits:]
}

// IsFirst reports whether a node still runs the config that First, or a Template, gave it. cfg may be nil.
func IsFirst(cfg config.Provider, hostname string) bool {
	return cfg != nil && cfg.Cluster().Token().ID() == JoinTokenID(hostname)
}

// First returns what a server boots with, given its full config. A control plane boots with all of it.
func First(c *spec.Cluster, bundle *secrets.Bundle, hostname string, full []byte) ([]byte, error) {
	cfg, err := Load(full)
	if err != nil || cfg.Machine().Type().IsControlPlane() {
		return full, err
	}
	early := &v1alpha1.Config{
		MachineConfig: &v1alpha1.MachineConfig{},
		ClusterConfig: &v1alpha1.ClusterConfig{BootstrapToken: JoinToken(bundle, hostname)},
	}
	documents := []document.Document{early}
	if c.Talos.VPNBeforeJoin {
		//nolint:staticcheck // See setLateNetwork.
		early.MachineConfig.MachineNetwork = &v1alpha1.NetworkConfig{NetworkInterfaces: networkOf(cfg.RawV1Alpha1()).NetworkInterfaces}
		documents = append(documents, slices.DeleteFunc(cfg.Documents(), func(d document.Document) bool { return !mayBeVPN(d) })...)
	}
	source, err := container.New(documents...)
	if err != nil {
		return nil, err
	}
	text, err := withLateParts(cfg, source)
	if err != nil {
		return nil, err
	}
	return Sign(text, bundle)
}

// Complete gives a first config the late parts of the full one. All else stays as it
// is, so the result takes no reboot even if the file has changed since the server was built.
func Complete(first config.Provider, full []byte, bundle *secrets.Bundle) ([]byte, error) {
	desired, err := Load(full)
	if err != nil {
		return nil, err
	}
	text, err := withLateParts(first, desired)
	if err != nil {
		return nil, err
	}
	completed, err := Load(text)
	if err != nil {
		return nil, err
	}
	if left, err := Changes(completed, desired); err != nil || len(left) == 0 {
		return full, err // It has the documents in their usual order.
	}
	// A change that was made with talosctl must stay known as one.
	if origin, err := OriginOf(first, bundle); err != nil || origin != Ours {
		return text, err
	}
	return Sign(text, bundle)
}

func mayBeVPN(d document.Document) bool {
	return slices.Contains([]string{extensions.ServiceConfigKind, network.WireguardKind, siderolink.Kind}, d.Kind())
}

// isLate reports whether a document is left out of a first config. KubeSpan is, as Talos refuses it without discovery.
func isLate(d document.Document) bool { return mayBeVPN(d) || d.Kind() == network.KubeSpanKind }

// withLateParts returns the text of cfg, with the late parts of source in place of its own.
func withLateParts(cfg, source config.Provider) ([]byte, error) {
	merged, err := container.New(slices.Concat(
		slices.DeleteFunc(cfg.Clone().Documents(), isLate),
		slices.DeleteFunc(source.Documents(), func(d document.Document) bool { return !isLate(d) }),
	)...)
	if err != nil {
		return nil, err
	}
	to, from := merged.RawV1Alpha1(), source.RawV1Alpha1()
	setLateCluster(to.ClusterConfig, from.ClusterConfig)
	setLateNetwork(networkOf(to), networkOf(from))
	to.MachineConfig.MachinePods = from.MachineConfig.MachinePods
	if kubelet := to.MachineConfig.MachineKubelet; kubelet != nil {
		kubelet.KubeletCredentialProviderConfig = cmp.Or(from.MachineConfig.MachineKubelet, &v1alpha1.KubeletConfig{}).KubeletCredentialProviderConfig
	}
	return encode(merged)
}

func setLateCluster(to, from *v1alpha1.ClusterConfig) {
	to.BootstrapToken = from.BootstrapToken
	// Without discovery, a worker learns the control planes' addresses from Kubernetes.
	to.ClusterSecret = from.ClusterSecret
	to.ClusterDiscoveryConfig = from.ClusterDiscoveryConfig

	// A worker never reads the rest, but gets it from the patches for all nodes.
	to.ClusterInlineManifests = from.ClusterInlineManifests
	to.ExtraManifests = from.ExtraManifests
	to.ExtraManifestHeaders = from.ExtraManifestHeaders
	to.APIServerConfig = from.APIServerConfig
	to.ControllerManagerConfig = from.ControllerManagerConfig
	to.SchedulerConfig = from.SchedulerConfig
	to.ClusterAESCBCEncryptionSecret = from.ClusterAESCBCEncryptionSecret
	to.ClusterSecretboxEncryptionSecret = from.ClusterSecretboxEncryptionSecret
	cniOf(to).CNIUrls = cniOf(from).CNIUrls
}

func cniOf(cluster *v1alpha1.ClusterConfig) *v1alpha1.CNIConfig {
	return cmp.Or(cmp.Or(cluster.ClusterNetwork, &v1alpha1.ClusterNetworkConfig{}).CNI, &v1alpha1.CNIConfig{})
}

//nolint:staticcheck // See setLateNetwork.
func networkOf(main *v1alpha1.Config) *v1alpha1.NetworkConfig {
	return cmp.Or(main.MachineConfig.MachineNetwork, &v1alpha1.NetworkConfig{})
}

// setLateNetwork copies the KubeSpan and WireGuard settings. A tunnel's addresses and routes stay in the first config,
// as Talos skips them while their link is missing.
//
//nolint:staticcheck // Talos 1.11 knows only the deprecated fields.
func setLateNetwork(to, from *v1alpha1.NetworkConfig) {
	to.NetworkKubeSpan = from.NetworkKubeSpan
	tunnels := map[string]*v1alpha1.DeviceWireguardConfig{}
	for _, device := range from.NetworkInterfaces {
		tunnels[device.DeviceInterface] = device.DeviceWireguardConfig
	}
	for _, device := range to.NetworkInterfaces {
		device.DeviceWireguardConfig = tunnels[device.DeviceInterface]
	}
}
