// Package progress owns the one stream of events in which a run tells what it
// is doing. Package ui draws it.
package progress

import (
	"fmt"
	"time"
)

// Kind says what an Event reports.
type Kind string

// The kinds of event. A task is Queued (optionally), Started, Updated any
// number of times, and then Done or Failed. Warnings and notices have no task.
const (
	Queued  Kind = "queued"
	Started Kind = "started"
	Updated Kind = "updated"
	Done    Kind = "done"
	Failed  Kind = "failed"
	Warning Kind = "warning"
	Notice  Kind = "notice"
)

// Event is one thing that happened.
type Event struct {
	Time time.Time `json:"time"`
	Kind Kind      `json:"kind"`
	// Task is the task's title, such as "network demo". It is unique among the tasks under way.
	Task string `json:"task,omitempty"`
	// Group names like tasks, such as "servers", which a view may draw as one line.
	Group string `json:"group,omitempty"`
	// Detail is what the task waits for, does or achieved.
	Detail string `json:"detail,omitempty"`
	// Bytes and Total measure a transfer. Total is 0 if it is not known.
	Bytes int64 `json:"bytes,omitempty"`
	Total int64 `json:"total,omitempty"`
	// After, when a task starts, is the one that it had to wait for longest, if that is known.
	After string `json:"-"`
}

// Reporter receives events, from many goroutines at once. A nil Reporter drops them.
type Reporter func(Event)

func (r Reporter) emit(event Event) {
	if r != nil {
		event.Time = time.Now()
		r(event)
	}
}

// Warn tells of something that the user should look at, though the run goes on.
func (r Reporter) Warn(format string, args ...any) {
	r.emit(Event{Kind: Warning, Detail: fmt.Sprintf(format, args...)})
}

// Notice tells of a choice that was made for the user.
func (r Reporter) Notice(format string, args ...any) {
	r.emit(Event{Kind: Notice, Detail: fmt.Sprintf(format, args...)})
}

// Task returns a task that has not been announced yet.
func (r Reporter) Task(group, title string) *Task {
	return &Task{Reporter: r, group: group, title: title}
}

// Task is one line of progress. It belongs to one goroutine at a time.
type Task struct {
	Reporter
	// After goes into the Started event.
	After string

	group, title, detail string
}

func (t *Task) send(kind Kind, detail string) {
	t.emit(Event{Kind: kind, Task: t.title, Group: t.group, Detail: detail})
}

// Queue announces the task before it can start, with what it waits for.
func (t *Task) Queue(detail string) { t.send(Queued, detail) }

// Run announces the start, calls work, and announces how it ended. The last
// status that work set stands as its result.
func (t *Task) Run(work func() error) error {
	t.emit(Event{Kind: Started, Task: t.title, Group: t.group, After: t.After})
	if err := work(); err != nil {
		t.send(Failed, t.detail)
		return err
	}
	t.send(Done, t.detail)
	return nil
}

// Status says what the task is doing or waiting for. A repeat is dropped.
func (t *Task) Status(format string, args ...any) {
	if detail := fmt.Sprintf(format, args...); detail != t.detail {
		t.detail = detail
		t.send(Updated, detail)
	}
}

// Result sets what stands beside the task once it is done.
func (t *Task) Result(format string, args ...any) { t.detail = fmt.Sprintf(format, args...) }

// Transferred reports how far a transfer has come.
func (t *Task) Transferred(bytes, total int64) {
	t.emit(Event{Kind: Updated, Task: t.title, Group: t.group, Detail: t.detail, Bytes: bytes, Total: total})
}
