package machineconfig

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
	document "github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/container"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/catalog/cni"
	"github.com/openstack-talos/openstack-talos/pkg/patch"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

const apiPort = 6443

// node is all that one config is made from.
type node struct {
	Input
	pool     spec.NodePool
	hostname string
}

// generate returns the config as it is before the user's patches.
func (n node) generate() (config.Provider, error) {
	cfg, err := n.talosDefaults()
	if err != nil {
		return nil, err
	}
	main := cfg.RawV1Alpha1()
	m := main.MachineConfig
	// The disk image is already installed, and an installer named here would
	// lack the image's extensions.
	m.MachineInstall = nil
	if n.pool.ControlPlane {
		// The layout of 1.11 would list the endpoint twice.
		main.ClusterConfig.APIServerConfig.CertSANs = n.sans()
	}
	if proxy := main.ClusterConfig.ProxyConfig; proxy != nil && n.Cluster.CNI.ReplaceKubeProxy {
		proxy.ContainerImage = "" // An upgrade of Kubernetes then has no kube-proxy to pull and roll.
	}
	n.setComponents(main)
	n.pinAddresses(main)
	n.setLabels(m)
	n.setTaints(m)
	if n.Cluster.SignsKubeletCertificates() {
		setKubelet(m, "serverTLSBootstrap", true)
	}
	n.setProxy(m)

	documents := cfg.Documents()
	if catalog.MultiDocumentNetwork(n.Contract) {
		documents = n.withNetworkDocuments(append(documents, n.setServers(m)...))
	} else {
		n.setNetworkFields(m)
		documents = append(documents, n.setServers(m)...)
	}
	n.setRouteMetrics(m)
	n.blockMetadata(m)
	cfg, err = container.New(append(documents, n.tailscale()...)...)
	if err != nil {
		return nil, err
	}
	// The patch's roles are Talos's machine types.
	text, err := patch.ExternalCloudProvider(patch.Role(m.MachineType), n.Contract)
	if err != nil {
		return nil, err
	}
	cfg, err = merge(cfg, text)
	if err != nil || cni.Patch(n.Cluster.CNI) == "" {
		return cfg, err
	}
	return merge(cfg, []byte(cni.Patch(n.Cluster.CNI)))
}

func (n node) talosDefaults() (config.Provider, error) {
	c := n.Cluster
	contract, err := config.ParseContractFromVersion(n.Contract)
	if err != nil {
		return nil, err
	}
	options := []generate.Option{
		generate.WithVersionContract(contract),
		generate.WithSecretsBundle(n.Secrets),
		generate.WithAdditionalSubjectAltNames(n.sans()),
		generate.WithAllowSchedulingOnControlPlanes(c.SchedulableControlPlanes()),
		generate.WithClusterDiscovery(c.Talos.Discovery == nil || *c.Talos.Discovery),
	}
	for registry, mirrors := range c.Talos.RegistryMirrors {
		options = append(options, generate.WithRegistryMirror(registry, slices.Clone(mirrors)...))
	}
	endpoint := cmp.Or(n.EndpointURL, "https://"+netip.AddrPortFrom(n.Endpoint, apiPort).String())
	input, err := generate.NewInput(c.Name, endpoint, strings.TrimPrefix(n.KubernetesVersion, "v"), options...)
	if err != nil {
		return nil, err
	}
	input.PodNet, input.ServiceNet = []string{c.Kubernetes.PodCIDR}, []string{c.Kubernetes.ServiceCIDR}
	if n.pool.ControlPlane {
		return input.Config(machine.TypeControlPlane)
	}
	return input.Config(machine.TypeWorker)
}

// sans returns the certificate names of both APIs. They include the endpoint, which Talos leaves out of its own API's
// certificate.
func (n node) sans() []string {
	all := slices.Concat([]string{n.Endpoint.String(), n.endpointHost(), n.Cluster.Endpoint.DNSName}, n.SANs, n.Cluster.Endpoint.ExtraSANs)
	return slices.DeleteFunc(pick.Distinct(all), func(san string) bool { return san == "" })
}

// pinAddresses binds the kubelet and etcd to the node subnet, and so keeps them off extra networks, Tailscale and the
// shared address. The CCM refuses a node whose address Nova does not list.
func (n node) pinAddresses(main *v1alpha1.Config) {
	subnets := []string{n.NodeSubnet.Masked().String()}
	if n.holdsVIP() {
		subnets = append(subnets, "!"+netip.PrefixFrom(n.Endpoint, n.Endpoint.BitLen()).String())
	}
	main.MachineConfig.MachineKubelet.KubeletNodeIP = &v1alpha1.KubeletNodeIPConfig{KubeletNodeIPValidSubnets: subnets}
	if n.pool.ControlPlane {
		main.ClusterConfig.EtcdConfig.EtcdAdvertisedSubnets = slices.Clone(subnets)
	}
}

func (n node) setLabels(m *v1alpha1.MachineConfig) {
	labels := map[string]string{}
	maps.Copy(labels, m.MachineNodeLabels)
	maps.Copy(labels, n.pool.Labels)
	for key := range RestrictedLabels(n.pool) {
		delete(labels, key)
	}
	if key := n.Cluster.Kubernetes.ProjectLabel; key != "" {
		labels[key] = n.ProjectID
	}
	m.MachineNodeLabels = labels
}

// RestrictedLabels returns the labels of a pool that its machine config leaves
// out, to be set through the Kubernetes API: NodeRestriction forbids them to a
// worker, and one refused label would hold back all the others. Control planes
// label themselves as administrators, and so have none.
func RestrictedLabels(pool spec.NodePool) map[string]string {
	restricted := map[string]string{}
	for key, value := range pool.Labels {
		domain, _, qualified := strings.Cut(key, "/")
		under := func(parent string) bool { return strings.HasSuffix("."+domain, "."+parent) }
		if !pool.ControlPlane && qualified && (under("kubernetes.io") || under("k8s.io")) &&
			!under("node.kubernetes.io") && !under("kubelet.kubernetes.io") {
			restricted[key] = value
		}
	}
	return restricted
}

// setTaints sets the pool's taints. A worker registers with them, as it may not add any later.
func (n node) setTaints(m *v1alpha1.MachineConfig) {
	if len(n.pool.Taints) == 0 {
		return
	}
	byKey := map[string]string{}
	var list []any
	for _, taint := range n.pool.Taints {
		pair, effect, _ := strings.Cut(taint, ":")
		key, value, _ := strings.Cut(pair, "=")
		byKey[key] = strings.TrimPrefix(value+":"+effect, ":")
		list = append(list, taintEntry(taint))
	}
	if n.pool.ControlPlane {
		m.MachineNodeTaints = byKey
	} else {
		setKubelet(m, registerWithTaints, list)
	}
}

// setKubelet sets one field of the kubelet's own config.
func setKubelet(m *v1alpha1.MachineConfig, field string, value any) {
	extra := &m.MachineKubelet.KubeletExtraConfig
	if extra.Object == nil {
		extra.Object = map[string]any{}
	}
	extra.Object[field] = value
}

// registerWithTaints is the kubelet's setting that lists entries of taintEntry.
const registerWithTaints = "registerWithTaints"

func taintEntry(taint string) map[string]any {
	pair, effect, _ := strings.Cut(taint, ":")
	key, value, _ := strings.Cut(pair, "=")
	entry := map[string]any{"key": key, "effect": effect}
	if value != "" {
		entry["value"] = value
	}
	return entry
}

// merge applies one strategic merge patch to a copy of a config.
func merge(cfg config.Provider, text []byte) (_ config.Provider, err error) {
	// Machinery merges by reflection, and does not expect every value that it can load.
	defer func() {
		if recover() != nil {
			err = errors.New("a value of it, such as a null, cannot be merged with the config's")
		}
	}()
	parsed, err := configloader.NewFromBytes(text, configloader.WithAllowPatchDelete())
	if err != nil {
		// Machinery's error quotes values. Validate has already given a safe one.
		return nil, errors.New("it is not a strategic merge patch")
	}
	// Machinery's copy shares the endpoint's URL, so a patch would change the original too.
	cfg = cfg.Clone()
	if main := cfg.RawV1Alpha1(); hasEndpoint(main) {
		endpoint := main.ClusterConfig.ControlPlane.Endpoint
		endpoint.URL = new(*endpoint.URL)
	}
	merged, err := configpatcher.StrategicMerge(cfg, configpatcher.NewStrategicMergePatch(parsed))
	if err != nil {
		return nil, err
	}
	// Deleting a document that is not there leaves the deletion itself in the
	// config, which then no longer loads.
	return container.New(slices.DeleteFunc(merged.Documents(), func(d document.Document) bool {
		_, isDeletion := d.(configloader.Selector)
		return isDeletion
	})...)
}

func hasEndpoint(main *v1alpha1.Config) bool {
	return main != nil && main.ClusterConfig != nil && main.ClusterConfig.ControlPlane != nil &&
		main.ClusterConfig.ControlPlane.Endpoint != nil && main.ClusterConfig.ControlPlane.Endpoint.URL != nil
}

// RegisteredTaints returns the taints that a worker's config has it register
// with, as key, value and effect.
func RegisteredTaints(cfg config.Provider) [][3]string {
	list, _ := cfg.Machine().Kubelet().ExtraConfig()[registerWithTaints].([]any)
	var taints [][3]string
	for _, item := range list {
		entry, _ := item.(map[string]any)
		var taint [3]string
		for i, field := range []string{"key", "value", "effect"} {
			taint[i], _ = entry[field].(string)
		}
		taints = append(taints, taint)
	}
	return taints
}
