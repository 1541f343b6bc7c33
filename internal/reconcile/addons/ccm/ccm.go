// Package ccm owns the OpenStack cloud controller manager in a cluster: its
// cloud.conf, its credential and its Helm release.
package ccm

import (
	"cmp"

	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/catalog/release"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
)

const (
	// Namespace is the only one in which Talos admits pods on the host's network.
	Namespace = release.CloudNamespace
	// ReleaseName is the name of the Helm release.
	ReleaseName = release.CCM
	// SecretName is the Secret with cloud.conf, which Cinder CSI can share.
	SecretName = "cloud-config"

	program   = "openstack-cloud-controller-manager"
	leaseName = "cloud-controller-manager"
)

// Options say how the CCM is to be set up.
type Options struct {
	// ClusterName marks all that the CCM makes, and must be unique in the project.
	ClusterName string

	// SubnetID holds the load balancers. Without it the CCM takes that of a node.
	SubnetID          string
	FloatingNetworkID string
	// Provider is Octavia's. Without it the CCM asks for amphora.
	Provider string
	// NoLoadBalancers turns load balancing off, as a cloud without Octavia does.
	NoLoadBalancers bool
	// InternalOnly gives load balancers no floating IPs.
	InternalOnly bool
	// ManageSecurityGroups has the CCM open each Service's NodePorts. OVN implies it.
	ManageSecurityGroups bool

	// KubePrism says that Talos's API proxy is known to listen on the nodes.
	KubePrism bool
	// Env is added to the CCM's environment, for a proxy.
	Env map[string]string

	// Credential is supplied by the user, and never deleted. Without it the cluster keeps
	// the one it has, else gets one of its own, else gets the session's login.
	Credential *clouds.Cloud
	// NewCredential replaces the cluster's credential even though it works.
	NewCredential bool
	// AllowPassword lets a password enter the cluster.
	AllowPassword bool
	// Volumes says that a volume driver shares the credential, so that Cinder must take it too.
	Volumes bool

	// Chart replaces the embedded chart; see release.Locate.
	Chart string
	// Values are Helm values, with cloud.conf's settings under cloudConfig.
	Values map[string]any
	// Secrets are the texts in Values, and in the CSI driver's, that no output may show.
	Secrets []string
	// Kustomize is the folder of an overlay.
	Kustomize string

	// SecretOnly leaves the release to another engine. The Secret is still kept, and its readers restarted.
	SecretOnly bool

	// KubernetesVersion chooses the image. Without it the cluster is asked, though its API servers differ during an upgrade.
	KubernetesVersion string
	// Report receives the warnings of Check and Render. Install has its task for that.
	Report progress.Reporter

	// discovered is set by Discover and Defaults. Otherwise `down` relies on ClusterName.
	discovered bool
	// declinesBalancers says that NoLoadBalancers is the choice of a flag, which a later install does not find out.
	declinesBalancers bool
	// subnetChoices are the nodes' subnets if Discover found several. One must then be named.
	subnetChoices []string
}

const imageRepository = "registry.k8s.io/provider-os/" + program

// Image returns the CCM's image for a version of Kubernetes. If none is known
// for that minor version, exact is false and the image is the nearest one.
func Image(kubernetesVersion string) (image string, exact bool) {
	tag, exact := catalog.CloudProvider(kubernetesVersion)
	return imageRepository + ":" + tag, exact
}

// versionOffline is the Kubernetes version to render for without a cluster.
func (o Options) versionOffline() string {
	newest, _ := catalog.CloudProvider("")
	return cmp.Or(o.KubernetesVersion, newest)
}

func (o Options) versionIn(found *site) string { return cmp.Or(o.KubernetesVersion, found.version) }
