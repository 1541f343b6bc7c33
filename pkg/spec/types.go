// Package spec owns cluster.yaml: its types, defaults, strict loading,
// validation and JSON Schema.
package spec

// The values that every cluster.yaml starts with.
const (
	APIVersion = "openstack-talos/v1"
	Kind       = "Cluster"
)

// ControlPlanePool is the pool name of the control planes. No worker pool may take it.
const ControlPlanePool = "cp"

// Cluster is one cluster.yaml.
type Cluster struct {
	// APIVersion is the format of this file.
	APIVersion string `json:"apiVersion"`
	// Kind is always Cluster.
	Kind string `json:"kind"`
	// Name is a DNS label that starts the name of every node and cloud resource.
	Name string `json:"name"`
	// Cloud is an entry of clouds.yaml. Without it, OS_CLOUD and the OS_* variables serve.
	Cloud string `json:"cloud,omitempty"`
	// Region overrides the region of the credentials.
	Region string `json:"region,omitempty"`
	// DeletionProtection makes `down` refuse. It is recorded in the cloud, and only an `up` lifts it.
	DeletionProtection bool `json:"deletionProtection,omitempty"`
	// Adopted says that `adopt` took the cluster over. `up` then never builds a new one from this file.
	Adopted bool `json:"adopted,omitempty"`
	// Talos describes the operating system of all nodes.
	Talos Talos `json:"talos,omitzero"`
	// Kubernetes describes the cluster that runs on the nodes.
	Kubernetes Kubernetes `json:"kubernetes,omitzero"`
	// Network describes the network that the nodes share.
	Network Network `json:"network,omitzero"`
	// Endpoint describes how the Kubernetes and Talos APIs are reached.
	Endpoint Endpoint `json:"endpoint,omitzero"`
	// ControlPlane describes the nodes that run etcd and the Kubernetes API.
	ControlPlane ControlPlane `json:"controlPlane"`
	// Workers lists the pools of worker nodes. With no workers, the control planes run workloads.
	Workers []Pool `json:"workers,omitempty"`
	// CCM adjusts the cloud controller manager.
	CCM CCM `json:"ccm,omitzero"`
	// CNI describes the network of the pods.
	CNI CNI `json:"cni,omitzero"`
	// Addons are the Helm charts and kustomizations that `up` installs, upgrades and removes.
	Addons []Addon `json:"addons,omitempty"`
	// Ingress describes how traffic from outside enters the cluster.
	Ingress Ingress `json:"ingress,omitzero"`
	// GitOps describes what another engine has taken over.
	GitOps GitOps `json:"gitops,omitzero"`
	// CSI adjusts the Cinder CSI driver, which gives pods volumes.
	CSI CSI `json:"csi,omitzero"`
	// State says where the cluster's secrets are kept, and who can read them.
	State State `json:"state,omitzero"`
	// Repair describes how the controller replaces workers that have failed.
	Repair Repair `json:"repair,omitzero"`
	// Backup describes the snapshots of etcd that the controller takes on a schedule.
	Backup *Backup `json:"backup,omitempty"`
	// Controller adjusts openstack-talos-controller, which `up` installs if the file needs it.
	Controller Controller `json:"controller,omitzero"`

	source source
}

// Talos describes the operating system of all nodes.
type Talos struct {
	// Version is a Talos release such as v1.13.9. Without it, a new cluster gets this
	// plugin's default and an existing one keeps what it runs.
	Version string `json:"version,omitempty"`
	// Architecture is amd64 (the default) or arm64.
	Architecture string `json:"architecture,omitempty"`
	// Extensions are official system extensions that the Image Factory adds to the image.
	Extensions []string `json:"extensions,omitempty"`
	// Image is an image already in Glance, by name or ID, used in place of the Image Factory.
	Image string `json:"image,omitempty"`
	// ImageFile is a local disk image, plain or compressed, used in place of the Image Factory.
	ImageFile string `json:"imageFile,omitempty"`
	// ImageFormat is raw, or qcow2, which is far less to upload, for an image that Glance lacks.
	// The default is raw, unless Glance refuses that.
	ImageFormat string `json:"imageFormat,omitempty"`
	// Patches are applied to every node's machine config, before those of its pool.
	Patches []Patch `json:"patches,omitempty"`
	// NodePatches hold what adopted nodes have and new nodes do not get. `adopt` writes them.
	NodePatches []NodePatches `json:"nodePatches,omitempty"`
	// NTPServers replace Talos's default time server.
	NTPServers []string `json:"ntpServers,omitempty"`
	// RegistryMirrors maps a container registry's host, or "*", to the URLs of its mirrors.
	RegistryMirrors map[string][]string `json:"registryMirrors,omitempty"`
	// Proxy is the HTTP proxy through which the nodes and the CCM reach the outside.
	Proxy Proxy `json:"proxy,omitzero"`
	// Discovery, when false, keeps the nodes from using the public discovery service.
	Discovery *bool `json:"discovery,omitempty"`
	// AllowMetadataService lets pods reach 169.254.169.254, which serves their node's user data.
	// A control plane's holds the cluster's CA keys.
	AllowMetadataService bool `json:"allowMetadataService,omitempty"`
	// Tailscale joins every node to a tailnet.
	Tailscale *Tailscale `json:"tailscale,omitempty"`
	// VPNBeforeJoin puts the configs of extensions and tunnels, with their keys, into the workers' user data.
	// It is for workers that reach their registry, proxy or time server only through a VPN.
	VPNBeforeJoin bool `json:"vpnBeforeJoin,omitempty"`
}

// Proxy is an HTTP proxy.
type Proxy struct {
	// HTTP is the proxy's URL for plain requests.
	HTTP string `json:"http,omitempty"`
	// HTTPS is the proxy's URL for TLS requests.
	HTTPS string `json:"https,omitempty"`
	// NoProxy lists hosts and ranges that are reached directly. The cluster's own are added.
	NoProxy []string `json:"noProxy,omitempty"`
}

// Tailscale says where the auth key is found. The key itself never stands in the file.
type Tailscale struct {
	// AuthKeyEnv is the environment variable that holds the key.
	AuthKeyEnv string `json:"authKeyEnv,omitempty"`
	// AuthKeyFile is the file that holds the key.
	AuthKeyFile string `json:"authKeyFile,omitempty"`
}

// Patch is a Talos strategic merge patch. In the file it is a path, relative to
// cluster.yaml, or an inline document.
type Patch struct {
	// Path is the patch's file as it was written, and empty for an inline patch.
	Path string
	// YAML is the patch's text. Load fills it for both forms.
	YAML []byte
}

// Kubernetes describes the cluster that runs on the nodes.
type Kubernetes struct {
	// Version is a Kubernetes release such as 1.36.3. Without it, a new cluster gets the
	// default of its Talos version and an existing one keeps what it runs.
	Version string `json:"version,omitempty"`
	// PodCIDR is the range of pod addresses. The default is 10.244.0.0/16.
	PodCIDR string `json:"podCIDR,omitempty"`
	// ServiceCIDR is the range of Service addresses. The default is 10.96.0.0/12.
	ServiceCIDR string `json:"serviceCIDR,omitempty"`
	// ProjectLabel is the key of a Node label that gets the OpenStack project's ID.
	ProjectLabel string `json:"projectLabel,omitempty"`
	// KubeletCertificates has the cluster's CA sign the kubelets' serving certificates, which the controller
	// approves. The default is true only with the preset metrics-server.
	KubeletCertificates *bool `json:"kubeletCertificates,omitempty"`
}

// Network describes the network that the nodes share.
type Network struct {
	// CIDR is the range of the network that is made. The default is 10.0.0.0/24.
	CIDR string `json:"cidr,omitempty"`
	// Existing is a network, by name or ID, to use instead. It is never changed or deleted.
	Existing string `json:"existing,omitempty"`
	// Subnet is the subnet of the existing network, by name or ID, if it has several.
	Subnet string `json:"subnet,omitempty"`
	// External is the network of the router and the floating IPs, if the cloud has several.
	External string `json:"external,omitempty"`
	// Nameservers are the addresses of the nodes' DNS servers.
	Nameservers []string `json:"nameservers,omitempty"`
	// AllocationPools limit which addresses of the new subnet Neutron hands out.
	AllocationPools []AllocationPool `json:"allocationPools,omitempty"`
	// Rules admit further traffic to every node.
	Rules []Rule `json:"rules,omitempty"`
}

// AllocationPool is a range of addresses, both ends included.
type AllocationPool struct {
	// Start is the first address.
	Start string `json:"start"`
	// End is the last address.
	End string `json:"end"`
}

// Rule admits incoming traffic.
type Rule struct {
	// Protocol is tcp (the default), udp, sctp, icmp or any.
	Protocol string `json:"protocol,omitempty"`
	// Ports is a port or a range such as 30000-32767. Without it, all ports are meant.
	Ports string `json:"ports,omitempty"`
	// From lists the ranges that may send. The word "nodes" means the cluster's own nodes.
	From []string `json:"from"`
}

// FromNodes in a Rule's From means the cluster's own nodes.
const FromNodes = "nodes"

// Mode is the way the APIs are reached.
type Mode string

// The endpoint modes.
const (
	ModeAuto         Mode = "auto"
	ModeLoadBalancer Mode = "loadBalancer"
	ModeVIP          Mode = "vip"
	ModeDirect       Mode = "direct"
)

// Endpoint describes how the Kubernetes and Talos APIs are reached.
type Endpoint struct {
	// Mode is loadBalancer (Octavia behind a floating IP), vip (Talos's shared address behind
	// a floating IP), direct (no floating IPs) or auto, the default, which picks once from
	// what the cloud offers.
	Mode Mode `json:"mode,omitempty"`
	// Allow lists the ranges that may reach both APIs. Without it, anyone may.
	Allow []string `json:"allow,omitempty"`
	// AllowKubernetes takes the place of allow for the Kubernetes API, port 6443.
	AllowKubernetes []string `json:"allowKubernetes,omitempty"`
	// AllowTalos takes the place of allow for the Talos API, port 50000.
	AllowTalos []string `json:"allowTalos,omitempty"`
	// DNSName is a name that you point at the endpoint. It goes into the certificates and the kubeconfig.
	DNSName string `json:"dnsName,omitempty"`
	// ExtraSANs are further names and addresses for the certificates of both APIs.
	ExtraSANs []string `json:"extraSANs,omitempty"`
	// FloatingIP is a floating IP that the project already holds. It is never released.
	FloatingIP string `json:"floatingIP,omitempty"`
	// Provider is the Octavia provider, such as amphora or ovn. The default is the best on offer.
	// With none, the endpoint has no load balancer, in any mode.
	Provider string `json:"provider,omitempty"`
	// Flavor is the Octavia flavor of the endpoint's load balancer, by name or ID, such as one with a standby amphora.
	Flavor string `json:"flavor,omitempty"`
	// Zone is the Octavia availability zone of the endpoint's load balancer.
	Zone string `json:"zone,omitempty"`
	// SOCKS5 is a proxy, as socks5://HOST:PORT, through which this machine reaches Talos,
	// Kubernetes and the test load balancer.
	SOCKS5 string `json:"socks5,omitempty"`
}

// ControlPlane describes the nodes that run etcd and the Kubernetes API.
type ControlPlane struct {
	// Count is 1, 3 (the default), 5 or 7.
	Count int `json:"count,omitempty"`
	// Schedulable lets workloads run on the control planes. The default is true only without workers.
	Schedulable *bool `json:"schedulable,omitempty"`
	Machine
}

// Pool is a set of like worker nodes.
type Pool struct {
	// Name is a DNS label that stands in the name of each of the pool's nodes.
	Name string `json:"name"`
	// Count is the number of nodes that `up` builds. The default is 1.
	Count *int `json:"count,omitempty"`
	// Autoscale lets the controller add nodes for pending pods, and remove them again.
	Autoscale *Autoscale `json:"autoscale,omitempty"`
	// MaxSurge is how many nodes above count a replacement may build. The default is 1.
	MaxSurge *int `json:"maxSurge,omitempty"`
	// MaxUnavailable is how many nodes below count a replacement may go. The default is 0.
	// Reboots and upgrades in place take that many nodes at a time, and at least one.
	MaxUnavailable int `json:"maxUnavailable,omitempty"`
	Machine
}

// Machine is what the nodes of a pool have in common.
type Machine struct {
	// Flavor is a Nova flavor, by name or ID.
	Flavor string `json:"flavor"`
	// Disk is the size in GiB of a boot volume. Without it, nodes boot from the flavor's own
	// disk, or from a volume of 20 GiB if the flavor has none.
	Disk GiB `json:"disk,omitempty"`
	// VolumeType is the Cinder type of the boot volume.
	VolumeType string `json:"volumeType,omitempty"`
	// Zones are the availability zones over which the nodes are spread.
	Zones []string `json:"zones,omitempty"`
	// AntiAffinity keeps the nodes on different hosts: soft (the default), hard or none.
	AntiAffinity string `json:"antiAffinity,omitempty"`
	// Upgrade is how the nodes get another Talos version or other extensions: inPlace (the
	// default) or replace. Nodes from talos.image or talos.imageFile are always replaced.
	Upgrade string `json:"upgrade,omitempty"`
	// Labels are set on each Node.
	Labels map[string]string `json:"labels,omitempty"`
	// Taints are set on each Node, written key=value:Effect or key:Effect.
	Taints []string `json:"taints,omitempty"`
	// Patches are applied to the pool's machine configs, after talos.patches.
	Patches []Patch `json:"patches,omitempty"`
	// Extensions are added to talos.extensions for this pool.
	Extensions []string `json:"extensions,omitempty"`
	// Networks are existing networks, by name or ID, on which each node gets a further port.
	Networks []string `json:"networks,omitempty"`
	// SecurityGroups are existing groups, by name or ID, that each node gets besides the cluster's own.
	SecurityGroups []string `json:"securityGroups,omitempty"`
}

// The values of Machine.AntiAffinity.
const (
	AntiAffinitySoft = "soft"
	AntiAffinityHard = "hard"
	AntiAffinityNone = "none"
)

// The values of Machine.Upgrade.
const (
	UpgradeInPlace = "inPlace"
	UpgradeReplace = "replace"
)

// GiB is a size, written as 40 or 40Gi.
type GiB int

// CCM adjusts the cloud controller manager.
type CCM struct {
	// External leaves the cloud controller manager to the tool that installed it. `up` then installs no CSI driver either.
	External bool `json:"external,omitempty"`
	// CredentialCloud is an entry of clouds.yaml whose credential the cluster uses, in place
	// of an application credential made for it. It is never deleted.
	CredentialCloud string `json:"credentialCloud,omitempty"`
	// AllowPassword lets a password enter the cluster if no application credential can.
	AllowPassword bool `json:"allowPassword,omitempty"`
	// Chart is a path, a repository chart or an OCI reference to use in place of the embedded chart.
	Chart string `json:"chart,omitempty"`
	// Values are Helm values, with cloud.conf settings under cloudConfig.
	Values map[string]any `json:"values,omitempty"`
	// Kustomize is a folder with a Kustomize overlay for the rendered chart.
	Kustomize string `json:"kustomize,omitempty"`
}

// State says where the cluster's secrets are kept, and who can read them.
type State struct {
	// AgeRecipients are age public keys. With them, the secrets are encrypted.
	AgeRecipients []string `json:"ageRecipients,omitempty"`
	// URL is swift://CONTAINER/PREFIX or s3://BUCKET/PREFIX. The state is kept below it, under the cluster's name.
	// It needs AgeRecipients. The default is the state folder.
	URL string `json:"url,omitempty"`
	// S3 is the server and the login for an s3:// URL. The default is backup.s3, and then the AWS_* variables.
	S3 *S3 `json:"s3,omitempty"`
}
