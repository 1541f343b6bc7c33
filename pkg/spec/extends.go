package spec

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/textfile"
	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
)

// keyExtends lists the files that a file is laid over. It is no field of Cluster, which is the result.
const keyExtends = "extends"

const (
	maxBaseDepth = 8
	maxBases     = 32
)

// layers reads a cluster file and its bases, and lays each over those before it.
type layers struct {
	*findings
	// opened tells which file each of source.files is, whatever its path.
	opened []fs.FileInfo
	merged *yaml.Node
}

// readLayers returns the document of a cluster file with its bases laid in. It is incomplete if found has an error.
func readLayers(found *findings, text []byte) *yaml.Node {
	own, _ := os.Stat(found.source.files[0].path) // Without it, a cycle is found one turn later.
	l := &layers{findings: found, opened: []fs.FileInfo{own}}
	l.read(text, []int{0})
	if len(l.source.files) > 1 && l.err() == nil {
		l.rebase(l.merged)
	}
	return l.merged
}

// read lays in the bases of a file, and then the file. chain holds the indexes of the files that led to it, and its own.
func (l *layers) read(text []byte, chain []int) {
	root := l.parse(text, chain[len(chain)-1])
	if root == nil {
		return
	}
	var listed []int
	for _, entry := range l.basesOf(root) {
		index := l.base(entry, chain)
		if index >= 0 && slices.Contains(listed, index) {
			l.addAt(entry.Line, keyExtends, "Keep one of the two.", "%s is listed twice", truncate(entry.Value))
		}
		listed = append(listed, index)
	}
	// A file that extends another cluster's would otherwise change that cluster.
	if len(chain) == 1 && l.merged != nil && yamlfile.Get(root, "name") == nil && yamlfile.Get(l.merged, "name") != nil {
		l.addAt(root.Line, "name", "Name the cluster in this file, even if it is the same one.", "is not taken from a base")
	}
	root.Content = slices.Concat(slices.DeleteFunc(slices.Collect(slices.Chunk(root.Content, 2)), func(pair []*yaml.Node) bool {
		return pair[0].Value == keyExtends || strings.HasPrefix(pair[0].Value, "x-")
	})...)
	switch {
	case len(l.source.files) == 1:
		l.merged = root
	case len(l.list) == 0:
		l.merged = l.merge(l.merged, root, "")
	}
}

// parse returns the one document of a file, with positions for its lines, or nil.
func (l *layers) parse(text []byte, index int) *yaml.Node {
	start, isBase := index*linesPerFile, index > 0
	parser := yamlfile.Parser{SecretTags: true}
	documents, fault := parser.Documents(text)
	switch {
	case fault != nil:
		l.addAt(start+fault.Line, "", fault.Next, "%s", fault.Cause)
	case len(documents) == 0 && isBase:
		l.addAt(start, "", "Fill it in, or take it out of extends.", "the file is empty")
	case len(documents) == 0:
		l.addAt(start, "", "Remove it and run `kubectl openstack-talos init` to write one.", "the file is empty")
	case len(documents) > 1:
		l.addAt(start+documents[1].Line, "", "Keep one cluster in a file. Talos patches go under talos.patches.", "%s", yamlfile.SecondDocument(documents).Cause)
	case isBase && (documents[0].Kind != yaml.MappingNode || yamlfile.Get(documents[0], "machine") != nil):
		l.addAt(start+documents[0].Line, "", "A base has fields of a cluster file. Talos patches go under talos.patches.", "this is not a cluster file, nor a part of one")
	case isBase && !l.hasOurFormat(documents[0], start):
	case !isBase && !looksLikeCluster(documents[0]):
		l.addAt(documents[0].Line, "", "A cluster file starts with `apiVersion: "+APIVersion+"`. Name it with -f.", "this is not a cluster file")
	default:
		return clone(documents[0], start)
	}
	return nil
}

// hasOurFormat reports a base's wrong apiVersion or kind, which those of a later file would hide.
func (l *layers) hasOurFormat(root *yaml.Node, start int) bool {
	for _, format := range [][2]string{{"apiVersion", APIVersion}, {"kind", Kind}} {
		key, want := format[0], format[1]
		if given := yamlfile.Get(root, key); given != nil && !strings.EqualFold(strings.TrimSpace(given.Value), want) {
			l.addAt(start+given.Line, key, "Check that it is the right file. A base may leave this field out.", "must be %s, not %q", want, truncate(given.Value))
			return false
		}
	}
	return true
}

// basesOf returns the valid entries of a file's extends. A single path counts as a list of one.
func (l *layers) basesOf(root *yaml.Node) []*yaml.Node {
	const next = "Write it as extends: [../base.yaml]."
	list := yamlfile.Get(root, keyExtends)
	if list == nil {
		return nil
	}
	entries := []*yaml.Node{list}
	if list.Kind == yaml.SequenceNode {
		entries = list.Content
	}
	return slices.DeleteFunc(entries, func(entry *yaml.Node) bool {
		entry.Value = strings.TrimSpace(entry.Value)
		switch {
		case entry.Kind != yaml.ScalarNode:
			l.addAt(entry.Line, keyExtends, next, "must be a path, not %s", yamlfile.KindName(entry.Kind))
		case yamlfile.IsNull(entry) || entry.Value == "":
			l.addAt(entry.Line, keyExtends, next, "is empty")
		case yamlfile.IsSecret(entry):
			l.addAt(entry.Line, keyExtends, next, "takes a plain path, and no %s", entry.Tag)
		case strings.Contains(entry.Value, "://"):
			l.addAt(entry.Line, keyExtends, "Copy the file into the repository, or add its repository as a submodule.", "takes a path, and no URL")
		default:
			return false
		}
		return true
	})
}

// base lays in the file that an entry of extends names, and returns its index or -1. A base that two files share
// is laid in once, below the first, so that it neither undoes that file nor adds its patches twice.
func (l *layers) base(entry *yaml.Node, chain []int) int {
	from := l.source.fileAt(entry.Line)
	path := yamlfile.ResolvePath(from.dir, entry.Value)
	// The cause is not wrapped, so that a missing base is not mistaken for a missing cluster file.
	refuse := func(next, format string, args ...any) int {
		l.addAt(entry.Line, keyExtends, next, format, args...)
		return -1
	}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return refuse(wherePathsStart, "there is no file %s", truncate(path))
	case err != nil:
		return refuse("", "%s", truncate(err.Error()))
	case !info.Mode().IsRegular():
		return refuse("Name each base by its own path.", "%s is a folder or a device, not a file", truncate(path))
	}
	index := slices.IndexFunc(l.opened, func(other fs.FileInfo) bool { return os.SameFile(info, other) })
	switch at := slices.Index(chain, index); {
	case at >= 0:
		return refuse("Move what they share into a base of its own.", "the files extend each other in a cycle: %s", l.describe(chain[at:], path))
	case index >= 0:
		return index
	case len(chain) > maxBaseDepth:
		return refuse("List several bases in one extends.", "bases are nested deeper than the limit of %d: %s", maxBaseDepth, l.describe(chain, path))
	case len(l.source.files) > maxBases:
		return refuse("Join some of them.", "%s is one base more than the limit of %d", truncate(path), maxBases)
	}
	text, err := textfile.Read(path)
	if err != nil {
		return refuse("", "%s", err.Error())
	}
	index = len(l.source.files)
	l.opened = append(l.opened, info)
	prefix, _ := filepath.Split(from.rebased(entry.Value))
	l.source.files = append(l.source.files, sourceFile{path: path, dir: filepath.Dir(path), prefix: prefix})
	l.read(text, append(slices.Clone(chain), index))
	return index
}

func (l *layers) describe(chain []int, last string) string {
	var paths []string
	for _, index := range chain {
		paths = append(paths, l.source.files[index].path)
	}
	return strings.Join(append(paths, last), " extends ")
}

// clone copies a tree without its comments, and moves it down by a number of lines.
func clone(node *yaml.Node, lines int) *yaml.Node {
	twin := &yaml.Node{Kind: node.Kind, Style: node.Style, Tag: node.Tag, Value: node.Value, Line: node.Line + lines, Column: node.Column}
	for _, part := range node.Content {
		twin.Content = append(twin.Content, clone(part, lines))
	}
	return twin
}
