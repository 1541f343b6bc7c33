package ui

import (
	"cmp"
	"strings"
	"time"

	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const (
	// plainAfter spares a log all but the result of a quick task.
	plainAfter = 2 * time.Second
	plainEvery = 5 * time.Second
	// plainRepeat keeps a long wait from looking like a hang, which some CI systems end.
	plainRepeat = 2 * time.Minute
)

// lastStatus is the status that was last printed for a task or a group.
type lastStatus struct {
	at     time.Time
	status string
}

// plainStatus is the line that a log is due about a task under way, or "".
func plainStatus(t *task, last *lastStatus, now time.Time) string {
	if t.state != api.EventStarted || now.Sub(t.start) < plainAfter {
		return ""
	}
	status := t.detail
	if t.bytes > 0 {
		status = strings.TrimSpace(transfer(t) + "  " + status)
	}
	status = cmp.Or(status, "under way")
	line := t.title + ": " + status
	switch silent := now.Sub(last.at); {
	case status != last.status && silent >= plainEvery:
	case silent >= plainRepeat:
		line += " (" + duration(now.Sub(t.start)) + ")"
	default:
		return ""
	}
	*last = lastStatus{now, status}
	return line + "\n"
}

// plainResult is the line of a task that is over.
func plainResult(t *task) string {
	line := t.title + ": done in "
	if t.state == api.EventFailed {
		line = t.title + ": failed after "
	}
	line += duration(t.end.Sub(t.start))
	if t.detail != "" {
		line += ": " + t.detail
	}
	return line
}
