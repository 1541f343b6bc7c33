package derive

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// longestName leaves room for a pool's name in those of the nodes.
const longestName = 32

// ClusterName returns a valid name for the cluster file, which is as near as can be to that in a control plane's config.
func ClusterName(cfg config.Provider) string {
	name := strings.Trim(notInNames.ReplaceAllString(strings.ToLower(cfg.Cluster().Name()), "-"), "-")
	if name == "" || name[0] < 'a' {
		name = "talos-" + name
	}
	return strings.TrimRight(name[:min(len(name), longestName)], "-")
}

// Profile is equal for the workers that can share a pool.
func Profile(n Node) string {
	return fmt.Sprintf("%q", [][]string{labelsOf(n), taintsOf(n), extensionsOf(n)})
}

// labelsOf returns, as KEY=VALUE, the labels of a node's config that a pool's field can give.
func labelsOf(n Node) (pairs []string) {
	labels := n.Config.Machine().NodeLabels()
	restricted := machineconfig.RestrictedLabels(spec.NodePool{ControlPlane: n.Config.Machine().Type().IsControlPlane(), Machine: spec.Machine{Labels: labels}})
	for key, value := range labels {
		if _, viaAPI := restricted[key]; !viaAPI && !keys.SetByKubernetes(key) && !n.isNamedIn(value) {
			pairs = append(pairs, key+"="+value)
		}
	}
	return pick.Distinct(pairs)
}

// taintsOf returns a node's taints as the file writes them.
func taintsOf(n Node) (taints []string) {
	add := func(key, value, effect string) {
		if effect != "" && key != "node.cloudprovider.kubernetes.io/uninitialized" {
			taints = append(taints, strings.TrimSuffix(key+"="+value, "=")+":"+effect)
		}
	}
	machine := n.Config.Machine()
	if machine.Type().IsControlPlane() {
		for key, text := range machine.NodeTaints() {
			value, effect, _ := strings.Cut(text, ":")
			if !strings.Contains(text, ":") {
				value, effect = "", text
			}
			add(key, value, effect)
		}
		return pick.Distinct(taints)
	}
	// The flag overrides the kubelet's config.
	flagged := strings.Join(machine.Kubelet().ExtraArgs()["register-with-taints"], ",")
	for taint := range strings.SplitSeq(flagged, ",") {
		pair, effect, _ := strings.Cut(strings.TrimSpace(taint), ":")
		key, value, _ := strings.Cut(pair, "=")
		add(key, value, effect)
	}
	if flagged == "" {
		for _, taint := range machineconfig.RegisteredTaints(n.Config) {
			add(taint[0], taint[1], taint[2])
		}
	}
	return pick.Distinct(taints)
}

func extensionsOf(n Node) []string {
	return xslices.Map(n.Extensions.Names(), func(name string) string { return "siderolabs/" + name })
}

// commonTo returns the values that all of some nodes have.
func commonTo[T comparable](nodes []*node, of func(Node) []T) (common []T) {
	for i, n := range nodes {
		values := of(n.Node)
		if i == 0 {
			common = slices.Clone(values)
		}
		common = xslices.Filter(common, func(value T) bool { return slices.Contains(values, value) })
	}
	return common
}

// setFields says with the file's own fields what they can say.
func (d *derivation) setFields() error {
	file, first := d.File, d.nodes[0].Config.Cluster()
	d.EndpointURL = first.Endpoint().String()
	d.setVersions()
	if pods := first.Network().PodCIDRs()[0]; pods != constants.DefaultIPv4PodNet {
		file.Kubernetes.PodCIDR = pods
	}
	if services := first.Network().ServiceCIDRs()[0]; services != constants.DefaultIPv4ServiceNet {
		file.Kubernetes.ServiceCIDR = services
	}
	if first.Network().CNI().Name() != constants.FlannelCNI || !first.Proxy().Enabled() {
		file.CNI.Name, file.CNI.ReplaceKubeProxy = spec.CNINone, !first.Proxy().Enabled()
	}
	if !slices.ContainsFunc(d.nodes, func(n *node) bool { return n.Config.Cluster().Discovery().Enabled() }) {
		file.Talos.Discovery = new(false)
	}
	// Without workers the default changes with the first one, which nobody has asked for.
	if schedulable := first.ScheduleOnControlPlanes(); schedulable || file.SchedulableControlPlanes() {
		file.ControlPlane.Schedulable = &schedulable
	}
	d.setSANs()

	file.Talos.Extensions = commonTo(d.nodes, extensionsOf)
	err := d.setPool(spec.ControlPlanePool, &file.ControlPlane.Machine)
	for i := range file.Workers {
		err = cmp.Or(err, d.setPool(file.Workers[i].Name, &file.Workers[i].Machine))
	}
	return err
}

// setVersions names a version only if all nodes run it. Without one, each keeps its own.
func (d *derivation) setVersions() {
	var talos, controlPlanes, kubernetes []string
	for _, n := range d.nodes {
		talos = append(talos, n.Talos)
		if n.controlPlane() {
			controlPlanes = append(controlPlanes, n.Talos)
		}
		kubernetes = slices.AppendSeq(kubernetes, maps.Values(machineconfig.ComponentsOf(n.Config)))
	}
	d.Talos, d.Kubernetes = catalog.Newest(controlPlanes...), roll.Lowest(kubernetes)
	set := func(product, field string, into *string, versions []string) {
		if versions = pick.Distinct(versions); len(versions) == 1 {
			*into = versions[0]
		} else {
			d.notes.add(fmt.Sprintf("the nodes run %s %s: set %s to bring them in line", product, problem.List(versions), field))
		}
	}
	set("Talos", "talos.version", &d.File.Talos.Version, talos)
	set("Kubernetes", "kubernetes.version", &d.File.Kubernetes.Version, kubernetes)
}

// setSANs lists the further names that every certificate has. Any other is left to a patch.
func (d *derivation) setSANs() {
	known := []string{d.Private.String(), d.Public.String(), d.nodes[0].Config.Cluster().Endpoint().Hostname(), d.File.Endpoint.DNSName}
	common := commonTo(d.nodes, func(n Node) []string {
		return xslices.Filter(n.Config.Machine().Security().CertSANs(), func(name string) bool {
			return n.Pool != spec.ControlPlanePool || slices.Contains(n.Config.Cluster().CertSANs(), name)
		})
	})
	for _, name := range pick.Distinct(common) {
		// The file would refuse some names that Talos takes, and spell others anew.
		trial, err := d.validated(func(file *spec.Cluster) { file.Endpoint.ExtraSANs = []string{name} })
		own := len(d.nodes) == 1 && d.nodes[0].isNamedIn(name)
		if err == nil && trial.Endpoint.ExtraSANs[0] == name && !own && !slices.Contains(known, name) {
			d.File.Endpoint.ExtraSANs = append(d.File.Endpoint.ExtraSANs, name)
		}
	}
}

func (d *derivation) setPool(name string, pool *spec.Machine) error {
	nodes := d.inPool(name)
	for _, pair := range commonTo(nodes, labelsOf) {
		key, value, _ := strings.Cut(pair, "=")
		// Talos gives that to every control plane, and we take it off those that run workloads.
		if key == constants.LabelExcludeFromExternalLB && name == spec.ControlPlanePool && !d.File.SchedulableControlPlanes() {
			continue
		}
		if pool.Labels == nil {
			pool.Labels = map[string]string{}
		}
		pool.Labels[key] = value
	}
	pool.Taints = commonTo(nodes, taintsOf)

	extensions := commonTo(nodes, extensionsOf)
	pool.Extensions = xslices.Filter(extensions, func(extension string) bool { return !slices.Contains(d.File.Talos.Extensions, extension) })
	for _, n := range nodes {
		if own := extensionsOf(n.Node); !slices.Equal(own, extensions) {
			return problem.New("%s runs the extensions %s, which not all nodes of its pool do", n.Name, problem.List(own)).
				Next("Give them the same ones with `talosctl upgrade --image`, and try again.")
		}
		switch schematic := n.Extensions.Schematic(); {
		case strings.Contains(n.Config.Machine().Install().Image(), "secureboot"):
			pool.Upgrade = spec.UpgradeReplace
			d.notes.add("the installer is for Secure Boot, and ours is not, so upgrades replace the node: set talos.image to keep Secure Boot", n)
		case schematic == "" && len(extensions) > 0:
			d.notes.add("the image is not from the Image Factory, which must have its extensions for new nodes and upgrades; or set talos.image", n)
		case schematic != "" && schematic != image.PublicSchematic(image.Source{Extensions: extensions}):
			d.notes.add(fmt.Sprintf("the schematic %.8s may hold more than extensions, such as kernel arguments; "+
				"new nodes and upgrades get only the extensions, unless you set talos.image", schematic), n)
		}
	}
	return nil
}
