package openstack

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
)

const planted = "s3cr3t-planted"

// fixture is a Keystone and Nova's version document. Each test adds the replies that it is about.
type fixture struct {
	*httptest.Server
	mux *http.ServeMux
	// catalog holds "TYPE REGION INTERFACE PATH" for each endpoint.
	catalog []string
	life    time.Duration
	logins  atomic.Int32
	refuse  atomic.Bool
	options Options

	lock   sync.Mutex
	pauses []time.Duration
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{mux: http.NewServeMux(), life: time.Hour, catalog: []string{
		"compute one public /compute/v2.1", "network one public /net", "image one public /image", "load-balancer one public /lb",
	}}
	f.Server = httptest.NewUnstartedServer(f.mux)
	t.Cleanup(f.Close)
	f.mux.HandleFunc("POST /v3/auth/tokens", f.logIn)
	f.mux.HandleFunc("GET /compute/v2.1/{$}", reply(200, `{"version": {"id": "v2.1", "version": "2.93"}}`))
	return f
}

func (f *fixture) logIn(w http.ResponseWriter, r *http.Request) {
	number := f.logins.Add(1)
	if f.refuse.Load() {
		reply(401, `{"error": {"title": "Unauthorized", "message": "The request you have made requires authentication."}}`)(w, r)
		return
	}
	var entries []object
	for _, line := range f.catalog {
		field, scheme := strings.Fields(line), "http://"
		if r.TLS != nil {
			scheme = "https://"
		}
		entries = append(entries, object{"type": field[0], "endpoints": []object{{"region_id": field[1], "interface": field[2], "url": scheme + r.Host + field[3]}}})
	}
	// Keystone's clock is years behind ours.
	issued := time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)
	body, _ := json.Marshal(object{"token": object{
		"issued_at": issued, "expires_at": issued.Add(f.life), "project": object{"id": "p1"}, "user": object{"id": "u1"}, "catalog": entries,
	}})
	w.Header().Set("X-Subject-Token", fmt.Sprint("token-", number))
	reply(201, string(body))(w, r)
}

func (f *fixture) login() *clouds.Cloud {
	if f.URL == "" {
		f.Start()
	}
	return &clouds.Cloud{Source: "the test", AuthURL: f.URL + "/v3", Method: clouds.MethodPassword, UserID: "u1", Password: planted}
}

// try connects with the pauses between attempts recorded and not slept.
func (f *fixture) try(t *testing.T, login *clouds.Cloud) (*Session, error) {
	link, err := newLink(login, f.options)
	if err != nil {
		t.Fatal(err)
	}
	link.sleep = func(_ context.Context, pause time.Duration) error {
		f.lock.Lock()
		defer f.lock.Unlock()
		f.pauses = append(f.pauses, pause)
		return nil
	}
	return connect(t.Context(), login, link)
}

func (f *fixture) connect(t *testing.T) *Session {
	t.Helper()
	session, err := f.try(t, f.login())
	if err != nil {
		t.Fatal(err)
	}
	return session
}

func reply(status int, body string, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		for i := 0; i < len(headers); i += 2 {
			w.Header().Set(headers[i], headers[i+1])
		}
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

// script answers with each handler in turn and then keeps to the last. It counts the calls.
func (f *fixture) script(pattern string, handlers ...http.HandlerFunc) *atomic.Int32 {
	var calls atomic.Int32
	f.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		handlers[min(int(calls.Add(1)), len(handlers))-1](w, r)
	})
	return &calls
}
