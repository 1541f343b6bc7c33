package machineconfig

import (
	"reflect"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Portable returns, as the documents of one patch, what the cluster file adds to Talos's default config. It is for
// another generator, such as Cluster API's, which sets the secrets, the endpoint, the hostname and the pod and Service
// ranges. The user's patches, Tailscale and the project's label are left out. So are kubelet certificates, which nothing would approve.
func Portable(in Input, pool spec.NodePool) ([]map[string]any, error) {
	file := *in.Cluster
	file.Talos.Tailscale, file.Kubernetes.ProjectLabel = nil, ""
	file.Kubernetes.KubeletCertificates = new(false)
	in.Cluster, in.SharedVIP = &file, false
	unknown := placeholders(in)
	ours, err := node{in.withVersions(), pool, "any"}.generate()
	if err != nil {
		return nil, err
	}
	in.Cluster = &spec.Cluster{Name: file.Name, Kubernetes: file.Kubernetes, Talos: spec.Talos{Version: file.Talos.Version}}
	in.Cluster.ControlPlane.Schedulable, in.SANs = new(false), nil
	theirs, err := node{in.withVersions(), pool, "any"}.talosDefaults()
	if err != nil {
		return nil, err
	}
	wanted, err := mappingsOf(ours)
	if err != nil {
		return nil, err
	}
	defaults, err := mappingsOf(theirs)
	if err != nil {
		return nil, err
	}

	var documents []map[string]any
	for _, document := range wanted {
		switch document["kind"] {
		case nil:
			if added, ok := additions("", document, defaults[0], unknown).(map[string]any); ok {
				documents = append(documents, added)
			}
		case "HostnameConfig":
		default:
			if !slices.ContainsFunc(defaults, func(d map[string]any) bool { return reflect.DeepEqual(d, document) }) {
				documents = append(documents, document)
			}
		}
	}
	return documents, nil
}

// StillExcluded reports whether a pool should take load balancers' traffic, but still has Talos's exclusion label
// after the user's patches. Only then can a patch delete the label: Talos refuses to delete what is gone.
func StillExcluded(in Input, pool spec.NodePool) (bool, error) {
	if !joinsLoadBalancers(in.Cluster, pool) {
		return false, nil
	}
	stages, err := node{in.withVersions(), pool, "any"}.stages()
	if err != nil {
		return false, err
	}
	_, there := stages[len(stages)-1].cfg.RawV1Alpha1().MachineConfig.MachineNodeLabels[constants.LabelExcludeFromExternalLB]
	return there, nil
}

// placeholders lists the addresses of an Offline input that no real cluster has.
func placeholders(in Input) []string {
	if in.Cluster.Network.Existing != "" {
		return []string{in.Endpoint.String(), in.NodeSubnet.Masked().String()}
	}
	return []string{in.Endpoint.String()}
}

// WithoutPlaceholders removes the placeholder addresses of an Offline input from a list such as no_proxy.
func WithoutPlaceholders(in Input, list string) string { return without(list, placeholders(in)) }

func without(list string, entries []string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(list, ","), func(entry string) bool { return slices.Contains(entries, entry) }), ",")
}

func mappingsOf(cfg config.Provider) ([]map[string]any, error) {
	text, err := encode(cfg)
	return mappings(text), err
}

// mappings decodes the documents of a valid config or patch.
func mappings(text []byte) []map[string]any { return xslices.Map(documentsOf(text), Mapping) }

// Mapping decodes a document of a valid config or patch.
func Mapping(document *yaml.Node) map[string]any {
	mapping, _ := canonical(document).(map[string]any)
	return mapping
}

// additions returns what wanted has beyond base, or nil.
func additions(key string, wanted, base any, unknown []string) any {
	switch wanted := wanted.(type) {
	case map[string]any:
		below, _ := base.(map[string]any)
		added := map[string]any{}
		for name, value := range wanted {
			if value := additions(name, value, below[name], unknown); value != nil && (key != "network" || name != "hostname") {
				added[name] = value
			}
		}
		if len(added) > 0 {
			return added
		}
		return nil
	case []any:
		// A patch's list is appended.
		below, _ := base.([]any)
		added := slices.DeleteFunc(slices.Clone(wanted), func(entry any) bool {
			text, _ := entry.(string)
			return slices.Contains(unknown, text) || slices.ContainsFunc(below, func(other any) bool { return reflect.DeepEqual(entry, other) })
		})
		if len(added) > 0 {
			return added
		}
		return nil
	case string:
		if key == "no_proxy" {
			return without(wanted, unknown)
		}
	}
	if wanted == base {
		return nil
	}
	return wanted
}
