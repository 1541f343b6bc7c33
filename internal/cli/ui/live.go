package ui

import (
	"fmt"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const (
	frameEvery = 100 * time.Millisecond
	spinner    = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
	// widest keeps the times near their tasks on a very wide terminal.
	widest     = 100
	titleWidth = 34
	timeWidth  = 7
)

// frame gives the lines that show the open tasks, no more than fit on the screen.
func (s *screen) frame(tasks []*task, now time.Time) []string {
	width, height := s.size()
	// One row is the cursor's, and one keeps the last finished task in sight.
	room := max(1, height-2)
	hidden := 0
	if len(tasks) > room {
		running := xslices.Filter(tasks, func(t *task) bool { return t.state != api.EventQueued })
		queued := xslices.Filter(tasks, func(t *task) bool { return t.state == api.EventQueued })
		hidden = len(tasks) - (room - 1)
		tasks = append(running, queued...)[:room-1]
	}
	lines := xslices.Map(tasks, func(t *task) string { return s.line(t, width, now) })
	if hidden > 0 {
		lines = append(lines, s.paint(faint, ansi.Truncate(fmt.Sprintf("  and %d more", hidden), width-1, "")))
	}
	return lines
}

// line draws a task. While it is open, its line must not wrap; once it is over, nothing may be cut.
func (s *screen) line(t *task, width int, now time.Time) string {
	// Some terminals wrap as soon as the last column is written.
	width--
	// The column gives way to a detail that needs the room.
	title := pad(t.title, min(titleWidth, width*2/5, width-2-2-ansi.StringWidth(t.detail)-timeWidth))
	room := min(width, widest) - 2 - ansi.StringWidth(title) - 2 - timeWidth
	detail := t.detail
	if t.bytes > 0 && !t.finished() {
		detail = strings.TrimSpace(bar(t, min(16, room-16)) + transfer(t) + "  " + detail)
	}
	if t.state == api.EventQueued {
		return s.paint(faint, ansi.Truncate(strings.TrimSpace("· "+title+"  "+detail), width, "…"))
	}

	var mark string
	switch t.state {
	case api.EventDone:
		mark, now = s.paint(green, "✓"), t.end
	case api.EventFailed:
		mark, now = s.paint(red, "✗"), t.end
	default:
		frames := []rune(spinner)
		mark = s.paint(cyan, string(frames[now.UnixMilli()/frameEvery.Milliseconds()%int64(len(frames))]))
		detail = ansi.Truncate(detail, max(0, room+max(0, width-widest)), "…")
	}
	line := mark + " " + title + "  " + pad(detail, room) + s.paint(faint, fmt.Sprintf("%*s", timeWidth, duration(now.Sub(t.start))))
	if t.finished() && ansi.StringWidth(line) > width {
		return strings.TrimSpace(mark+" "+title+"  "+detail) + "  " + s.paint(faint, duration(now.Sub(t.start)))
	}
	return ansi.Truncate(line, width, "")
}

func pad(text string, width int) string {
	return text + strings.Repeat(" ", max(0, width-ansi.StringWidth(text)))
}

func bar(t *task, cells int) string {
	if t.total <= 0 || cells < 4 {
		return ""
	}
	full := int(min(t.bytes, t.total) * int64(cells) / t.total)
	return strings.Repeat("█", full) + strings.Repeat("░", cells-full) + " "
}

func transfer(t *task) string {
	text := size(float64(t.bytes))
	if t.total > 0 {
		text = fmt.Sprintf("%d%%", min(t.bytes, t.total)*100/t.total)
	}
	if t.speed > 0 {
		text += "  " + size(t.speed) + "/s"
	}
	return text
}
