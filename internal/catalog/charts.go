package catalog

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
