package spec

import (
	"fmt"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
)

// source remembers where a Cluster was read from.
type source struct {
	file string
	// dir is empty for a pipe, whose paths start at the working directory.
	dir     string
	lines   map[string]int
	secrets yamlfile.Secrets
	// lenient is set by LoadLenient, and incomplete is the first error that it ignored.
	lenient    bool
	incomplete error
}

// File returns the path that Load was given, or "" for a Cluster built in code.
func (c *Cluster) File() string { return c.source.file }

// Resolve returns the path that a path in the file means: relative to the
// file's folder, or with ~/ to the home folder. An empty path stays empty.
func (c *Cluster) Resolve(path string) string { return yamlfile.ResolvePath(c.source.dir, path) }

// Secrets returns the texts that !env and !file have put into the values and
// patches. They must reach no output.
func (c *Cluster) Secrets() []string { return slices.Clone(c.source.secrets.Texts) }

// Incomplete returns the first error in values or patches that LoadLenient ignored, or nil. If there is one, the
// values and patches can be neither applied nor compared.
func (c *Cluster) Incomplete() error { return c.source.incomplete }

// Locate formats the place of a field for an error, as in
// "cluster.yaml:14: workers[0].flavor". A field that the file lacks gets the
// line of its nearest parent, and one of a Cluster built in code stands alone.
func (c *Cluster) Locate(field string) string {
	return c.source.place(c.source.line(field), field)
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
	if s.file == "" {
		return field
	}
	place := s.file
	if line > 0 {
		place = fmt.Sprintf("%s:%d", s.file, line)
	}
	if field == "" {
		return place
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
