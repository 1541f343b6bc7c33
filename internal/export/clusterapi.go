package export

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/google/uuid"
	"github.com/siderolabs/gen/xslices"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

const (
	coreAPI           = "cluster.x-k8s.io/v1beta2"
	infraGroup        = "infrastructure.cluster.x-k8s.io"
	infraAPI          = infraGroup + "/v1beta1"
	bootstrapGroup    = "bootstrap.cluster.x-k8s.io"
	controlPlaneGroup = "controlplane.cluster.x-k8s.io"

	clusterLabel    = "cluster.x-k8s.io/cluster-name"
	deploymentLabel = "cluster.x-k8s.io/deployment-name"
	autoscalerSize  = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-%s-size"
)

// ClusterOptions are what the exports for Cluster API and Kamaji share.
type ClusterOptions struct {
	Secrecy
	// Namespace holds the objects in the management cluster. The default is "default".
	Namespace string
	// Autoscale has entries of the form POOL=MIN:MAX. Any other pool stays at its count.
	Autoscale []string
}

// newCluster builds the Cluster API objects that the capi and kamaji exports share.
type newCluster struct {
	*builder
	namespace string
	// hosted says that Kamaji runs the control plane, and the workers are not Talos.
	hosted bool
	// talos has placeholder secrets and addresses, and the versions to write.
	talos  machineconfig.Input
	bounds map[string]bounds
}

// bounds are the least and the most machines of a pool.
type bounds struct{ low, high int }

func startCluster(target string, file *spec.Cluster, o ClusterOptions) (*newCluster, error) {
	c := &newCluster{builder: newBuilder(target, file, o.Secrecy), namespace: cmp.Or(o.Namespace, "default"), hosted: target == targetKamaji}
	err := errors.Join(checkLabel("--namespace", c.namespace), c.readBounds(o.Autoscale))
	if err != nil {
		return nil, err
	}
	if c.talos, err = machineconfig.Offline(file); err != nil {
		return nil, err
	}
	if file.Kubernetes.Version == "" {
		c.note("kubernetes.version", "The file names none, so this plugin's default is written: %s.", c.talos.KubernetesVersion)
	}
	return c, nil
}

func checkLabel(flag, value string) error {
	if len(validation.IsDNS1123Label(value)) > 0 {
		return problem.Usage("%s: %q is not a valid name", flag, value).Next("Use up to 63 lower-case letters and digits, with hyphens between them.")
	}
	return nil
}

func (c *newCluster) readBounds(entries []string) error {
	c.bounds = map[string]bounds{}
	for _, pool := range c.file.Pools()[1:] {
		c.bounds[pool.Name] = bounds{pool.Count, pool.Count}
		if pool.Autoscale != nil {
			c.bounds[pool.Name] = bounds{pool.Count, pool.Autoscale.Max}
			c.note(pool.Field+".autoscale", "It becomes the bounds for cluster-autoscaler, which you must run for this cluster.")
		}
	}
	for _, entry := range entries {
		name, sizes, _ := strings.Cut(entry, "=")
		first, last, _ := strings.Cut(sizes, ":")
		low, badLow := strconv.ParseUint(first, 10, 31)
		high, badHigh := strconv.ParseUint(last, 10, 31)
		if badLow != nil || badHigh != nil || low > high {
			return problem.Usage("--autoscale: %q is not POOL=MIN:MAX", entry).Next("Write it as general=2:10, with the lower number first.")
		}
		if _, known := c.bounds[name]; !known {
			return problem.Usage("--autoscale: the file has no worker pool %q", name).Next("%s", problem.Suggest(name, sortedKeys(c.bounds)))
		}
		c.bounds[name] = bounds{int(low), int(high)}
	}
	return nil
}

func (c *newCluster) object(apiVersion, kind, name string, spec object) object {
	o := newObject(apiVersion, kind, c.namespace, name, spec)
	ensureMap(o, "metadata", "labels")[clusterLabel] = c.file.Name
	return o
}

// template returns a template whose name ends in a hash of its content. Templates are immutable, and a new name is
// what rolls the machines.
func (c *newCluster) template(apiVersion, kind string, pool spec.NodePool, content object) object {
	// Control planes' servers are named after their template, and only 63 characters make a hostname.
	stem := c.file.Name + "-" + pool.Name
	name := strings.TrimRight(stem[:min(len(stem), 48)], "-") + "-" + digest([]any{stem, content}, 8)
	return c.object(apiVersion, kind, name, object{"template": object{"spec": content}})
}

func nameOf(o object) string { return fmt.Sprint(ensureMap(o, "metadata")["name"]) }

func reference(o object) object {
	group, _, _ := strings.Cut(fmt.Sprint(o["apiVersion"]), "/")
	return object{"apiGroup": group, "kind": o["kind"], "name": nameOf(o)}
}

func isID(nameOrID string) bool { return len(nameOrID) == 36 && uuid.Validate(nameOrID) == nil }

// nameOrIDFilter returns a reference by name or by ID, in the form that the OpenStack provider takes.
func nameOrIDFilter(nameOrID string) object {
	if isID(nameOrID) {
		return object{"id": strings.ToLower(nameOrID)}
	}
	return object{"filter": object{"name": nameOrID}}
}

func (c *newCluster) cloudEntry() string { return cmp.Or(c.file.Cloud, "openstack") }
func (c *newCluster) version() string    { return "v" + c.talos.KubernetesVersion }

// openStackCluster returns the spec of the OpenStackCluster, less its endpoint.
func (c *newCluster) openStackCluster() object {
	network := c.file.Network
	// The region stands here alone. On a machine it would enter the ProviderID, which then would not match the CCM's.
	identity := omitEmpty(object{"name": c.file.Name + "-cloud", "cloudName": c.cloudEntry(), "region": c.file.Region})
	infra := object{"identityRef": identity, "managedSecurityGroups": c.securityGroups()}
	if network.Existing == "" {
		infra["managedSubnets"] = []object{omitEmpty(object{"cidr": network.CIDR, "dnsNameservers": network.Nameservers, "allocationPools": network.AllocationPools})}
	} else {
		subnet := object{"filter": object{"ipVersion": 4}}
		if network.Subnet != "" {
			subnet = nameOrIDFilter(network.Subnet)
		}
		infra["network"], infra["subnets"] = nameOrIDFilter(network.Existing), []object{subnet}
		if c.hosted && len(network.Nameservers) > 0 {
			c.note("network.nameservers", "The workers take the name servers of the existing subnet.")
		}
	}
	switch {
	case network.External != "":
		infra["externalNetwork"] = nameOrIDFilter(network.External)
	case network.Existing != "" && c.file.Endpoint.Mode == spec.ModeDirect:
		infra["disableExternalNetwork"] = true
	}
	return infra
}

func (c *newCluster) addCluster(infraSpec, controlPlane object) {
	infra := c.object(infraAPI, "OpenStackCluster", c.file.Name, infraSpec)
	c.add("cluster.yaml", c.object(coreAPI, "Cluster", c.file.Name, object{
		"clusterNetwork": object{
			"pods":          object{"cidrBlocks": []string{c.file.Kubernetes.PodCIDR}},
			"services":      object{"cidrBlocks": []string{c.file.Kubernetes.ServiceCIDR}},
			"serviceDomain": "cluster.local",
		},
		"infrastructureRef": reference(infra), "controlPlaneRef": reference(controlPlane),
	}), infra)
}

func (c *newCluster) machineTemplate(pool spec.NodePool, image string) object {
	machine := object{"flavor": pool.Flavor, "image": nameOrIDFilter(image), "configDrive": true}
	if isID(pool.Flavor) {
		machine["flavor"], machine["flavorID"] = nil, pool.Flavor
	}
	if pool.Disk > 0 || pool.VolumeType != "" {
		machine["rootVolume"] = omitEmpty(object{"sizeGiB": cmp.Or(pool.Disk, 20), "type": pool.VolumeType})
	} else {
		c.note(pool.Field+".disk", "The file names none, so the servers boot from the flavor's disk. If the flavor has none, set it.")
	}
	var ports []object
	for i, network := range pool.Networks {
		if i == 0 {
			ports = []object{{}} // A port that names no network is on the cluster's.
		}
		ports = append(ports, object{"network": nameOrIDFilter(network)})
	}
	machine["ports"], machine["securityGroups"] = ports, xslices.Map(pool.SecurityGroups, nameOrIDFilter)
	return c.template(infraAPI, "OpenStackMachineTemplate", pool, omitEmpty(machine))
}

// bootstrapFunc returns a pool's image and its bootstrap template.
type bootstrapFunc func(spec.NodePool) (image string, template object, err error)

// complete adds all that follows the control plane: the workers, the releases and the guide.
func (c *newCluster) complete(ctx context.Context, bootstrap bootstrapFunc, title, needs string) (*Tree, error) {
	if err := c.addWorkers(bootstrap); err != nil {
		return nil, err
	}
	if err := c.addReleases(ctx); err != nil {
		return nil, err
	}
	return c.finish(c.guide(title, needs))
}

func (c *newCluster) addWorkers(bootstrap bootstrapFunc) error {
	taken := map[string]bool{}
	for _, pool := range c.file.Workers {
		taken[c.file.Name+"-"+pool.Name] = true
	}
	for i, pool := range c.file.Pools()[1:] {
		image, config, err := bootstrap(pool)
		if err != nil {
			return err
		}
		machine := c.machineTemplate(pool, image)
		objects := []object{machine, config}
		size := c.bounds[pool.Name]
		// A MachineDeployment has one zone, so the pool is shared out.
		zones := pool.Zones
		if len(zones) == 0 {
			zones = []string{""}
		}
		for at, zone := range zones {
			name := c.file.Name + "-" + pool.Name
			if len(zones) > 1 {
				suffix := "-" + zone
				if taken[name+suffix] || len(validation.IsDNS1123Label(name+suffix)) > 0 {
					suffix = "-" + digest(zone, 5)
				}
				name += suffix
				taken[name] = true
			}
			share := func(total int) int { return (total + len(zones) - 1 - at) / len(zones) }
			deployment := c.deployment(name, c.file.Workers[i], share(size.low), share(size.high))
			template := ensureMap(deployment, "spec", "template")
			template["spec"] = omitEmpty(object{
				"clusterName": c.file.Name, "version": c.version(), "failureDomain": zone,
				"infrastructureRef": reference(machine), "bootstrap": object{"configRef": reference(config)},
			})
			c.labelMachines(ensureMap(template, "metadata", "labels"), pool)
			objects = append(objects, deployment)
		}
		c.add("workers/"+pool.Name+".yaml", append(objects, c.healthCheck(pool, size))...)
	}
	return nil
}

func (c *newCluster) deployment(name string, pool spec.Pool, low, high int) object {
	surge := *cmp.Or(pool.MaxSurge, new(1))
	selector := func() object { return object{clusterLabel: c.file.Name, deploymentLabel: name} }
	deployment := c.object(coreAPI, "MachineDeployment", name, object{
		"clusterName": c.file.Name, "selector": object{"matchLabels": selector()},
		"template": object{"metadata": object{"labels": selector()}},
		"rollout": object{"strategy": object{
			"type": "RollingUpdate", "rollingUpdate": object{"maxSurge": surge, "maxUnavailable": pool.MaxUnavailable},
		}},
	})
	ensureMap(deployment, "metadata")["annotations"] = object{
		fmt.Sprintf(autoscalerSize, "min"): strconv.Itoa(low), fmt.Sprintf(autoscalerSize, "max"): strconv.Itoa(high),
	}
	// Otherwise each apply would undo the autoscaler's work. Cluster API starts at the lower bound.
	if low == high {
		ensureMap(deployment, "spec")["replicas"] = low
	}
	return deployment
}

// labelMachines adds the labels that a worker may not give itself, as far as Cluster API copies them to the Node.
func (c *newCluster) labelMachines(labels object, pool spec.NodePool) {
	labels[keys.Pool] = pool.Name
	restricted := machineconfig.RestrictedLabels(pool)
	for _, key := range sortedKeys(restricted) {
		labels[key] = restricted[key]
		domain, _, _ := strings.Cut(key, "/")
		if domain != "node-role.kubernetes.io" && !strings.HasSuffix("."+domain, ".node-restriction.kubernetes.io") {
			c.note(pool.Field+".labels", "%s reaches the Nodes only if Cluster API's --additional-sync-machine-labels matches it.", key)
		}
	}
}

func (c *newCluster) healthCheck(pool spec.NodePool, size bounds) object {
	conditions := []object{
		{"type": "Ready", "status": "False", "timeoutSeconds": 600},
		{"type": "Ready", "status": "Unknown", "timeoutSeconds": 600},
	}
	return c.object(coreAPI, "MachineHealthCheck", c.file.Name+"-"+pool.Name, object{
		"clusterName": c.file.Name,
		"selector":    object{"matchLabels": object{clusterLabel: c.file.Name, keys.Pool: pool.Name}},
		"checks":      object{"nodeStartupTimeoutSeconds": 1200, "unhealthyNodeConditions": conditions},
		// When more are down, the cause is the cloud or the network, and new servers would not help.
		"remediation": object{"triggerIf": object{"unhealthyLessThanOrEqualTo": max(1, (size.low+size.high)/4)}},
	})
}

// guide is the part of EXPORT.md that both exports share.
func (c *newCluster) guide(title, needs string) string {
	entries := "`" + c.cloudEntry() + "`"
	if other := c.file.CCM.CredentialCloud; other != "" {
		entries += " (in the second command, `" + other + "`)"
	}
	return strings.NewReplacer("NAMESPACE", c.namespace, "NAME", c.file.Name, "ENTRIES", entries, "NEEDS", needs, "TITLE", title, "'''", "```", "'", "`").Replace(
		`# NAME for TITLE

These files describe a **new** cluster. They adopt no running server, and leave a cluster that 'up' built as it is.

NEEDS
## Apply

Make a 'clouds.yaml' that holds only the entry ENTRIES, best with an application credential.
The first Secret is for the OpenStack provider. The second is copied into the new cluster, for the CCM and the CSI driver.

'''sh
kubectl -n NAMESPACE create secret generic NAME-cloud --from-file=clouds.yaml
kubectl -n kube-system create secret generic ` + credentialsSecret + ` --from-file=clouds.yaml --dry-run=client -o yaml |
  kubectl -n NAMESPACE create secret generic NAME-` + credentialsSecret + ` \
    --type=addons.cluster.x-k8s.io/resource-set --from-file=secret.yaml=/dev/stdin
kubectl apply -k .
'''

For a private CA, add '--from-file=cacert=FILE' after each '--from-file=clouds.yaml', and write
'cacert: ` + credentialsFolder + `/cacert' in the entry.

To remove the cluster, delete its Services of type LoadBalancer, and then only the Cluster:
'kubectl -n NAMESPACE delete cluster NAME'. The providers need the other objects to clean up.
`)
}

// clusterctlInit returns the `clusterctl init` command. It pins each provider's tested version, since clusterctl would
// otherwise take the newest.
func clusterctlInit(bootstrap, controlPlane string) string {
	return fmt.Sprintf("`clusterctl init --core cluster-api:%s --infrastructure openstack:%s --bootstrap %s --control-plane %s --addon helm:%s`",
		catalog.ClusterAPI, catalog.ClusterAPIOpenStack, bootstrap, controlPlane, catalog.ClusterAPIHelm)
}
