package spec

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
)

// Flatten returns the file as Load read it, with its bases laid in and without defaults. Saved beside the file, the
// text loads to the same cluster. A comment names the base that a value comes from.
//
// !env and !file stay as they are. A secret that stands in a file itself becomes !env HIDDEN_1, HIDDEN_2 and so on,
// and hidden has the place of each.
func (c *Cluster) Flatten() (text []byte, hidden []string, err error) {
	if c.source.written == nil {
		return nil, nil, errors.New("the cluster was not loaded from a file")
	}
	f := &flattener{source: c.source, known: redact.New(c.Secrets()...)}
	root := clone(c.source.written, 0)
	secret := f.secretsIn(root)
	for _, entry := range yamlfile.Entries(root, "") {
		switch node := entry.Value; {
		case node.Kind != yaml.ScalarNode || yamlfile.IsSecret(node):
		case isPatch.MatchString(entry.Field) && isPatchText(node):
			if err := f.patchText(entry); err != nil {
				return nil, nil, err
			}
		// In our own fields, only a login within a URL is secret. A label's name may well speak of a key.
		case secret[node] && takesAnyText.MatchString(entry.Field), redact.New().Text(node.Value) != node.Value:
			f.hide(node, entry.Line, entry.Field)
		}
		f.layOut(entry.Value)
	}
	text, err = yamlfile.Join(root)
	return text, f.hidden, err
}

var takesAnyText = regexp.MustCompile(`\.(values|patches\[\d+\])\.|\.secretAccessKey$`)

type flattener struct {
	source source
	known  *redact.Redactor
	hidden []string
}

// secretsIn returns the values whose name or look calls them secret.
func (f *flattener) secretsIn(root *yaml.Node) map[*yaml.Node]bool {
	secret := map[*yaml.Node]bool{}
	redact.WalkNodes(root, func(node *yaml.Node, at redact.Place, value any) {
		secret[node] = !yamlfile.IsSecret(node) && f.known.Secret(at, value)
	})
	return secret
}

// hide leaves a value that cannot be loaded by mistake.
func (f *flattener) hide(node *yaml.Node, line int, field string) {
	f.hidden = append(f.hidden, f.source.place(line, field))
	node.Tag, node.Style, node.Value = "!env", yaml.TaggedStyle, fmt.Sprintf("HIDDEN_%d", len(f.hidden))
}

// patchText rewrites a patch that is written as text, if it holds a secret or a path.
func (f *flattener) patchText(patch yamlfile.Entry) error {
	parser := yamlfile.Parser{SecretTags: true}
	documents, fault := parser.Documents([]byte(patch.Value.Value))
	if fault != nil || len(documents) == 0 {
		// Only a lenient load gets here. Nothing can be told of such a text.
		f.hide(patch.Value, patch.Line, patch.Field)
		return nil
	}
	// A comment may hold a secret too.
	changed := f.known.Secret(redact.Place{}, patch.Value.Value)
	for _, document := range documents {
		secret := f.secretsIn(document)
		for _, entry := range yamlfile.Entries(document, patch.Field) {
			if yamlfile.IsFile(entry.Value) {
				entry.Value.Value, changed = f.source.fileAt(patch.Line).rebased(entry.Value.Value), true
			} else if secret[entry.Value] {
				f.hide(entry.Value, patch.Line, entry.Field)
				changed = true
			}
		}
	}
	if !changed {
		return nil
	}
	text, err := yamlfile.Encode(documents...)
	patch.Value.Value = string(text)
	return err
}

// layOut chooses a node's style, and notes the base that it comes from.
func (f *flattener) layOut(node *yaml.Node) {
	if len(node.Content) > 0 {
		node.Style &^= yaml.FlowStyle
		return
	}
	if strings.Contains(node.Value, "\n") {
		// The library does not write every block of text back as it read it.
		node.Style = yaml.DoubleQuotedStyle
		if survivesAsBlock.MatchString(node.Value) {
			node.Style = yaml.LiteralStyle
		}
	}
	if node.Line >= linesPerFile {
		node.LineComment = truncate(f.source.fileAt(node.Line).path)
	}
}

var survivesAsBlock = regexp.MustCompile(`^[!-~][ -~\n]*[!-~]\n?$`)
