// Package derive finds the cluster file and the patches for nodes that another tool has built. It makes no call.
//
// Fields of the file say what they can. What else a whole pool has becomes a patch that new nodes get too. The rest,
// which belongs to one machine or which a new node must not have, goes into talos.nodePatches.
package derive

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/configtree"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Node is a running node.
type Node struct {
	// Pool is spec.ControlPlanePool, or one of the file's workers.
	Name, Pool string
	// Addresses are its fixed and floating IPs.
	Addresses  []string
	Talos      string
	Extensions talos.Extensions
	Config     config.Provider
}

// Input is a running cluster.
type Input struct {
	// File has the name, the pools and what the cloud says. Configs fills in the rest, and adds no default.
	File    *spec.Cluster
	Nodes   []Node
	Secrets *secrets.Bundle
	// The next five are as the reconciler will see them.
	Private, Public netip.Addr
	Subnet          netip.Prefix
	SharedVIP       bool
	StaticNetworks  []string
	// Folder is for the patches, and starts at the cluster file's. The default is patches.
	Folder string
}

// File is a file that the cluster file needs.
type File struct {
	// Path has slashes, and starts at the cluster file's folder.
	Path string
	Text []byte
	// Secret says that only its owner may read it. A .gitignore covers it.
	Secret bool
}

// Result is what goes with the cluster file.
type Result struct {
	// Files are in the order in which to write them.
	Files []File
	// Contract, Talos and Kubernetes are the versions to record.
	Contract, Talos, Kubernetes string
	// EndpointURL is the control planes' own. As it is the issuer of all ServiceAccount tokens, new nodes must keep it.
	EndpointURL string
	// Notes name what new nodes will not have, and what the old ones lack.
	Notes []string
}

// node is a Node with the edits that lead from the generated config to its own.
type node struct {
	Node
	edits []configtree.Edit
}

func (n *node) controlPlane() bool { return n.Pool == spec.ControlPlanePool }

// derivation is the work of one call of Configs.
type derivation struct {
	Input
	Result
	// nodes has the control planes first, and is sorted by name.
	nodes []*node
	notes notes
}

// Configs completes in.File, so that it gives each node the config that it runs. It checks that for every node.
func Configs(in Input) (*Result, error) {
	in.Folder = cmp.Or(in.Folder, "patches")
	d := &derivation{Input: in, nodes: xslices.Map(in.Nodes, func(n Node) *node { return &node{Node: n} })}
	slices.SortFunc(d.nodes, func(a, b *node) int { return strings.Compare(a.Name, b.Name) })
	d.nodes = slices.Concat(d.inPool(spec.ControlPlanePool), xslices.Filter(d.nodes, func(n *node) bool { return !n.controlPlane() }))
	for _, step := range []func() error{d.checkNodes, d.setFields, d.chooseContract, d.compare, d.writePatches, d.verify} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	d.Notes = d.notes.lines()
	return &d.Result, nil
}

func (d *derivation) inPool(name string) []*node {
	return xslices.Filter(d.nodes, func(n *node) bool { return n.Pool == name })
}

func namesOf(nodes []*node) []string {
	return xslices.Map(nodes, func(n *node) string { return n.Name })
}

// checkNodes refuses the configs that no file can give.
func (d *derivation) checkNodes() error {
	if len(d.inPool(spec.ControlPlanePool)) == 0 {
		return errors.New("the cluster has no control plane whose config can be read")
	}
	var refusals []error
	for _, n := range d.nodes {
		if err := d.checkNode(n); err != nil {
			refusals = append(refusals, err)
		}
	}
	return errors.Join(refusals...)
}

func (d *derivation) checkNode(n *node) error {
	if partial, ok := n.Config.(interface{ Unknown() []string }); ok {
		return problem.New("the config of %s has %s, which this plugin cannot write and would remove", n.Name, problem.List(partial.Unknown())).
			Next("Give the node a config in the layout of Talos 1.13, as `talosctl gen config --talos-version v1.13` writes it. Talos 1.14 runs those.")
	}
	if err := catalog.Supported(n.Talos, ""); err != nil {
		return problem.New("%s: %s", n.Name, problem.Cause(err)).Next("This plugin knows Talos 1.%d to 1.%d. Upgrade an older node with talosctl first.",
			catalog.OldestTalos, catalog.NewestTalos)
	}
	needed := []machineconfig.Component{machineconfig.Kubelet}
	if n.controlPlane() {
		needed = append(needed, machineconfig.APIServer, machineconfig.ControllerManager, machineconfig.Scheduler)
	}
	versions, cluster := machineconfig.ComponentsOf(n.Config), n.Config.Cluster()
	if i := slices.IndexFunc(needed, func(c machineconfig.Component) bool { return catalog.Minor(versions[c]) == 0 }); i >= 0 {
		return problem.New("the config of %s names no version of its %s, so an upgrade of Talos could change that unasked", n.Name, needed[i]).
			Next("Run `talosctl upgrade-k8s --to VERSION` with the version that runs, which writes it into the configs.")
	}
	bundle := d.Secrets.Certs
	switch machineCA, clusterCA := n.Config.Machine().Security().IssuingCA(), cluster.IssuingCA(); {
	case machineCA == nil || clusterCA == nil || !slices.Equal(machineCA.Crt, bundle.OS.Crt) || !slices.Equal(clusterCA.Crt, bundle.K8s.Crt):
		return problem.New("%s has other certificate authorities than the first control plane", n.Name).Next("Let `talosctl rotate-ca` finish first.")
	case n.controlPlane() && cluster.LocalAPIServerPort() != 6443:
		return problem.New("the API server of %s listens on port %d, and new control planes would listen on 6443", n.Name, cluster.LocalAPIServerPort()).
			Next("Take cluster.controlPlane.localAPIServerPort out of its config first. The endpoint may have any port.")
	}
	return nil
}

// validated returns a copy of the file with its defaults, after a change.
func (d *derivation) validated(change func(*spec.Cluster)) (*spec.Cluster, error) {
	file := *d.File
	file.Workers = slices.Clone(file.Workers)
	change(&file)
	if err := file.Validate(); err != nil {
		return nil, fmt.Errorf("a cluster file cannot describe this cluster: %w", err)
	}
	return &file, nil
}

// input is what a new node's config is made from.
func (d *derivation) input(file *spec.Cluster) machineconfig.Input {
	in := machineconfig.Input{
		Cluster: file, Secrets: d.Secrets, Contract: d.Contract, TalosVersion: d.Talos, KubernetesVersion: d.Kubernetes,
		Endpoint: d.Private, EndpointURL: d.EndpointURL, NodeSubnet: d.Subnet, SharedVIP: d.SharedVIP, StaticNetworks: d.StaticNetworks,
	}
	if d.Public.IsValid() {
		in.SANs = []string{d.Public.String()}
	}
	return in
}

// configOf returns the config that a file gives a running node.
func (d *derivation) configOf(file *spec.Cluster, n *node) (config.Provider, error) {
	pool := pick.First(file.Pools(), func(pool spec.NodePool) bool { return pool.Name == n.Pool })
	if pool == nil {
		return nil, fmt.Errorf("the file has no pool %q for %s", n.Pool, n.Name)
	}
	in := d.input(file)
	in.TalosVersion, in.Components, in.Running = n.Talos, machineconfig.ComponentsOf(n.Config), n.Config
	text, err := machineconfig.ForNode(in, *pool, n.Name)
	if err != nil {
		return nil, fmt.Errorf("the config of %s cannot be expressed: %w", n.Name, err)
	}
	return machineconfig.Load(text)
}

// unpatched is the file before its patches, but with its nodes known as adopted.
func (d *derivation) unpatched() (*spec.Cluster, error) {
	return d.validated(func(file *spec.Cluster) { file.Talos.NodePatches = []spec.NodePatches{{Nodes: namesOf(d.nodes)}} })
}

func (d *derivation) editsOf(file *spec.Cluster, n *node) ([]configtree.Edit, error) {
	generated, err := d.configOf(file, n)
	if err != nil {
		return nil, err
	}
	from, err1 := machineconfig.Tree(generated)
	to, err2 := machineconfig.Tree(n.Config)
	return configtree.Diff(from, to), errors.Join(err1, err2)
}

// chooseContract picks the layout that is nearest to a control plane's config, among those that every node can read.
func (d *derivation) chooseContract() error {
	file, err := d.unpatched()
	if err != nil {
		return err
	}
	oldest := roll.Lowest(xslices.Map(d.nodes, func(n *node) string { return n.Talos }))
	best, fewest := "", 0
	for minor := catalog.OldestTalos; minor <= catalog.Minor(catalog.Contract(oldest)); minor++ {
		d.Contract = fmt.Sprintf("v1.%d", minor)
		edits, err := d.editsOf(file, d.nodes[0])
		if err != nil {
			return err
		}
		if best == "" || len(edits) <= fewest {
			best, fewest = d.Contract, len(edits)
		}
	}
	d.Contract = best
	return nil
}

func (d *derivation) compare() error {
	file, err := d.unpatched()
	for i := 0; i < len(d.nodes) && err == nil; i++ {
		d.nodes[i].edits, err = d.editsOf(file, d.nodes[i])
	}
	return err
}

// verify makes each node's config from the finished file, as a plan will.
func (d *derivation) verify() error {
	file, err := d.validated(func(*spec.Cluster) {})
	if err != nil {
		return err
	}
	for _, n := range d.nodes {
		made, err := d.configOf(file, n)
		if err != nil {
			return err
		}
		lines, err := machineconfig.Changes(n.Config, made)
		if err != nil {
			return err
		}
		if len(lines) > 0 {
			return problem.New("no patch gives %s the config that it has, and `up` would change:\n    %s", n.Name, strings.Join(lines, "\n    ")).
				Next("Make that change with `talosctl edit machineconfig`, and try again.")
		}
	}
	if err := machineconfig.Check(d.input(file)); err != nil {
		return fmt.Errorf("no new node could be built: %w", err)
	}
	return nil
}
