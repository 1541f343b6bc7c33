package health

import (
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Alike reports whether two findings differ in nothing but their subjects.
func Alike(a, b api.Finding) bool {
	a.Subject = b.Subject
	return a == b
}

// Merge makes one finding of those that are alike, so that
// a fault of a hundred nodes is told once. It keeps the order, and never returns nil.
func Merge(findings []api.Finding) []api.Finding {
	merged := []api.Finding{}
	var subjects [][]string
	for _, f := range findings {
		i := slices.IndexFunc(merged, func(m api.Finding) bool { return Alike(m, f) })
		if i < 0 {
			merged = append(merged, f)
			subjects = append(subjects, []string{f.Subject})
			continue
		}
		if !slices.Contains(subjects[i], f.Subject) {
			subjects[i] = append(subjects[i], f.Subject)
		}
	}
	for i := range merged {
		merged[i].Subject = problem.List(subjects[i])
	}
	return merged
}
