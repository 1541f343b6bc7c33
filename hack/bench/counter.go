package main

import (
	"bytes"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
)

var loopbackURL = regexp.MustCompile(`http://127\.0\.0\.1:\d+`)

// counter stands in front of each service of the real cloud. It puts its own
// addresses into every reply, the catalog included, so any tool that logs in
// through it is counted alike, and the services' calls to each other are not.
type counter struct {
	calls, logins atomic.Int64

	mu sync.Mutex
	// fronts are by the address of their service.
	fronts map[string]*httptest.Server
}

func (c *counter) traffic() traffic {
	return traffic{calls: int(c.calls.Swap(0)), logins: int(c.logins.Swap(0))}
}

// divert replaces the services' addresses in a text.
func (c *counter) divert(text []byte) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	return loopbackURL.ReplaceAllFunc(text, func(address []byte) []byte {
		if c.fronts[string(address)] == nil {
			c.fronts[string(address)] = c.front(strings.TrimPrefix(string(address), "http://"))
		}
		return []byte(c.fronts[string(address)].URL)
	})
}

func (c *counter) front(host string) *httptest.Server {
	return httptest.NewServer(&httputil.ReverseProxy{
		Transport: &http.Transport{MaxIdleConnsPerHost: 32, DisableCompression: true},
		ErrorLog:  log.New(io.Discard, "", 0), // The tool gets a 502, and says so itself.
		Rewrite: func(request *httputil.ProxyRequest) {
			request.SetURL(&url.URL{Scheme: "http", Host: host})
			request.Out.Header.Del("Accept-Encoding")
			c.calls.Add(1)
			if request.In.Method == http.MethodPost && strings.HasSuffix(request.In.URL.Path, "/auth/tokens") {
				c.logins.Add(1)
			}
		},
		ModifyResponse: func(response *http.Response) error {
			if location := response.Header.Get("Location"); location != "" {
				response.Header.Set("Location", string(c.divert([]byte(location))))
			}
			body, err := io.ReadAll(response.Body)
			_ = response.Body.Close()
			body = c.divert(body)
			response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
			response.Header.Set("Content-Length", strconv.Itoa(len(body)))
			return err
		},
	})
}

// close returns once no call is under way.
func (c *counter) close() {
	c.mu.Lock()
	fronts := slices.Collect(maps.Values(c.fronts))
	c.mu.Unlock()
	for _, front := range fronts {
		front.Close()
	}
}
