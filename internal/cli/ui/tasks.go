package ui

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// task is what the events have said of one task so far.
type task struct {
	title, detail string
	group         *group
	// state is Queued, Started, Done or Failed.
	state      api.EventKind
	start, end time.Time

	bytes, total int64
	// The speed is measured from the transfer's first event, as a task may do other work before.
	firstBytes int64
	firstTime  time.Time
	speed      float64

	printed lastStatus
	// deferred is an update that a program has not been sent yet.
	deferred *api.Event
}

func (t *task) finished() bool { return t.state == api.EventDone || t.state == api.EventFailed }

// group is a run of like tasks. It lasts until none of them is left to do.
type group struct {
	name    string
	tasks   []*task
	open    int
	printed lastStatus
}

// foldAbove is the most tasks of a group that are drawn one by one.
const foldAbove = 4

func (g *group) folded() bool { return g != nil && len(g.tasks) > foldAbove }

// board holds the tasks that are not over, in the order they were announced.
type board struct {
	open   []*task
	titled map[string]*task
	groups map[string]*group
}

func newBoard() *board { return &board{titled: map[string]*task{}, groups: map[string]*group{}} }

// apply records an event and returns its task.
func (b *board) apply(event api.Event) *task {
	t := b.titled[event.Task]
	if t == nil {
		t = b.add(event)
	}
	if event.Kind != api.EventUpdated {
		t.state = event.Kind
	}
	if t.state != api.EventQueued && t.start.IsZero() {
		t.start = event.Time
	}
	t.detail = oneLine(event.Detail)
	if event.Bytes > 0 && (t.bytes == 0 || event.Bytes < t.bytes) {
		t.firstBytes, t.firstTime, t.speed = event.Bytes, event.Time, 0
	} else if seconds := event.Time.Sub(t.firstTime).Seconds(); event.Bytes > 0 && seconds >= 0.5 {
		t.speed = float64(event.Bytes-t.firstBytes) / seconds
	}
	t.bytes, t.total = event.Bytes, event.Total
	if t.finished() {
		t.end = event.Time
		delete(b.titled, event.Task)
		b.open = slices.DeleteFunc(b.open, func(other *task) bool { return other == t })
		if t.group != nil {
			t.group.open--
			if t.group.open == 0 {
				delete(b.groups, t.group.name)
			}
		}
	}
	return t
}

func (b *board) add(event api.Event) *task {
	t := &task{title: oneLine(event.Task), state: api.EventStarted}
	b.titled[event.Task] = t
	b.open = append(b.open, t)
	if name := oneLine(event.Group); name != "" {
		if b.groups[name] == nil {
			b.groups[name] = &group{name: name}
		}
		t.group = b.groups[name]
		t.group.tasks = append(t.group.tasks, t)
		t.group.open++
	}
	return t
}

// lines gives a task for each line of the live view.
func (b *board) lines() []*task {
	var lines []*task
	seen := map[*group]bool{}
	for _, t := range b.open {
		switch {
		case !t.group.folded():
			lines = append(lines, t)
		case !seen[t.group]:
			seen[t.group] = true
			lines = append(lines, t.group.summary())
		}
	}
	return lines
}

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
