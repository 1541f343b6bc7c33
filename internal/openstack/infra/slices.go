package infra

import (
	"cmp"
	"slices"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
)

// inUse picks, among duplicates, the one that something depends on, else any. It is nil if there is none.
func inUse[T any](items []T, used func(T) bool) *T {
	return cmp.Or(pick.First(items, used), pick.First(items, anyOne))
}

// split returns the items that pass the test, and the rest.
func split[T any](items []T, test func(T) bool) (passed, rest []T) {
	return xslices.Filter(items, test), xslices.Filter(items, func(item T) bool { return !test(item) })
}

func subset[T comparable](some, of []T) bool {
	return !slices.ContainsFunc(some, func(item T) bool { return !slices.Contains(of, item) })
}

func sameSet[T comparable](a, b []T) bool { return subset(a, b) && subset(b, a) }
