package yamlfile

import (
	"cmp"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/textfile"
)

// Limits on one file, counted with its aliases expanded.
const (
	maxDepth  = 64
	maxValues = 100_000
)

func tooDeep(line int) *Fault {
	return &Fault{line, fmt.Sprintf("values are nested deeper than the limit of %d levels", maxDepth),
		"Check that it is the right file, and look for an alias that contains itself."}
}

// Expand returns a copy of a tree with its aliases and merge keys written out,
// and its comments kept. It is for another program's file, which may have any
// size, so only what the aliases add counts against the limits.
func Expand(root *yaml.Node) (*yaml.Node, *Fault) {
	var aliases expander
	aliases.discount(root)
	expanded := aliases.expand(root, 0)
	return expanded, aliases.fault
}

type expander struct {
	values, bytes int
	used          bool
	fault         *Fault
}

func (e *expander) discount(node *yaml.Node) {
	e.values--
	e.bytes -= len(node.Value)
	for _, part := range node.Content {
		e.discount(part)
	}
}

// fail keeps the first fault.
func (e *expander) fail(fault *Fault) { e.fault = cmp.Or(e.fault, fault) }

func (e *expander) expand(node *yaml.Node, depth int) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		e.used = true
		node = node.Alias
	}
	e.values++
	e.bytes += len(node.Value)
	switch {
	case depth > maxDepth:
		e.fail(tooDeep(node.Line))
	case e.values > maxValues || e.bytes > textfile.MaxSize:
		e.fail(&Fault{node.Line, fmt.Sprintf("the file expands beyond the limit of %d values or %d MiB", maxValues, textfile.MaxSize>>20),
			"Look for aliases that multiply each other."})
	}
	twin := *node
	twin.Anchor, twin.Content = "", nil
	for _, part := range node.Content {
		if e.fault != nil {
			break
		}
		twin.Content = append(twin.Content, e.expand(part, depth+1))
	}
	if node.Kind == yaml.MappingNode && e.fault == nil {
		twin.Content = e.merge(twin.Content)
	}
	return &twin
}

// merge resolves << keys: a mapping's own keys win, then those merged first.
func (e *expander) merge(pairs []*yaml.Node) []*yaml.Node {
	var own, inherited []*yaml.Node
	seen := map[string]int{}
	for pair := range slices.Chunk(pairs, 2) {
		key, value := pair[0], pair[1]
		switch first, repeated := seen[key.Value]; {
		case key.Kind != yaml.ScalarNode || IsSecret(key):
			e.fail(&Fault{key.Line, "a key must be plain text", "If this is a template's {{ placeholder }}, fill it in first."})
		case key.Tag == "!!merge":
			e.used = true
			inherited = append(inherited, e.bases(key, value)...)
		case repeated:
			e.fail(&Fault{key.Line, fmt.Sprintf("%.100q is set twice, first on line %d", key.Value, first), "Keep one of the two."})
		default:
			seen[key.Value] = key.Line
			own = append(own, pair...)
		}
	}
	for pair := range slices.Chunk(inherited, 2) {
		key := pair[0]
		if _, set := seen[key.Value]; !set {
			seen[key.Value] = key.Line
			own = append(own, pair...)
		}
	}
	return own
}

// bases returns the keys and values that a << key brings.
func (e *expander) bases(key, value *yaml.Node) (pairs []*yaml.Node) {
	bases := []*yaml.Node{value}
	if value.Kind == yaml.SequenceNode {
		bases = value.Content
	}
	for _, base := range bases {
		if base.Kind != yaml.MappingNode {
			e.fail(&Fault{key.Line, "only mappings can be merged with <<", "Write <<: *NAME, where &NAME marks a mapping."})
			return nil
		}
		pairs = append(pairs, base.Content...)
	}
	return pairs
}
