package infra

import "slices"

// where returns the items that pass the test.
func where[T any](items []T, test func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !test(item) })
}

// first returns the first item that passes the test, or nil.
func first[T any](items []T, test func(T) bool) *T {
	if i := slices.IndexFunc(items, test); i >= 0 {
		return &items[i]
	}
	return nil
}

// inUse picks, among duplicates, the one that something depends on, else any. It is nil if there is none.
func inUse[T any](items []T, used func(T) bool) *T {
	if found := first(items, used); found != nil || len(items) == 0 {
		return found
	}
	return &items[0]
}

// collect returns what get gives for each item, or nil if there is none.
func collect[T, U any](items []T, get func(T) U) (values []U) {
	for _, item := range items {
		values = append(values, get(item))
	}
	return values
}

func sameSet[T comparable](a, b []T) bool {
	lacks := func(in []T) func(T) bool { return func(item T) bool { return !slices.Contains(in, item) } }
	return !slices.ContainsFunc(a, lacks(b)) && !slices.ContainsFunc(b, lacks(a))
}
