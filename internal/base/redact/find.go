package redact

import (
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
)

// Walk calls visit for each scalar of a decoded document, and for each mapping that is empty.
func Walk(document any, path string, visit func(path string, at Place, value any)) {
	walk(document, path, Place{}, visit)
}

func walk(value any, path string, at Place, visit func(string, Place, any)) {
	switch value := value.(type) {
	case map[string]any:
		if len(value) == 0 {
			visit(path, Place{}, "{}")
		}
		for key, entry := range value {
			walk(entry, strings.TrimPrefix(path+"."+key, "."), at.Field(value, key), visit)
		}
	case []any:
		for i, entry := range value {
			walk(entry, path+"["+textOf(i)+"]", at.Entry(value, i), visit)
		}
	default:
		visit(path, at, value)
	}
}

// WalkNodes is Walk for a tree without aliases, whose scalars visit may change.
func WalkNodes(root *yaml.Node, visit func(node *yaml.Node, at Place, value any)) {
	walkNodes(root, yamlfile.Values(root, scalarOf), Place{}, visit)
}

func walkNodes(node *yaml.Node, value any, at Place, visit func(*yaml.Node, Place, any)) {
	switch value := value.(type) {
	case map[string]any:
		for pair := range slices.Chunk(node.Content, 2) {
			walkNodes(pair[1], value[pair[0].Value], at.Field(value, pair[0].Value), visit)
		}
	case []any:
		for i, entry := range node.Content {
			walkNodes(entry, value[i], at.Entry(value, i), visit)
		}
	default:
		visit(node, at, value)
	}
}

// Replace returns a copy of a decoded document with each scalar as change returns it.
func Replace(document any, change func(at Place, value any) any) any {
	return replace(document, Place{}, change)
}

func replace(value any, at Place, change func(Place, any) any) any {
	switch value := value.(type) {
	case map[string]any:
		changed := make(map[string]any, len(value))
		for key, entry := range value {
			changed[key] = replace(entry, at.Field(value, key), change)
		}
		return changed
	case []any:
		changed := make([]any, len(value))
		for i, entry := range value {
			changed[i] = replace(entry, at.Entry(value, i), change)
		}
		return changed
	}
	return change(at, value)
}

// Texts returns the set of a decoded document's scalars.
func Texts(document any) map[string]bool {
	texts := map[string]bool{}
	Walk(document, "", func(_ string, _ Place, value any) { texts[textOf(value)] = true })
	return texts
}

// Find returns the values of decoded documents that are secret wherever they turn up: those that
// a Secret holds, those that a key calls secret, and the passwords and tokens inside other values.
func Find(documents ...any) []string {
	return find(documents, Place.named)
}

// FindAll is Find, with the values that are secret only by their place. It serves for a
// message about these documents, which may quote any of them.
func FindAll(documents ...any) []string {
	return find(documents, func(at Place, value any) bool { return at.named(value) || at.Open(value) })
}

// Sealed returns what the Secrets among decoded documents hold.
func Sealed(documents ...any) (texts []string) {
	Walk(documents, "", func(_ string, at Place, value any) {
		if at.sealed {
			texts = append(texts, clearForms(textOf(value))...)
		}
	})
	return texts
}

// clearForms returns a value of a Secret, and what it says if it is base64.
func clearForms(text string) []string {
	if decoded, err := base64.StdEncoding.DecodeString(text); err == nil {
		return []string{text, string(decoded)}
	}
	return []string{text}
}

func find(documents []any, secret func(Place, any) bool) (found []string) {
	Walk(documents, "", func(_ string, at Place, value any) {
		texts := []string{textOf(value)}
		if at.sealed {
			texts = clearForms(texts[0])
		}
		for _, text := range texts {
			found = append(found, partsOf(text)...)
			if HasSecretObject(text) {
				// An inline manifest. A text that reads as itself would never end.
				inner := slices.DeleteFunc(Documents([]byte(text)), func(document any) bool { return document == any(text) })
				found = append(found, Find(inner...)...)
			}
			if secret(at, value) {
				found = append(found, at.valuesIn(text)...)
			}
		}
	})
	return slices.DeleteFunc(found, func(text string) bool { return len(text) < shortestWord || plain.MatchString(text) })
}

// valuesIn returns a text without the names of its flags or its variable, which a message may well speak of.
func (p Place) valuesIn(text string) (values []string) {
	if p.command {
		// Some charts take a whole command line as one text, or as the lines of a list.
		for word := range strings.FieldsSeq(text) {
			_, value := p.flagOf(strings.Trim(word, `"'`))
			values = append(values, value)
		}
		return values
	}
	if _, value, assigns := strings.Cut(text, "="); assigns && p.environment {
		return []string{text, value}
	}
	return []string{text}
}

// Landed returns the texts among Helm values that a chart has put into one of its Secrets, whole or
// as a part of a file or URL. sealed is what those Secrets hold.
func Landed(values any, sealed []string) (found []string) {
	Walk(values, "", func(_ string, _ Place, value any) {
		text := textOf(value)
		if Traceable(value) && slices.ContainsFunc(sealed, func(secret string) bool { return strings.Contains(secret, text) }) {
			found = append(found, text)
		}
	})
	return found
}

// Traceable reports whether a scalar is distinct enough for Landed to find it.
func Traceable(value any) bool {
	text := textOf(value)
	return len(text) >= shortestAnywhere && !plain.MatchString(text)
}

// Documents decodes YAML or JSON for the functions above, as far as it is valid. A number keeps its spelling.
func Documents(text []byte) (documents []any) {
	roots, _ := yamlfile.Split(text) // What stands before a syntax error still counts.
	for _, root := range roots {
		if value := yamlfile.Values(root, scalarOf); value != nil {
			documents = append(documents, value)
		}
	}
	return documents
}

func scalarOf(node *yaml.Node) any {
	switch {
	case node.Kind == yaml.AliasNode && node.Alias.Kind == yaml.ScalarNode:
		return scalarOf(node.Alias)
	case node.Kind == yaml.AliasNode:
		return "*" + node.Value // Following it could multiply the document without end.
	case node.Tag == "!!null":
		return nil
	case node.Tag == "!!bool":
		return strings.EqualFold(node.Value, "true")
	case node.Tag == "!!int" || node.Tag == "!!float":
		return json.Number(node.Value)
	}
	return node.Value
}
