package infra

import (
	"cmp"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
)

// inUse picks, among duplicates, the one that something depends on, else any. It is nil if there is none.
func inUse[T any](items []T, used func(T) bool) *T {
	return cmp.Or(pick.First(items, used), pick.First(items, anyOne))
}

func subset[T comparable](some, of []T) bool {
	return !slices.ContainsFunc(some, func(item T) bool { return !slices.Contains(of, item) })
}

func sameSet[T comparable](a, b []T) bool { return subset(a, b) && subset(b, a) }
