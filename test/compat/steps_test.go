//go:build linux

package compat

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// step is what -v=1 logs of one step of a plan.
type step struct {
	Step, Detail string
	Disruptive   bool
	After        []string
}

// edges maps each step to those that it waits for.
type edges map[string][]string

// reaches reports whether one step waits for another, directly or not.
func (e edges) reaches(from, to string, seen map[string]bool) bool {
	if seen[from] {
		return false
	}
	seen[from] = true
	return slices.ContainsFunc(e[from], func(next string) bool { return next == to || e.reaches(next, to, seen) })
}

// reduced is the transitive reduction, which is the same for all graphs that allow the same orders.
func (e edges) reduced() edges {
	reduced := edges{}
	for name, after := range e {
		implied := func(before string) bool {
			return slices.ContainsFunc(after, func(other string) bool { return e.reaches(other, before, map[string]bool{}) })
		}
		reduced[name] = slices.DeleteFunc(slices.Clone(after), implied)
	}
	return reduced
}

func TestOnlyImpliedEdgesAreReduced(t *testing.T) {
	got := edges{"a": {}, "b": {"a"}, "c": {"a", "b"}, "d": {"a"}, "e": {"a", "c", "d"}}.reduced()
	want := edges{"a": {}, "b": {"a"}, "c": {"b"}, "d": {"a"}, "e": {"c", "d"}}
	diff := cmp.Diff(want, got)
	if diff != "" {
		t.Error(diff)
	}
}

// stepLines lists the steps in the JSON log of one plan, each with the steps that it waits for.
func stepLines(t *testing.T, n *normalizer, log string) []string {
	t.Helper()
	steps, all := map[string]step{}, edges{}
	for line := range strings.Lines(log) {
		if !strings.Contains(line, `"msg":"planned step"`) {
			continue
		}
		s := decode[step](t, n.text(line))
		// Steps with one name, such as those for floating IPs, are taken as one.
		steps[s.Step] = s
		all[s.Step] = append(all[s.Step], s.After...)
	}
	if len(steps) == 0 {
		t.Fatalf("no step was logged:\n%s", log)
	}
	var lines []string
	reduced := all.reduced()
	for _, name := range slices.Sorted(maps.Keys(steps)) {
		if all.reaches(name, name, map[string]bool{}) {
			t.Fatalf("steps with the name %q wait for each other, so their order cannot be told", name)
		}
		line := name
		if steps[name].Detail != "" {
			line += ": " + steps[name].Detail
		}
		if steps[name].Disruptive {
			line += " (disruptive)"
		}
		lines = append(lines, line)
		for _, before := range slices.Compact(slices.Sorted(slices.Values(reduced[name]))) {
			lines = append(lines, "    after "+before)
		}
	}
	return lines
}
