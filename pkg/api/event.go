package api

import "time"

// Event is one thing that happened.
type Event struct {
	Time time.Time `json:"time"`
	Kind EventKind `json:"kind"`
	// Task is the task's title, such as "network demo". It is unique among the tasks under way.
	Task string `json:"task,omitempty"`
	// Group names like tasks, such as "servers", which a view may draw as one line.
	Group string `json:"group,omitempty"`
	// Detail is what the task waits for, does or achieved.
	Detail string `json:"detail,omitempty"`
	// Code is set on an error.
	Code ErrorCode `json:"code,omitempty"`
	// Bytes and Total measure a transfer. Total is 0 if it is not known.
	Bytes int64 `json:"bytes,omitempty"`
	Total int64 `json:"total,omitempty"`
	// After, when a task starts, is the one that it had to wait for longest, if that is known.
	After string `json:"-"`
}

// EventKind says what an Event reports.
type EventKind string

// The kinds of event. A task is Queued (optionally), Started, Updated any
// number of times, and then Done or Failed. Warnings and notices have no task.
const (
	EventQueued  EventKind = "queued"
	EventStarted EventKind = "started"
	EventUpdated EventKind = "updated"
	EventDone    EventKind = "done"
	EventFailed  EventKind = "failed"
	EventWarning EventKind = "warning"
	EventNotice  EventKind = "notice"
	// EventError ends a command that failed. A Go program gets the error itself.
	EventError EventKind = "error"
)
