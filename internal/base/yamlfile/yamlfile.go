// Package yamlfile owns the reading of users' YAML, so that every kind of file
// has the same limits and the same messages. No message quotes a value, as any
// value may be a password.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// Fault is what is wrong with a text.
type Fault struct {
	// Line is 0 for a fault of the whole text.
	Line        int
	Cause, Next string
}

// Place words where the fault is, as in "values.yaml:3".
func (f *Fault) Place(file string) string {
	if f.Line == 0 {
		return file
	}
	return fmt.Sprintf("%s:%d", file, f.Line)
}

// In returns the fault as the error of a file.
func (f *Fault) In(file string) error {
	return problem.Usage("%s: %s", f.Place(file), f.Cause).Next("%s", f.Next)
}

// Parser reads YAML into trees that hold no aliases or merge keys.
type Parser struct {
	// SecretTags admits !env and !file, for Secrets to resolve.
	SecretTags bool
	// Aliased is set once a text has used an alias or a merge key.
	Aliased bool
}

// Documents returns the documents of a text that are not empty.
func (p *Parser) Documents(text []byte) ([]*yaml.Node, *Fault) {
	roots, err := Split(text)
	if err != nil {
		return nil, explainSyntax(text, err)
	}
	var documents []*yaml.Node
	var aliases expander
	for _, root := range roots {
		document := aliases.expand(root, 0)
		if aliases.fault != nil {
			return nil, aliases.fault
		}
		if fault := p.check(text, root); fault != nil {
			return nil, fault
		}
		if !IsNull(document) {
			documents = append(documents, document)
		}
	}
	p.Aliased = p.Aliased || aliases.used
	return documents, nil
}

// Mapping reads a text that holds one mapping. An empty text gives an empty one.
func (p *Parser) Mapping(text []byte) (*yaml.Node, *Fault) {
	documents, fault := p.Documents(text)
	switch {
	case fault != nil:
		return nil, fault
	case len(documents) == 0:
		return &yaml.Node{Kind: yaml.MappingNode}, nil
	case len(documents) > 1:
		return nil, SecondDocument(documents)
	case documents[0].Kind != yaml.MappingNode:
		return nil, &Fault{documents[0].Line, "the file must be a mapping, not " + KindName(documents[0].Kind),
			"Check that it is the right file. Its lines have the form KEY: VALUE."}
	}
	return documents[0], nil
}

// SecondDocument is the fault of several documents where only one is read.
func SecondDocument(documents []*yaml.Node) *Fault {
	return &Fault{documents[1].Line, "a second document starts here", "Join the two, or give each a file of its own."}
}

// Split returns the root of each document as it is written, up to the first syntax error. It checks and expands
// nothing, and its error may quote the text, so users' files go through a Parser.
func Split(text []byte) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return roots, err
		}
		roots = append(roots, document.Content[0])
	}
}

const standardTags = "!!str !!int !!float !!bool !!null !!binary !!timestamp !!map !!seq !!merge"

// check finds what is valid YAML, but not what its writer meant.
func (p *Parser) check(text []byte, node *yaml.Node) *Fault {
	switch {
	case p.SecretTags && IsSecret(node):
	case IsSecret(node):
		return &Fault{node.Line, node.Tag + " is not read in this kind of file", "Write the value itself."}
	case node.Style&yaml.TaggedStyle != 0 && !slices.Contains(strings.Fields(standardTags), node.Tag):
		return &Fault{node.Line, `a value starts with "!", which YAML reads as a tag`, "Put single quotes around it."}
	case IsBlank(node) && node.Anchor != "":
		return &Fault{node.Line, `a value starts with "&", which YAML reads as an anchor`, "Put single quotes around it."}
	case node.Kind == yaml.ScalarNode && node.Style == 0 && strayNoBreakSpace.MatchString(node.Value):
		return explainNoBreakSpace(text, node.Line)
	}
	for _, part := range node.Content {
		if fault := p.check(text, part); fault != nil {
			return fault
		}
	}
	return nil
}

// Encode writes documents in block style and without comments.
func Encode(documents ...*yaml.Node) ([]byte, error) {
	return Join(plain(&yaml.Node{Content: documents}).Content...)
}

// Join writes documents as they are, indented by two. There must be at least one.
func Join(documents ...*yaml.Node) ([]byte, error) {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	for _, document := range documents {
		if err := encoder.Encode(document); err != nil {
			return nil, err
		}
	}
	err := encoder.Close()
	return text.Bytes(), err
}

func plain(node *yaml.Node) *yaml.Node {
	twin := &yaml.Node{Kind: node.Kind, Style: node.Style &^ yaml.FlowStyle, Tag: node.Tag, Value: node.Value}
	if strings.Contains(node.Value, "\n") {
		// The library does not write every block of text back as it read it.
		twin.Style = yaml.DoubleQuotedStyle
	}
	for _, part := range node.Content {
		twin.Content = append(twin.Content, plain(part))
	}
	return twin
}
