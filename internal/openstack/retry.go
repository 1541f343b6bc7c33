package openstack

import (
	"crypto/tls"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
)

const (
	// With a fifth of all calls failing, one request in ten million runs out of attempts.
	mostFailures = 10
	mostHangs    = 6
	// mostUnreached is for an address that has never answered, and is more likely wrong than down.
	mostUnreached = 3
	mostThrottles = 20
	// mostRenewals is above one because a fresh token can be refused while Keystone's keys rotate.
	mostRenewals = 5

	firstPause   = 40 * time.Millisecond
	longestPause = 4 * time.Second
	// longestRetryAfter is where waiting in silence becomes worse than failing.
	longestRetryAfter = 2 * time.Minute
)

// swiftRateLimited is the status that Swift has in place of 429.
const swiftRateLimited = 498

// ambiguousHeader tells explain, past gophercloud, that an earlier attempt may have taken effect.
const ambiguousHeader = "X-Earlier-Attempt-Unclear"

// RoundTrip sends the request until it is answered, as far as repeating it is safe.
func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	request = withKnownLength(request)
	ctx, body := request.Context(), request.Body
	defer func() {
		if body != nil {
			_ = body.Close()
		}
	}()
	if t.broken != nil {
		return nil, t.broken
	}
	if cursor, ok := ctx.Value(cursorKey{}).(*cursor); ok && t.tokens != nil && request.Response == nil {
		var err error
		if request, err = cursor.direct(t.service, request); err != nil {
			return nil, err
		}
	}
	if !t.isHome(request.URL) {
		return nil, t.misdirected(request.URL)
	}

	var tally tally
	var token, refused clouds.Secret
	for {
		var err error
		if t.tokens != nil {
			if token, err = t.tokens.get(ctx, refused); err != nil {
				return nil, t.failure(request, err, tally.ambiguous)
			}
		}
		result := t.attempt(request, body, token)
		pause, again := tally.judge(t, request, result)
		refused = ""
		if result.err == nil && result.response.StatusCode == http.StatusUnauthorized {
			refused = token
		}
		if !again || !isReplayable(request) || ctx.Err() != nil {
			if result.err != nil {
				return nil, t.failure(request, result.err, tally.ambiguous)
			}
			// The transport closes a body that it sent, and may still be reading this one.
			body = nil
			if tally.ambiguous && result.response.StatusCode >= http.StatusBadRequest {
				result.response.Header.Set(ambiguousHeader, "true")
			}
			return result.response, nil
		}
		err = t.sleep(ctx, pause)
		if err == nil && request.GetBody != nil {
			body, err = request.GetBody()
		}
		if err != nil {
			return nil, t.failure(request, err, tally.ambiguous)
		}
	}
}

// withKnownLength gives a length to the upload of a section of a file, and makes it repeatable. Gophercloud has no
// option for either.
func withKnownLength(request *http.Request) *http.Request {
	section, ok := request.Body.(interface {
		io.ReaderAt
		Size() int64
	})
	if !ok {
		return request
	}
	request = request.Clone(request.Context())
	request.ContentLength = section.Size()
	request.GetBody = func() (io.ReadCloser, error) {
		return io.NopCloser(io.NewSectionReader(section, 0, section.Size())), nil
	}
	return request
}

func isReplayable(request *http.Request) bool {
	return request.Body == nil || request.Body == http.NoBody || request.GetBody != nil
}

// tally counts how the attempts at one request ended.
type tally struct {
	failures, hangs, throttles, renewals int
	ambiguous                            bool
}

// judge says whether to try again, and after what pause.
func (n *tally) judge(t *transport, request *http.Request, result outcome) (time.Duration, bool) {
	safe := request.Method != http.MethodPost && request.Method != http.MethodPatch || request.Context().Value(idempotentKey{}) != nil
	if result.err != nil {
		n.failures++
		n.ambiguous = n.ambiguous || result.connected && !isRead(request.Method)
		if errors.As(result.err, new(hangError)) {
			n.hangs++
		}
		most := mostFailures
		if !result.connected && !t.reached.Load() {
			most = mostUnreached
		}
		return backoff(n.failures), (safe || !result.connected) && !isLasting(result.err) && n.failures < most && n.hangs < mostHangs
	}
	asked := retryAfter(result.response.Header)
	switch status := result.response.StatusCode; {
	case status == http.StatusUnauthorized && t.tokens != nil && request.Context().Value(refusalKey{}) == nil:
		n.renewals++
		return backoff(n.renewals), n.renewals <= mostRenewals
	case status == http.StatusTooManyRequests || status == swiftRateLimited:
		n.throttles++
		return asked + backoff(n.throttles), n.throttles < mostThrottles && asked <= longestRetryAfter
	case status >= http.StatusInternalServerError && status != http.StatusNotImplemented:
		n.failures++
		n.ambiguous = n.ambiguous || !isRead(request.Method)
		return asked + backoff(n.failures), safe && n.failures < mostFailures && asked <= longestRetryAfter
	}
	return 0, false
}

// isLasting reports the failures that a retry would meet again.
func isLasting(err error) bool {
	return errors.As(err, new(*tls.CertificateVerificationError)) || errors.As(err, new(tls.RecordHeaderError)) ||
		errors.As(err, new(*http.MaxBytesError)) || isTLSAlert(err)
}

func isTLSAlert(err error) bool {
	var failure *net.OpError
	return errors.As(err, &failure) && failure.Op == "remote error"
}

// backoff is jittered so that requests which failed together do not return together.
func backoff(failures int) time.Duration {
	pause := min(firstPause<<min(failures-1, 10), longestPause)
	return pause/2 + rand.N(pause/2)
}

func retryAfter(header http.Header) time.Duration {
	text := header.Get("Retry-After")
	if seconds, err := strconv.ParseFloat(text, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, 86400) * float64(time.Second))
	}
	until, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(until.Sub(now), 0)
}
