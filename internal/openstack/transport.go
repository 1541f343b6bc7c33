package openstack

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
)

// MaxInFlight is the most requests that a session has under way at once.
const MaxInFlight = 16

const (
	readTimeout = time.Minute
	// writeTimeout is longer because a busy Nova takes its time, and a write that is cut off is ambiguous.
	writeTimeout = 3 * time.Minute
	// uploadTimeout bounds a stall, not the upload. Glance may copy the whole image before it answers.
	uploadTimeout = 30 * time.Minute
	largestReply  = 256 << 20
)

// link is what the clients of a session share.
type link struct {
	base      http.RoundTripper
	slots     chan struct{}
	timeout   time.Duration
	userAgent string
	log       *slog.Logger
	sleep     func(context.Context, time.Duration) error
}

func newLink(login *clouds.Cloud, options Options) (*link, error) {
	config, err := login.TLSConfig()
	if err != nil {
		return nil, err
	}
	config.ClientSessionCache = tls.NewLRUClientSessionCache(0)
	proxies := httpproxy.FromEnvironment()
	// The CLI honours ALL_PROXY, and Go by itself does not.
	all := cmp.Or(os.Getenv("all_proxy"), os.Getenv("ALL_PROXY"))
	proxies.HTTPProxy, proxies.HTTPSProxy = cmp.Or(proxies.HTTPProxy, all), cmp.Or(proxies.HTTPSProxy, all)
	proxy := proxies.ProxyFunc()
	return &link{
		base: &http.Transport{
			Proxy:               func(request *http.Request) (*url.URL, error) { return proxy(request.URL) },
			DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
			TLSClientConfig:     config,
			TLSHandshakeTimeout: 20 * time.Second,
			MaxIdleConnsPerHost: MaxInFlight,
			// Apache closes an idle connection after five seconds, and a POST that meets the close cannot be repeated.
			IdleConnTimeout: 4 * time.Second,
			WriteBufferSize: 64 << 10,
		},
		slots:     make(chan struct{}, MaxInFlight),
		timeout:   login.Timeout,
		userAgent: options.UserAgent,
		log:       cmp.Or(options.Log, slog.New(slog.DiscardHandler)),
		sleep:     wait.Sleep,
	}, nil
}

// transport carries the requests to one service.
type transport struct {
	*link
	service Service
	home    *url.URL
	// tokens is nil for the login itself.
	tokens *tokenSource
	// broken, if set, is the answer to every request.
	broken error
	// reached tells an outage, which may pass, from a wrong address, which will not.
	reached atomic.Bool
}

// The keys by which a context adjusts the requests that are made with it.
type (
	// timeoutKey holds the timeout of each attempt.
	timeoutKey struct{}
	// idempotentKey marks a POST as safe to repeat.
	idempotentKey struct{}
	refusalKey    struct{}
)

// ExpectingRefusal makes a 401 the answer to a call, where it would else lead to a new token and another attempt.
func ExpectingRefusal(ctx context.Context) context.Context {
	return context.WithValue(ctx, refusalKey{}, true)
}

// isHome reports whether the token may go to address. A step up to HTTPS on the same host is fine.
func (t *transport) isHome(address *url.URL) bool {
	port := func(u *url.URL) string {
		return cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
	}
	same := address.Scheme == t.home.Scheme && port(address) == port(t.home)
	upgrade := address.Scheme == "https" && t.home.Scheme == "http"
	return strings.EqualFold(address.Hostname(), t.home.Hostname()) && (same || upgrade)
}

// checkRedirect stops Go from turning a redirected write into a GET, whose 200 would pass for success.
func (t *transport) checkRedirect(request *http.Request, via []*http.Request) error {
	if request.Method != via[0].Method || len(via) >= 10 {
		return t.misdirected(request.URL)
	}
	return nil
}

func (t *transport) misdirected(address *url.URL) error {
	key := strings.ReplaceAll(string(t.service), "-", "_") + "_endpoint_override"
	if t.tokens == nil {
		key = "auth_url"
	}
	return &Error{
		Service: t.service,
		Message: fmt.Sprintf("it points to %s://%s%s, which was not followed", address.Scheme, address.Host, address.EscapedPath()),
		Next:    fmt.Sprintf("If that is the right address, set %s in clouds.yaml.", key),
	}
}

func isUpload(request *http.Request) bool {
	return request.Header.Get("Content-Type") == "application/octet-stream" || !isReplayable(request)
}

func (t *transport) timeoutFor(request *http.Request) time.Duration {
	special, _ := request.Context().Value(timeoutKey{}).(time.Duration)
	switch {
	case isUpload(request):
		return uploadTimeout
	case isRead(request.Method):
		return cmp.Or(t.timeout, special, readTimeout)
	}
	return cmp.Or(t.timeout, special, writeTimeout)
}

func isRead(method string) bool { return method == http.MethodGet || method == http.MethodHead }

// outcome is how one attempt ended: with a whole response, or with an error.
type outcome struct {
	response *http.Response
	err      error
	// connected is false if the request cannot have left this machine.
	connected bool
}

// hangError is not context.DeadlineExceeded, which callers take for their own deadline.
type hangError time.Duration

func (e hangError) Error() string { return fmt.Sprintf("no answer within %s", time.Duration(e)) }

// attempt sends the request once. It reads the whole reply, so that one which
// breaks off can be repeated and a caller cannot hold on to a slot.
func (t *transport) attempt(request *http.Request, body io.ReadCloser, token clouds.Secret) outcome {
	select {
	case t.slots <- struct{}{}:
		defer func() { <-t.slots }()
	case <-request.Context().Done():
		return outcome{err: request.Context().Err()}
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	defer cancel(nil)
	timeout := t.timeoutFor(request)
	watchdog := time.AfterFunc(timeout, func() { cancel(hangError(timeout)) })
	defer watchdog.Stop()
	var connected atomic.Bool
	request = request.Clone(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	}))
	request.Body = body
	// Swift may follow its reply to a HEAD with an empty chunk, which would pass for the start of the next reply.
	request.Close = t.service == ObjectStore && request.Method == http.MethodHead
	if isUpload(request) && body != nil && body != http.NoBody {
		request.Body = &watchedBody{body, func() { watchdog.Reset(timeout) }}
	}
	if token != "" {
		request.Header.Set("X-Auth-Token", token.Reveal())
	}

	start := time.Now()
	response, err := t.base.RoundTrip(request)
	if err == nil {
		t.reached.Store(true)
		err = buffer(response)
	}
	record := []any{"service", t.service.String(), "method", request.Method, "url", request.URL.Redacted(), "duration", time.Since(start).Round(time.Millisecond)}
	if err != nil {
		if hang, ok := errors.AsType[hangError](context.Cause(ctx)); ok {
			err = hang
		} else if ctx.Err() != nil {
			err = ctx.Err()
		}
		t.log.DebugContext(ctx, "openstack request", append(record, "error", err.Error())...)
		return outcome{err: err, connected: connected.Load()}
	}
	t.log.DebugContext(ctx, "openstack request", append(record, "status", response.StatusCode, "requestID", requestID(response.Header))...)
	return outcome{response: response, connected: true}
}

func buffer(response *http.Response) error {
	content, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, largestReply))
	_ = response.Body.Close()
	response.Body = io.NopCloser(bytes.NewReader(content))
	return err
}

// watchedBody reports each step that an upload makes.
type watchedBody struct {
	io.ReadCloser
	moved func()
}

func (b *watchedBody) Read(p []byte) (int, error) {
	defer b.moved()
	return b.ReadCloser.Read(p)
}

func requestID(header http.Header) string {
	return cmp.Or(header.Get("X-Openstack-Request-Id"), header.Get("X-Compute-Request-Id"))
}
