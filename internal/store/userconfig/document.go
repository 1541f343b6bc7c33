package userconfig

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/atomicfile"
	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
)

// Merged is the result of a merge: the file, the context's name in it, and whether the file changed.
type Merged struct {
	Path, Context string
	Changed       bool
}

// document is one of the user's files. It is edited as a YAML tree, since the
// clients' own types would drop comments and the fields that they do not know.
type document struct {
	files
	path   string
	tree   yaml.Node
	root   *yaml.Node
	isJSON bool
	isNew  bool
	before any
}

// files are the config files of one client, kubectl or talosctl.
type files struct {
	paths []string
	// home is the path that new entries go to. With create, its folder is made.
	home   string
	create bool
	// check is the client's own parser.
	check func([]byte) error
	// kubectl asks for kubectl's lock files and indentation.
	kubectl bool
}

// edit loads the files, lets change work on them, and saves those that changed.
func (f files) edit(change func([]*document)) (changed bool, err error) {
	var dirs []string
	for _, path := range f.paths {
		real, err := atomicfile.Resolve(path)
		if err != nil {
			return false, fmt.Errorf("%s: %w", path, err)
		}
		dir := filepath.Dir(real)
		if f.create && path == f.home {
			if err := os.MkdirAll(dir, 0o700); err != nil {
				return false, err
			}
		}
		dirs = append(dirs, dir)
	}
	// The same order in every run rules out a deadlock.
	for _, dir := range pick.Distinct(dirs) {
		unlock, err := atomicfile.Lock(dir)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
			continue // Nothing can be written there either.
		} else if err != nil {
			return false, err
		}
		defer unlock()
	}
	if f.kubectl {
		unlock, err := lockAsKubectl(f.paths)
		defer unlock()
		if err != nil {
			return false, err
		}
	}
	var docs []*document
	for _, path := range f.paths {
		doc := &document{path: path, files: f}
		if err := doc.load(); err != nil {
			return false, err
		}
		if !slices.ContainsFunc(docs, doc.sameFile) {
			docs = append(docs, doc)
		}
	}
	change(docs)
	for _, doc := range docs {
		saved, err := doc.save()
		if err != nil {
			return changed, err
		}
		changed = changed || saved
	}
	return changed, nil
}

func (d *document) sameFile(other *document) bool {
	a, _ := atomicfile.Resolve(d.path)
	b, _ := atomicfile.Resolve(other.path)
	return a == b
}

var yamlLine = regexp.MustCompile(`line \d+`)

func (d *document) load() error {
	data, err := os.ReadFile(d.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := d.parse(data); err != nil {
		// The parser's message may quote a key.
		where := yamlLine.FindString(err.Error())
		if where != "" {
			where = " at " + where
		}
		return problem.New("%s does not parse%s, so it was left alone", d.path, where).Next("Fix the file or move it away, and run the command again.")
	}
	return nil
}

func (d *document) parse(data []byte) error {
	d.isJSON = json.Valid(data)
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	if err := decoder.Decode(&d.tree); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	for {
		var further any
		if err := decoder.Decode(&further); errors.Is(err, io.EOF) {
			break
		} else if err != nil || further != nil {
			return errors.Join(err, errors.New("several documents"))
		}
	}
	d.isNew = len(d.tree.Content) == 0 || d.tree.Content[0].Tag == "!!null"
	if d.isNew {
		d.root = &yaml.Node{Kind: yaml.MappingNode}
		if bytes.HasPrefix(bytes.TrimSpace(data), []byte("#")) && len(d.tree.Content) == 0 {
			d.root.HeadComment = string(bytes.TrimSpace(data))
		}
		d.tree = yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{d.root}}
		return d.root.Decode(&d.before)
	}
	d.root = d.tree.Content[0]
	if err := d.root.Decode(&d.before); err != nil {
		return err
	}
	if d.root.Kind != yaml.MappingNode {
		return errors.New("not a mapping")
	}
	// With aliases written out, a change to one entry cannot reach another.
	expanded, fault := yamlfile.Expand(d.root)
	if fault != nil {
		return fmt.Errorf("line %d: %s", fault.Line, fault.Cause)
	}
	*d.root = *expanded
	return d.check(data)
}

func (d *document) save() (bool, error) {
	var after any
	if err := d.root.Decode(&after); err != nil || reflect.DeepEqual(d.before, after) {
		return false, err
	}
	var out bytes.Buffer
	var err error
	if d.isJSON {
		encoder := json.NewEncoder(&out)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(after)
	} else {
		encoder := yaml.NewEncoder(&out)
		if d.kubectl {
			encoder.SetIndent(2)
			encoder.CompactSeqIndent()
		}
		err = errors.Join(encoder.Encode(&d.tree), encoder.Close())
	}
	if err != nil || d.check(out.Bytes()) != nil {
		return false, fmt.Errorf("%s was left alone, since it would not have parsed after the change", d.path)
	}
	return true, atomicfile.Write(d.path, out.Bytes())
}

// uniqueName returns the first of name, name-1, name-2 … that is usable.
func uniqueName(name string, usable func(string) bool) string {
	candidate := name
	for n := 1; !usable(candidate); n++ {
		candidate = fmt.Sprintf("%s-%d", name, n)
	}
	return candidate
}

// isNumbered reports whether uniqueName could have made candidate from name.
func isNumbered(candidate, name string) bool {
	return regexp.MustCompile(`^` + regexp.QuoteMeta(name) + `(-\d+)?$`).MatchString(candidate)
}

// items returns the content of the list or mapping under a key, or nil.
func items(mapping *yaml.Node, key string) []*yaml.Node {
	return cmp.Or(yamlfile.Get(mapping, key), &yaml.Node{}).Content
}
