package contract

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/test/must"
)

// A client speaks plain HTTP, so that no SDK smooths over a difference.
type client struct {
	t                          *testing.T
	urls                       map[string]string
	token, user, project, name string
	pause                      time.Duration // between polls
	header                     http.Header
}

type reply struct {
	t       *testing.T
	request string
	status  int
	header  http.Header
	text    string
	value   any
}

// send takes "METHOD SERVICE[@MICROVERSION] PATH [BODY]". The body is YAML and is sent as JSON,
// except to a path that ends in /file. The path may also be a whole URL.
func (c client) send(format string, args ...any) reply {
	c.t.Helper()
	words := append(strings.SplitN(fmt.Sprintf(format, args...), " ", 4), "")
	service, version, _ := strings.Cut(words[1], "@")
	address, body, contentType := words[2], []byte(words[3]), "application/json"
	if !strings.HasPrefix(address, "http") {
		address = c.urls[service] + address
	}
	var err error
	if strings.HasSuffix(address, "/file") {
		contentType = "application/octet-stream"
	} else if len(body) > 0 {
		body, err = yaml.YAMLToJSON(body)
		must.Succeed(c.t, err)
	}
	if service == "glance" && words[0] == "PATCH" {
		contentType = "application/openstack-images-v2.1-json-patch"
	}
	request, err := http.NewRequest(words[0], address, bytes.NewReader(body))
	must.Succeed(c.t, err)
	if c.header != nil {
		request.Header = c.header.Clone()
	}
	request.Header.Set("Accept", "application/json")
	request.Header.Set("X-Auth-Token", c.token)
	if len(body) > 0 {
		request.Header.Set("Content-Type", contentType)
	}
	if version != "" {
		request.Header.Set("OpenStack-API-Version", map[string]string{"nova": "compute ", "cinder": "volume "}[service]+version)
	}
	response, err := (&http.Client{Timeout: 3 * time.Minute}).Do(request)
	must.Succeed(c.t, err)
	text, err := io.ReadAll(response.Body)
	must.Succeed(c.t, err)
	must.Succeed(c.t, response.Body.Close())
	r := reply{t: c.t, request: strings.Join(words[:3], " "), status: response.StatusCode, header: response.Header, text: string(text)}
	_ = json.Unmarshal(text, &r.value) // some replies are empty or plain text
	return r
}

// call is send, and demands a status.
func (c client) call(status int, format string, args ...any) reply {
	c.t.Helper()
	r := c.send(format, args...)
	switch {
	case r.status == status:
	case status < 400: // what follows depends on it
		c.t.Fatalf("%s: %d, want %d: %.600s", r.request, r.status, status, r.text)
	default:
		c.t.Errorf("%s: %d, want %d: %.600s", r.request, r.status, status, r.text)
	}
	return r
}

// await repeats a read until the path has the value. The path "" stands for the HTTP status.
func (c client) await(path, value, format string, args ...any) reply {
	c.t.Helper()
	for deadline := time.Now().Add(5 * time.Minute); ; time.Sleep(c.pause) {
		r := c.send(format, args...)
		got := r.at(path)
		if path == "" {
			got = strconv.Itoa(r.status)
		}
		if got == value {
			return r
		}
		if got == "ERROR" || r.status >= 400 || time.Now().After(deadline) {
			c.t.Fatalf("%s: %s is %s, want %s: %.600s", r.request, path, got, value, r.text)
		}
	}
}

func (c client) with(name, value string) client {
	c.header = http.Header{name: {value}}
	return c
}

// root is a service's URL without a version.
func (c client) root(service string) string {
	u, err := url.Parse(c.urls[service])
	must.Succeed(c.t, err)
	return u.Scheme + "://" + u.Host + "/"
}

const absent = "(absent)"

// at follows a dotted path. "#" is a length, and what is not a string comes as JSON.
func (r reply) at(path string) string {
	value := r.value
	for step := range strings.SplitSeq(path, ".") {
		var ok bool
		switch v := value.(type) {
		case map[string]any:
			value, ok = v[step]
		case []any:
			if i, err := strconv.Atoi(step); step == "#" {
				value, ok = len(v), true
			} else if ok = err == nil && i < len(v); ok {
				value = v[i]
			}
		}
		if !ok {
			return absent
		}
	}
	if s, ok := value.(string); ok {
		return s
	}
	data, _ := json.Marshal(value)
	return string(data)
}

// all returns a field of each item in a list.
func (r reply) all(list, field string) (values []string) {
	n, _ := strconv.Atoi(r.at(list + ".#"))
	for i := range n {
		values = append(values, r.at(fmt.Sprintf("%s.%d.%s", list, i, field)))
	}
	return values
}

// is takes paths and their values in turn.
func (r reply) is(pairs ...string) reply {
	r.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if got := r.at(pairs[i]); got != pairs[i+1] {
			r.t.Errorf("%s: %s is %.300q, want %q", r.request, pairs[i], got, pairs[i+1])
		}
	}
	return r
}

func (r reply) says(texts ...string) reply {
	r.t.Helper()
	for _, text := range texts {
		if !strings.Contains(r.text, text) {
			r.t.Errorf("%s: want %.100q in %.600s", r.request, text, r.text)
		}
	}
	return r
}

func (r reply) fault(kind string) {
	r.t.Helper()
	r.is("NeutronError.type", kind)
}
