package verify

import (
	"context"
	"encoding/json"
	"encoding/xml"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

func TestPollFindings(t *testing.T) {
	denied := errors.New("denied")
	fault := func(code api.Code, gracePeriod time.Duration) *pendingFinding {
		return pendingFor(gracePeriod, "x", code, "cause")
	}
	for _, test := range []struct {
		name string
		look func(since time.Duration) (*pendingFinding, error)
		want api.Code
		err  error
		// takes is on the test's fake clock, and may be exceeded by one pause.
		takes time.Duration
	}{
		{"certain", func(time.Duration) (*pendingFinding, error) { return fault(api.NoCCM, noGrace), nil }, api.NoCCM, nil, 0},
		{"lasting", func(time.Duration) (*pendingFinding, error) { return fault(api.NoTraffic, time.Minute), nil }, api.NoTraffic, nil, time.Minute},
		{"open to the end", func(time.Duration) (*pendingFinding, error) { return fault(api.NoAddress, untilTimeout), nil }, api.NoAddress, nil, time.Hour},
		{"each fault has its own grace period", func(since time.Duration) (*pendingFinding, error) {
			if since < 50*time.Second {
				return fault(api.NoAddress, time.Minute), nil
			} else if since < 100*time.Second {
				return fault(api.NoTraffic, time.Minute), nil
			}
			return nil, nil
		}, "", nil, 100 * time.Second},
		{"refused", func(time.Duration) (*pendingFinding, error) { return nil, denied }, "", denied, 0},
		{"never reached", func(time.Duration) (*pendingFinding, error) { return nil, io.EOF }, "", io.EOF, 2 * time.Second},
		{"a short outage", func(since time.Duration) (*pendingFinding, error) {
			if since == 0 {
				return fault(api.NoAddress, untilTimeout), nil
			} else if since < 40*time.Second {
				return nil, io.EOF
			}
			return nil, nil
		}, "", nil, 40 * time.Second},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				findings, err := pollFindings(t.Context(), progress.Reporter(nil).Task("", ""), start.Add(time.Hour),
					single(func(context.Context) (*pendingFinding, error) { return test.look(time.Since(start)) }))
				var got api.Code
				if len(findings) > 0 {
					got = findings[0].Code
				}
				if took := time.Since(start); got != test.want || !errors.Is(err, test.err) || took < test.takes || took > test.takes+min(test.takes, 5*time.Second) {
					t.Errorf("got %q, %v after %s", got, err, took)
				}
			})
		})
	}
}

func concluded(findings ...api.Finding) api.CheckResult {
	result := api.CheckResult{Name: api.NodesCheck, Findings: findings}
	conclude(&result, errFound)
	return result
}

func TestOutcomes(t *testing.T) {
	if (api.CheckResult{}).Err() == nil {
		t.Error("a result without an outcome counts as passed")
	}
	if result := concluded(api.Finding{Code: api.NotRoutable}); result.Outcome != api.CheckNotRun || result.Err() == nil {
		t.Errorf("an unroutable address gives %s", result.Outcome)
	}
	if result := concluded(api.Finding{Code: api.NotRoutable}, api.Finding{Code: api.NotRemoved}); result.Outcome != api.CheckFailed {
		t.Errorf("a load balancer that stays gives %s", result.Outcome)
	}
	if result := Stopped("p", context.Canceled); result.Findings[0].Code != api.Interrupted || !errors.Is(result.Err(), context.Canceled) {
		t.Errorf("an interruption gives %+v", result)
	}
	if got := Stopped("p", problem.New("no login").Next("Log in.")).Findings[0]; got != (api.Finding{
		Subject: "p", Code: api.CouldNotRun, Cause: "no login", Next: "Log in.",
	}) {
		t.Errorf("a failed login gives %+v", got)
	}
	got := concluded(api.Finding{Subject: "node a", Code: api.NotPatched, Cause: "100% so", Next: "Repair."}, api.Finding{
		Subject: "node b", Code: api.ServerDown, Cause: "off", Next: "Start.",
	}, api.Finding{Subject: "node c", Code: api.NotPatched, Cause: "100% so", Next: "Repair."}).Err().Error()
	if want := "node a, node c: 100% so [NotPatched]\n  Repair.\nnode b: off [ServerDown]\n  Start."; got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestJSONKeepsItsNames(t *testing.T) {
	got, err := json.Marshal(api.CheckResult{
		Name: "n", Outcome: api.CheckNotApplicable, Summary: "s", Seconds: 1.5, Findings: []api.Finding{{Subject: "a", Code: api.NoCCM, Cause: "b", Next: "c"}},
		Nodes: []api.NodeEvidence{{
			Name: "a", ProviderID: "b", ServerID: "c", ServerName: "d", ServerStatus: "e", Address: "f", Zone: "g", Ready: true, Code: api.NoCCM,
		}},
		LoadBalancer: &api.LoadBalancerEvidence{Namespace: "a", Address: "b", ID: "c", Provider: "d", NodePort: 1, Requests: 2, AnswerBytes: 3, Removed: true},
	})
	const want = `{"name":"n","outcome":"notApplicable","summary":"s","findings":[{"code":"NoCCM","subject":"a","cause":"b","next":"c"}],` +
		`"nodes":[{"name":"a","providerID":"b","serverID":"c","serverName":"d","serverStatus":"e","address":"f","zone":"g","ready":true,"code":"NoCCM"}],` +
		`"loadBalancer":{"namespace":"a","address":"b","id":"c","provider":"d","nodePort":1,"requests":2,"answerBytes":3,"removed":true},"seconds":1.5}`
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestJUnit(t *testing.T) {
	var text strings.Builder
	if err := WriteJUnit(&text, []api.CheckResult{
		{Name: "a", Outcome: api.CheckPassed, Seconds: 1},
		concluded(api.Finding{Subject: "lb", Code: api.WrongBackend, Cause: "<h1>]]>&\x00", Next: "Look."}),
		{Name: "c", Outcome: api.CheckNotApplicable, Summary: "no Octavia", Seconds: 0.5},
		Stopped("d", errors.New("no login")),
	}); err != nil {
		t.Fatal(err)
	}
	var report struct {
		Suite junitSuite `xml:"testsuite"`
	}
	if err := xml.Unmarshal([]byte(text.String()), &report); err != nil {
		t.Fatal(err)
	}
	s := report.Suite
	if s.Tests != 4 || s.Failures != 1 || s.Skipped != 1 || s.Errors != 1 || s.Time != "1.500" ||
		s.Cases[1].Failure.Type != api.WrongBackend || !strings.Contains(s.Cases[1].Failure.Text, "<h1>]]>&") ||
		s.Cases[2].Skipped.Message != "no Octavia" || !strings.Contains(s.Cases[3].Error.Text, "no login") {
		t.Errorf("got\n%s", text.String())
	}
}
