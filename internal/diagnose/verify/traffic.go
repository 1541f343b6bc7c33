package verify

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/dial"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const requestTimeout = 5 * time.Second

// reach is how far a request came.
type reach int

const (
	notConnected reach = iota
	noAnswer
	cutShort
	otherAnswer
	rightAnswer
)

// attempt is the fate of one request.
type attempt struct {
	reach reach
	err   error
}

// send makes one request on a connection of its own. It bypasses any HTTP
// proxy, which could answer from its cache or hide an unroutable address.
func (t *loadBalancerCheck) send(ctx context.Context, method string) attempt {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var connected, answered atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn:              func(httptrace.GotConnInfo) { connected.Store(true) },
		GotFirstResponseByte: func() { answered.Store(true) },
	})
	request, err := http.NewRequestWithContext(ctx, method, "http://"+t.endpoint()+"/", nil)
	if err != nil {
		return attempt{notConnected, err}
	}
	transport := &http.Transport{DialContext: t.dial, DisableKeepAlives: true, DisableCompression: true}
	response, err := transport.RoundTrip(request)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("nothing came within %s", requestTimeout)
	}
	switch {
	case err != nil && !connected.Load():
		return attempt{notConnected, err}
	case err != nil && answered.Load() && strings.Contains(err.Error(), "malformed HTTP"):
		return attempt{otherAnswer, errors.New("something that is not HTTP")}
	case err != nil:
		return attempt{noAnswer, err}
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(io.LimitReader(response.Body, int64(len(t.answer))+1))
	body, ok := string(data), response.StatusCode == http.StatusOK
	switch {
	// An HTTP listener answers for itself while it has no healthy member.
	case response.StatusCode >= http.StatusBadGateway && response.StatusCode <= http.StatusGatewayTimeout:
		return attempt{noAnswer, fmt.Errorf("HTTP status %d", response.StatusCode)}
	case ok && (body == t.answer || method == http.MethodHead):
		return attempt{reach: rightAnswer}
	case ok && strings.HasPrefix(t.answer, body) && (err != nil || body != ""):
		return attempt{cutShort, fmt.Errorf("only %d of %d bytes arrived", len(body), len(t.answer))}
	}
	return attempt{otherAnswer, fmt.Errorf("HTTP status %d and %.40q", response.StatusCode, body)}
}

func (t *loadBalancerCheck) endpoint() string {
	return net.JoinHostPort(t.evidence.Address, strconv.Itoa(servicePort))
}

// series sends enough requests to pass through each member twice. It returns
// how many were answered rightly before the first that was not, and that one.
func (t *loadBalancerCheck) series(ctx context.Context, method string) (int, attempt) {
	total := min(max(2*len(t.members), 10), 100)
	for sent := range total {
		if got := t.send(ctx, method); got.reach != rightAnswer {
			return sent, got
		}
	}
	return total, attempt{reach: rightAnswer}
}

// round asks for the whole answer in a series of requests.
func (t *loadBalancerCheck) round(ctx context.Context) attempt {
	answered, got := t.series(ctx, http.MethodGet)
	// Where large packets are dropped, the headers are lost along with the body.
	// HEAD requests, whose answers are small, tell that from a path that is down.
	if got.reach == noAnswer {
		if _, small := t.series(ctx, http.MethodHead); small.reach == rightAnswer {
			answered, got = t.series(ctx, http.MethodGet)
			if got.reach == noAnswer {
				got = attempt{cutShort, errors.New("small answers arrive and large ones do not")}
			}
		}
	}
	t.evidence.Requests, t.evidence.AnswerBytes = answered, len(t.answer)
	return got
}

func (t *loadBalancerCheck) probeTraffic(ctx context.Context) (*pendingFinding, error) {
	got := t.round(ctx)
	if got.reach == rightAnswer {
		return nil, nil
	}
	fault := t.analyzeTraffic(got)
	if got.reach > noAnswer {
		return fault, nil
	}
	// What stands in Octavia and Neutron is firmer evidence than a silent connection.
	firmer, err := t.inspectPath(ctx)
	if err != nil {
		fault.Next += fmt.Sprintf(" The security groups could not be checked: %v.", err)
	}
	if firmer != nil {
		return firmer, nil
	}
	return fault, nil
}

// analyzeTraffic names the cause as far as the request itself shows it.
func (t *loadBalancerCheck) analyzeTraffic(got attempt) *pendingFinding {
	subject := "load balancer " + t.evidence.Address
	// A new floating IP or health monitor can take this long to come into effect.
	const warmUp = 2 * time.Minute
	// Windows and SOCKS5 proxies report these two with the same words but other numbers.
	text := got.err.Error()
	refused := strings.Contains(text, "refused")
	unroutable := strings.Contains(text, "unreachable") && strings.Contains(text, "network")
	address, _ := netip.ParseAddr(t.evidence.Address) // A host name is not private.
	switch {
	case got.reach == otherAnswer:
		return pendingFor(noGrace, subject, api.WrongBackend, "it answered with %v, not with this run's nonce", got.err).
			next("Something else holds that address or NodePort %d. "+
				"Compare the members of load balancer %s with the nodes, and look for a transparent proxy on the way.", t.evidence.NodePort, t.evidence.ID)
	case got.reach == cutShort:
		return pendingFor(5*time.Second, subject, api.AnswerCutShort, "%v, which points to an MTU that is too large", got.err).
			next("The CNI's MTU must fit into that of the nodes' network (`openstack network show`), less its own overhead: 50 bytes for VXLAN.")
	case got.reach == notConnected && t.evidence.Requests == 0 && !refused && (unroutable || dial.IsPrivate(address)):
		gracePeriod := 20 * time.Second
		if unroutable {
			gracePeriod = noGrace
		} else if t.floating {
			gracePeriod = warmUp
		}
		fault := pendingFor(gracePeriod, subject, api.NotRoutable, "it exists in Octavia, but this machine cannot reach its address: %v", got.err).
			next("Run the check from a machine that reaches that network, or through a SOCKS5 proxy there.")
		if !t.floating && !t.options.Internal {
			fault.Next += " It has no floating IP: if it should, check internal-lb and floating-network-id in the CCM's cloud.conf."
		}
		return fault
	case got.reach == notConnected:
		return pendingFor(warmUp, subject, api.NoTraffic, "it has an address, but accepts no connection: %v", got.err).
			next("Check for a firewall between here and port %d, and see `openstack loadbalancer status show %s`.", servicePort, t.evidence.ID)
	}
	fault := pendingFor(warmUp, subject, api.NoTraffic, "it accepts connections, but a request got no answer: %v", got.err).
		next("Check kube-proxy, the CNI's traffic between nodes, network policies and the Talos firewall for NodePort %d.", t.evidence.NodePort)
	if t.options.local() {
		fault.Next = "The Local policy needs create-monitor=true in the CCM's cloud.conf. " + fault.Next
	}
	return fault
}
