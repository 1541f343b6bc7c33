// Package ccm owns the OpenStack cloud controller manager in a cluster: its
// Helm release, and finding the one that runs. Package cloudconfig has its Secret.
package ccm

import (
	"os"

	"helm.sh/helm/v3/pkg/chartutil"

	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/catalog/release"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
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

	// VolumeOwner is the cluster's name on the CSI driver's volumes, if set. An adopted CCM's own name may not be unique.
	VolumeOwner string

	// KubePrism says that Talos's API proxy is known to listen on the nodes.
	KubePrism bool
	// Scales says that many nodes may join at once.
	Scales bool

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
	// adopted says that the file was written from a cluster that ran already.
	adopted bool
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

// FromFile returns the options that a cluster's file settles.
func FromFile(file *spec.Cluster, kubernetesVersion string) Options {
	wanted := file.CCM
	o := Options{
		Desired:           cloudconfig.Desired{ClusterName: file.Name, AllowPassword: wanted.AllowPassword, Values: wanted.Values},
		KubernetesVersion: kubernetesVersion, SecretOnly: file.GitOps.Managed, Scales: file.Scales(), adopted: file.Adopted,
		Chart: wanted.Chart, Secrets: file.Secrets(), Kustomize: file.Resolve(wanted.Kustomize),
	}
	// A chart that is no path from the file's folder is a reference.
	if _, err := os.Stat(file.Resolve(wanted.Chart)); err == nil {
		o.Chart = file.Resolve(wanted.Chart)
	}
	return o
}

// WithSerialCalls has the CCM build its load balancers piece by piece, unless the user
// says otherwise. Where Octavia leaves nested parts pending, it could never change their members.
func (o Options) WithSerialCalls() Options {
	values, err := helm.CopyValues(o.Values)
	if err != nil {
		return o // Whatever uses the values fails with the same error.
	}
	// A section that is written but left empty takes nothing away.
	if sections, _ := values["cloudConfig"].(map[string]any); sections["loadBalancer"] == nil {
		delete(sections, "loadBalancer")
	}
	if values["cloudConfig"] == nil {
		delete(values, "cloudConfig")
	}
	serial := map[string]any{"cloudConfig": map[string]any{"loadBalancer": map[string]any{"provider-requires-serial-api-calls": true}}}
	o.Values = chartutil.MergeTables(values, serial)
	return o
}
