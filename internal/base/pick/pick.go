// Package pick finds an item in a slice. Filtering and mapping are left to xslices.
package pick

import "slices"

// First returns the first item that passes the test, or nil. The pointer is into the slice.
func First[T any](items []T, test func(T) bool) *T {
	i := slices.IndexFunc(items, test)
	if i < 0 {
		return nil
	}
	return &items[i]
}
