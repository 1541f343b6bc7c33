package addons

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// CheckValues wants each key to be in the model, with a value of the same kind. otherwise is the advice for one that is not.
func CheckValues(path string, values, model map[string]any, otherwise string) (faults []error) {
	kinds := map[reflect.Kind]string{
		reflect.Bool: "true or false", reflect.Float64: "a number", reflect.String: "text", reflect.Slice: "a list", reflect.Map: "a map",
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		like, known := model[key]
		if !known {
			faults = append(faults, problem.Usage("%s: the chart has no value %q", path, key).
				Next("%s", strings.TrimSpace(problem.Suggest(key, slices.Sorted(maps.Keys(model)))+" "+otherwise)))
		} else if kind := reflect.ValueOf(like).Kind(); reflect.ValueOf(values[key]).Kind() != kind {
			faults = append(faults, problem.Usage("%s.%s must be %s", path, key, kinds[kind]).Next("Correct it, or leave it out."))
		}
	}
	return faults
}

// ExtendLists puts our entries before those of the user's lists, so that what they add does not cost a pod its way to the cloud.
func ExtendLists(theirs, ours map[string]any) {
	for key, inherited := range ours {
		if more, ok := theirs[key].([]any); ok {
			list, _ := inherited.([]any)
			theirs[key] = extend(list, more)
		}
	}
}

// extend appends more to list, and drops the entries whose name it takes.
func extend(list, more []any) []any {
	name := func(entry any) string {
		fields, _ := entry.(map[string]any)
		text, _ := fields["name"].(string)
		return text
	}
	kept := slices.DeleteFunc(append([]any{}, list...), func(entry any) bool {
		return name(entry) != "" && slices.ContainsFunc(more, func(added any) bool { return name(added) == name(entry) })
	})
	return append(kept, more...)
}
