package spec

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
)

// The directives by which a file takes back what its bases say. They are spelled as in Kustomize and Talos.
const (
	keyDirective     = "$patch"
	directiveDelete  = "delete"
	directiveReplace = "replace"
)

const patchList = `(talos|talos\.nodePatches\[\d+\]|controlPlane|workers\[\d+\])\.patches`

// growingLists are those to which each file adds its entries, as a patch is itself a layer.
var growingLists = regexp.MustCompile(`^(` + patchList + `|talos\.nodePatches)$`)

// merge lays over on base, which may be nil, and returns nil for a value that is deleted. It uses up both trees.
func (l *layers) merge(base, over *yaml.Node, field string) *yaml.Node {
	// An empty list says that there are none, as it does in a file without bases.
	joins := over.Kind == yaml.SequenceNode && len(over.Content) > 0 && (field == "workers" || field == "addons" || growingLists.MatchString(field))
	if over.Kind != yaml.MappingNode && !joins {
		if over.Kind == yaml.SequenceNode {
			// Such a list starts afresh anyway. In Helm values, nothing would refuse the entry.
			l.takeDirective(over, field)
		}
		return over
	}
	switch l.takeDirective(over, field) {
	case directiveDelete:
		if base == nil {
			l.addAt(over.Line, field, "Check the name, or remove this.", "cannot be deleted, as no base has it")
		}
		return nil
	case directiveReplace:
		base = nil
	}
	var below []*yaml.Node
	switch {
	case base == nil || yamlfile.IsNull(base):
	case base.Kind == over.Kind:
		below = base.Content
	case !strings.Contains(field, ".values."):
		l.addAt(over.Line, field, "Correct one of the two.", "is %s here, but %s in %s",
			yamlfile.KindName(over.Kind), yamlfile.KindName(base.Kind), l.source.place(base.Line, ""))
		return over
	}
	switch {
	case over.Kind == yaml.MappingNode:
		over.Content = l.mergeKeys(below, over.Content, field)
	case growingLists.MatchString(field):
		over.Content = slices.Concat(below, over.Content)
	default:
		over.Content = l.mergeNamed(below, over.Content, field)
	}
	return over
}

// takeDirective removes and returns the $patch of a mapping, or that of a list, where it is an entry of its own.
func (l *layers) takeDirective(node *yaml.Node, field string) string {
	value := yamlfile.Get(node, keyDirective)
	yamlfile.Unset(node, keyDirective)
	if node.Kind == yaml.SequenceNode {
		node.Content = slices.DeleteFunc(node.Content, func(entry *yaml.Node) bool {
			if len(entry.Content) != 2 || yamlfile.Get(entry, keyDirective) == nil {
				return false
			}
			value = entry.Content[1]
			return true
		})
	}
	if value == nil {
		return ""
	}
	switch directive := strings.ToLower(value.Value); {
	case directive != directiveDelete && directive != directiveReplace:
		l.addAt(value.Line, field, "Write $patch: delete to remove what the bases say, or $patch: replace to start afresh.", "$patch must be delete or replace")
	case directive == directiveDelete && node.Kind == yaml.SequenceNode:
		l.addAt(value.Line, field, "Give the entry a name. To drop all entries of the bases, write $patch: replace.", "$patch: delete does not say which entry")
	case directive == directiveDelete && (field == "" || len(node.Content) > 0 && !onlyNames(node, field)):
		l.addAt(value.Line, field, "To delete one field, write FIELD: {$patch: delete}. To keep only these fields, write $patch: replace.",
			"$patch: delete stands beside other fields")
	default:
		return directive
	}
	return ""
}

// onlyNames reports whether a mapping is an entry of a list, and holds no more than what it is found by.
func onlyNames(entry *yaml.Node, field string) bool {
	for pair := range slices.Chunk(entry.Content, 2) {
		if pair[0].Value != "name" && pair[0].Value != "preset" {
			return false
		}
	}
	return strings.HasSuffix(field, "]")
}

// mergeKeys keeps the order of the base, and adds new keys at the end.
func (l *layers) mergeKeys(base, over []*yaml.Node, field string) []*yaml.Node {
	pairs, at := slices.Collect(slices.Chunk(base, 2)), map[string]int{}
	for i, pair := range pairs {
		at[pair[0].Value] = i
	}
	for pair := range slices.Chunk(over, 2) {
		i, known := at[pair[0].Value]
		if !known {
			i, pairs = len(pairs), append(pairs, []*yaml.Node{nil, nil})
		}
		pairs[i] = []*yaml.Node{pair[0], l.merge(pairs[i][1], pair[1], child(field, pair[0].Value))}
	}
	return slices.Concat(slices.DeleteFunc(pairs, func(pair []*yaml.Node) bool { return pair[1] == nil })...)
}

// mergeNamed merges pools or add-ons. A name that one file lists twice stays twice, for the validator to refuse.
func (l *layers) mergeNamed(entries, over []*yaml.Node, field string) []*yaml.Node {
	at := map[string]int{}
	for i, entry := range entries {
		if name := nameOf(entry); name != "" {
			at[name] = i
		}
	}
	for _, entry := range over {
		name := nameOf(entry)
		i, known := at[name]
		if !known {
			i, entries = len(entries), append(entries, nil)
		}
		delete(at, name)
		entries[i] = l.merge(entries[i], entry, item(field, i))
	}
	return slices.DeleteFunc(entries, func(entry *yaml.Node) bool { return entry == nil })
}

// nameOf returns the name that a pool or an add-on will have.
func nameOf(entry *yaml.Node) string {
	return strings.TrimSpace(cmp.Or(yamlfile.Text(entry, "name"), strings.ToLower(yamlfile.Text(entry, "preset"))))
}
