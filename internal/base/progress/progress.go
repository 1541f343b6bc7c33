// Package progress owns the one stream of events in which a run tells what it
// is doing. Package ui draws it.
package progress

import (
	"fmt"
	"io"
	"time"

	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Reporter receives events, from many goroutines at once. A nil Reporter drops them.
type Reporter func(api.Event)

func (r Reporter) emit(event api.Event) {
	if r != nil {
		event.Time = time.Now()
		r(event)
	}
}

// Warn tells of something that the user should look at, though the run goes on.
func (r Reporter) Warn(format string, args ...any) {
	r.emit(api.Event{Kind: api.EventWarning, Detail: fmt.Sprintf(format, args...)})
}

// Notice tells of a choice that was made for the user.
func (r Reporter) Notice(format string, args ...any) {
	r.emit(api.Event{Kind: api.EventNotice, Detail: fmt.Sprintf(format, args...)})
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

func (t *Task) send(kind api.EventKind, detail string) {
	t.emit(api.Event{Kind: kind, Task: t.title, Group: t.group, Detail: detail})
}

// Queue announces the task before it can start, with what it waits for.
func (t *Task) Queue(detail string) { t.send(api.EventQueued, detail) }

// Run announces the start, calls work, and announces how it ended. The last
// status that work set stands as its result.
func (t *Task) Run(work func() error) error {
	t.emit(api.Event{Kind: api.EventStarted, Task: t.title, Group: t.group, After: t.After})
	if err := work(); err != nil {
		t.send(api.EventFailed, t.detail)
		return err
	}
	t.send(api.EventDone, t.detail)
	return nil
}

// Status says what the task is doing or waiting for. A repeat is dropped.
func (t *Task) Status(format string, args ...any) {
	if detail := fmt.Sprintf(format, args...); detail != t.detail {
		t.detail = detail
		t.send(api.EventUpdated, detail)
	}
}

// Result sets what stands beside the task once it is done.
func (t *Task) Result(format string, args ...any) { t.detail = fmt.Sprintf(format, args...) }

// Meter returns a writer that discards its bytes and reports them as the progress of a transfer, at
// most ten times a second and at the end. The count starts at done. Total is 0 if it is not known.
func (t *Task) Meter(done, total int64) io.Writer { return &meter{task: t, done: done, total: total} }

type meter struct {
	task        *Task
	done, total int64
	shown       time.Time
}

func (m *meter) Write(p []byte) (int, error) {
	m.done += int64(len(p))
	if t := m.task; len(p) > 0 && (m.done == m.total || time.Since(m.shown) > 100*time.Millisecond) {
		m.shown = time.Now()
		t.emit(api.Event{Kind: api.EventUpdated, Task: t.title, Group: t.group, Detail: t.detail, Bytes: m.done, Total: m.total})
	}
	return len(p), nil
}
