package derive

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
	"github.com/openstack-talos/openstack-talos/internal/talos/configtree"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// The folders within Input.Folder.
const (
	ownFolder    = "adopted"
	secretFolder = "secrets"
)

const openMetadata = ownFolder + "/open-metadata"

// scope is some nodes that may share a patch.
type scope struct {
	name  string
	nodes []*node
	// lists are those of the file that name a patch for new nodes too.
	lists []*[]spec.Patch
}

// scopes lists them from the widest to single nodes.
func (d *derivation) scopes() []scope {
	workers := scope{name: "workers", nodes: xslices.Filter(d.nodes, func(n *node) bool { return !n.controlPlane() })}
	var narrow []scope
	for i := range d.File.Workers {
		pool := &d.File.Workers[i]
		workers.lists = append(workers.lists, &pool.Patches)
		narrow = append(narrow, scope{"pool-" + pool.Name, d.inPool(pool.Name), []*[]spec.Patch{&pool.Patches}})
	}
	for _, n := range d.nodes {
		narrow = append(narrow, scope{name: "node-" + n.Name, nodes: []*node{n}})
	}
	return append([]scope{
		{"all", d.nodes, []*[]spec.Patch{&d.File.Talos.Patches}},
		{"controlplane", d.inPool(spec.ControlPlanePool), []*[]spec.Patch{&d.File.ControlPlane.Patches}},
		workers,
	}, narrow...)
}

// take removes and returns the edits that all of a scope's nodes have, and that pass a test.
func (s scope) take(left map[string][]edit, test func(edit) bool) []edit {
	holders := map[string]int{}
	for _, n := range s.nodes {
		for _, e := range left[n.Name] {
			holders[e.Key()]++
		}
	}
	var taken []edit
	common := func(e edit) bool { return holders[e.Key()] == len(s.nodes) && test(e) }
	for i, n := range s.nodes {
		if i == 0 {
			taken = xslices.Filter(left[n.Name], common)
		}
		left[n.Name] = slices.DeleteFunc(left[n.Name], common)
	}
	return taken
}

// suitsWorkers guesses, in a cluster that has none, whether the first workers will want an edit.
func suitsWorkers(e edit) bool {
	return e.Under("cluster.network.dnsDomain", "cluster.network.podSubnets", "cluster.network.serviceSubnets", "cluster.discovery", "cluster.acceptedCAs") ||
		!isLink(e) && !e.Under("cluster", "machine.controlPlane", "machine.features.kubernetesTalosAPIAccess", "machine.nodeTaints", "machine.nodeLabels")
}

// writePatches gives each edit to the widest scope that has it.
func (d *derivation) writePatches() error {
	edits, err := d.sort()
	if err != nil {
		return err
	}
	noWorkers := d.nodes[len(d.nodes)-1].controlPlane()
	for i, s := range d.scopes() {
		shared, err := d.write(s.name, "Derived from the running nodes. New nodes get this too.",
			s.take(edits.shared, func(e edit) bool { return i > 0 || !noWorkers || suitsWorkers(e) }))
		if err != nil {
			return err
		}
		for _, list := range s.lists {
			*list = append(*list, shared...)
		}
		own, err := d.write(path.Join(ownFolder, s.name), "What adopted nodes have and new nodes do not get. Take a part out, and `up` gives them what a new node has.",
			s.take(edits.own, func(e edit) bool { return !liftsMetadataBlock(e) }))
		if err != nil {
			return err
		}
		// Every node is named, also one that has nothing of its own.
		if len(own) > 0 || i == 0 {
			d.File.Talos.NodePatches = append(d.File.Talos.NodePatches, spec.NodePatches{Nodes: namesOf(s.nodes), Patches: own})
		}
	}
	if err := d.writeOpenMetadata(edits.own); err != nil {
		return err
	}
	if slices.ContainsFunc(d.Files, func(file File) bool { return file.Secret }) {
		d.Files = slices.Insert(d.Files, 0, File{Path: path.Join(d.Folder, secretFolder, ".gitignore"), Text: []byte("*\n!.gitignore\n")})
		d.notes.add("values of the patches that may be secret are in " + path.Join(d.Folder, secretFolder) +
			", which Git ignores: back that folder up, and give it to every machine that runs `up`")
	}
	return nil
}

// writeOpenMetadata gives the missing block of the metadata service an entry of its own, so that it is easy to take out.
func (d *derivation) writeOpenMetadata(left map[string][]edit) error {
	open := scope{nodes: xslices.Filter(d.nodes, func(n *node) bool { return slices.ContainsFunc(left[n.Name], liftsMetadataBlock) })}
	patches, err := d.write(openMetadata, "With this patch, pods can read their node's user data. Take it out of talos.nodePatches, and run `up`.",
		open.take(left, liftsMetadataBlock))
	if len(patches) > 0 {
		d.File.Talos.NodePatches = append(d.File.Talos.NodePatches, spec.NodePatches{Nodes: namesOf(open.nodes), Patches: patches})
		d.notes.add("pods can read the node's user data, with its secrets, from the metadata service. New nodes block that. For these, take "+
			patches[0].Path+" out of talos.nodePatches, and run `up`", open.nodes...)
	}
	return err
}

// write adds the files for some edits, and returns the patches that name them.
func (d *derivation) write(name, comment string, edits []edit) (patches []spec.Patch, _ error) {
	room, main := configtree.Patches(edits)
	for i, content := range []configtree.Config{room, main} {
		if len(content) == 0 {
			continue
		}
		stem := name
		if i == 0 {
			stem += ".before"
		}
		text, err := content.Encode()
		if err != nil {
			return nil, err
		}
		file, err := d.withoutSecrets(stem, content)
		if err != nil {
			return nil, err
		}
		file.Text = append([]byte("# "+comment+"\n"), file.Text...)
		d.Files = append(d.Files, file)
		patches = append(patches, spec.Patch{Path: file.Path, YAML: text})
	}
	return patches, nil
}

// withoutSecrets returns a patch's file, after it has moved each value that may be secret to a file of its own.
// If !file could not give one of them back, the whole patch is a secret file.
func (d *derivation) withoutSecrets(stem string, content configtree.Config) (file File, err error) {
	flat := strings.ReplaceAll(stem, "/", "-")
	var values []File
	public, fits := content.MapTexts(func(field string, at redact.Place, text string) any {
		if !maybeSecret(field, at, text) {
			return text
		}
		name := fmt.Sprintf("%s/%s.%d.%s", secretFolder, flat, len(values)+1, notInNames.ReplaceAllString(strings.ToLower(path.Ext("." + field)[1:]), "-"))
		values = append(values, File{Path: path.Join(d.Folder, name), Text: []byte(text), Secret: true})
		return configtree.Literal{Tag: "!file", Value: strings.Repeat("../", strings.Count(stem, "/")) + name}
	}), true
	for _, value := range values {
		fits = fits && yamlfile.FileKeeps(string(value.Text))
	}
	file = File{Path: path.Join(d.Folder, stem+".yaml")}
	if !fits {
		file, public, values = File{Path: path.Join(d.Folder, secretFolder, flat+".yaml"), Secret: true}, content, nil
	}
	d.Files = append(d.Files, values...)
	file.Text, err = public.Encode()
	return file, err
}

// maybeSecret also takes any free text for secret, such as a file or a manifest. An argument counts only by its name or its look.
func maybeSecret(field string, at redact.Place, text string) bool {
	if strings.HasSuffix(field, "$patch") || strings.TrimSpace(text) == "" {
		return false
	}
	return redact.New().Secret(at, text) || at.Open(text) && !strings.Contains(field, "Args")
}
