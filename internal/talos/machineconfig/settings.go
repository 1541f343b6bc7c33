package machineconfig

import (
	"encoding/json"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Settings returns, for each field of the file that shapes the configs of a
// pool and is not at its default, a canonical text of its value. A pool's own
// fields stand without their prefix, as "labels". Versions and extensions are
// left out. The texts may hold secrets.
//
// Hashes of these texts are stored with running nodes, so a release must never
// change a text, nor the defaults that are spelled out here.
func Settings(c *spec.Cluster, pool spec.NodePool) map[string]string {
	all := map[string]string{}
	add := func(field string, differs bool, value any) {
		if differs {
			// Strings, lists and maps of them always encode, and maps come out sorted.
			text, _ := json.Marshal(value)
			all[field] = string(text)
		}
	}
	text := func(field, value, byDefault string) { add(field, value != "" && value != byDefault, value) }
	list := func(field string, values []string) { add(field, len(values) > 0, values) }
	set := func(field string, values []string) { list(field, pick.Distinct(values)) }

	t := c.Talos
	add("talos.patches", len(t.Patches) > 0, canonicalPatches(t.Patches))
	list("talos.ntpServers", t.NTPServers)
	add("talos.registryMirrors", len(t.RegistryMirrors) > 0, t.RegistryMirrors)
	text("talos.proxy.http", t.Proxy.HTTP, "")
	text("talos.proxy.https", t.Proxy.HTTPS, "")
	set("talos.proxy.noProxy", t.Proxy.NoProxy)
	add("talos.discovery", t.Discovery != nil && !*t.Discovery, false)
	// Where the key comes from does not shape the config, and keys expire.
	add("talos.tailscale", t.Tailscale != nil, true)
	text("kubernetes.podCIDR", c.Kubernetes.PodCIDR, "10.244.0.0/16")
	text("kubernetes.serviceCIDR", c.Kubernetes.ServiceCIDR, "10.96.0.0/12")
	text("kubernetes.projectLabel", c.Kubernetes.ProjectLabel, "")
	add("kubernetes.kubeletCertificates", c.SignsKubeletCertificates(), true)
	list("network.nameservers", c.Network.Nameservers)
	text("endpoint.dnsName", c.Endpoint.DNSName, "")
	set("endpoint.extraSANs", c.Endpoint.ExtraSANs)

	add("talos.allowMetadataService", pool.ControlPlane && t.AllowMetadataService, true)
	// This is the value in effect, which the first worker changes unless the file pins it.
	add("schedulable", pool.ControlPlane && c.SchedulableControlPlanes(), true)
	add("labels", len(pool.Labels) > 0, pool.Labels)
	set("taints", pool.Taints)
	add("patches", len(pool.Patches) > 0, canonicalPatches(pool.Patches))
	return all
}

// canonicalPatches lists the documents of all patches in order, so that moving
// one between a file and the list, or splitting a file, changes nothing.
func canonicalPatches(patches []spec.Patch) []any {
	documents := []any{}
	for _, patch := range patches {
		for _, document := range documentsOf(patch.YAML) {
			documents = append(documents, canonical(document))
		}
	}
	return documents
}

// canonical converts a YAML tree to plain values, keeping each scalar's text and type but not its style. Validate has
// expanded all aliases.
func canonical(node *yaml.Node) any { return yamlfile.Values(node, canonicalScalar) }

func canonicalScalar(node *yaml.Node) any {
	switch node.Tag {
	case "!!null":
		return nil
	case "!!bool":
		return strings.EqualFold(node.Value, "true")
	case "!!int", "!!float":
		if json.Valid([]byte(node.Value)) {
			return json.Number(node.Value)
		}
	}
	return node.Value
}
