package spec

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/textfile"
	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
)

// linesPerFile makes one number of a file and a line in it: the file's index times this, plus the line. All lines in
// this package are such numbers. No file within the size limit has as many lines.
const linesPerFile = 2 * textfile.MaxSize

// source remembers where a Cluster was read from.
type source struct {
	// files are the cluster file and then its bases. A Cluster built in code has none.
	files []sourceFile
	// written is the file with its bases laid in, and without its secrets.
	written *yaml.Node
	lines   map[string]int
	secrets yamlfile.Secrets
	// lenient is set by LoadLenient, and incomplete is the first error that it ignored.
	lenient    bool
	incomplete error
}

type sourceFile struct {
	path string
	// dir is empty for a pipe, whose paths start at the working directory.
	dir string
	// prefix is dir as the cluster file would name it, and empty for its own folder.
	prefix string
}

// fileAt returns the file that a line is in. Line 0 is in the cluster file.
func (s source) fileAt(line int) sourceFile {
	if len(s.files) == 0 {
		return sourceFile{}
	}
	return s.files[line/linesPerFile]
}

// File returns the path that Load was given, or "" for a Cluster built in code.
func (c *Cluster) File() string { return c.source.fileAt(0).path }

// Bases returns the paths of the files that the file extends, directly or through others.
func (c *Cluster) Bases() []string {
	var paths []string
	for i := 1; i < len(c.source.files); i++ {
		paths = append(paths, c.source.files[i].path)
	}
	return paths
}

// Resolve returns the path that a path in the file means: relative to the
// file's folder, or with ~/ to the home folder. An empty path stays empty.
// Load has rewritten the paths of bases to start there too.
func (c *Cluster) Resolve(path string) string {
	return yamlfile.ResolvePath(c.source.fileAt(0).dir, path)
}

// Secrets returns the texts that !env and !file have put into the values and
// patches. They must reach no output.
func (c *Cluster) Secrets() []string { return slices.Clone(c.source.secrets.Texts) }

// Incomplete returns the first error in values or patches that LoadLenient ignored, or nil. If there is one, the
// values and patches can be neither applied nor compared.
func (c *Cluster) Incomplete() error { return c.source.incomplete }

// Locate formats the place of a field for an error, as in
// "cluster.yaml:14: workers[0].flavor". A field that the file lacks gets the
// line of its nearest parent, and one of a Cluster built in code stands alone.
// A section to which several files contribute gets a line in each.
func (c *Cluster) Locate(field string) string { return c.source.locate(field) }

func (s source) locate(field string) string {
	line := s.line(field)
	places := []string{s.place(line, "")}
	if len(s.files) > 1 && field != "" {
		first := make([]int, len(s.files))
		for below, at := range s.lines {
			if file := at / linesPerFile; file != line/linesPerFile && (strings.HasPrefix(below, field+".") || strings.HasPrefix(below, field+"[")) {
				first[file] = min(cmp.Or(first[file], at), at)
			}
		}
		for _, at := range first {
			if at != 0 {
				places = append(places, s.place(at, ""))
			}
		}
	}
	return withField(strings.Join(places, ", "), field)
}

func (s source) line(field string) int {
	for ; field != ""; field = parentOf(field) {
		if line, ok := s.lines[field]; ok {
			return line
		}
	}
	return s.lines[""]
}

func (s source) place(line int, field string) string {
	place := s.fileAt(line).path
	if place != "" && line%linesPerFile > 0 {
		place = fmt.Sprintf("%s:%d", place, line%linesPerFile)
	}
	return withField(place, field)
}

func withField(place, field string) string {
	if place == "" || field == "" {
		return place + field
	}
	return place + ": " + field
}

func parentOf(field string) string {
	return field[:max(strings.LastIndexAny(field, ".["), 0)]
}

func child(field, key string) string {
	if field == "" {
		return truncate(key)
	}
	return field + "." + truncate(key)
}

func item(field string, index int) string { return fmt.Sprintf("%s[%d]", field, index) }

// truncate shortens the user's text and replaces its control characters, so that it fits one line of a message.
func truncate(text string) string {
	const most = 100
	if len(text) > most {
		text = strings.ToValidUTF8(text[:most], "") + "…"
	}
	return strings.Map(func(r rune) rune {
		if r < ' ' || r == 0x7f {
			return '?'
		}
		return r
	}, text)
}
