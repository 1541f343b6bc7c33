package spec

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/textfile"
	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
)

// MarshalJSON writes the patch as Load reads it: its path, or else its text.
func (p Patch) MarshalJSON() ([]byte, error) {
	if p.Path != "" {
		return json.Marshal(p.Path)
	}
	return json.Marshal(strings.TrimSuffix(string(p.YAML), "\n") + "\n")
}

const strategicOnly = "Write it as a strategic merge patch: the part of the machine config that is to change."

func (d decoder) patch(node *yaml.Node, field string, into *Patch) {
	switch {
	case node.Kind == yaml.SequenceNode:
		d.add(field, strategicOnly, "must be a path or a mapping, not a list")
	case node.Kind == yaml.MappingNode:
		d.inline[field] = node
	case isPatchText(node):
		d.inline[field] = node
		into.YAML = []byte(node.Value)
	default:
		// talosctl marks a file with @.
		into.Path = strings.TrimPrefix(node.Value, "@")
	}
}

// isPatchText tells a patch that is written as text from a path.
func isPatchText(node *yaml.Node) bool {
	return strings.Contains(node.Value, "\n") || strings.Contains(node.Value, ": ") || strings.HasPrefix(node.Value, "{")
}

func (v validator) patches(list string, patches []Patch) {
	for i := range patches {
		field, patch := item(list, i), &patches[i]
		if v.isReported(field) || !v.readPatch(field, patch) {
			continue
		}
		for _, fault := range v.parsePatch(v.inline[field], patch) {
			v.addPatchError(field, patch, fault)
		}
	}
}

// addPatchError reports an error in a patch, at its line in the file that holds the patch.
func (v validator) addPatchError(field string, patch *Patch, fault *yamlfile.Fault) {
	line, cause := v.source.line(field), fault.Cause
	switch inline := v.inline[field]; {
	case inline == nil:
		cause = fault.Place(cmp.Or(truncate(patch.Path), "its text")) + ": " + cause
	case fault.Line > 0 && (inline.Kind == yaml.MappingNode || inline.Style&yaml.LiteralStyle != 0):
		line += fault.Line%linesPerFile - line%linesPerFile
	}
	v.addAt(line, field, fault.Next, "%s", cause)
}

// readPatch loads patch.YAML, and reports whether it could. The cause is not wrapped, so that a missing patch is not
// mistaken for a missing cluster.yaml.
func (v validator) readPatch(field string, patch *Patch) bool {
	text, err := textfile.Decode(patch.YAML)
	if patch.Path != "" && patch.YAML == nil {
		text, err = textfile.Read(v.c.Resolve(patch.Path))
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		v.add(field, wherePathsStart, "there is no file %s", truncate(v.c.Resolve(patch.Path)))
	case err != nil:
		v.add(field, "", "%s", err.Error())
	default:
		patch.YAML = text
	}
	return err == nil
}

// parsePatch checks a patch, resolves its secrets, and leaves in patch.YAML a text that Talos accepts. inline is nil
// unless the patch is written in the cluster file.
func (v validator) parsePatch(inline *yaml.Node, patch *Patch) []*yamlfile.Fault {
	documents, rewrite, fault := patchDocuments(inline, patch.YAML)
	if fault != nil {
		return []*yamlfile.Fault{fault}
	}
	dir := v.source.fileAt(0).dir
	if patch.Path != "" {
		dir = yamlfile.Folder(v.c.Resolve(patch.Path))
	} else if inline != nil && inline.Kind == yaml.ScalarNode {
		// The paths within a text have not been rebased.
		dir = v.source.fileAt(inline.Line).dir
	}
	var faults []*yamlfile.Fault
	for _, document := range documents {
		for _, entry := range yamlfile.Entries(document, "") {
			fault := checkPatchEntry(entry)
			if fault == nil && yamlfile.IsSecret(entry.Value) {
				rewrite = true
				fault = v.c.source.secrets.Resolve(entry.Value, dir)
			}
			if fault != nil {
				faults = append(faults, fault)
			}
		}
	}
	if len(faults) > 0 {
		return faults
	}
	if rewrite {
		text, err := yamlfile.Encode(documents...)
		if err != nil {
			return []*yamlfile.Fault{{Cause: "the patch cannot be written out: " + err.Error(), Next: "Move it into a file of its own, without aliases."}}
		}
		patch.YAML = text
	}
	if fault := checkWithTalos(patch.YAML, documents, &v.c.source.secrets); fault != nil {
		return []*yamlfile.Fault{fault}
	}
	return nil
}

// patchDocuments parses a patch. It also reports whether the text must be rewritten, as Talos takes a merge key for an
// unknown field.
func patchDocuments(inline *yaml.Node, text []byte) (documents []*yaml.Node, rewrite bool, fault *yamlfile.Fault) {
	if inline != nil && inline.Kind == yaml.MappingNode {
		return []*yaml.Node{inline}, true, nil
	}
	if inline != nil {
		text = yamlfile.TextAtItsLine(clone(inline, inline.Line%linesPerFile-inline.Line))
	}
	parser := yamlfile.Parser{SecretTags: true}
	documents, fault = parser.Documents(text)
	if fault == nil && len(documents) == 0 {
		fault = emptyPatch()
	}
	return documents, parser.Aliased, fault
}

func emptyPatch() *yamlfile.Fault {
	return &yamlfile.Fault{Cause: "the patch is empty", Next: "Fill it in or remove it from the list."}
}

// checkPatchEntry finds mistakes that Talos would accept silently, or explain badly.
func checkPatchEntry(entry yamlfile.Entry) *yamlfile.Fault {
	fault, node := &yamlfile.Fault{Line: entry.Line}, entry.Value
	switch {
	case entry.Field == "" && (node.Kind == yaml.SequenceNode || len(node.Content) > 0 && node.Content[0].Value == "op"):
		fault.Cause, fault.Next = "the patch is a JSON 6902 patch, which Talos cannot apply to a config of several documents", strategicOnly
	case entry.Field == "" && node.Kind != yaml.MappingNode:
		fault.Cause, fault.Next = notAPatch, howPatchesStart
	case entry.Key == "$$patch":
		fault.Cause, fault.Next = entry.Field+" has the doubled $ that talhelper needs", "Write $patch. Nothing here replaces variables, so no $ is escaped."
	case yamlfile.IsBlank(node):
		fault.Cause, fault.Next = entry.Field+" is empty", `Fill it in or remove it. Write "" for empty text.`
	default:
		return nil
	}
	return fault
}
