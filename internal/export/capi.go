package export

import (
	"context"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// CAPIOptions adjust the export for Cluster API.
type CAPIOptions struct {
	ClusterOptions
	// Router is an existing router, by name or ID, that the new subnet joins.
	Router string
}

// CAPI describes a new Talos cluster like the file's for Cluster API. It asks no cloud.
func CAPI(ctx context.Context, file *spec.Cluster, o CAPIOptions) (*Tree, error) {
	if o.Router != "" && file.Network.Existing != "" {
		return nil, problem.Usage("--router: %s names a network, which has its own way out", file.Locate("network.existing")).Next("Remove one of the two.")
	}
	c, err := startCluster(targetCAPI, file, o.ClusterOptions)
	if err != nil {
		return nil, err
	}
	if err := machineconfig.Check(c.talos); err != nil {
		return nil, err
	}
	if file.Talos.Version == "" && file.Talos.Image == "" {
		c.note("talos.version", "The file names none, so this plugin's default is written: %s.", c.talos.TalosVersion)
	} else if catalog.Minor(c.talos.TalosVersion) > 13 {
		c.note("talos.version", "The Talos bootstrap provider 0.6.12 supports Talos up to 1.13.")
	}

	pool := file.Pools()[0]
	config, err := c.talosConfig(pool)
	if err != nil {
		return nil, err
	}
	machine := c.machineTemplate(pool, c.talosImage(pool))
	controlPlane := c.object(controlPlaneGroup+"/v1alpha3", "TalosControlPlane", file.Name+"-"+pool.Name, object{
		"replicas": pool.Count, "version": c.version(), "controlPlaneConfig": object{"controlplane": config},
		"infrastructureTemplate": object{"apiVersion": infraAPI, "kind": machine["kind"], "name": nameOf(machine), "namespace": c.namespace},
	})
	infra := c.openStackCluster()
	c.setEndpoint(infra)
	if o.Router != "" {
		infra["router"] = nameOrIDFilter(o.Router)
	}
	if len(pool.Zones) > 0 {
		infra["controlPlaneAvailabilityZones"] = pool.Zones
		c.note("controlPlane.zones", "They are written, but the Talos control-plane provider 0.5.12 picks at random from all of Nova's zones.")
	}
	c.addCluster(infra, controlPlane)
	c.add("control-plane.yaml", machine, controlPlane)

	bootstrap := func(pool spec.NodePool) (string, object, error) {
		config, err := c.talosConfig(pool)
		return c.talosImage(pool), c.template(bootstrapGroup+"/v1alpha3", "TalosConfigTemplate", pool, config), err
	}
	return c.complete(ctx, bootstrap, "Cluster API", `## Needs

- A management cluster with the OpenStack Resource Controller and
  `+clusterctlInit("talos:"+catalog.TalosBootstrapProvider, "talos:"+catalog.TalosControlPlane)+`.
  These Talos providers speak only Cluster API's v1beta1, which later releases stop serving.
- **A route from it to the control planes' own addresses, port 50000**: the control-plane provider starts etcd there.
  Export with `+"`--router`"+` and the management cluster's router, or use an existing network that it reaches.
- The Talos images in Glance: `+"`talosctl openstack image upload`"+` puts them there.
`)
}

func (c *newCluster) talosImage(pool spec.NodePool) string {
	talos := c.file.Talos
	if talos.Image != "" {
		return talos.Image
	}
	source := image.Source{Version: c.talos.TalosVersion, Architecture: talos.Architecture, File: talos.ImageFile}
	if talos.ImageFile == "" {
		source.Extensions = c.file.Extensions(pool)
	}
	return image.Name(source)
}

func (c *newCluster) setEndpoint(infra object) {
	endpoint := c.file.Endpoint
	allowed := endpoint.KubernetesAllow()
	field := "endpoint.allow"
	if len(endpoint.AllowKubernetes) > 0 {
		field = "endpoint.allowKubernetes"
	}
	if endpoint.TalosAllow() != nil || allowed != nil {
		c.note("endpoint", "The management cluster's address must be among the allowed ranges, for both APIs.")
	}
	if endpoint.DNSName != "" {
		c.note("endpoint.dnsName", "It is in the certificates, but the kubeconfig names the address.")
	}
	if lacksLoadBalancer(endpoint) {
		c.note("endpoint.mode", "There is no shared address: the floating IP goes to one control plane. The CCM's load balancers are off, "+
			"unless ccm.values.cloudConfig.loadBalancer.enabled is true.")
		if allowed != nil {
			c.note(field, "**Port 6443 is open to anyone**: the OpenStack provider limits it only on a load balancer.")
		}
		return
	}
	infra["apiServerLoadBalancer"] = omitEmpty(object{
		"enabled": true, "provider": endpoint.OctaviaProvider(), "flavor": endpoint.Flavor, "availabilityZone": endpoint.Zone, "allowedCIDRs": allowed,
	})
	if endpoint.Flavor != "" {
		c.note("endpoint.flavor", "The OpenStack provider finds it only by name, not by ID.")
	}
	if endpoint.Provider == spec.ProviderNone {
		c.note("endpoint.provider", "There is a load balancer all the same. To do without, disable it and set apiServerFixedIP in the OpenStackCluster.")
	}
	if allowed != nil && endpoint.Provider != "amphora" {
		c.note(field, "If Octavia's provider is OVN, **port 6443 is open to anyone**: the OpenStack provider cannot limit it there.")
	}
	if endpoint.Mode == spec.ModeDirect {
		infra["disableAPIServerFloatingIP"] = true
		c.note("endpoint.mode", "The private endpoint is a load balancer, so the cloud needs Octavia.")
	}
}

// lacksLoadBalancer reports whether the endpoint is a floating IP on one node, with no load balancer.
func lacksLoadBalancer(endpoint spec.Endpoint) bool {
	return endpoint.Mode == spec.ModeVIP || endpoint.Provider == spec.ProviderNone && endpoint.Mode != spec.ModeDirect
}

// talosConfig returns the spec of a pool's TalosConfig.
func (c *newCluster) talosConfig(pool spec.NodePool) (object, error) {
	ours, err := machineconfig.Portable(c.talos, pool)
	if err != nil {
		return nil, err
	}
	for _, document := range ours {
		for _, found := range c.scanner.inDefaults("talos", document) {
			withhold(document, []finding{found})
			c.note("talos.proxy", "%s is left out, as it holds a login.", found.field[len("talos."):])
		}
	}
	// JSON 6902 patches, the provider's configPatches, fail on a config of several documents.
	patches := []string{string(c.encode(ours...))}
	for _, patch := range machineconfig.Patches(c.file, pool) {
		text, err := c.publicPatch(patch.Field, patch.YAML)
		if err != nil {
			return nil, err
		} else if text != "" {
			patches = append(patches, text)
		}
	}
	if excluded, err := machineconfig.StillExcluded(c.talos, pool); err != nil {
		return nil, err
	} else if excluded {
		labels := object{constants.LabelExcludeFromExternalLB: object{"$patch": "delete"}}
		patches = append(patches, string(c.encode(object{"machine": object{"nodeLabels": labels}})))
	}
	if len(pool.Networks) > 0 {
		c.note(pool.Field+".networks", "Their routes rank below the first network's only if they come by DHCP. "+
			"A subnet without DHCP must have no gateway, or a node may send all its traffic there.")
		if c.file.Network.Existing != "" {
			c.note(pool.Field+".networks", "The existing subnet's range is not known here. Pin the node's address with a patch of "+
				"machine.kubelet.nodeIP.validSubnets, and on control planes of cluster.etcd.advertisedSubnets.")
		}
	}
	role := "worker"
	if pool.ControlPlane {
		role = "controlplane"
	}
	return object{
		"generateType": role, "talosVersion": c.talos.Contract, "strategicPatches": patches,
		// The server is named after the OpenStackMachine, and the CCM finds it by the Node's name.
		"hostname": object{"source": "InfrastructureName"},
	}, nil
}

// publicPatch returns a patch without its comments, and without each section or document that may hold a secret, as
// half of one would not be valid. It edits the YAML tree, since decoding would turn 0o644 into 420.
func (c *newCluster) publicPatch(field string, text []byte) (string, error) {
	roots, err := yamlfile.Split(text)
	if err != nil {
		return "", err
	}
	var public []*yaml.Node
	for _, root := range roots {
		if root.Kind != yaml.MappingNode {
			continue
		}
		content := machineconfig.Mapping(root)
		for _, found := range c.scanner.inPatch(field, content) {
			const how = "It may be secret, and the bootstrap provider reads no Secret, so %s is left out. See --not-secret."
			if content["kind"] != nil || len(found.keys) < 2 {
				root.Content = nil
				c.note(found.field, how, "its document")
			} else {
				removeField(root, found.keys[0], found.keys[1])
				c.note(found.field, how, found.keys[0]+"."+found.keys[1])
			}
		}
		if len(root.Content) > 0 {
			public = append(public, withoutComments(root))
		}
	}
	if len(public) == 0 {
		return "", nil
	}
	text, err = yamlfile.Join(public...)
	return string(text), err
}

// removeField removes a field of a section, and the section if that leaves it empty.
func removeField(root *yaml.Node, section, field string) {
	fields := yamlfile.Get(root, section)
	yamlfile.Unset(fields, field)
	if fields != nil && len(fields.Content) == 0 {
		yamlfile.Unset(root, section)
	}
}

func withoutComments(node *yaml.Node) *yaml.Node {
	node.HeadComment, node.LineComment, node.FootComment = "", "", ""
	for _, part := range node.Content {
		withoutComments(part)
	}
	return node
}
