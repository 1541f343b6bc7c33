package machineconfig

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
	document "github.com/siderolabs/talos/pkg/machinery/config/config"

	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

var missingSection = violation{"deletes a section that every node needs", "Delete single fields only."}

// checkInvariants finds a change to something that provisioning or the CCM relies on.
func (n node) checkInvariants(base, cfg config.Provider) violation {
	if !hasRequiredSections(cfg) {
		return missingSection
	}
	wanted := n.invariants(base)
	for i, found := range n.invariants(cfg) {
		if !reflect.DeepEqual(found.value, wanted[i].value) {
			return violation{"changes " + found.what + ", which this plugin sets", "Take that out of the patch. " + found.why}
		}
	}
	for _, san := range n.sans() {
		if !slices.Contains(cfg.Machine().Security().CertSANs(), san) || n.pool.ControlPlane && !slices.Contains(cfg.Cluster().CertSANs(), san) {
			return violation{"removes certificate names by which the cluster is reached", "Take that out of the patch. To add names, set endpoint.extraSANs."}
		}
	}
	versions := ComponentsOf(base)
	for _, component := range slices.Sorted(maps.Keys(versions)) {
		if image := ImageOf(cfg, component); !hasVersion(image, versions[component]) {
			return violation{
				fmt.Sprintf("names the image %s, but the cluster runs Kubernetes %s", image, versions[component]),
				"Set kubernetes.version instead. For another registry, set talos.registryMirrors.",
			}
		}
	}
	return violation{}
}

// invariant is a value of a config that no patch may change.
type invariant struct {
	what, why string
	value     any
}

func (n node) invariants(cfg config.Provider) []invariant {
	const (
		byName   = "The cloud controller manager finds a node's server by its name."
		bySecret = "The cluster's secrets come from secrets.yaml in the state folder."
	)
	main, machine, cluster := cfg.RawV1Alpha1(), cfg.Machine(), cfg.Cluster()
	kubelet, ranges, raw := machine.Kubelet(), cluster.Network(), main.ClusterConfig
	settings, arguments := kubelet.ExtraConfig(), kubelet.ExtraArgs()
	api, manager := cluster.APIServer().ExtraArgs(), cluster.ControllerManager().ExtraArgs()
	pods, services := ranges.PodCIDRs(), ranges.ServiceCIDRs() // Each falls back on a default, so none is empty.
	proxy := cluster.Proxy().Enabled()

	// Talos would report only that the hostname's field and its document conflict.
	hostnames := []string{main.Hostname()}
	if name := cfg.NetworkHostnameConfig(); name != nil {
		hostnames = append(hostnames, name.Hostname())
	}
	podNetwork := []any{ranges.CNI().Name(), proxy}
	if n.Cluster.CNI.Name == spec.CNINone {
		// A patch may then name its own manifests and drop kube-proxy.
		podNetwork = []any{n.Cluster.CNI.ReplaceKubeProxy && proxy}
	}
	return []invariant{
		{"the machine type", "The pool decides it.", main.MachineConfig.MachineType},
		{"the hostname", byName, hostnames},
		{"the Node's name", byName, []any{kubelet.RegisterWithFQDN(), kubelet.SkipNodeRegistration(), arguments["hostname-override"]}},
		{"how the Node registers", "The cloud controller manager gives it its ProviderID and addresses.", []any{
			settings["registerNode"] == false, settings["providerID"], customArgument(arguments, "register-node", "true"), arguments["provider-id"],
		}},
		{"the cluster's name", "It comes from the name in the cluster file.", cluster.Name()},
		{"the cluster endpoint", "For a name of your own, set endpoint.dnsName.", []any{
			cluster.Endpoint().String(), cluster.LocalAPIServerPort(), customArgument(api, "secure-port", "6443"),
		}},
		{"the shared address", "It comes from endpoint.mode.", n.holdsVIP() && slices.Contains(SharedAddresses(cfg), n.Endpoint.String())},
		{
			"the block of the metadata service", "To let pods reach it, set talos.allowMetadataService.",
			n.Cluster.Talos.AllowMetadataService || blocksMetadata(cfg),
		},
		{"the external cloud provider", "Without it, the cloud controller manager never sets up the node.", []any{
			cluster.ExternalCloudProvider().Enabled(), arguments["cloud-provider"], customArgument(manager, "cloud-provider", "external"),
		}},
		{"a certificate authority", bySecret, []any{machine.Security().IssuingCA(), cluster.IssuingCA(), cluster.AggregatorCA(), cluster.Etcd().CA()}},
		{"the cluster's ID, keys or tokens", bySecret, []any{
			raw.ClusterID, raw.ClusterSecret, raw.BootstrapToken, raw.ClusterServiceAccount, machine.Security().Token(),
		}},
		{"the pod or Service range", "Set kubernetes.podCIDR and kubernetes.serviceCIDR.", []string{
			pods[0], services[0], customArgument(manager, "cluster-cidr", pods...),
			customArgument(api, "service-cluster-ip-range", services...), customArgument(manager, "service-cluster-ip-range", services...),
		}},
		{"the CNI or kube-proxy", "Set cni.name and cni.replaceKubeProxy. For a CNI that you install yourself, the name is none.", podNetwork},
		{
			"the CNI's kernel module", "It comes with cni.name.",
			n.Cluster.CNI.Name == spec.CNIKubeOVN &&
				slices.ContainsFunc(machine.Kernel().Modules(), func(module document.KernelModule) bool { return module.Name() == "openvswitch" }),
		},
		{"KubePrism", "Without kube-proxy, the CNI and the cloud controller manager have no other way to the API.", proxy || hasKubePrism(cfg)},
	}
}

func hasRequiredSections(cfg config.Provider) bool {
	main := cfg.RawV1Alpha1()
	return hasEndpoint(main) && main.MachineConfig != nil
}

// customArgument returns a component's argument if it differs from Talos's usual value, and else "".
func customArgument(arguments map[string][]string, name string, usual ...string) string {
	if value := strings.Join(arguments[name], ","); value != strings.Join(usual, ",") {
		return value
	}
	return ""
}

// SharedAddresses returns a config's virtual IPs, from both documents and v1alpha1 fields.
func SharedAddresses(c config.Provider) (addresses []string) {
	for _, vip := range c.NetworkVirtualIPConfigs() {
		addresses = append(addresses, vip.VIP().String())
	}
	for _, link := range c.Machine().Network().Devices() {
		if link.VIPConfig() != nil && !link.Ignore() {
			addresses = append(addresses, link.VIPConfig().IP())
		}
	}
	return addresses
}

// hasVersion reports whether an image has that version, with or without a suffix such as -fat or a digest.
func hasVersion(image, version string) bool {
	_, rest, found := strings.Cut(image, ":v"+version)
	return found && (rest == "" || rest[0] < '0' || rest[0] > '9')
}
