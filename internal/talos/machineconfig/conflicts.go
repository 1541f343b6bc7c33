package machineconfig

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kubeletapis "k8s.io/kubelet/pkg/apis"

	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// checkConflicts finds a setting that both a patch and a field of the cluster file make, so that one would be lost.
func (n node) checkConflicts(base, cfg config.Provider) violation {
	return cmp.Or(
		n.checkLabels(base, cfg), n.checkTaints(base, cfg), n.checkToggles(base, cfg), n.checkServers(cfg),
		n.checkMirrors(cfg), n.checkNoProxy(base, cfg), n.checkNodeIP(base, cfg), checkExemptions(cfg), n.checkManifests(cfg),
	)
}

func (n node) checkLabels(base, cfg config.Provider) violation {
	move := "Set it in " + n.pool.Field + ".labels instead."
	ours, labels := base.Machine().NodeLabels(), cfg.Machine().NodeLabels()
	for _, key := range slices.Sorted(maps.Keys(ours)) {
		_, inFile := n.pool.Labels[key]
		if value, kept := labels[key]; kept && value == ours[key] {
			continue
		} else if key == n.Cluster.Kubernetes.ProjectLabel {
			return violation{"changes the label " + key + ", which kubernetes.projectLabel sets", "Take that out of the patch."}
		} else if inFile {
			return violation{"changes the label " + key + ", which the file sets", move}
		}
	}
	if key := forbiddenLabel(labels); key != "" && !n.pool.ControlPlane {
		return violation{"machine.nodeLabels has " + key + ", which a worker may not give itself, so its Node would get none of its labels", move}
	}
	flagged := map[string]string{}
	for pair := range strings.SplitSeq(strings.Join(cfg.Machine().Kubelet().ExtraArgs()["node-labels"], ","), ",") {
		key, value, _ := strings.Cut(strings.TrimSpace(pair), "=")
		flagged[key] = value
	}
	if key := forbiddenLabel(flagged); key != "" {
		return violation{"machine.kubelet.extraArgs.node-labels has " + key + ", with which the kubelet does not start", move}
	}
	return violation{}
}

// forbiddenLabel returns a label that a kubelet may not set on its Node, or "".
func forbiddenLabel(labels map[string]string) string {
	restricted := slices.Sorted(maps.Keys(RestrictedLabels(spec.NodePool{Machine: spec.Machine{Labels: labels}})))
	return cmp.Or(slices.DeleteFunc(restricted, kubeletapis.IsKubeletLabel)...)
}

func (n node) checkTaints(base, cfg config.Provider) violation {
	move := "Set it in " + n.pool.Field + ".taints instead, as KEY=VALUE:EFFECT."
	taints := cfg.Machine().NodeTaints()
	if len(taints) > 0 && !n.pool.ControlPlane {
		return violation{"sets machine.nodeTaints, which a worker may not give itself, so its Node would get neither these nor its labels", move}
	}
	if len(cfg.Machine().Kubelet().ExtraArgs()["register-with-taints"]) > 0 {
		return violation{"sets machine.kubelet.extraArgs.register-with-taints, which overrides the file's taints and reaches no Node that exists", move}
	}
	ours := base.Machine().NodeTaints()
	for _, key := range slices.Sorted(maps.Keys(ours)) {
		if taints[key] != ours[key] {
			return violation{"changes the taint " + key + ", which the file sets", move}
		}
	}
	registered := RegisteredTaints(cfg)
	for _, taint := range RegisteredTaints(base) {
		if !slices.Contains(registered, taint) {
			return violation{"removes the taint " + taint[0] + ", which the file sets", move}
		}
	}
	for i, taint := range registered {
		if slices.ContainsFunc(registered[:i], func(other [3]string) bool { return other[0] == taint[0] && other[2] == taint[2] }) {
			return violation{"repeats the taint " + taint[0] + ", with which the Node cannot register", "Set it once, in " + n.pool.Field + ".taints."}
		}
	}
	return violation{}
}

// checkToggles finds a patch that overrides controlPlane.schedulable or talos.discovery.
//
//nolint:staticcheck // Patches still use the deprecated field.
func (n node) checkToggles(base, cfg config.Provider) violation {
	// The file's value also decides which nodes take a load balancer's traffic.
	schedulable, older := n.Cluster.SchedulableControlPlanes(), cfg.RawV1Alpha1().ClusterConfig.AllowSchedulingOnMasters
	if n.pool.ControlPlane && (cfg.Cluster().ScheduleOnControlPlanes() != schedulable || older != nil && *older != schedulable) {
		return violation{
			"changes whether pods run on the control planes, which the file decides",
			fmt.Sprintf("Set controlPlane.schedulable to %t.", !schedulable),
		}
	}
	if n.Cluster.Talos.Discovery != nil && cfg.Cluster().Discovery().Enabled() != base.Cluster().Discovery().Enabled() {
		return violation{"changes cluster.discovery.enabled, which talos.discovery sets", "Keep one of the two."}
	}
	return violation{}
}

func (n node) checkServers(cfg config.Provider) violation {
	for _, server := range n.Cluster.Network.Nameservers {
		if address, _ := netip.ParseAddr(server); !slices.Contains(cfg.NetworkResolverConfig().Resolvers(), address) {
			return violation{"removes the DNS server " + server, "Change network.nameservers instead."}
		}
	}
	for _, server := range n.Cluster.Talos.NTPServers {
		if clock := cfg.NetworkTimeSyncConfig(); clock == nil || clock.Disabled() || !slices.Contains(clock.Servers(), server) {
			return violation{"turns the NTP server " + server + " off", "Change talos.ntpServers instead."}
		}
	}
	return violation{}
}

// checkMirrors finds a registry that is configured both in machine.registries and in a document. Talos reads only the
// document.
func (n node) checkMirrors(cfg config.Provider) violation {
	main, ours := cfg.RawV1Alpha1(), n.Cluster.Talos.RegistryMirrors
	for _, d := range cfg.Documents() {
		named, ok := d.(interface{ Name() string })
		if !ok {
			continue
		}
		var field string
		kind, registry := d.Kind(), named.Name()
		switch {
		case kind == "RegistryMirrorConfig" && main.RegistryMirrorConfigs()[registry] != nil:
			field = "machine.registries.mirrors"
		case kind == "RegistryAuthConfig" && main.RegistryAuthConfigs()[registry] != nil,
			kind == "RegistryTLSConfig" && main.RegistryTLSConfigs()[registry] != nil:
			field = "machine.registries.config"
		default:
			continue
		}
		next := "Keep one of the two."
		if _, inFile := ours[registry]; inFile && kind == "RegistryMirrorConfig" {
			next = "Name that registry's mirrors in talos.registryMirrors or in the patch, not in both."
		}
		return violation{fmt.Sprintf("%s has no effect for %s, as a %s document hides it", field, registry, kind), next}
	}
	for _, registry := range slices.Sorted(maps.Keys(ours)) {
		if cfg.RegistryMirrorConfigs()[registry] == nil {
			return violation{"removes the mirrors of " + registry, "Change talos.registryMirrors instead."}
		}
	}
	return violation{}
}

// checkNoProxy finds a patch that replaces no_proxy, which would send the cluster's own traffic to the proxy.
func (n node) checkNoProxy(base, cfg config.Provider) violation {
	direct := base.Machine().Env()["no_proxy"]
	if direct == "" {
		return violation{}
	}
	variables := environmentOf(cfg)
	for _, name := range []string{"no_proxy", "NO_PROXY"} {
		if value, set := variables[name]; value != direct && (set || name == "no_proxy") {
			return violation{"replaces " + name + ", which holds the cluster's own addresses", "List your hosts in talos.proxy.noProxy instead."}
		}
	}
	return violation{}
}

// environmentOf returns the variables of both of Talos's forms.
func environmentOf(cfg config.Provider) map[string]string {
	variables := map[string]string{}
	maps.Copy(variables, cfg.Machine().Env())
	if environment := cfg.Environment(); environment != nil {
		maps.Copy(variables, environment.Variables())
	}
	return variables
}

// checkNodeIP finds a change to the kubelet's validSubnets that removes ours or has no effect. A patch's subnets come
// after ours, and Talos takes the first address that fits.
func (n node) checkNodeIP(base, cfg config.Provider) violation {
	const field = "machine.kubelet.nodeIP.validSubnets"
	ours, subnets := base.Machine().Kubelet().NodeIP().ValidSubnets(), cfg.Machine().Kubelet().NodeIP().ValidSubnets()
	if len(subnets) == 0 {
		return violation{"removes " + field + ", so the kubelet may take an address that Nova does not list", "Take that out of the patch."}
	}
	// Only the cloud knows the subnet of an existing network, so NodeSubnet may be a placeholder.
	unknown := n.Cluster.Network.Existing != "" && n.NodeSubnet.String() == "192.0.2.0/24"
	// A patch's own subnets do take effect once ours is deleted or excluded.
	if subnets[0] != ours[0] || slices.Contains(subnets, "!"+ours[0]) || unknown {
		return violation{}
	}
	for _, entry := range subnets {
		if subnet, err := netip.ParsePrefix(entry); err == nil && subnet.Addr().Is4() && !subnet.Overlaps(n.NodeSubnet) {
			return violation{
				fmt.Sprintf("%s in %s has no effect, as the kubelet takes its address from the node subnet %s", entry, field, ours[0]),
				"Take it out of the patch. The node subnet is network.cidr, or that of network.existing.",
			}
		}
	}
	return violation{}
}

// checkExemptions finds a namespace that is exempted from Pod Security twice. Talos appends a patch's list to its own.
func checkExemptions(cfg config.Provider) violation {
	if !cfg.Machine().Type().IsControlPlane() {
		return violation{}
	}
	for _, plugin := range cmp.Or(cfg.RawV1Alpha1().ClusterConfig.APIServerConfig, &v1alpha1.APIServerConfig{}).AdmissionControlConfig {
		if plugin == nil || plugin.Name() != "PodSecurity" {
			continue
		}
		namespaces, _, _ := unstructured.NestedStringSlice(plugin.Configuration(), "exemptions", "namespaces")
		for i, namespace := range namespaces {
			if slices.Contains(namespaces[:i], namespace) {
				return violation{
					"exempts the namespace " + namespace + " from Pod Security a second time, with which the API server does not start",
					"List only further namespaces: they are added to Talos's own.",
				}
			}
		}
	}
	return violation{}
}

// checkManifests finds manifests that would install a second copy of the CCM, its Secret or the CSI driver.
func (n node) checkManifests(cfg config.Provider) violation {
	const (
		ownCCM = "Take that out of the patch: `up` installs the cloud controller manager and its Secret. Set it up with ccm.values."
		ownCSI = "Take that out of the patch, or set csi.enabled to false to keep a driver of your own."
	)
	cluster := cfg.Cluster()
	if len(cluster.ExternalCloudProvider().ManifestURLs()) > 0 {
		return violation{
			"cluster.externalCloudProvider.manifests installs a second cloud controller manager", ownCCM + " Other manifests belong in cluster.extraManifests.",
		}
	}
	sources := map[string][]any{}
	for _, pod := range cfg.Machine().Pods() {
		sources["machine.pods"] = append(sources["machine.pods"], pod)
	}
	for _, url := range cluster.ExtraManifestURLs() {
		sources["cluster.extraManifests"] = append(sources["cluster.extraManifests"], url)
	}
	for _, manifest := range cluster.InlineManifests() {
		sources["cluster.inlineManifests"] = append(sources["cluster.inlineManifests"], redact.Documents([]byte(manifest.Contents()))...)
	}
	for _, field := range []string{"cluster.extraManifests", "cluster.inlineManifests", "machine.pods"} {
		switch found := sources[field]; {
		case slices.ContainsFunc(found, runsProgram("openstack-cloud-controller-manager")):
			return violation{field + " installs a second cloud controller manager", ownCCM}
		case slices.ContainsFunc(found, isCloudConfig):
			return violation{field + " holds the Secret kube-system/cloud-config, which this plugin writes", ownCCM}
		case !n.Cluster.CSI.Off() && slices.ContainsFunc(found, runsProgram("cinder-csi-plugin")):
			return violation{field + " installs a second Cinder CSI driver", ownCSI}
		}
	}
	return violation{}
}

// runsProgram returns a predicate that matches an object with the program's image, or a URL with its name.
func runsProgram(program string) func(any) bool {
	return func(source any) (found bool) {
		redact.Walk(source, "", func(path string, _ redact.Place, value any) {
			text, _ := value.(string)
			found = found || (path == "" || strings.HasSuffix(path, ".image")) && strings.Contains(text, program)
		})
		return found
	}
}

func isCloudConfig(source any) bool {
	content, _ := source.(map[string]any)
	object := unstructured.Unstructured{Object: content}
	return object.GetKind() == "Secret" && object.GetNamespace() == "kube-system" && object.GetName() == "cloud-config"
}
