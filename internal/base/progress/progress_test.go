package progress

import (
	"errors"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/pkg/api"
)

func TestTheEventsOfATask(t *testing.T) {
	broken := errors.New("broken")
	for name, c := range map[string]struct {
		work func(*Task)
		err  error
		want string
	}{
		"nothing":   {func(*Task) {}, nil, "started:, done:"},
		"a result":  {func(task *Task) { task.Result("%d added", 2) }, nil, "started:, done:2 added"},
		"a failure": {func(task *Task) { task.Status("BUILD") }, broken, "started:, updated:BUILD, failed:BUILD"},
		"a repeated status": {func(task *Task) {
			task.Status("BUILD")
			task.Status("BUILD")
			task.Status("ACTIVE")
		}, nil, "started:, updated:BUILD, updated:ACTIVE, done:ACTIVE"},
		"a warning": {func(task *Task) { task.Warn("slow") }, nil, "started:, warning:slow, done:"},
	} {
		var got []string
		task := Reporter(func(e api.Event) {
			got = append(got, string(e.Kind)+":"+e.Detail)
			if named := e.Task == "server a" && e.Group == "servers"; named == (e.Kind == api.EventWarning) || e.Time.IsZero() {
				t.Errorf("%s: %+v", name, e)
			}
		}).Task("servers", "server a")
		err := task.Run(func() error {
			c.work(task)
			return c.err
		})
		if !errors.Is(err, c.err) || strings.Join(got, ", ") != c.want {
			t.Errorf("%s: got %q and %v, want %q", name, got, err, c.want)
		}
	}
}

func TestATaskRunsWithoutAReporter(t *testing.T) {
	broken := errors.New("broken")
	if err := Reporter(nil).Task("", "a").Run(func() error { return broken }); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
}

func TestAMeterReportsTheStartAndTheEnd(t *testing.T) {
	var got []api.Event
	meter := Reporter(func(e api.Event) { got = append(got, e) }).Task("", "image").Meter(4, 10)
	for _, part := range []string{"", "ab", "cd", "ef"} {
		if n, err := meter.Write([]byte(part)); n != len(part) || err != nil {
			t.Fatalf("wrote %d of %q: %v", n, part, err)
		}
	}
	if len(got) < 2 || got[0].Bytes != 6 || got[len(got)-1].Bytes != 10 || got[0].Total != 10 {
		t.Errorf("got %+v", got)
	}
}
