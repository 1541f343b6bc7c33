// Package parallel does the same work for several items side by side.
package parallel

import "golang.org/x/sync/errgroup"

// All is the limit that starts every item at once.
const All = -1

// Each calls do for each item, at most limit at a time, and waits for them all.
// One failure does not stop the others, so do keeps its own result and error, by the index.
func Each[T any](items []T, limit int, do func(i int, item T)) {
	var group errgroup.Group
	group.SetLimit(limit)
	for i, item := range items {
		group.Go(func() error {
			do(i, item)
			return nil
		})
	}
	_ = group.Wait()
}
