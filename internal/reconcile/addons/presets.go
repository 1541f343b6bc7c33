package addons

import (
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

type (
	table = map[string]any
	list  = []any
)

// preset returns the defaults of a preset, or none for "".
func preset(name string, file *spec.Cluster) Release {
	switch name {
	case spec.PresetCertManager:
		return Release{
			Chart: "oci://quay.io/jetstack/charts/cert-manager", Version: catalog.CertManagerChart,
			Values: table{"crds": table{"enabled": true}},
		}
	case spec.PresetMetricsServer:
		metrics := Release{Repository: "https://kubernetes-sigs.github.io/metrics-server", Chart: "metrics-server", Version: catalog.MetricsServerChart}
		if !file.SignsKubeletCertificates() {
			// Talos's kubelets then sign their own serving certificates.
			metrics.Values = table{"args": list{"--kubelet-insecure-tls"}}
		}
		return metrics
	case spec.PresetEnvoyGateway:
		gateway := Release{Chart: "oci://docker.io/envoyproxy/gateway-helm", Version: catalog.EnvoyGatewayChart}
		if file.Ingress.ReserveAddress {
			// One address serves one Service, so the Gateways of a class share theirs.
			gateway.Values = table{"config": table{"envoyGateway": table{"envoyProxy": table{
				"mergeGateways": true,
				"provider":      table{"type": "Kubernetes", "kubernetes": table{"envoyService": table{"loadBalancerIP": spec.IngressAddress}}},
			}}}}
		}
		return gateway
	case spec.PresetFlux:
		return Release{Repository: "https://fluxcd-community.github.io/helm-charts", Chart: "flux2", Version: catalog.FluxChart}
	case spec.PresetKamaji:
		return Release{
			// Kamaji publishes its chart under this one version, so only the image can be pinned.
			Repository: "https://clastix.github.io/charts", Chart: "kamaji", Version: "0.0.0+latest",
			Values: table{"image": table{"tag": "26.8.2-edge"}},
		}
	}
	return Release{}
}
