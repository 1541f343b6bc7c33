package simulator

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A request is one call while it takes effect, with the cloud locked.
type request struct {
	*Cloud
	service string
	http    *http.Request
	query   url.Values
	body    doc
	header  http.Header // of the reply
	token   *token
	version int // the microversion's minor number
	stale   bool
	undo    []func()
}

type handler func(*request) (status int, body any)

type refusal struct {
	status        int
	kind, message string
}

// refuse ends the call with an error reply. It unwinds to attempt, so that
// each of the cloud's several hundred rules can be written as one statement.
func refuse(status int, format string, args ...any) { refuseAs(status, "", format, args...) }

// refuseAs also gives the error's type, which only Neutron reports.
func refuseAs(status int, kind, format string, args ...any) {
	panic(&refusal{status, kind, fmt.Sprintf(format, args...)})
}

func attempt(work func()) (no *refusal) {
	defer func() {
		switch v := recover().(type) {
		case nil:
		case *refusal:
			no = v
		default:
			panic(v)
		}
	}()
	work()
	return nil
}

// transact undoes the inserts of work that is refused.
func (r *request) transact(work func()) *refusal {
	no := attempt(work)
	if no != nil {
		for _, undo := range r.undo {
			undo()
		}
	}
	r.undo = nil
	return no
}

// system is the request in which services call each other.
func (c *Cloud) system() *request {
	return &request{Cloud: c, token: &token{project: c.admin, roles: []string{"admin"}}}
}

// elevated runs part of a call as admin, as a service does with its own login.
func (r *request) elevated(work func()) {
	defer func(caller *token) { r.token = caller }(r.token)
	r.token = r.system().token
	work()
}

func (r *request) arg(name string) string { return r.http.PathValue(name) }
func (r *request) isAdmin() bool          { return slices.Contains(r.token.roles, "admin") }
func (r *request) owns(d doc) bool        { return d != nil && (r.isAdmin() || d.owner() == r.token.project) }

func (r *request) flag(name string) bool {
	return r.query.Has(name) && oneOf(strings.ToLower(r.query.Get(name)), "", "1", "true", "yes")
}

func (r *request) needAdmin(action string) {
	if !r.isAdmin() {
		refuseAs(403, "PolicyNotAuthorized", "Policy doesn't allow %s to be performed.", action)
	}
}

// wrapped returns the object that the body holds under the key.
func (r *request) wrapped(key string) doc {
	if r.body.sub(key) == nil {
		refuse(400, "Unable to find '%s' in request body", key)
	}
	return r.body.sub(key)
}

func (r *request) self(path string) []doc {
	return []doc{{"rel": "self", "href": r.urls[r.service] + path}}
}

func answer(body doc) handler { return func(*request) (int, any) { return 200, body } }

// route adds a call that needs a token.
func (c *Cloud) route(service, pattern string, h handler) {
	c.routeOpen(service, pattern, func(r *request) (int, any) {
		r.authenticate()
		r.negotiate()
		return h(r)
	})
}

func (c *Cloud) routeOpen(service, pattern string, h handler) {
	if c.routes[service] == nil {
		c.routes[service] = http.NewServeMux()
		c.route(service, "/", func(*request) (int, any) {
			refuse(404, "The resource could not be found.")
			return 0, nil
		})
	}
	c.routes[service].HandleFunc(pattern, func(w http.ResponseWriter, in *http.Request) {
		call := in.Context().Value(callKey{}).(*Call)
		r := &request{Cloud: c, service: service, http: in, query: in.URL.Query(), header: w.Header(), stale: call.stale}
		status, body := r.run(h, call.Body)
		if body != nil {
			w.Header().Set("Content-Type", "application/json")
		}
		w.WriteHeader(status)
		_, _ = w.Write(body)
	})
}

func (r *request) run(h handler, input []byte) (status int, output []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var body any
	no := r.transact(func() {
		var value any
		if len(input) > 0 && json.Unmarshal(input, &value) != nil {
			refuse(400, "Malformed request body")
		}
		value = decoded(value)
		r.body, _ = value.(doc)
		if r.body == nil {
			r.body = doc{"_list": value}
		}
		status, body = h(r)
	})
	if no != nil {
		status, body = no.status, no.body(r.service)
	}
	if body != nil {
		output, _ = json.Marshal(body)
	}
	return status, output
}

// stream reads the body with the cloud unlocked.
func (r *request) stream(to io.Writer) (int64, error) {
	r.mu.Unlock()
	defer r.mu.Lock()
	return io.Copy(to, r.http.Body)
}

func (no *refusal) body(service string) doc {
	title := http.StatusText(no.status)
	switch {
	case service == Keystone || no.status == 401 && service != Glance:
		return doc{"error": doc{"code": no.status, "title": title, "message": no.message}}
	case service == Neutron:
		kind := cmp.Or(no.kind, "HTTP"+strings.ReplaceAll(title, " ", ""))
		return doc{"NeutronError": doc{"type": kind, "message": no.message, "detail": ""}}
	case service == Octavia:
		return doc{"faultcode": []string{"Client", "Server"}[no.status/500], "faultstring": no.message, "debuginfo": nil}
	case service == Glance:
		return doc{"code": fmt.Sprint(no.status, " ", title), "title": title, "message": no.message + "<br /><br />\n\n\n"}
	}
	kinds := map[int]string{
		400: "badRequest", 403: "forbidden", 404: "itemNotFound", 409: "conflictingRequest", 413: "overLimit", 429: "overLimit", 503: "serviceUnavailable",
	}
	return doc{cmp.Or(kinds[no.status], "computeFault"): doc{"code": no.status, "message": no.message}}
}

func (r *request) authenticate() {
	r.token = r.tokens[r.http.Header.Get("X-Auth-Token")]
	if !r.alive(r.token) || r.token.project == "" && r.service != Keystone {
		refuse(401, unauthorized)
	}
	r.authorize()
}

func (c *Cloud) alive(t *token) bool {
	return t != nil && time.Now().Before(t.expires) && c.find("user", t.user).is("enabled") &&
		(t.credential == "" || c.find("application_credential", t.credential) != nil)
}

// newest is the minor number of a service's newest API version.
func (c *Cloud) newest(service string) int {
	if c.traits.queens {
		return map[string]int{Nova: 60, Cinder: 50, Glance: 6, Octavia: 1}[service]
	}
	return map[string]int{Nova: 93, Cinder: 70, Glance: 15, Octavia: 26}[service]
}

func (r *request) negotiate() {
	name, major, oldest, asked := "volume", "3.", 0, ""
	switch r.service {
	case Nova:
		name, major, oldest, asked = "compute", "2.", 1, r.http.Header.Get("X-OpenStack-Nova-API-Version")
	case Cinder:
	default:
		r.version = r.newest(r.service)
		return
	}
	if value, ok := strings.CutPrefix(r.http.Header.Get("OpenStack-API-Version"), name+" "); ok {
		asked = value
	}
	newest := r.newest(r.service)
	minor, err := strconv.Atoi(strings.TrimPrefix(asked, major))
	switch {
	case asked == "":
		minor = oldest
	case asked == "latest":
		minor = newest
	case err != nil || !strings.HasPrefix(asked, major):
		refuse(400, "API Version String %s is of invalid format. Must be of format MajorNum.MinorNum.", asked)
	case minor < oldest || minor > newest:
		refuse(406, "Version %s is not supported by the API. Minimum is %s%d and maximum is %s%d.", asked, major, oldest, major, newest)
	}
	r.version = minor
	r.header.Set("OpenStack-API-Version", fmt.Sprintf("%s %s%d", name, major, minor))
}
