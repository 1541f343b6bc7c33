package ui

import (
	"fmt"
	"strings"

	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// summary is a group as one task: how far it has come, and what most of the rest are doing.
func (g *group) summary() *task {
	sum := &task{title: fmt.Sprintf("%s (%d)", g.name, len(g.tasks)), group: g}
	count := map[api.EventKind]int{}
	for _, t := range g.tasks {
		count[t.state]++
		if t.state != api.EventQueued && (sum.start.IsZero() || t.start.Before(sum.start)) {
			sum.start = t.start
		}
		if t.end.After(sum.end) {
			sum.end = t.end
		}
	}
	for _, state := range []api.EventKind{api.EventStarted, api.EventQueued, api.EventFailed, api.EventDone} {
		if count[state] > 0 {
			sum.state = state
			break
		}
	}
	var parts []string
	if done := count[api.EventDone]; done > 0 && done < len(g.tasks) {
		parts = append(parts, fmt.Sprintf("%d done", done))
	}
	if failed := count[api.EventFailed]; failed > 0 {
		parts = append(parts, fmt.Sprintf("%d failed", failed))
	}
	detail, n := g.commonDetail(sum.state)
	switch {
	case sum.state == api.EventFailed:
	case sum.state == api.EventDone && n < len(g.tasks):
		parts = append(parts, "all done")
	case sum.state == api.EventStarted && detail == "":
		parts = append(parts, fmt.Sprintf("%d under way", count[sum.state]))
	case sum.state == api.EventStarted:
		parts = append(parts, fmt.Sprintf("%d under way: %s", count[sum.state], detail))
	case detail != "":
		parts = append(parts, detail)
	}
	sum.detail = strings.Join(parts, ", ")
	return sum
}

// commonDetail gives the commonest detail among the tasks in a state, and how many have it.
func (g *group) commonDetail(state api.EventKind) (detail string, most int) {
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
