package doctor

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"maps"
	"regexp"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/redact"
)

var notInFileName = regexp.MustCompile(`[^\w.-]`)

// fileName keeps a name that the cloud gave from leaving its folder in the archive.
func fileName(name string) string { return notInFileName.ReplaceAllString(name, "_") }

// Attach adds a file to the bundle. It is redacted like the rest.
func (r *Report) Attach(path string, text []byte) { r.files[path] = string(text) }

// Bundle returns a gzipped tar archive of the report and of what was read for it, without secrets.
func (r *Report) Bundle() ([]byte, error) {
	findings, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return nil, err
	}
	files := map[string]string{"findings.json": string(findings) + "\n", "findings.txt": r.String() + "\n"}
	for path, text := range r.files {
		files[path] = r.redact(text)
	}
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipper)
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if err := archive.WriteHeader(&tar.Header{Name: "doctor/" + path, Mode: 0o600, Size: int64(len(files[path])), ModTime: time.Now()}); err != nil {
			return nil, err
		}
		if _, err := archive.Write([]byte(files[path])); err != nil {
			return nil, err
		}
	}
	err = errors.Join(archive.Close(), zipper.Close())
	return packed.Bytes(), err
}

// RedactFile returns a cluster.yaml without its comments, and without the
// fields whose form is free, since a secret may stand anywhere in those.
func RedactFile(text []byte) ([]byte, error) {
	var hide func(node *yaml.Node)
	hide = func(node *yaml.Node) {
		node.HeadComment, node.LineComment, node.FootComment = "", "", ""
		for i, part := range node.Content {
			if node.Kind == yaml.MappingNode && i%2 == 1 && slices.Contains([]string{"patches", "values"}, node.Content[i-1].Value) {
				*part = yaml.Node{Kind: yaml.ScalarNode, Value: redact.Hidden}
			}
			hide(part)
		}
	}
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return nil, err
	}
	hide(&document)
	return yaml.Marshal(&document)
}
