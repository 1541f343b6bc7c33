package helm

import (
	"maps"
	"slices"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/base/yamldiff"
)

// edit is an object that is added, updated or removed. The side that it lacks has no text.
type edit struct{ before, after object }

func edits(before, after string) []edit {
	old := map[string]object{}
	for _, o := range split(before) {
		old[o.id()] = o
	}
	var all []edit
	for _, o := range split(after) {
		if was := old[o.id()]; was.text != o.text {
			all = append(all, edit{was, o})
		}
		delete(old, o.id())
	}
	for _, key := range slices.Sorted(maps.Keys(old)) {
		all = append(all, edit{before: old[key]})
	}
	return all
}

func (e edit) String() string {
	switch {
	case e.before.text == "":
		return "add " + e.after.String()
	case e.after.text != "":
		return "update " + e.after.String()
	case !e.removes():
		return "leave behind " + e.before.String()
	}
	return "remove " + e.before.String()
}

func (e edit) removes() bool { return e.after.text == "" && !e.before.kept() }

func summarize(edits []edit) []string { return xslices.Map(edits, edit.String) }

// describe lists each object and, indented below an updated one, the values that differ.
func describe(edits []edit, secrets *redact.Redactor) (lines []string) {
	for _, e := range edits {
		lines = append(lines, e.String())
		// A schema runs to thousands of lines.
		if e.before.text == "" || e.after.text == "" || e.after.Kind == kindCRD {
			continue
		}
		for _, line := range yamldiff.Lines("", e.before.decoded(), e.after.decoded(), secrets) {
			lines = append(lines, "  "+line)
		}
	}
	return lines
}
