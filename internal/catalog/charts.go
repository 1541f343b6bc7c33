package catalog

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/version"
)

// The versions of the CNIs' charts.
const (
	CiliumChart  = "1.20.5"
	CalicoChart  = "v3.31.7"
	KubeOVNChart = "v1.16.2"
	// FlannelChart is only for exports: Talos brings its own Flannel.
	FlannelChart = "v0.28.9"
)

// The versions of the preset add-ons' charts.
const (
	CertManagerChart   = "v1.21.3"
	MetricsServerChart = "3.13.1"
	EnvoyGatewayChart  = "v1.10.0"
	FluxChart          = "2.18.3"
)

// UpstreamCloudCharts is the version of cloud-provider-openstack's own charts, which stand in for ours in some exports.
const UpstreamCloudCharts = "2.36.0"

// The releases of Cluster API and its providers whose CRDs have accepted the exports.
const (
	ClusterAPI             = "v1.13.5"
	ClusterAPIOpenStack    = "v0.14.7"
	ClusterAPIHelm         = "v0.6.4"
	ClusterAPIKamaji       = "v0.20.0"
	TalosBootstrapProvider = "v0.6.12"
	TalosControlPlane      = "v0.5.12"
)

// CloudProvider returns the release of cloud-provider-openstack, which holds the CCM and the CSI driver, for a
// version of Kubernetes. If none is known for that minor version, exact is false and the release is the nearest one.
func CloudProvider(kubernetes string) (release string, exact bool) {
	releases := map[uint]string{
		31: "v1.31.4", 32: "v1.32.1", 33: "v1.33.1", 34: "v1.34.1", 35: "v1.35.0", 36: "v1.36.0", 37: "v1.37.1",
	}
	minors := slices.Sorted(maps.Keys(releases))
	oldest, newest := minors[0], minors[len(minors)-1]
	parsed, err := version.ParseGeneric(kubernetes)
	if err != nil || parsed.Major() != 1 {
		return releases[newest], false
	}
	nearest := min(max(parsed.Minor(), oldest), newest)
	return releases[nearest], nearest == parsed.Minor()
}
