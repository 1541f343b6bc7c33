// Package ccm owns the OpenStack cloud controller manager in a cluster: its
// Helm release, and finding the one that runs. Package cloudconfig has its Secret.
package ccm

import (
	"cmp"

	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/catalog/release"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
)

const (
	// Namespace is the only one in which Talos admits pods on the host's network.
	Namespace = release.CloudNamespace
	// ReleaseName is the name of the Helm release.
	ReleaseName = release.CCM

	program   = cloudconfig.CCMProgram
	leaseName = "cloud-controller-manager"
)

// Options say how the CCM is to be set up.
type Options struct {
	cloudconfig.Desired

	// KubePrism says that Talos's API proxy is known to listen on the nodes.
	KubePrism bool

	// Chart replaces the embedded chart; see helm.Locate.
	Chart string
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

func (o Options) versionIn(found *installation) string {
	return cmp.Or(o.KubernetesVersion, found.version)
}
