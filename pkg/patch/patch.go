// Package patch owns the Talos config patch that hands a node over to an
// external cloud controller manager, in the form that each Talos version takes.
package patch

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
)

// Role is the kind of node that a patch is for.
type Role string

// The roles.
const (
	// AnyRole suits every node.
	AnyRole      Role = ""
	ControlPlane Role = "controlplane"
	Worker       Role = "worker"
)

// From Talos 1.14 these documents replace fields of the v1alpha1 document, and
// a config that has both is refused.
const (
	kubeletKind           = "KubeletConfig"
	controllerManagerKind = "KubeControllerManagerConfig"
)

// setting is one value of the patch. An empty kind means the v1alpha1 document.
type setting struct {
	kind       string
	path       []string
	tag, value string
}

func enabled() setting {
	return setting{"", []string{"cluster", "externalCloudProvider", "enabled"}, "!!bool", "true"}
}

// settings lists what a role needs, given which documents its config has.
func settings(role Role, has func(kind string) bool) []setting {
	argument := func(kind string, field ...string) setting {
		if has(kind) {
			return setting{kind, []string{"extraArgs", "cloud-provider"}, "!!str", "external"}
		}
		return setting{"", append(field, "extraArgs", "cloud-provider"), "!!str", "external"}
	}
	all := []setting{argument(kubeletKind, "machine", "kubelet"), enabled()}
	if role == ControlPlane {
		all = append(all, argument(controllerManagerKind, "cluster", "controllerManager"))
	}
	return all
}

// ExternalCloudProvider returns the patch for the configs that `talosctl gen
// config` writes for a Talos version such as v1.13 or 1.13.9. It turns the
// external cloud provider on, and passes cloud-provider=external to the
// kubelet and, for ControlPlane, to the controller manager.
//
// With no version, or one that is newer than this package, it holds only
// cluster.externalCloudProvider.enabled, which every version takes, and from
// which Talos derives the arguments it needs.
func ExternalCloudProvider(role Role, talosVersion string) ([]byte, error) {
	if !slices.Contains([]Role{AnyRole, ControlPlane, Worker}, role) {
		return nil, problem.Usage("%q is not a role", role).Next("Choose controlplane or worker, or none for a patch that suits both.")
	}
	if talosVersion == "" || catalog.Minor(talosVersion) > catalog.NewestTalos {
		return render([]setting{enabled()})
	}
	if err := catalog.Supported(talosVersion, ""); err != nil {
		return nil, err
	}
	return render(settings(role, func(string) bool { return catalog.KubernetesDocuments(talosVersion) }))
}

func render(all []setting) ([]byte, error) {
	documents := []*yaml.Node{{Kind: yaml.MappingNode}}
	for _, s := range all {
		document := documents[0]
		if s.kind != "" {
			document = yamlfile.Node(map[string]string{"apiVersion": "v1alpha1", "kind": s.kind})
			documents = append(documents, document)
		}
		s.writeTo(document)
	}
	return yamlfile.Join(documents...)
}

// writeTo writes the setting into a document, and makes the mappings on the way.
func (s setting) writeTo(node *yaml.Node) {
	for _, key := range s.path {
		node = yamlfile.Child(node, key, yaml.MappingNode)
	}
	*node = yaml.Node{Kind: yaml.ScalarNode, Tag: s.tag, Value: s.value}
}
