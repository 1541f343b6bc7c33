package derive

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/talos/configtree"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// This file sorts each node's edits into those that new nodes get too, and those that stay its own.

type edit = configtree.Edit

// builtFields follow from how a node was built. A new one has ours, and loses nothing by that.
var builtFields = []string{
	"machine.type", "machine.install", "HostnameConfig", "machine.network.hostname", "machine.features.stableHostname",
	"machine.kubelet.nodeIP", "cluster.etcd.advertisedSubnets", "cluster.clusterName",
}

// imageFields name the Kubernetes version, which a patch for all nodes would pin.
var imageFields = []string{
	"machine.kubelet.image", "cluster.apiServer.image", "cluster.controllerManager.image", "cluster.scheduler.image", "cluster.proxy.image",
}

var (
	linkField = regexp.MustCompile(`^(machine\.network\.interfaces|\w*(Link|Bond|Bridge|VLAN|VRF|DHCP|VIP|Wireguard|Ethernet)\w*Config)`)
	// machineBound finds, in an edit's key, what no two machines can have.
	machineBound = regexp.MustCompile(`"(addresses|privateKey|wwid|serial|uuid|provider-id|providerID)"|(?i:[0-9a-f]{2}(:[0-9a-f]{2}){5})`)
)

// mentions reports whether a text has a name or an address as a word.
func mentions(text, word string) bool {
	return word != "" && strings.Contains(text, word) && regexp.MustCompile(`(^|[^\w.-])`+regexp.QuoteMeta(word)+`($|[^\w-])`).MatchString(text)
}

func (n Node) isNamedIn(text string) bool {
	return mentions(text, n.Name) || slices.ContainsFunc(n.Addresses, func(address string) bool { return mentions(text, address) })
}

func liftsMetadataBlock(e edit) bool { return e.Deletes(machineconfig.MetadataLink) }

func isLink(e edit) bool { return linkField.MatchString(e.Field()) && !liftsMetadataBlock(e) }

// isRoutine reports whether an edit only takes back what we give to every new node in a form of our own.
func (d *derivation) isRoutine(n *node, e edit) bool {
	return e.Under(builtFields...) || liftsMetadataBlock(e) ||
		e.Under(imageFields...) && (e.Value == nil || e.Under("cluster.proxy") && d.File.CNI.ReplaceKubeProxy) ||
		e.Under("machine.nodeLabels."+constants.LabelExcludeFromExternalLB) && n.controlPlane() && d.File.SchedulableControlPlanes() ||
		e.Under("Layer2VIPConfig") && e.Value == nil
}

// shareable returns the keys of a node's edits that would also suit another machine. holders counts the nodes that have each.
func (d *derivation) shareable(n *node, holders map[string]int) map[string]bool {
	bound := func(e edit) bool {
		key := e.Key()
		return holders[key] == 1 && (n.isNamedIn(key) || machineBound.MatchString(key)) ||
			d.SharedVIP && isLink(e) && mentions(key, d.Private.String())
	}
	// Links refer to each other, so half of them would not work.
	ownLinks := slices.ContainsFunc(n.edits, func(e edit) bool {
		return isLink(e) && !d.isRoutine(n, e) && (bound(e) || holders[e.Key()] < len(d.inPool(n.Pool)))
	})
	keys := map[string]bool{}
	for _, e := range n.edits {
		// A node does not finish its boot without the disks in machine.disks.
		if !d.isRoutine(n, e) && !bound(e) && (!ownLinks || !isLink(e)) && !e.Under(imageFields...) && !e.Under("machine.disks") {
			keys[e.Key()] = true
		}
	}
	return keys
}

// sorted holds the edits of each node, by its name.
type sorted struct{ shared, own map[string][]edit }

func (d *derivation) sort() (sorted, error) {
	holders := map[string]int{}
	for _, n := range d.nodes {
		for _, e := range n.edits {
			holders[e.Key()]++
		}
	}
	offline, err := d.offline()
	if err != nil {
		return sorted{}, err
	}
	byPool, refused := map[string][]edit{}, map[string]string{}
	for _, pool := range d.File.Pools() {
		nodes := d.inPool(pool.Name)
		if len(nodes) == 0 {
			continue
		}
		common := nodes[0].edits
		for _, n := range nodes {
			shareable := d.shareable(n, holders)
			common = xslices.Filter(common, func(e edit) bool { return shareable[e.Key()] })
		}
		byPool[pool.Name] = accepted(common, refused, func(edits []edit) error { return d.try(offline, pool.Name, edits) })
	}

	all := sorted{map[string][]edit{}, map[string][]edit{}}
	for _, n := range d.nodes {
		for _, e := range n.edits {
			isIn := func(n *node) bool {
				return slices.ContainsFunc(byPool[n.Pool], func(other edit) bool { return other.Key() == e.Key() })
			}
			// A worker ignores those fields, and may have them only from a patch for all nodes.
			ignored := !n.controlPlane() && e.Under(machineconfig.ControlPlaneFields()...)
			if isIn(n) && (!ignored || !slices.ContainsFunc(d.nodes, func(other *node) bool { return !isIn(other) })) {
				all.shared[n.Name] = append(all.shared[n.Name], e)
				d.noteShared(n, e)
				continue
			}
			all.own[n.Name] = append(all.own[n.Name], e)
			if !ignored {
				d.noteOwn(n, e, refused[e.Key()])
			}
		}
	}
	return all, nil
}

// offline is the input by which `validate` will judge the patches.
func (d *derivation) offline() (machineconfig.Input, error) {
	file, err := d.unpatched()
	if err != nil {
		return machineconfig.Input{}, err
	}
	return machineconfig.Offline(file)
}

// try says why a new node of a pool could not have these edits, or returns nil.
func (d *derivation) try(offline machineconfig.Input, name string, edits []edit) error {
	var patches []spec.Patch
	room, main := configtree.Patches(edits)
	for _, patch := range []configtree.Config{room, main} {
		if len(patch) == 0 {
			continue
		}
		text, err := patch.Encode()
		if err != nil {
			return err
		}
		patches = append(patches, spec.Patch{YAML: text})
	}
	file := *offline.Cluster
	file.Talos.Patches, file.Talos.NodePatches = patches, nil
	offline.Cluster = &file
	for _, pool := range file.Pools() {
		if pool.Name == name {
			_, refusal := machineconfig.ForNode(d.input(&file), pool, "new")
			_, refusalOffline := machineconfig.ForNode(offline, pool, "new")
			return cmp.Or(refusal, refusalOffline)
		}
	}
	return nil
}

// accepted returns as many of the edits as pass together, and enters why each other one does not. It tries whole
// sections before single edits, and goes round again while that helps, as one edit may need another.
func accepted(edits []edit, refused map[string]string, try func([]edit) error) []edit {
	const deepest = 6
	taken := map[string]bool{}
	with := func(more []edit) []edit {
		extra := xslices.ToSetFunc(more, edit.Key)
		return xslices.Filter(edits, func(e edit) bool {
			_, added := extra[e.Key()]
			return added || taken[e.Key()]
		})
	}
	var offer func(group []edit, depth int)
	offer = func(group []edit, depth int) {
		err := try(with(group))
		switch {
		case err == nil:
			for _, e := range group {
				taken[e.Key()] = true
			}
		case len(group) == 1:
			// The cause starts with the place of a patch that is never written.
			_, refused[group[0].Key()], _ = strings.Cut(problem.Cause(err), ": ")
		default:
			parts := [][]edit{group}
			for ; len(parts) == 1 && depth <= deepest; depth++ {
				parts = groupBy(group, func(e edit) string { return e.Section(depth) })
			}
			if len(parts) == 1 {
				parts = groupBy(group, edit.Key)
			}
			for _, part := range parts {
				offer(part, depth)
			}
		}
	}
	for before := -1; before < len(taken) && len(taken) < len(edits); {
		before = len(taken)
		offer(xslices.Filter(edits, func(e edit) bool { return !taken[e.Key()] }), 1)
	}
	return with(nil)
}

// groupBy keeps the order of the edits.
func groupBy(edits []edit, key func(edit) string) (groups [][]edit) {
	at := map[string]int{}
	for _, e := range edits {
		i, seen := at[key(e)]
		if !seen {
			i, at[key(e)], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], e)
	}
	return groups
}
