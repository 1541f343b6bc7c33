package machineconfig

import (
	"cmp"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
)

// Component is a part of Kubernetes whose version a machine config names.
type Component string

// The components. A worker has only the kubelet.
const (
	APIServer         Component = "kube-apiserver"
	ControllerManager Component = "kube-controller-manager"
	Scheduler         Component = "kube-scheduler"
	Proxy             Component = "kube-proxy"
	Kubelet           Component = "kubelet"
)

// Components holds the version of each component of one node, without a leading v.
type Components map[Component]string

// imageFields returns where a config names each component's image.
func imageFields(main *v1alpha1.Config) map[Component]*string {
	fields := map[Component]*string{}
	if main == nil || main.MachineConfig == nil {
		return fields
	}
	if kubelet := main.MachineConfig.MachineKubelet; kubelet != nil {
		fields[Kubelet] = &kubelet.KubeletImage
	}
	cluster := main.ClusterConfig
	if cluster == nil || !main.Machine().Type().IsControlPlane() {
		return fields
	}
	if cluster.APIServerConfig != nil {
		fields[APIServer] = &cluster.APIServerConfig.ContainerImage
	}
	if cluster.ControllerManagerConfig != nil {
		fields[ControllerManager] = &cluster.ControllerManagerConfig.ContainerImage
	}
	if cluster.SchedulerConfig != nil {
		fields[Scheduler] = &cluster.SchedulerConfig.ContainerImage
	}
	if cluster.ProxyConfig != nil {
		fields[Proxy] = &cluster.ProxyConfig.ContainerImage
	}
	return fields
}

// splitImage splits an image into its repository and its version, without the kubelet's variant or a digest.
func splitImage(image string) (repository, version string) {
	image, _, _ = strings.Cut(image, "@")
	i := strings.LastIndex(image, ":")
	if i < 0 || strings.Contains(image[i:], "/") {
		return image, ""
	}
	version = strings.TrimSuffix(strings.TrimSuffix(image[i+1:], "-fat"), "-slim")
	return image[:i], strings.TrimPrefix(version, "v")
}

// ComponentsOf returns the versions that a config names.
func ComponentsOf(cfg config.Provider) Components {
	found := Components{}
	if cfg == nil {
		return found // A reader has none.
	}
	for component, image := range imageFields(cfg.RawV1Alpha1()) {
		if _, version := splitImage(*image); version != "" {
			found[component] = version
		}
	}
	return found
}

// ImageOf returns the image that a config names for a component, or "".
func ImageOf(cfg config.Provider, component Component) string {
	if image := imageFields(cfg.RawV1Alpha1())[component]; image != nil {
		return *image
	}
	return ""
}

func (n node) setComponents(main *v1alpha1.Config) {
	for component, image := range imageFields(main) {
		if repository, _ := splitImage(*image); repository != "" && n.Components[component] != "" {
			*image = repository + ":v" + n.Components[component]
		}
	}
}

// Images lists, sorted, the container images that Talos pulls for the cluster,
// with the user's patches taken into account. Images in manifests, the CCM and
// the installer for upgrades are not among them. Those that Talos itself picks
// are exact for the release that catalog.SystemImages names.
func Images(in Input) ([]string, error) {
	system := catalog.SystemImages(in.withVersions().TalosVersion)
	images := []string{system.Pause}
	for _, pool := range in.Cluster.Pools() {
		cfg, err := build(in, pool, sampleHostname(in.Cluster, pool))
		if err != nil {
			return nil, err
		}
		images = append(images, cfg.Machine().Kubelet().Image())
		if !pool.ControlPlane {
			continue
		}
		cluster := cfg.Cluster()
		images = append(images, cluster.APIServer().Image(), cluster.ControllerManager().Image(), cluster.Scheduler().Image())
		if cluster.Proxy().Enabled() {
			images = append(images, cluster.Proxy().Image())
		}
		// The accessors would give the defaults of our machinery, not those of the node's Talos.
		raw := cfg.RawV1Alpha1().ClusterConfig
		images = append(images, cmp.Or(raw.EtcdConfig.ContainerImage, system.Etcd))
		if dns := raw.CoreDNSConfig; dns == nil {
			images = append(images, system.CoreDNS)
		} else if dns.Enabled() {
			images = append(images, cmp.Or(dns.CoreDNSImage, system.CoreDNS))
		}
		if cni := cluster.Network().CNI(); cni.Name() == constants.FlannelCNI {
			images = append(images, system.Flannel)
			if cni.Flannel().KubeNetworkPoliciesEnabled() && system.NetworkPolicies != "" {
				images = append(images, system.NetworkPolicies)
			}
		}
	}
	return pick.Distinct(images), nil
}
