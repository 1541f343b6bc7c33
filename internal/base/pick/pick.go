// Package pick picks items out of a slice. Filtering and mapping are left to xslices.
package pick

import (
	"cmp"
	"slices"
)

// First returns the first item that passes the test, or nil. The pointer is into the slice.
func First[T any](items []T, test func(T) bool) *T {
	i := slices.IndexFunc(items, test)
	if i < 0 {
		return nil
	}
	return &items[i]
}

// Distinct returns each item once, sorted, in a new slice. It is nil if there is none.
func Distinct[T cmp.Ordered](items []T) []T {
	return slices.Compact(slices.Sorted(slices.Values(items)))
}
