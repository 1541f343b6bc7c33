// Package export owns the hand-over of a cluster file to other engines: Flux or
// Argo CD, Cluster API, and Kamaji. It builds a tree of files, and never calls them.
package export

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// GuideFile says, in every export, how to apply it and what it leaves out.
const GuideFile = "EXPORT.md"

// Tree is one export. The same input gives the same bytes.
type Tree struct {
	// Target is flux, argocd, capi or kamaji.
	Target  string
	Cluster string
	// Files are by their path, with forward slashes.
	Files map[string][]byte
	Notes []Note
	// Secrets is a manifest of the Secrets that carry what was withheld. It is in no file.
	Secrets []byte
}

// Note is a setting that an export does not carry over as it is.
type Note struct {
	Field  string `json:"field"`
	Reason string `json:"reason"`
}

// object is a Kubernetes object or a part of one. The upstream projects' Go
// types would bring seven modules, each with its own version of Kubernetes.
type object = map[string]any

type builder struct {
	Tree
	file    *spec.Cluster
	scanner *secretScanner
	// resources are the files that kustomization.yaml lists.
	resources []string
	// err is the first failure to encode.
	err error
}

func newBuilder(target string, file *spec.Cluster, secrecy Secrecy) *builder {
	return &builder{Tree: Tree{Target: target, Cluster: file.Name, Files: map[string][]byte{}}, file: file, scanner: newSecretScanner(secrecy, file)}
}

func (b *builder) note(field, format string, args ...any) {
	if note := (Note{field, fmt.Sprintf(format, args...)}); !slices.Contains(b.Notes, note) {
		b.Notes = append(b.Notes, note)
	}
}

func (b *builder) encode(objects ...object) []byte {
	var documents [][]byte
	for _, o := range objects {
		text, err := yaml.Marshal(o)
		b.err = cmp.Or(b.err, err)
		documents = append(documents, text)
	}
	return bytes.Join(documents, []byte("---\n"))
}

// add writes objects to a file that kustomization.yaml lists.
func (b *builder) add(name string, objects ...object) {
	b.Files[name] = b.encode(objects...)
	b.resources = append(b.resources, name)
}

func kustomization(resources ...string) object {
	return object{"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "resources": resources}
}

func (b *builder) finish(guide string) (*Tree, error) {
	b.Files["kustomization.yaml"] = b.encode(kustomization(b.resources...))
	b.noteFields()
	slices.SortStableFunc(b.Notes, func(x, y Note) int { return strings.Compare(x.Field, y.Field) })
	guide += "\n## Not carried over as it is\n\n"
	for _, note := range b.Notes {
		guide += fmt.Sprintf("- `%s`: %s\n", note.Field, note.Reason)
	}
	if len(b.Notes) == 0 {
		guide += "Nothing.\n"
	}
	b.Files[GuideFile] = []byte(guide)
	if b.err != nil {
		return nil, b.err
	}
	return &b.Tree, b.scanner.checkOverrides()
}

func newObject(apiVersion, kind, namespace, name string, spec object) object {
	o := object{"apiVersion": apiVersion, "kind": kind, "metadata": omitEmpty(object{"name": name, "namespace": namespace})}
	if spec != nil {
		o["spec"] = spec
	}
	return o
}

// ensureMap returns the mapping at a path of keys, and makes those that are missing.
func ensureMap(o object, path ...string) object {
	for _, key := range path {
		next, _ := o[key].(object)
		if next == nil {
			next = object{}
			o[key] = next
		}
		o = next
	}
	return o
}

// omitEmpty drops the entries that are nil, "" or an empty list.
func omitEmpty(o object) object {
	maps.DeleteFunc(o, func(_ string, value any) bool {
		text, _ := json.Marshal(value)
		return slices.Contains([]string{"null", `""`, "[]"}, string(text))
	})
	return o
}

// digest returns the first hex digits of a value's hash.
func digest(value any, digits int) string {
	text, _ := json.Marshal(value)
	return fmt.Sprintf("%x", sha256.Sum256(text))[:digits]
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
