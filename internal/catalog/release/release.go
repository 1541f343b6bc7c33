// Package release says under which name and in which namespace each Helm release of a cluster is installed.
package release

import (
	"cmp"

	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// The Helm releases of the cloud controller manager and the Cinder CSI driver. The names are a stored format.
const (
	CloudNamespace = "kube-system"
	CCM            = "openstack-ccm"
	CSI            = "cinder-csi"
)

// The Helm release of openstack-talos-controller. The names are a stored format.
const (
	ControllerNamespace = "openstack-talos"
	Controller          = "openstack-talos-controller"
)

// AddonNamespace returns the namespace of an add-on's release: the file's, its preset's, or its own name.
func AddonNamespace(addon spec.Addon) string {
	presets := map[string]string{
		spec.PresetCertManager:   "cert-manager",
		spec.PresetMetricsServer: "kube-system",
		spec.PresetEnvoyGateway:  "envoy-gateway-system",
		spec.PresetFlux:          "flux-system",
		spec.PresetKamaji:        "kamaji-system",
	}
	return cmp.Or(addon.Namespace, presets[addon.Preset], addon.Name)
}
