package addons

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/chartutil"

	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/catalog/cni"
	"github.com/openstack-talos/openstack-talos/internal/catalog/release"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Release is the CNI or an add-on, with its defaults filled in.
type Release struct {
	// Name is unique in a file.
	Name, Namespace string
	// Field is its place in the file: "cni" or "addons[2]".
	Field string
	// CNI marks the release that all others wait for.
	CNI bool
	// PodSecurity is the level that the namespace enforces, or "" for the cluster's default.
	PodSecurity string
	// Chart is a name in Repository, an oci:// reference without a tag, a path if
	// Local is set, or "" for a plain kustomization.
	Chart, Repository string
	Local             bool
	// Version is exact, and empty only without a remote chart.
	Version string
	// DefaultVersion says that the file names none, so a release that exists keeps its own.
	DefaultVersion bool
	// Values are Helm's, and the caller's to change. A nil removes a default of the chart.
	Values map[string]any
	// Secrets are the texts that the file took from variables and files.
	Secrets []string
	// Kustomize is the folder of the overlay or the plain kustomization. Paths are resolved.
	Kustomize string
	// DependsOn names earlier releases, the CNI's included.
	DependsOn []string
}

// Addresses are what only the cloud knows.
type Addresses struct {
	// Ingress takes the place of spec.IngressAddress, which stays in the values without it.
	Ingress string
	// ControlPlanes are the private addresses. Without them, Kube-OVN's chart looks them up.
	ControlPlanes []string
}

// Resolve returns the releases of a valid file: the CNI if it has a chart, then
// each add-on after those that it depends on. It reads nothing.
func Resolve(file *spec.Cluster, known Addresses) []Release {
	var releases []Release
	var first []string
	if file.CNI.HasChart() {
		chart := cni.ChartOf(file, known.ControlPlanes)
		r := Release{
			Name: file.CNI.Name, Field: "cni", CNI: true, Namespace: chart.Namespace, PodSecurity: chart.PodSecurity,
			Chart: chart.Chart, Repository: chart.Repository, Version: chart.Version, Values: chart.Values,
		}
		releases, first = append(releases, r.with(file, file.CNI.Release, known)), []string{r.Name}
	}
	for _, i := range file.AddonOrder() {
		written := file.Addons[i]
		r := preset(written.Preset, file)
		r.Name, r.Field, r.PodSecurity = written.Name, fmt.Sprintf("addons[%d]", i), written.PodSecurity
		r.Namespace = release.AddonNamespace(written)
		r.DependsOn = slices.Concat(first, written.DependsOn)
		releases = append(releases, r.with(file, written.Release, known))
	}
	// A level is the namespace's, whichever of its releases names it.
	for i, r := range releases {
		for _, other := range releases {
			if other.Namespace == r.Namespace && r.Namespace != "kube-system" {
				releases[i].PodSecurity = cmp.Or(releases[i].PodSecurity, other.PodSecurity)
			}
		}
	}
	return releases
}

// with lays the file's settings over the defaults.
func (r Release) with(file *spec.Cluster, written spec.Release, known Addresses) Release {
	switch {
	case written.Local():
		r.Chart, r.Repository, r.Version, r.Local = file.Resolve(written.Chart), "", "", true
	case written.Chart != "":
		r.Chart, r.Repository = written.Chart, written.Repository
	case written.Repository != "":
		r.Chart, r.Repository = path.Base(r.Chart), written.Repository
	}
	r.DefaultVersion, r.Version = written.Version == "" && r.Version != "", cmp.Or(written.Version, r.Version)
	r.Kustomize, r.Secrets = file.Resolve(written.Kustomize), file.Secrets()
	fillIngress := func(_ redact.Place, value any) any {
		if text, ok := value.(string); ok {
			return strings.ReplaceAll(text, spec.IngressAddress, cmp.Or(known.Ingress, spec.IngressAddress))
		}
		return value
	}
	// Helm merges in place, so it gets the copies that Replace makes.
	r.Values = chartutil.MergeTables(redact.Replace(written.Values, fillIngress).(table), redact.Replace(r.Values, fillIngress).(table))
	return r
}
