package openstack

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"golang.org/x/sync/errgroup"

	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
	"github.com/openstack-talos/openstack-talos/test/must"
)

func reset(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func cutShort(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Length", "100")
	fmt.Fprint(w, `{"thing`)
}

func call(ctx context.Context, client *gophercloud.ServiceClient, method string) error {
	options := &gophercloud.RequestOpts{OkCodes: []int{200}, JSONResponse: new(any)}
	if method != "GET" && method != "DELETE" {
		options.JSONBody = object{"name": "n", "user_data": planted}
	}
	_, err := client.Request(ctx, method, client.ServiceURL("things"), options)
	return err
}

func TestRepeats(t *testing.T) {
	ok := func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); (r.Method == "PUT" || r.Method == "POST") && !bytes.Contains(body, []byte(`"name":"n"`)) {
			t.Errorf("the repeated %s has the body %q", r.Method, body)
		}
		reply(200, "{}")(w, r)
	}
	type replies = []http.HandlerFunc
	for name, c := range map[string]struct {
		method           string
		replies          replies
		calls, status    int
		fails, ambiguous bool
	}{
		"GET through every fault":    {method: "GET", replies: replies{reply(500, ""), reset, cutShort, reply(429, ""), reply(504, ""), ok}, calls: 6},
		"PUT through every fault":    {method: "PUT", replies: replies{reply(503, ""), reset, cutShort, ok}, calls: 4},
		"GET gives up":               {method: "GET", replies: replies{reply(502, "")}, calls: mostFailures, fails: true, status: 502},
		"POST after 429":             {method: "POST", replies: replies{reply(429, ""), reply(429, ""), ok}, calls: 3},
		"POST after 401":             {method: "POST", replies: replies{reply(401, ""), ok}, calls: 2},
		"POST stops at 500":          {method: "POST", replies: replies{reply(500, ""), ok}, calls: 1, fails: true, status: 500, ambiguous: true},
		"POST stops at a reset":      {method: "POST", replies: replies{reset, ok}, calls: 1, fails: true, ambiguous: true},
		"POST stops at a cut reply":  {method: "POST", replies: replies{cutShort, ok}, calls: 1, fails: true, ambiguous: true},
		"POST stops at a bad reply":  {method: "POST", replies: replies{reply(200, "<html>"), ok}, calls: 1, fails: true, ambiguous: true},
		"PATCH stops at 500":         {method: "PATCH", replies: replies{reply(500, ""), ok}, calls: 1, fails: true, status: 500, ambiguous: true},
		"409 is the caller's":        {method: "PUT", replies: replies{reply(409, ""), ok}, calls: 1, fails: true, status: 409},
		"DELETE that had worked":     {method: "DELETE", replies: replies{reset, reply(404, "")}, calls: 2, fails: true, status: 404, ambiguous: true},
		"401 for good":               {method: "GET", replies: replies{reply(401, "")}, calls: mostRenewals + 1, fails: true, status: 401},
		"Retry-After of an hour":     {method: "POST", replies: replies{reply(429, "", "Retry-After", "3600")}, calls: 1, fails: true, status: 429},
		"DELETE is never made a GET": {method: "DELETE", replies: replies{reply(301, "", "Location", "/net/v2.0/things"), ok}, calls: 1, fails: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			calls := f.script("/net/v2.0/things", c.replies...)
			err := call(t.Context(), f.connect(t).Network, c.method)
			_, typed := err.(*Error) //nolint:errorlint // No wrapper may stand around it.
			if typed != c.fails || (err != nil) != c.fails || Status(err) != c.status ||
				IsAmbiguous(err) != c.ambiguous || int(calls.Load()) != c.calls {
				t.Errorf("after %d calls: %v (ambiguous: %t)", calls.Load(), err, IsAmbiguous(err))
			}
		})
	}
}

func TestRetryAfter(t *testing.T) {
	f := newFixture(t)
	f.script("/net/v2.0/things", reply(429, "", "Retry-After", "7"),
		reply(503, "", "Date", "Mon, 01 Jan 2001 00:00:00 GMT", "Retry-After", "Mon, 01 Jan 2001 00:00:30 GMT"), reply(500, ""), reply(200, "{}"))
	if err := call(t.Context(), f.connect(t).Network, "GET"); err != nil {
		t.Fatal(err)
	}
	for i := range f.pauses {
		f.pauses[i] = f.pauses[i].Truncate(100 * time.Millisecond)
	}
	if got := fmt.Sprint(f.pauses); got != "[7s 30s 0s]" {
		t.Errorf("paused %s", got)
	}
}

func TestAFifthOfAllCallsFail(t *testing.T) {
	f := newFixture(t)
	var lock sync.Mutex
	random := rand.New(rand.NewPCG(1, 2))
	faults := []http.HandlerFunc{reset, cutShort, reply(500, ""), reply(503, ""), reply(429, "")}
	var injected atomic.Int32
	f.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		lock.Lock()
		draw := random.IntN(5 * len(faults))
		lock.Unlock()
		if draw < len(faults) {
			injected.Add(1)
			faults[draw](w, r)
			return
		}
		f.mux.ServeHTTP(w, r)
	})
	f.script("/compute/v2.1/things", reply(200, "{}"))
	for range 100 {
		session := f.connect(t)
		for _, method := range []string{"GET", "PUT", "DELETE"} {
			if err := call(t.Context(), session.Compute, method); err != nil {
				t.Fatal(err)
			}
		}
	}
	if injected.Load() < 100 {
		t.Errorf("only %d faults", injected.Load())
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (r roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return r(request) }

// onFakeClock gives a client whose requests end at serve, in a bubble where time passes at once.
func onFakeClock(t *testing.T, serve func(*http.Request) error, test func(*testing.T, *gophercloud.ServiceClient)) {
	synctest.Test(t, func(t *testing.T) {
		link, err := newLink(&clouds.Cloud{}, Options{})
		if err != nil {
			t.Fatal(err)
		}
		link.base = roundTripper(func(request *http.Request) (*http.Response, error) {
			httptrace.ContextClientTrace(request.Context()).GotConn(httptrace.GotConnInfo{})
			if err := errors.Join(serve(request), request.Context().Err()); err != nil {
				return nil, err
			}
			return &http.Response{StatusCode: 200, Header: http.Header{}, Body: io.NopCloser(strings.NewReader("{}"))}, nil
		})
		test(t, link.client(Image, "http://127.0.0.1/v2/", nil))
	})
}

func TestHangs(t *testing.T) {
	calls := 0
	onFakeClock(t, func(request *http.Request) error {
		calls++
		if calls != 3 {
			<-request.Context().Done()
		}
		return nil
	}, func(t *testing.T, client *gophercloud.ServiceClient) {
		if err := call(t.Context(), client, "GET"); err != nil {
			t.Errorf("a GET that hung twice: %v", err)
		}
		err := call(t.Context(), client, "POST")
		must.Fail(t, err, "no answer within 3m0s")
		if calls != 4 || !IsAmbiguous(err) || errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a POST that hung: %d calls in all, ambiguous: %t", calls, IsAmbiguous(err))
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := call(ctx, client, "GET"); !errors.Is(err, context.DeadlineExceeded) || calls != 5 {
			t.Errorf("the caller's own deadline: %v after %d calls in all", err, calls)
		}
	})
}

func TestUploadMayTakeHoursWhileItMoves(t *testing.T) {
	onFakeClock(t, func(request *http.Request) error {
		for range 10 {
			time.Sleep(uploadTimeout / 2)
			if _, err := request.Body.Read(make([]byte, 1)); err != nil {
				return err
			}
		}
		return nil
	}, func(t *testing.T, client *gophercloud.ServiceClient) {
		stream := io.LimitReader(strings.NewReader("0123456789"), 10)
		if _, err := client.Put(t.Context(), client.ServiceURL("file"), stream, nil, &gophercloud.RequestOpts{OkCodes: []int{200}}); err != nil {
			t.Error(err)
		}
	})
}

func TestRequestsInFlightAreBounded(t *testing.T) {
	var inFlight atomic.Int32
	onFakeClock(t, func(*http.Request) error {
		inFlight.Add(1)
		time.Sleep(time.Second)
		inFlight.Add(-1)
		return nil
	}, func(t *testing.T, client *gophercloud.ServiceClient) {
		var group errgroup.Group
		for range 100 {
			group.Go(func() error { return call(t.Context(), client, "GET") })
		}
		synctest.Wait()
		if inFlight.Load() != MaxInFlight {
			t.Errorf("%d requests in flight", inFlight.Load())
		}
		if err := group.Wait(); err != nil {
			t.Error(err)
		}
	})
}

func TestStreamIsNeverSentTwice(t *testing.T) {
	f := newFixture(t)
	calls := f.script("/image/v2/file", reply(503, ""))
	image := f.connect(t).Image
	_, err := image.Put(t.Context(), image.ServiceURL("file"), io.LimitReader(strings.NewReader("disk"), 4), nil, nil)
	if calls.Load() != 1 || Status(err) != 503 || !IsAmbiguous(err) {
		t.Errorf("after %d calls: %v", calls.Load(), err)
	}
}

func TestRedirects(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("another host got %s", r.URL) }))
	defer elsewhere.Close()
	f := newFixture(t)
	f.script("/net/v2.0/things", reply(307, "", "Location", elsewhere.URL+"/things"))
	f.script("/moved/v3/auth/tokens", reply(307, "", "Location", elsewhere.URL+"/v3/auth/tokens"))
	f.script("/image/v2/things", reply(307, "", "Location", "/image/v2/others"))
	f.script("/image/v2/others", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Auth-Token") != "token-1" {
			t.Error("the token did not follow a redirect within the host")
		}
		reply(200, "{}")(w, r)
	})
	session := f.connect(t)
	if err := call(t.Context(), session.Image, "POST"); err != nil {
		t.Error(err)
	}
	must.Fail(t, call(t.Context(), session.Network, "GET"), elsewhere.URL, "network_endpoint_override")
	login := f.login()
	login.AuthURL = f.URL + "/moved/v3"
	_, err := f.try(t, login)
	must.Fail(t, err, elsewhere.URL, "set auth_url")
}

func TestLog(t *testing.T) {
	var log bytes.Buffer
	f := newFixture(t)
	f.options.Log = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	f.script("/net/v2.0/things", reply(400, `{"message": "`+planted+`"}`, "X-Openstack-Request-Id", "req-7"))
	must.Fail(t, call(t.Context(), f.connect(t).Network, "POST"), "HTTP 400, req-7")
	text := log.String()
	if strings.Count(text, "\n") != 3 || !strings.Contains(text, "method=POST url="+f.URL+"/net/v2.0/things duration=") ||
		!strings.Contains(text, "status=400 requestID=req-7") || strings.Contains(text, planted) || strings.Contains(text, "token-1") {
		t.Errorf("want the login, Nova's version and the call, with no secret:\n%s", text)
	}
}
