package yamlfile

import (
	"fmt"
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
