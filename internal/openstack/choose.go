package openstack

import (
	"cmp"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// Choose returns the item that a user named, by its ID or else by its name. No match, and two
// items of that name, are usage errors. Kind is for those, such as "flavor".
func Choose[T any](kind, given string, items []T, identify func(T) (id, name string)) (T, error) {
	var match, none T
	var matchingIDs, choices []string
	for _, item := range items {
		id, name := identify(item)
		if id == given {
			return item, nil
		}
		if name == given {
			match = item
			matchingIDs = append(matchingIDs, id)
		}
		choices = append(choices, cmp.Or(name, id))
	}
	switch len(matchingIDs) {
	case 0:
		return none, problem.Usage("this cloud has no %s %q", kind, given).Next("%s", problem.Suggest(given, choices))
	case 1:
		return match, nil
	}
	return none, problem.Usage("%d are named %q", len(matchingIDs), given).
		Next("Give the ID of the %s that you mean: %s.", kind, problem.List(matchingIDs))
}
