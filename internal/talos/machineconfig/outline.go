package machineconfig

import (
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/container"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"

	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Outline stands for a node's config that may not be read. It names only the version of Kubernetes, and no node may get it.
func Outline(controlPlane bool, kubernetesVersion string) config.Provider {
	main := &v1alpha1.Config{
		MachineConfig: &v1alpha1.MachineConfig{MachineType: machine.TypeWorker.String(), MachineKubelet: &v1alpha1.KubeletConfig{}},
		ClusterConfig: &v1alpha1.ClusterConfig{
			APIServerConfig: &v1alpha1.APIServerConfig{}, ControllerManagerConfig: &v1alpha1.ControllerManagerConfig{},
			SchedulerConfig: &v1alpha1.SchedulerConfig{}, ProxyConfig: &v1alpha1.ProxyConfig{},
		},
	}
	if controlPlane {
		main.MachineConfig.MachineType = machine.TypeControlPlane.String()
	}
	for component, image := range imageFields(main) {
		*image = string(component) + ":v" + kubernetesVersion
	}
	return container.NewV1Alpha1(main)
}

// NodeSettings is Settings for the patches that only some nodes have.
func NodeSettings(c *spec.Cluster) (all []any) {
	for _, group := range c.Talos.NodePatches {
		all = append(all, group.Nodes, canonicalPatches(group.Patches))
	}
	return all
}
