package addons

import (
	"errors"
	"os"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog/cni"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Check finds, offline, what loading the file does not: `down` must work after the paths are gone.
func Check(file *spec.Cluster) error {
	if file.GitOps.Managed {
		return nil
	}
	releases := Resolve(file, Addresses{})
	findings := checkNamespaces(file, releases)
	exists := func(field, path string) {
		if _, err := os.Stat(path); err != nil {
			findings = errors.Join(findings, problem.Usage("%s: %s", file.Locate(field), err).
				Next("Paths start at the folder of the file that names them. A chart in a repository needs repository and version."))
		}
	}
	for _, r := range releases {
		if r.Local {
			exists(r.Field+".chart", r.Chart)
		}
		if r.Kustomize != "" {
			exists(r.Field+".kustomize", r.Kustomize)
		}
		if r.CNI {
			findings = errors.Join(findings, cni.CheckRanges(file, r.Values))
		}
	}
	return findings
}

// checkNamespaces refuses Pod Security levels that cannot hold.
func checkNamespaces(file *spec.Cluster, releases []Release) (findings error) {
	levels := map[string]Release{}
	for _, r := range releases {
		if r.PodSecurity == "" {
			continue
		}
		field := file.Locate(r.Field + ".podSecurity")
		if other, set := levels[r.Namespace]; set && other.PodSecurity != r.PodSecurity {
			findings = errors.Join(findings, problem.Usage("%s: %s makes namespace %s %s", field, other.Name, r.Namespace, other.PodSecurity).
				Next("Give both the same level, or a namespace each."))
		} else if r.Namespace == "kube-system" {
			findings = errors.Join(findings, problem.Usage("%s: Talos exempts kube-system from Pod Security", field).Next("Remove the field."))
		}
		levels[r.Namespace] = r
	}
	return findings
}
