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

// checkInvariants finds a change to something that provisioning or the CCM relies on.
func (n node) checkInvariants(base, cfg config.Provider) violation {
	if !hasRequiredSections(cfg) {
		return violation{"deletes a section that every node needs", "Delete single fields only."}
	}
	const (
		byName   = "The cloud controller manager finds a node's server by its name."
		bySecret = "The cluster's secrets come from secrets.yaml in the state folder."
		byCloud  = "Without it, the cloud controller manager never sets up the node."
	)
	for _, invariant := range []struct {
		what, why string
		of        func(config.Provider) any
	}{
		{"the machine type", "The pool decides it.", func(c config.Provider) any { return c.RawV1Alpha1().MachineConfig.MachineType }},
		{"the hostname", byName, hostnames},
		{"the Node's name", byName, func(c config.Provider) any {
			kubelet := c.Machine().Kubelet()
			return []any{kubelet.RegisterWithFQDN(), kubelet.SkipNodeRegistration(), kubelet.ExtraArgs()["hostname-override"]}
		}},
		{"how the Node registers", "The cloud controller manager gives it its ProviderID and addresses.", func(c config.Provider) any {
			settings, arguments := c.Machine().Kubelet().ExtraConfig(), c.Machine().Kubelet().ExtraArgs()
			return []any{settings["registerNode"] == false, settings["providerID"], customArgument(arguments, "register-node", "true"), arguments["provider-id"]}
		}},
		{"the cluster's name", "It comes from the name in the cluster file.", func(c config.Provider) any { return c.Cluster().Name() }},
		{"the cluster endpoint", "For a name of your own, set endpoint.dnsName.", func(c config.Provider) any {
			return []any{c.Cluster().Endpoint().String(), c.Cluster().LocalAPIServerPort(), customArgument(c.Cluster().APIServer().ExtraArgs(), "secure-port", "6443")}
		}},
		{"the shared address", "It comes from endpoint.mode.", func(c config.Provider) any {
			return n.holdsVIP() && slices.Contains(sharedAddresses(c), n.Endpoint.String())
		}},
		{"the block of the metadata service", "To let pods reach it, set talos.allowMetadataService.", func(c config.Provider) any {
			return n.Cluster.Talos.AllowMetadataService || blocksMetadata(c)
		}},
		{"the external cloud provider", byCloud, func(c config.Provider) any {
			return []any{
				c.Cluster().ExternalCloudProvider().Enabled(), c.Machine().Kubelet().ExtraArgs()["cloud-provider"],
				customArgument(c.Cluster().ControllerManager().ExtraArgs(), "cloud-provider", "external"),
			}
		}},
		{"a certificate authority", bySecret, func(c config.Provider) any {
			return []any{c.Machine().Security().IssuingCA(), c.Cluster().IssuingCA(), c.Cluster().AggregatorCA(), c.Cluster().Etcd().CA()}
		}},
		{"the cluster's ID, keys or tokens", bySecret, func(c config.Provider) any {
			k := c.RawV1Alpha1().ClusterConfig
			return []any{k.ClusterID, k.ClusterSecret, k.BootstrapToken, k.ClusterServiceAccount, c.Machine().Security().Token()}
		}},
		{"the pod or Service range", "Set kubernetes.podCIDR and kubernetes.serviceCIDR.", func(c config.Provider) any {
			ranges := c.Cluster().Network()
			api, manager := c.Cluster().APIServer().ExtraArgs(), c.Cluster().ControllerManager().ExtraArgs()
			pods, services := strings.Join(ranges.PodCIDRs(), ","), strings.Join(ranges.ServiceCIDRs(), ",")
			return []string{
				first(ranges.PodCIDRs()), first(ranges.ServiceCIDRs()), customArgument(manager, "cluster-cidr", pods),
				customArgument(api, "service-cluster-ip-range", services), customArgument(manager, "service-cluster-ip-range", services),
			}
		}},
		{"the CNI or kube-proxy", "Set cni.name and cni.replaceKubeProxy. For a CNI that you install yourself, the name is none.", n.podNetwork},
		{"the CNI's kernel module", "It comes with cni.name.", func(c config.Provider) any {
			return n.Cluster.CNI.Name == spec.CNIKubeOVN &&
				slices.ContainsFunc(c.Machine().Kernel().Modules(), func(module document.KernelModule) bool { return module.Name() == "openvswitch" })
		}},
		{"KubePrism", "Without kube-proxy, the CNI and the cloud controller manager have no other way to the API.", func(c config.Provider) any {
			return c.Cluster().Proxy().Enabled() || hasKubePrism(c)
		}},
	} {
		if !reflect.DeepEqual(invariant.of(base), invariant.of(cfg)) {
			return violation{"changes " + invariant.what + ", which this plugin sets", "Take that out of the patch. " + invariant.why}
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

func hasRequiredSections(cfg config.Provider) bool {
	main := cfg.RawV1Alpha1()
	return hasEndpoint(main) && main.MachineConfig != nil
}

// podNetwork returns the settings that the file's cni section decides. With the CNI none, a patch may name its own
// manifests and drop kube-proxy.
func (n node) podNetwork(c config.Provider) any {
	name, proxy := c.Cluster().Network().CNI().Name(), c.Cluster().Proxy().Enabled()
	if n.Cluster.CNI.Name == spec.CNINone {
		return n.Cluster.CNI.ReplaceKubeProxy && proxy
	}
	return []any{name, proxy}
}

// customArgument returns a component's argument if it differs from Talos's usual value, and else "".
func customArgument(arguments map[string][]string, name, usual string) string {
	if value := strings.Join(arguments[name], ","); value != usual {
		return value
	}
	return ""
}

// sharedAddresses returns a config's virtual IPs, from both documents and v1alpha1 fields.
func sharedAddresses(c config.Provider) (addresses []string) {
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

// hostnames returns the hostname of both the v1alpha1 field and the document. Talos would report only that they
// conflict.
func hostnames(c config.Provider) any {
	names := []string{c.RawV1Alpha1().Hostname()}
	if name := c.NetworkHostnameConfig(); name != nil {
		names = append(names, name.Hostname())
	}
	return names
}

func first(list []string) string {
	if len(list) == 0 {
		return ""
	}
	return list[0]
}

// hasVersion reports whether an image has that version, with or without a suffix such as -fat or a digest.
func hasVersion(image, version string) bool {
	_, rest, found := strings.Cut(image, ":v"+strings.TrimPrefix(version, "v"))
	return found && (rest == "" || rest[0] < '0' || rest[0] > '9')
}
