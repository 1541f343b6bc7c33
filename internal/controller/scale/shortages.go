package scale

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/event"

	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
)

const (
	// shortagePause is how long a refused flavor is not tried again, and shortageShown how long the refusal is reported.
	shortagePause = 3 * time.Minute
	shortageShown = 10 * time.Minute

	reasonQuota       = "QuotaExceeded"
	reasonNoValidHost = "NoValidHost"
	reasonBuildFailed = "BuildFailed"
)

// A place is where a server was asked for. The pool is part of it, as its server group or its disk may be what has no room.
type place struct {
	// flavor and zone are labels. The zone "" stands for all.
	pool, flavor, zone string
}

type shortage struct {
	reason, message string
	time, retry     time.Time
}

// shortages remembers the cloud's refusals. A restart forgets them, at the cost of one more attempt.
type shortages struct {
	mu      sync.Mutex
	byPlace map[place]shortage
	// changed tells that the reports are out of date.
	changed chan event.GenericEvent
}

func newShortages() *shortages {
	return &shortages{byPlace: map[place]shortage{}, changed: make(chan event.GenericEvent, 1)}
}

func (s *shortages) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
	select {
	case s.changed <- event.GenericEvent{Object: &nodeClass{}}:
	default:
	}
}

func (s *shortages) add(at place, reason, message string, now time.Time) {
	s.change(func() {
		s.byPlace[at] = shortage{reason: reason, message: message, time: now, retry: now.Add(shortagePause)}
	})
}

// end forgets the refusals that a launch in that place has disproved. One of a launch beside it still holds.
func (s *shortages) end(at place, launched time.Time) {
	s.change(func() {
		maps.DeleteFunc(s.byPlace, func(other place, found shortage) bool { return other.covers(at) && found.time.Before(launched) })
	})
}

// freeQuota allows another attempt at once, as a server has been deleted.
func (s *shortages) freeQuota() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for at, found := range s.byPlace {
		if found.reason == reasonQuota {
			found.retry = time.Time{}
			s.byPlace[at] = found
		}
	}
}

func (p place) covers(other place) bool {
	return p.pool == other.pool && p.flavor == other.flavor && (p.zone == "" || p.zone == other.zone)
}

func (s *shortages) available(at place, now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !now.Before(s.byPlace[at].retry) && !now.Before(s.byPlace[place{pool: at.pool, flavor: at.flavor}].retry)
}

func (s *shortages) report(pool string, now time.Time) (report []controllerconfig.Shortage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.byPlace, func(_ place, found shortage) bool { return now.Sub(found.time) > shortageShown })
	for at, found := range s.byPlace {
		if at.pool == pool {
			report = append(report, controllerconfig.Shortage{
				Flavor: at.flavor, Zone: at.zone, Reason: found.reason, Message: found.message, Time: found.time.UTC().Format(time.RFC3339),
			})
		}
	}
	slices.SortFunc(report, func(a, b controllerconfig.Shortage) int {
		return cmp.Or(cmp.Compare(a.Flavor, b.Flavor), cmp.Compare(a.Zone, b.Zone))
	})
	return report
}
