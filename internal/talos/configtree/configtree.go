// Package configtree treats machine configs as plain values. It tells whether two mean the same,
// and finds the strategic merge patches that lead from one to the other.
package configtree

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"
	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
)

// Config is the documents of a machine config or a patch. A scalar is a string or a Literal.
type Config []map[string]any

// Literal is a scalar other than text, in its own spelling, such as the file mode 0o644.
type Literal struct{ Tag, Value string }

// Parse reads a config that machinery has written.
func Parse(text []byte) Config {
	roots, _ := yamlfile.Split(text)
	return xslices.Map(roots, func(root *yaml.Node) map[string]any {
		return fields(yamlfile.Values(root, func(node *yaml.Node) any {
			if node.Tag == "!!str" {
				return node.Value
			}
			return Literal{node.Tag, node.Value}
		}))
	})
}

// Encode writes the documents, of which there must be at least one.
func (c Config) Encode() ([]byte, error) {
	return yamlfile.Encode(xslices.Map(c, func(document map[string]any) *yaml.Node { return nodeOf(document) })...)
}

// leadingKeys come first in a mapping, as people write them. The rest is sorted.
var leadingKeys = []string{"apiVersion", "kind", "name", "interface", "machine"}

func nodeOf(value any) *yaml.Node {
	switch value := value.(type) {
	case map[string]any:
		mapping := &yaml.Node{Kind: yaml.MappingNode}
		rank := func(key string) uint { return uint(slices.Index(leadingKeys, key)) }
		for _, key := range slices.SortedFunc(maps.Keys(value), func(a, b string) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a, b)) }) {
			mapping.Content = append(mapping.Content, nodeOf(key), nodeOf(value[key]))
		}
		return mapping
	case []any:
		return &yaml.Node{Kind: yaml.SequenceNode, Content: xslices.Map(value, nodeOf)}
	case Literal:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: value.Tag, Value: value.Value}
	}
	text, _ := value.(string)
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
}

func fields(value any) map[string]any {
	found, _ := value.(map[string]any)
	return found
}

func entries(value any) []any {
	found, _ := value.([]any)
	return found
}

// headerOf returns the keys that tell a document from any other. The main document has none.
func headerOf(document map[string]any) map[string]any {
	header := map[string]any{}
	for _, key := range []string{"apiVersion", "kind", "name"} {
		if value, set := document[key]; set {
			header[key] = value
		}
	}
	return header
}

// find returns the document that a patch would merge with this one, or nil.
func (c Config) find(like map[string]any) map[string]any {
	for _, document := range c {
		if document["kind"] == like["kind"] && document["name"] == like["name"] {
			return document
		}
	}
	return nil
}

// At returns the value at a path of the main document, or nil.
func (c Config) At(path ...string) any {
	var value any = c.find(nil)
	for _, key := range path {
		value = fields(value)[key]
	}
	return value
}

// Set changes the value at a path of the main document, whose mapping must exist. With nil it removes the value.
func (c Config) Set(value any, path ...string) {
	parent, key := fields(c.At(path[:len(path)-1]...)), path[len(path)-1]
	if value == nil {
		delete(parent, key)
	} else {
		parent[key] = value
	}
}

// place is where a value stands: the document's kind, which is "" for the main one, and then the keys.
type place []string

func placeOf(document map[string]any) place {
	kind, _ := document["kind"].(string)
	return place{kind}
}

func (p place) child(key string) place { return append(slices.Clip(p), key) }

func (p place) String() string { return strings.TrimPrefix(strings.Join(p, "."), ".") }

// isSection reports whether a place is near the top of the main document. There, an empty value means the same as none.
func (p place) isSection() bool { return p[0] == "" && len(p) <= 4 }

// sets are the lists whose order says nothing. The value is the key by which Talos merges and deletes an entry, if any.
var sets = map[string]string{
	"machine.certSANs": "", "machine.files": "", "machine.pods": "", "machine.kernel.modules": "", "machine.udev.rules": "",
	"machine.kubelet.extraMounts": "", "machine.kubelet.extraConfig.registerWithTaints": "",
	"machine.network.interfaces": "interface", "machine.network.extraHostEntries": "",
	"cluster.apiServer.certSANs": "", "cluster.apiServer.admissionControl": "name", "cluster.extraManifests": "", "cluster.inlineManifests": "",
	"ExtensionServiceConfig.environment": "",
}

// textOf returns a text that is equal for equal values.
func textOf(value any) string {
	text, _ := json.Marshal(value) // Plain values always encode, and maps come out sorted.
	return string(text)
}

// isEmpty reports whether a value holds no scalar.
func isEmpty(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		// In the kubelet's own config, an empty mapping replaces a default.
		return len(fields(value["extraConfig"])) == 0 && !slices.ContainsFunc(slices.Collect(maps.Values(value)), func(v any) bool { return !isEmpty(v) })
	case []any:
		return len(value) == 0
	}
	return value == nil
}

// same reports whether two values are equal, both empty, or the same set. It does not look for those further down.
func (p place) same(a, b any) bool {
	if _, isSet := sets[p.String()]; isSet {
		return slices.Equal(pick.Distinct(xslices.Map(entries(a), textOf)), pick.Distinct(xslices.Map(entries(b), textOf)))
	}
	if p.isSection() && p[len(p)-1] != "extraConfig" && isEmpty(a) && isEmpty(b) {
		return true
	}
	return textOf(a) == textOf(b)
}

// Align rewrites each part of c that means the same as in model the way that model has it, so that only real differences remain.
func (c Config) Align(model Config) {
	for _, document := range c {
		placeOf(document).align(document, model.find(document))
	}
}

func (p place) align(mapping, model map[string]any) {
	for _, key := range keysOf(mapping, model) {
		switch at := p.child(key); {
		case !at.same(mapping[key], model[key]):
			if below := fields(mapping[key]); below != nil {
				at.align(below, fields(model[key]))
			}
		case model[key] == nil:
			delete(mapping, key)
		default:
			mapping[key] = model[key]
		}
	}
}

func keysOf(a, b map[string]any) []string {
	return pick.Distinct(slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b)))
}

// MapTexts returns a copy with each text as change returns it. It visits them in a fixed order. An entry of a list has the list's field.
func (c Config) MapTexts(change func(field string, at redact.Place, text string) any) Config {
	var visit func(p place, at redact.Place, value any) any
	visit = func(p place, at redact.Place, value any) any {
		switch value := value.(type) {
		case map[string]any:
			changed := map[string]any{}
			for _, key := range keysOf(value, nil) {
				changed[key] = visit(p.child(key), at.Field(value, key), value[key])
			}
			return changed
		case []any:
			changed := make([]any, len(value))
			for i, entry := range value {
				changed[i] = visit(p, at.Entry(value, i), entry)
			}
			return changed
		case string:
			return change(p.String(), at, value)
		}
		return value
	}
	return xslices.Map(c, func(document map[string]any) map[string]any {
		return fields(visit(placeOf(document), redact.Place{}, document))
	})
}
