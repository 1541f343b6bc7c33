package machineconfig

import (
	"cmp"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/openstack-talos/openstack-talos/internal/catalog"
)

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
		images = append(images, kubernetesImages(cfg, pool.ControlPlane)...)
		if !pool.ControlPlane {
			continue
		}
		// The accessors would give the defaults of our machinery, not those of the node's Talos.
		raw := cfg.RawV1Alpha1().ClusterConfig
		images = append(images, cmp.Or(raw.EtcdConfig.ContainerImage, system.Etcd))
		if dns := raw.CoreDNSConfig; dns == nil {
			images = append(images, system.CoreDNS)
		} else if dns.Enabled() {
			images = append(images, cmp.Or(dns.CoreDNSImage, system.CoreDNS))
		}
		if cni := cfg.Cluster().Network().CNI(); cni.Name() == constants.FlannelCNI {
			images = append(images, system.Flannel)
			if cni.Flannel().KubeNetworkPoliciesEnabled() && system.NetworkPolicies != "" {
				images = append(images, system.NetworkPolicies)
			}
		}
	}
	slices.Sort(images)
	return slices.Compact(images), nil
}

// kubernetesImages lists the images that carry the Kubernetes version.
func kubernetesImages(cfg config.Provider, controlPlane bool) []string {
	images := []string{cfg.Machine().Kubelet().Image()}
	if cluster := cfg.Cluster(); controlPlane {
		images = append(images, cluster.APIServer().Image(), cluster.ControllerManager().Image(), cluster.Scheduler().Image())
		if cluster.Proxy().Enabled() {
			images = append(images, cluster.Proxy().Image())
		}
	}
	return images
}
