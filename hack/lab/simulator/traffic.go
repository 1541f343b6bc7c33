package simulator

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
)

// Call is one HTTP request to the cloud.
type Call struct {
	Method    string
	Service   string // Keystone, Nova, …
	Path      string // without the catalog's prefix; Octavia's /v2.0 is given as /v2
	Query     string
	UserAgent string
	Body      []byte // nil for image data, and in Calls for an object
	Status    int    // in Calls: what the client was sent; 0 if dropped or still in flight

	request *http.Request
	stale   bool
}

// Reply is the answer to a Call.
type Reply struct {
	Status int // 0 resets the connection
	Header http.Header
	Body   []byte
}

// Interceptor stands between the client and the cloud. The call takes effect
// when, and only if, it calls proceed. The client gets the Reply it returns.
type Interceptor func(call *Call, proceed func() Reply) Reply

type callKey struct{}

type traffic struct {
	sync.Mutex
	calls          []*Call
	interceptors   []*Interceptor
	inFlight, most int
}

// IsWrite reports whether the call asks for a change. Logging in and reading a console do not.
func (c Call) IsWrite() bool {
	return !oneOf(c.Method, "GET", "HEAD") && c.Path != "/v3/auth/tokens" && !bytes.Contains(c.Body, []byte(`"os-getConsoleOutput"`))
}

func (c Call) String() string { return c.Method + " " + c.Service + " " + c.Path }

// Wait holds the call for that long, or until the client gives up or the cloud is closed.
func (c Call) Wait(d time.Duration) {
	select {
	case <-time.After(d):
	case <-c.request.Context().Done():
	}
}

// Fail is an error reply in the service's own format.
func (c Call) Fail(status int, message string) Reply {
	body, _ := json.Marshal((&refusal{status: status, message: message}).body(c.Service))
	return Reply{Status: status, Header: http.Header{"Content-Type": {"application/json"}}, Body: body}
}

// Drop is the Reply that resets the connection.
func Drop() Reply { return Reply{} }

// Intercept passes every call through f until remove is called. The newest interceptor is
// outermost. They run concurrently, and may call the Cloud's methods.
func (c *Cloud) Intercept(f Interceptor) (remove func()) {
	t := &c.traffic
	t.Lock()
	defer t.Unlock()
	t.interceptors = append(t.interceptors, &f)
	return func() {
		t.Lock()
		defer t.Unlock()
		t.interceptors = keep(t.interceptors, func(other *Interceptor) bool { return other != &f })
	}
}

// Calls returns the calls since Start or ResetCalls, in order of arrival.
func (c *Cloud) Calls() []Call {
	c.traffic.Lock()
	defer c.traffic.Unlock()
	return each(c.traffic.calls, func(call *Call) Call { return *call })
}

// Writes returns those Calls that ask for a change.
func (c *Cloud) Writes() []Call { return keep(c.Calls(), Call.IsWrite) }

// MostInFlight is the greatest number of calls that were open at once.
func (c *Cloud) MostInFlight() int {
	c.traffic.Lock()
	defer c.traffic.Unlock()
	return c.traffic.most
}

// ResetCalls starts the record anew.
func (c *Cloud) ResetCalls() {
	c.traffic.Lock()
	defer c.traffic.Unlock()
	c.traffic.calls, c.traffic.most = nil, 0
}

// A playground's stand-ins poll for hours, so the record forgets its oldest reads beyond this many calls.
const recordLimit = 200_000

func (t *traffic) begin(call Call) (interceptors []*Interceptor, end func(status int)) {
	t.Lock()
	defer t.Unlock()
	if len(t.calls) >= recordLimit {
		t.calls = append(keep(t.calls[:recordLimit/2], (*Call).IsWrite), t.calls[recordLimit/2:]...)
	}
	call.request = nil
	if call.Service == Swift {
		call.Body = nil
	}
	t.calls = append(t.calls, &call)
	t.inFlight++
	t.most = max(t.most, t.inFlight)
	return slices.Clone(t.interceptors), func(status int) {
		t.Lock()
		defer t.Unlock()
		t.inFlight--
		call.Status = status
	}
}

// front records and intercepts the calls to one service.
func (c *Cloud) front(service string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, in *http.Request) {
		call := &Call{Method: in.Method, Service: service, Query: in.URL.RawQuery, UserAgent: in.UserAgent()}
		in = in.Clone(context.WithValue(in.Context(), callKey{}, call))
		in.URL.Path = "/" + strings.Trim(in.URL.Path, "/")
		if rest, ok := strings.CutPrefix(in.URL.Path, "/v2.0"); ok && service == Octavia {
			in.URL.Path = "/v2" + rest
		}
		call.Path, call.request = in.URL.Path, in
		if service != Glance || !strings.HasSuffix(call.Path, "/file") {
			var err error
			if call.Body, err = io.ReadAll(in.Body); err != nil {
				return
			}
		}
		interceptors, end := c.traffic.begin(*call)
		proceed := func() Reply { return c.handle(call) }
		for _, f := range interceptors {
			inner := proceed
			proceed = func() Reply { return (*f)(call, inner) }
		}
		reply := proceed()
		end(reply.Status)
		if reply.Status == 0 {
			reset(w)
			return
		}
		maps.Copy(w.Header(), reply.Header)
		w.Header().Set("X-Openstack-Request-Id", "req-"+uuid.NewString())
		w.WriteHeader(reply.Status)
		_, _ = w.Write(reply.Body)
	})
}

func (c *Cloud) handle(call *Call) Reply {
	c.mu.Lock()
	delay := c.delays.Call
	c.mu.Unlock()
	time.Sleep(delay)
	recorder := httptest.NewRecorder()
	c.routes[call.Service].ServeHTTP(recorder, call.request)
	return Reply{recorder.Code, recorder.Header(), recorder.Body.Bytes()}
}

func reset(w http.ResponseWriter) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}
