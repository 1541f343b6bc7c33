package yamlfile

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// IsNull reports whether a node is null, whether written out or left blank.
func IsNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }

// IsBlank reports whether nothing at all was written for a node.
func IsBlank(node *yaml.Node) bool { return IsNull(node) && node.Value == "" }

// KindName words a kind of node for a message.
func KindName(kind yaml.Kind) string {
	return map[yaml.Kind]string{yaml.ScalarNode: "a single value", yaml.SequenceNode: "a list", yaml.MappingNode: "a mapping"}[kind]
}

// Entry is a value and its place.
type Entry struct {
	// Field is a path such as machine.files[0].content.
	Field string
	// Key is empty for the root and for the entry of a list.
	Key string
	// Line is that of the key, if there is one.
	Line  int
	Value *yaml.Node
}

// Entries lists a value and all below it, in the order of the text. Their fields start with field.
func Entries(root *yaml.Node, field string) []Entry {
	return appendEntries(nil, Entry{Field: field, Line: root.Line, Value: root})
}

func appendEntries(entries []Entry, at Entry) []Entry {
	entries = append(entries, at)
	for i, part := range at.Value.Content {
		if at.Value.Kind == yaml.SequenceNode {
			entries = appendEntries(entries, Entry{Field: fmt.Sprintf("%s[%d]", at.Field, i), Line: part.Line, Value: part})
		} else if i%2 == 1 {
			key := at.Value.Content[i-1]
			// Quoting shows the characters that cannot be seen.
			quoted := fmt.Sprintf("%.100q", key.Value)
			field := strings.TrimPrefix(at.Field+"."+quoted[1:len(quoted)-1], ".")
			entries = appendEntries(entries, Entry{Field: field, Key: key.Value, Line: key.Line, Value: part})
		}
	}
	return entries
}

// TextAtItsLine returns a value that is itself YAML, after as many empty lines as make its lines those of the file.
func TextAtItsLine(node *yaml.Node) []byte {
	above := node.Line - 1
	if node.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 {
		above = node.Line
	}
	return []byte(strings.Repeat("\n", above) + node.Value)
}

// Values converts a tree to maps and lists. scalar gives the value of every other node.
func Values(node *yaml.Node, scalar func(*yaml.Node) any) any {
	switch node.Kind {
	case yaml.MappingNode:
		fields := map[string]any{}
		for pair := range slices.Chunk(node.Content, 2) {
			fields[pair[0].Value] = Values(pair[1], scalar)
		}
		return fields
	case yaml.SequenceNode:
		entries := []any{}
		for _, entry := range node.Content {
			entries = append(entries, Values(entry, scalar))
		}
		return entries
	}
	return scalar(node)
}

// Get follows keys through mappings, and returns nil where they end. node may be nil.
func Get(node *yaml.Node, keys ...string) *yaml.Node {
	for _, key := range keys {
		i := index(node, key)
		if i < 0 {
			return nil
		}
		node = node.Content[i+1]
	}
	return node
}

func index(node *yaml.Node, key string) int {
	for i := 0; node != nil && node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
		if node.Content[i].Value == key {
			return i
		}
	}
	return -1
}

// Text returns the text of the value that Get finds, or "" if it is missing or null.
func Text(node *yaml.Node, keys ...string) string {
	node = Get(node, keys...)
	if node == nil || IsNull(node) {
		return ""
	}
	return node.Value
}

// Node converts texts, booleans, and structs, lists and maps of them to a tree. It leaves quoting to the encoder,
// which knows that kubectl reads a bare `no` as false.
func Node(value any) *yaml.Node {
	node, isNode := value.(*yaml.Node)
	if !isNode {
		node = &yaml.Node{}
		_ = node.Encode(value) // Such values always encode.
	}
	return node
}

// Set gives a key of a mapping the value's Node. The comments of the old value stay.
func Set(mapping *yaml.Node, key string, value any) {
	node, old := Node(value), Get(mapping, key)
	if old == nil {
		mapping.Content = append(mapping.Content, Node(key), node)
		return
	}
	node.HeadComment, node.FootComment = old.HeadComment, old.FootComment
	if node.Kind == yaml.ScalarNode {
		node.LineComment = old.LineComment
	}
	*old = *node
}

// Unset removes keys from a mapping, which may be nil.
func Unset(mapping *yaml.Node, keys ...string) {
	for _, key := range keys {
		if i := index(mapping, key); i >= 0 {
			mapping.Content = slices.Delete(mapping.Content, i, i+2)
		}
	}
}

// Child returns the mapping or list under a key, and makes it if need be.
func Child(mapping *yaml.Node, key string, kind yaml.Kind) *yaml.Node {
	if old := Get(mapping, key); old == nil || old.Kind != kind || len(old.Content) == 0 {
		Set(mapping, key, &yaml.Node{Kind: kind})
	}
	return Get(mapping, key)
}
