//go:build linux

package reliability

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/hack/lab/talos"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// product begins the User-Agent of the plugins, and not that of the lab or the CCM.
const product = "openstack-talos/"

func isNotOurs(call simulator.Call) bool { return !strings.HasPrefix(call.UserAgent, product) }

// write names one write of a run. Steps run side by side, so it is counted among its like.
type write struct {
	call string
	nth  int
}

// stop is an instant: just before a write, or after it took effect and before its reply.
type stop struct {
	write
	after bool
}

func (s stop) String() string {
	return fmt.Sprint(map[bool]string{false: "before ", true: "after "}[s.after], strings.ReplaceAll(s.call, "/", " "), " #", s.nth)
}

var (
	anyID = regexp.MustCompile(`[0-9a-f-]{32,36}|\d{8}T[\d.]{10}Z-[0-9a-f]{12}`)
	// The lease's later renewals follow the clock, so another run need not come to them.
	heartbeat = regexp.MustCompile(` beat=([2-9]|\d\d)`)
)

// gate stands between the product and both OpenStack and Talos. It records the
// writes, and from its stop on lets no call through.
type gate struct {
	at   stop
	kill func()
	// tried, if not nil, makes the gate choose its stop: the first that no earlier run had.
	tried map[stop]bool

	mu     sync.Mutex
	dead   bool
	counts map[string]int
	writes []write
}

// pass reports whether the caller lives to hear the reply. subject tells writes of one kind apart for tried.
func (g *gate) pass(call, subject string, isWrite bool, proceed func() (tookEffect bool)) bool {
	g.mu.Lock()
	if !isWrite {
		alive := !g.dead
		g.mu.Unlock()
		if alive {
			proceed()
		}
		return alive
	}
	// Writes take turns, so that none slips in behind the stop.
	defer g.mu.Unlock()
	if g.dead {
		return false
	}
	call = anyID.ReplaceAllString(call, "ID")
	this := write{call, g.counts[call] + 1}
	novel := stop{write{call + subject, 0}, false}
	novel.after = g.tried[novel]
	if g.tried != nil && !g.tried[novel] {
		g.at = stop{this, novel.after}
	}
	if this != g.at.write || g.at.after {
		if !proceed() {
			return true
		}
		g.counts[call], g.writes = this.nth, append(g.writes, this)
	}
	g.dead = this == g.at.write
	if g.dead {
		g.kill()
		if g.tried != nil {
			g.tried[novel] = true
		}
	}
	return !g.dead
}

func (g *gate) run(ctx context.Context, w *world, f flow) error {
	g.counts = map[string]int{}
	defer w.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) (reply simulator.Reply) {
		if isNotOurs(*call) {
			return proceed()
		}
		if !g.pass(call.String(), "", call.IsWrite() && !heartbeat.Match(call.Body), func() bool {
			reply = proceed()
			return reply.Status < 400
		}) {
			if reply.Status == 201 && bytes.Contains(call.Body, []byte("openstack-talos lease")) {
				// Told that it has no lease, the dead run would remove the file that proves its death, as no kill does.
				return call.Fail(502, "The caller was killed.")
			}
			// Unlike a dropped connection, a refusal ends the dead run's clean-up without a pause.
			return call.Fail(400, "The caller was killed.")
		}
		return reply
	})()
	w.InterceptTalos(func(call talos.Call, next func() error) (err error) {
		subject := " on " + call.Server
		if apply, ok := call.Request.(*machine.ApplyConfigurationRequest); ok {
			subject += fmt.Sprintf(" of %08x", crc32.ChecksumIEEE(apply.GetData()))
		}
		if !g.pass("talos "+call.Method, subject, call.Write, func() bool {
			err = next()
			return err == nil
		}) {
			return status.Error(codes.Unavailable, "the caller was killed")
		}
		return err
	})
	defer w.InterceptTalos(nil)
	return f(ctx, w)
}

// record runs a flow to its end, and returns the stops around each of its writes.
func (w *world) record(f flow) (stops []stop) {
	w.Helper()
	g := &gate{}
	w.Must(g.run(w.Context(), w, f))
	g.mu.Lock()
	defer g.mu.Unlock()
	slices.SortStableFunc(g.writes, func(a, b write) int { return strings.Compare(a.call, b.call) })
	for _, write := range g.writes {
		stops = append(stops, stop{write, false}, stop{write, true})
	}
	return stops
}

// killAt ends a flow as a kill would: nothing that it does afterwards has any effect, in the cloud or on disk.
func (w *world) killAt(at stop, f flow) {
	w.Helper()
	if dead, err := w.kill(&gate{at: at}, f); !dead {
		w.Fatalf("the run never came to the stop %s, and ended with: %v", at, err)
	}
}

// kill reports whether the flow came to the gate's stop, and else how it ended.
func (w *world) kill(g *gate, f flow) (bool, error) {
	w.Helper()
	ctx, cancel := context.WithCancel(w.Context())
	defer cancel()
	var files map[string]file
	var unread error
	g.kill = func() {
		cancel()
		// The context's own kill comes a moment later, by when the process could have heard the refusal.
		if process := w.process.Load(); process != nil {
			_ = process.Kill() // It fails for one that has ended.
		}
		files, unread = readFiles(w.WorkDir)
	}
	err := g.run(ctx, w, f)
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.dead {
		return false, err
	}
	w.Must(errors.Join(unread, os.RemoveAll(w.WorkDir)))
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if file := files[path]; file.mode.IsDir() {
			w.Must(os.Mkdir(path, file.mode.Perm()))
		} else {
			w.Must(os.WriteFile(path, file.content, file.mode.Perm()))
		}
	}
	return true, nil
}

type file struct {
	mode    fs.FileMode
	content []byte
}

func readFiles(dir string) (map[string]file, error) {
	files := map[string]file{}
	return files, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		var content []byte
		if err == nil && !info.IsDir() {
			content, err = os.ReadFile(path)
		}
		if err == nil {
			files[path] = file{info.Mode(), content}
		} else if errors.Is(err, fs.ErrNotExist) {
			return nil // A temporary file, renamed meanwhile.
		}
		return err
	})
}

// sweep is a flow to be killed at each of its writes. A new flow needs only one of these.
type sweep struct {
	shape, file string
	// prepare leads up to the flow.
	prepare []flow
	flow    flow
	// ways are what a user may do next, and what must then hold. Each gets a lab of its
	// own, and the census of the larger of the project before and after an undisturbed flow.
	ways map[string]func(*world, census)
	// sample is how many cases run outside the heavy tier.
	sample int
}

func (s sweep) start(t *testing.T) *world {
	w := newWorld(t, s.shape, s.file)
	w.run(s.prepare...)
	return w
}

// test runs every case in the heavy tier, and else the sample.
func (s sweep) test(heavy bool) func(*testing.T) {
	return func(t *testing.T) { s.run(t, heavy) }
}

func (s sweep) run(t *testing.T, heavy bool) {
	t.Parallel()
	w := s.start(t)
	whole := w.census()
	stops := w.record(s.flow)
	if after := w.census(); after["server"] >= whole["server"] {
		whole = after
	}
	w.Close()

	type sweepCase struct {
		stop
		way string
	}
	var cases []sweepCase
	for _, at := range stops {
		for _, way := range slices.Sorted(maps.Keys(s.ways)) {
			cases = append(cases, sweepCase{at, way})
		}
	}
	if len(cases) < s.sample {
		t.Fatalf("only %d stops were recorded", len(stops))
	}
	if !heavy {
		rand.New(rand.NewPCG(1, uint64(len(t.Name())))).Shuffle(len(cases), func(i, j int) { cases[i], cases[j] = cases[j], cases[i] })
		cases = cases[:s.sample]
	}
	t.Logf("%d writes, %d stops, %d cases run", len(stops)/2, len(stops), len(cases))
	for _, c := range cases {
		t.Run(c.String()+", then "+c.way, func(t *testing.T) {
			tier.Share(t)
			t.Parallel()
			w := s.start(t)
			w.killAt(c.stop, s.flow)
			s.ways[c.way](w, whole)
		})
	}
}
