// Package ui draws a run's progress events: as a live view on a terminal, as
// plain lines in a pipe, or as JSON lines for a program.
package ui

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// jsonEvery is how often one task's updates may reach a program.
const jsonEvery = time.Second

// View draws events on one stream. It is safe for concurrent use.
//
// On a terminal, what is over is printed once and scrolls away, and only the
// open tasks below it are redrawn. The cursor rests above them, so erasing them
// needs no count of rows, which a resize would make wrong.
type View struct {
	mu     sync.Mutex
	w      io.Writer
	screen *screen
	json   bool
	board  *board
	// warned holds the warnings so far: a plan and the step that it foresees give the same.
	warned map[string]bool

	timer *time.Timer
	// drawn is true while open tasks are on the screen.
	drawn bool
	// midLine is true while someone else's unfinished line is under the cursor.
	midLine bool
	paused  int
	// pending is text that waits for the end of a pause.
	pending bytes.Buffer
}

// New returns a view on w, which is live if w is a terminal that can be redrawn.
func New(w io.Writer) *View {
	return &View{w: w, screen: screenOf(w), board: newBoard(), warned: map[string]bool{}}
}

// UseJSON makes the view write a JSON object for each event.
func (v *View) UseJSON() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.json, v.screen = true, nil
}

// Report takes an event. It is a progress.Reporter.
func (v *View) Report(event api.Event) {
	v.mu.Lock()
	defer v.mu.Unlock()
	switch event.Kind {
	case api.EventWarning:
		if !v.warned[event.Detail] {
			v.warned[event.Detail] = true
			if v.screen != nil {
				// Errors are left to the terminal to wrap, as they hold commands to be copied.
				width, _ := v.screen.size()
				event.Detail = wrapped(Printable(event.Detail), len("warning: "), min(width-1, widest))
			}
			v.message(event, v.screen.paint(yellow, "warning:")+" ")
		}
	case api.EventNotice:
		v.message(event, "")
	default:
		t := v.board.apply(event)
		if v.json {
			v.log(event, t)
		} else if t.finished() {
			v.printResult(t)
		}
		v.schedule()
	}
}

// Error shows an error that ended the run.
func (v *View) Error(code api.ErrorCode, text string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.message(api.Event{Time: time.Now(), Kind: api.EventError, Code: code, Detail: text}, v.screen.paint(red, "error:")+" ")
}

// Pause clears the view and holds it back, for a question, until resume is called.
func (v *View) Pause() (resume func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.paused++
	v.erase()
	return func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.paused--
		v.flush()
	}
}

// Close ends the live view. Tasks that never started are dropped, and any
// others that are still open are shown as failed.
func (v *View) Close() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.screen != nil {
		width, _ := v.screen.size()
		for _, t := range v.board.lines() {
			if !t.start.IsZero() {
				t.state, t.end = api.EventFailed, time.Now()
				v.pending.WriteString(v.screen.line(t, width, time.Now()) + "\n")
			}
		}
	}
	v.board = newBoard()
	v.flush()
}

// Writer wraps a stream that may share the view's terminal, so that the two do not garble each other.
func (v *View) Writer(w io.Writer) io.Writer { return viewWriter{v, w, IsTerminal(w) || w == v.w} }

type viewWriter struct {
	view   *View
	w      io.Writer
	shared bool
}

func (w viewWriter) Write(data []byte) (int, error) {
	if !w.shared || len(data) == 0 {
		return w.w.Write(data)
	}
	w.view.mu.Lock()
	defer w.view.mu.Unlock()
	w.view.erase()
	w.view.midLine = data[len(data)-1] != '\n'
	return w.w.Write(data)
}

func (v *View) message(event api.Event, prefix string) {
	if v.json {
		_ = json.NewEncoder(&v.pending).Encode(event)
	} else {
		v.pending.WriteString(prefix + indented(event.Detail) + "\n")
	}
	v.flush()
}

// log writes an event as JSON. A task's first status passes at once, as it may be
// all that explains a long silence; a later one may be held back for tick.
func (v *View) log(event api.Event, t *task) {
	if event.Kind == api.EventUpdated {
		first := t.printed.status == "" && t.detail != ""
		if !first && event.Time.Sub(t.printed.at) < jsonEvery {
			t.deferred = &event
			return
		}
		t.printed, t.deferred = lastStatus{event.Time, t.detail}, nil
	}
	_ = json.NewEncoder(&v.pending).Encode(event)
	v.flush()
}

// printResult prints a finished task, for good. A folded group is printed when its
// last task ends, but a failure is never folded away.
func (v *View) printResult(t *task) {
	if !t.group.folded() || t.state == api.EventFailed {
		v.pending.WriteString(v.result(t) + "\n")
	}
	if t.group.folded() && t.group.open == 0 {
		v.pending.WriteString(v.result(t.group.summary()) + "\n")
	}
	if v.pending.Len() > 0 {
		v.flush()
	}
}

func (v *View) result(t *task) string {
	if v.screen == nil {
		return plainResult(t)
	}
	width, _ := v.screen.size()
	return v.screen.line(t, width, t.end)
}

// schedule keeps a timer going for as long as a task is open.
func (v *View) schedule() {
	if v.timer != nil || len(v.board.open) == 0 {
		return
	}
	v.timer = time.AfterFunc(frameEvery, func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.timer = nil
		v.tick(time.Now())
		v.schedule()
	})
}

// tick redraws a terminal, and tells a pipe what is due.
func (v *View) tick(now time.Time) {
	switch {
	case v.json:
		for _, t := range v.board.open {
			if t.deferred != nil {
				t.deferred.Time = now
				v.log(*t.deferred, t)
			}
		}
	case v.screen == nil:
		for _, t := range v.board.lines() {
			last := &t.printed
			if t.group.folded() {
				last = &t.group.printed
			}
			v.pending.WriteString(plainStatus(t, last, now))
		}
	}
	v.flush()
}

const eraseBelow = "\r\x1b[J"

func (v *View) erase() {
	if v.drawn {
		_, _ = io.WriteString(v.w, eraseBelow)
		v.drawn = false
	}
}

// flush writes the pending text and the open tasks in one piece, so that nothing flickers.
func (v *View) flush() {
	if v.paused > 0 || v.midLine && v.pending.Len() == 0 {
		return
	}
	var out bytes.Buffer
	if v.drawn {
		out.WriteString(eraseBelow)
	}
	if v.midLine {
		out.WriteString("\n")
	}
	_, _ = v.pending.WriteTo(&out)
	v.midLine, v.drawn = false, v.screen != nil && len(v.board.open) > 0
	if v.drawn {
		lines := v.screen.frame(v.board.lines(), time.Now())
		fmt.Fprintf(&out, "\n%s\r\x1b[%dA", strings.Join(lines, "\n"), len(lines))
	}
	if out.Len() > 0 {
		_, _ = out.WriteTo(v.w)
	}
}
