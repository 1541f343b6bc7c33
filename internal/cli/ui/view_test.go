package ui

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/charmbracelet/x/ansi"
	"github.com/google/go-cmp/cmp"

	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// stage is a view on a fake clock, and a recording of what it wrote.
type stage struct {
	*testing.T
	view          *View
	written       bytes.Buffer
	width, height int
}

func onTerminal(t *testing.T, width, height int, play func(*stage)) {
	inPipe(t, func(s *stage) {
		s.width, s.height = width, height
		s.view.screen = &screen{size: func() (int, int) { return s.width, s.height }}
		play(s)
	})
}

func inPipe(t *testing.T, play func(*stage)) {
	synctest.Test(t, func(t *testing.T) {
		s := &stage{T: t}
		s.view = New(&s.written)
		defer s.view.Close()
		play(s)
	})
}

func (s *stage) send(kind api.EventKind, group, task, detail string) {
	s.view.Report(api.Event{Time: time.Now(), Kind: kind, Group: group, Task: task, Detail: detail})
}

func (s *stage) transfer(task string, bytes, total int64) {
	s.view.Report(api.Event{Time: time.Now(), Kind: api.EventUpdated, Task: task, Bytes: bytes, Total: total})
}

// resize takes the view's lock, as the view draws from a timer.
func (s *stage) resize(width, height int) {
	s.view.mu.Lock()
	defer s.view.mu.Unlock()
	s.width, s.height = width, height
}

func (s *stage) wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

var spinners = regexp.MustCompile("[" + spinner + "]")

// shown plays the recording as a terminal would.
func (s *stage) shown() string {
	s.view.mu.Lock()
	defer s.view.mu.Unlock()
	var rows []string
	parts := strings.Split(s.written.String(), eraseBelow)
	for i, part := range parts {
		text, up, drawn := strings.Cut(part, "\r\x1b[")
		lines := strings.Split(text, "\n")
		rows = append(rows[:max(0, len(rows)-1)], lines...)
		if drawn && i < len(parts)-1 {
			var n int
			if _, err := fmt.Sscanf(up, "%dA", &n); err != nil {
				s.Fatal(err)
			}
			rows = rows[:len(rows)-n]
		}
	}
	return spinners.ReplaceAllString(strings.Join(rows, "\n"), "*")
}

func (s *stage) expect(lines ...string) {
	s.Helper()
	if diff := cmp.Diff(lines, strings.Split(strings.TrimSuffix(s.shown(), "\n"), "\n")); diff != "" {
		s.Errorf("screen (-want +got):\n%s", diff)
	}
}

func TestLiveViewShowsTasksSideBySide(t *testing.T) {
	onTerminal(t, 80, 24, func(s *stage) {
		for i := range 6 {
			s.send(api.EventQueued, "servers", fmt.Sprint("server ", i), "waiting for the image")
		}
		s.send(api.EventStarted, "", "network demo", "")
		s.send(api.EventStarted, "", "image", "")
		s.transfer("image", 1e6, 200e6)
		s.wait(2 * time.Second)
		s.transfer("image", 141e6, 200e6)
		s.send(api.EventDone, "", "network demo", "10.0.0.0/24")
		s.wait(time.Second)
		s.expect(
			"✓ network demo                     10.0.0.0/24                               2s",
			"",
			"· servers (6)                      waiting for the image",
			"* image                            ███████████░░░░░ 70%  70 MB/s             3s")

		s.send(api.EventFailed, "", "image", "")
		s.view.Close()
		s.expect(
			"✓ network demo                     10.0.0.0/24                               2s",
			"✗ image                                                                      3s")
	})
}

func TestManyLikeTasksFoldButFailuresStay(t *testing.T) {
	onTerminal(t, 80, 24, func(s *stage) {
		for i := range 500 {
			s.send(api.EventStarted, "servers", fmt.Sprint("server ", i), "BUILD")
		}
		for i := range 498 {
			s.send(api.EventDone, "servers", fmt.Sprint("server ", i), "")
		}
		s.wait(time.Second)
		s.expect("", "* servers (500)                    498 done, 2 under way: BUILD              1s")
		s.send(api.EventFailed, "servers", "server 498", "no valid host")
		s.send(api.EventDone, "servers", "server 499", "")
		s.expect(
			"✗ server 498                       no valid host                             1s",
			"✗ servers (500)                    499 done, 1 failed                        1s")
	})
}

func TestOpenTasksFitEveryScreen(t *testing.T) {
	onTerminal(t, 120, 40, func(s *stage) {
		for i := range 15 {
			s.send(api.EventQueued, "", fmt.Sprint("later ", i), strings.Repeat("waiting ", 30))
			s.send(api.EventStarted, "", fmt.Sprint("网络 ", i, strings.Repeat("x", 4*i)), strings.Repeat("很长 ", 40))
		}
		s.transfer("网络 0", 9, 5)
		for _, size := range [][2]int{{120, 40}, {80, 24}, {40, 10}, {20, 4}, {5, 2}} {
			s.resize(size[0], size[1])
			s.wait(time.Second)
			rows := strings.Split(s.shown(), "\n")
			if len(rows) > s.height {
				s.Errorf("%v: %d rows", size, len(rows))
			}
			for _, row := range rows {
				if ansi.StringWidth(row) >= s.width {
					s.Errorf("%v: too wide: %q", size, row)
				}
			}
			if s.height == 10 && (strings.Contains(s.shown(), "later") || rows[len(rows)-1] != "  and 23 more") {
				s.Errorf("running tasks do not come first:\n%s", s.shown())
			}
		}
	})
}

func TestNarrowTerminalKeepsWordsWhole(t *testing.T) {
	onTerminal(t, 50, 24, func(s *stage) {
		s.send(api.EventWarning, "", "", "revoking yours stops the CCM; name another with ccm.credentialCloud or with --credential-cloud")
		s.send(api.EventDone, "", "security group of demo-controlplane", "deleted")
		s.send(api.EventStarted, "", "etcd", "waiting for a to set its clock")
		s.wait(time.Second)
		s.expect(
			"warning: revoking yours stops the CCM; name",
			"  another with ccm.credentialCloud or with",
			"  --credential-cloud",
			"✓ security group of demo-controlplane  deleted  0s",
			"",
			"* etcd      waiting for a to set its clock     1s")
	})
}

func TestOtherOutputAndQuestionsAreNotDrawnOver(t *testing.T) {
	onTerminal(t, 40, 24, func(s *stage) {
		s.send(api.EventStarted, "", "a", "")
		s.wait(time.Second)
		out := s.view.Writer(&s.written)
		fmt.Fprint(out, "half")
		s.wait(time.Second)
		fmt.Fprintln(out, " a line")
		s.wait(time.Second)

		resume := s.view.Pause()
		s.written.WriteString("Sure? ")
		s.send(api.EventWarning, "", "", "meanwhile")
		s.wait(time.Second)
		s.expect("half a line", "Sure? ")
		s.written.WriteString("y\n")
		resume()
		s.expect("half a line", "Sure? y", "warning: meanwhile", "", "* a                                  4s")
	})
}

func TestTheCloudsTextCannotControlTheTerminal(t *testing.T) {
	const hostile = "a\x1b[2J\x07\u009b\u202eb\rc\nerror: d"
	play := func(s *stage) {
		s.send(api.EventDone, "", hostile, hostile)
		s.send(api.EventWarning, "", "", hostile)
		s.view.Error(api.ErrorFailed, hostile)
		if text := s.written.String(); strings.ContainsAny(text, "\x1b\x07\u009b\u202e\r") || strings.Contains(text, "\nerror: d") {
			s.Errorf("wrote %q", text)
		}
	}
	inPipe(t, play)
	onTerminal(t, 80, 24, play)
}

func TestPipeGetsFewLinesButTheLastStatus(t *testing.T) {
	inPipe(t, func(s *stage) {
		s.send(api.EventQueued, "", "image", "waiting")
		s.send(api.EventStarted, "", "image", "")
		for i := range int64(600) {
			s.transfer("image", (i+1)*1e6, 600e6)
			s.wait(10 * time.Millisecond)
		}
		s.send(api.EventUpdated, "", "image", "saving")
		s.send(api.EventUpdated, "", "image", "checking")
		s.wait(time.Minute)
		s.send(api.EventDone, "", "image", "600 MB")
		s.expect("image: 33%  100 MB/s", "image: checking", "image: done in 1m06s: 600 MB")
	})
}

func TestPipeFoldsLikeTasksAndNeverFallsSilent(t *testing.T) {
	inPipe(t, func(s *stage) {
		s.send(api.EventWarning, "", "", "once")
		s.send(api.EventStarted, "", "network", "")
		s.send(api.EventUpdated, "", "network", "too brief to matter")
		s.send(api.EventDone, "", "network", "")
		for i := range 50 {
			s.send(api.EventStarted, "servers", fmt.Sprint("server ", i), "BUILD")
		}
		s.wait(3 * time.Minute)
		s.send(api.EventWarning, "", "", "once")
		for i := range 49 {
			s.send(api.EventDone, "servers", fmt.Sprint("server ", i), "")
		}
		s.wait(time.Second)
		s.send(api.EventFailed, "servers", "server 49", "no valid host")
		s.expect(
			"warning: once",
			"network: done in 0s",
			"servers (50): 50 under way: BUILD",
			"servers (50): 50 under way: BUILD (2m02s)",
			"servers (50): 49 done, 1 under way: BUILD",
			"server 49: failed after 3m01s: no valid host",
			"servers (50): failed after 3m01s: 49 done, 1 failed")
	})
}

func TestJSONLines(t *testing.T) {
	onTerminal(t, 80, 24, func(s *stage) {
		s.view.UseJSON()
		s.send(api.EventQueued, "g", "a", "later")
		s.send(api.EventStarted, "g", "a", "")
		for i := range int64(100) {
			s.transfer("a", i+1, 100)
		}
		s.send(api.EventFailed, "g", "a", "")
		s.view.Error(api.ErrorFailed, "broken\n  Mend it.")
		var got []string
		for decoder := json.NewDecoder(&s.written); ; {
			var event api.Event
			if err := decoder.Decode(&event); err == io.EOF {
				break
			} else if err != nil {
				s.Fatal(err)
			}
			got = append(got, string(event.Kind)+":"+event.Detail)
		}
		if diff := cmp.Diff([]string{"queued:later", "started:", "updated:", "failed:", "error:broken\n  Mend it."}, got); diff != "" {
			s.Error(diff)
		}
	})
}
