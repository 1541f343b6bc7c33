package ui

import (
	"fmt"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/progress"
)

// summary is a group as one task: how far it has come, and what most of the rest are doing.
func (g *group) summary() *task {
	sum := &task{title: fmt.Sprintf("%s (%d)", g.name, len(g.tasks)), group: g}
	count := map[progress.Kind]int{}
	for _, t := range g.tasks {
		count[t.state]++
		if t.state != progress.Queued && (sum.start.IsZero() || t.start.Before(sum.start)) {
			sum.start = t.start
		}
		if t.end.After(sum.end) {
			sum.end = t.end
		}
	}
	for _, state := range []progress.Kind{progress.Started, progress.Queued, progress.Failed, progress.Done} {
		if count[state] > 0 {
			sum.state = state
			break
		}
	}
	var parts []string
	if done := count[progress.Done]; done > 0 && done < len(g.tasks) {
		parts = append(parts, fmt.Sprintf("%d done", done))
	}
	if failed := count[progress.Failed]; failed > 0 {
		parts = append(parts, fmt.Sprintf("%d failed", failed))
	}
	detail, n := g.commonDetail(sum.state)
	switch {
	case sum.state == progress.Failed:
	case sum.state == progress.Done && n < len(g.tasks):
		parts = append(parts, "all done")
	case sum.state == progress.Started && detail == "":
		parts = append(parts, fmt.Sprintf("%d under way", count[sum.state]))
	case sum.state == progress.Started:
		parts = append(parts, fmt.Sprintf("%d under way: %s", count[sum.state], detail))
	case detail != "":
		parts = append(parts, detail)
	}
	sum.detail = strings.Join(parts, ", ")
	return sum
}

// commonDetail gives the commonest detail among the tasks in a state, and how many have it.
func (g *group) commonDetail(state progress.Kind) (detail string, most int) {
	count := map[string]int{}
	for _, t := range g.tasks {
		if t.state == state && t.detail != "" {
			count[t.detail]++
			if count[t.detail] > most {
				detail, most = t.detail, count[t.detail]
			}
		}
	}
	return detail, most
}
