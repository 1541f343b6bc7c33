package progress

import (
	"cmp"
	"sync"
	"time"

	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Timings say where a run spent its time. All figures are seconds.
type Timings struct {
	Seconds float64 `json:"seconds"`
	// Steps are in the order in which they started.
	Steps []Timing `json:"steps"`
}

// Timing is one step that has ended.
type Timing struct {
	Step  string `json:"step"`
	Group string `json:"group,omitempty"`
	// Start counts from the start of the run.
	Start   float64 `json:"start"`
	Seconds float64 `json:"seconds"`
	// Critical steps form the chain that decided how long the run took.
	Critical bool `json:"critical"`
}

// Stopwatch times the tasks of a run by their events.
type Stopwatch struct {
	began time.Time

	mu   sync.Mutex
	laps []*lap
	// titled holds the latest lap of each title, and last the latest to end.
	titled map[string]*lap
	last   *lap
}

type lap struct {
	started api.Event
	end     time.Time
	// before is the lap whose end let this one start.
	before *lap
}

// NewStopwatch starts the clock.
func NewStopwatch() *Stopwatch { return &Stopwatch{began: time.Now(), titled: map[string]*lap{}} }

// Record is a Reporter.
func (s *Stopwatch) Record(event api.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch open := s.titled[event.Task]; {
	case event.Kind == api.EventStarted:
		next := &lap{started: event, before: cmp.Or(s.titled[event.After], s.last)}
		s.laps, s.titled[event.Task] = append(s.laps, next), next
	case open != nil && (event.Kind == api.EventDone || event.Kind == api.EventFailed):
		open.end, s.last = event.Time, open
	}
}

// Timings reads the clock.
func (s *Stopwatch) Timings() *Timings {
	s.mu.Lock()
	defer s.mu.Unlock()
	critical := map[*lap]bool{}
	for link := s.last; link != nil; link = link.before {
		critical[link] = true
	}
	seconds := func(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }
	timings := &Timings{Seconds: seconds(time.Since(s.began)), Steps: []Timing{}}
	for _, l := range s.laps {
		if l.end.IsZero() {
			continue
		}
		timings.Steps = append(timings.Steps, Timing{
			Step: l.started.Task, Group: l.started.Group, Critical: critical[l],
			Start: seconds(l.started.Time.Sub(s.began)), Seconds: seconds(l.end.Sub(l.started.Time)),
		})
	}
	return timings
}
