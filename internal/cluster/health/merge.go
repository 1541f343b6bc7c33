package health

import (
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// mostEvidence is how many lines of evidence a merged finding gathers.
const mostEvidence = 5

// Merge makes one finding of those with the same code, cause and next step, so that
// a fault of a hundred nodes is told once. It keeps the order, and never returns nil.
func Merge(findings []api.Finding) []api.Finding {
	merged := []api.Finding{}
	var subjects [][]string
	for _, f := range findings {
		i := slices.IndexFunc(merged, func(m api.Finding) bool { return m.Code == f.Code && m.Cause == f.Cause && m.Next == f.Next })
		if i < 0 {
			f.Evidence = slices.Clone(f.Evidence)
			merged = append(merged, f)
			subjects = append(subjects, []string{f.Subject})
			continue
		}
		if !slices.Contains(subjects[i], f.Subject) {
			subjects[i] = append(subjects[i], f.Subject)
		}
		for _, line := range f.Evidence {
			if len(merged[i].Evidence) < mostEvidence && !slices.Contains(merged[i].Evidence, line) {
				merged[i].Evidence = append(merged[i].Evidence, line)
			}
		}
	}
	for i := range merged {
		merged[i].Subject = problem.List(subjects[i])
	}
	return merged
}
