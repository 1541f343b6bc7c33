package ccm

import (
	"os"

	"helm.sh/helm/v3/pkg/chartutil"

	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// FromFile returns the options that a cluster's file settles.
func FromFile(file *spec.Cluster, kubernetesVersion string) Options {
	wanted := file.CCM
	o := Options{
		Desired:           cloudconfig.Desired{ClusterName: file.Name, AllowPassword: wanted.AllowPassword, Values: wanted.Values},
		KubernetesVersion: kubernetesVersion, SecretOnly: file.GitOps.Managed,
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
