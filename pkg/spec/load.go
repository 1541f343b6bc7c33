package spec

import (
	"errors"
	"io/fs"
	"reflect"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/textfile"
	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
)

// Load reads a cluster.yaml, the bases that it extends, its patches and the secrets that they name,
// applies the defaults and validates it, all offline.
//
// The error holds every error that was found, each with its file, line and
// field, and has the methods Unwrap() []error and Usage() bool. It is
// fs.ErrNotExist only if the file itself is missing.
func Load(path string) (*Cluster, error) { return loadFile(path, source{}) }

// LoadLenient is Load for work that applies neither values nor patches, such as
// removing the cluster. An error in those, or a secret of theirs that cannot be
// read, does not fail the load. [Cluster.Incomplete] returns it.
func LoadLenient(path string) (*Cluster, error) { return loadFile(path, source{lenient: true}) }

// WithoutSecrets returns the cluster with a stand-in for each value of !env and !file, so it is the same whether or not
// those can be read. It can be compared and shown, and must not be applied. A file that has such values is read again.
func (c *Cluster) WithoutSecrets() (*Cluster, error) {
	if c.File() == "" || c.source.secrets.Withheld || len(c.source.secrets.Texts) == 0 && c.Incomplete() == nil {
		return c, nil
	}
	return loadFile(c.File(), source{secrets: yamlfile.Secrets{Withheld: true}})
}

// loadFile takes a source that says only how to load.
func loadFile(path string, from source) (*Cluster, error) {
	text, err := textfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, validationErrors{problem.Usage("%s: %w", path, fs.ErrNotExist).
			Next("Run `kubectl openstack-talos init` to write one, or name another file with -f.")}
	} else if err != nil {
		return nil, validationErrors{problem.Usage("%w", err)}
	}
	from.files, from.lines = []sourceFile{{path: path, dir: yamlfile.Folder(path)}}, map[string]int{}
	found := newFindings(from)
	root := readLayers(found, text)
	if err := found.err(); err != nil {
		return nil, err
	}

	c := &Cluster{source: found.source}
	// Decoding puts the secrets into the tree.
	c.source.written = clone(root, 0)
	c.source.lines[""] = root.Line
	decoder{c, found}.value(root, "", reflect.ValueOf(c).Elem())
	// In code these zero values ask for the default; in a file they are mistakes.
	if c.APIVersion == "" {
		found.add("apiVersion", "Add `apiVersion: "+APIVersion+"`.", "is required")
	}
	if c.Kind == "" {
		found.add("kind", "Add `kind: "+Kind+"`.", "is required")
	}
	if _, written := c.source.lines["controlPlane.count"]; written && c.ControlPlane.Count == 0 {
		found.add("controlPlane.count", "Use 1, 3, 5 or 7. To remove the cluster, run `down`.", "a cluster needs a control plane")
	}
	validator{c, found}.all()
	if err := found.err(); err != nil {
		return nil, err
	}
	c.source.incomplete = found.ignored
	return c, nil
}
