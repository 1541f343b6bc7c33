package openstack

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// Error is a call that failed. It holds nothing of the request or of the raw reply.
type Error struct {
	Service Service
	// Status is the HTTP status, or 0 if no answer came.
	Status int
	// Type is the service's name for the fault, such as OverQuota or itemNotFound.
	Type string
	// Message is the cloud's own reason, cut short.
	Message   string
	RequestID string
	// Next is the next step, if one is known.
	Next string

	ambiguous bool
	cause     error
}

func (e *Error) Error() string {
	text := fmt.Sprintf("%s: %s", e.Service, e.Message)
	if e.Status != 0 {
		text += fmt.Sprintf(" (%s)", strings.TrimSuffix(fmt.Sprintf("HTTP %d, %s", e.Status, e.RequestID), ", "))
	}
	return problem.New("%s", text).Next("%s", e.Next).Error()
}

// Unwrap keeps errors.Is(err, context.Canceled) and gophercloud.ResponseCodeIs working.
func (e *Error) Unwrap() error { return e.cause }

// Status returns the HTTP status that err stands for, or 0.
func Status(err error) int {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure.Status
	}
	return 0
}

// IsNotFound reports a 404.
func IsNotFound(err error) bool { return Status(err) == http.StatusNotFound }

// IsConflict reports a 409. Neutron answers so for a full quota too; see IsOverQuota.
func IsConflict(err error) bool { return Status(err) == http.StatusConflict }

// IsForbidden reports a 403. Nova and Octavia answer so for a full quota too; see IsOverQuota.
func IsForbidden(err error) bool { return Status(err) == http.StatusForbidden }

// IsOverQuota reports a refusal for lack of quota, which each service words in its own way.
func IsOverQuota(err error) bool {
	e, ok := errors.AsType[*Error](err)
	if !ok || e.Status != http.StatusForbidden && e.Status != http.StatusConflict && e.Status != http.StatusRequestEntityTooLarge {
		return false
	}
	message := strings.ToLower(e.Message)
	return e.Type == "OverQuota" || e.Type == "overLimit" || strings.Contains(message, "quota exceeded") ||
		strings.Contains(message, "quota has been met") || strings.Contains(message, "is over limit") ||
		strings.Contains(message, "exceeds quota") || strings.Contains(message, "quotaexceeded")
}

// IsAmbiguous reports that a write failed and yet may have taken effect, so the
// caller must look before repeating it. That includes a PUT or DELETE which was
// refused when repeated after an attempt without a clear answer.
func IsAmbiguous(err error) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && failure.ambiguous
}

// explain turns whatever gophercloud made of a call into an *Error.
func explain(service Service, method string, sent any, err error) *Error {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure
	}
	var reply gophercloud.ErrUnexpectedResponseCode
	if !errors.As(err, &reply) {
		if request, ok := errors.AsType[*url.Error](err); ok {
			return &Error{Service: service, Message: request.Err.Error(), cause: request.Err}
		}
		return &Error{
			Service: service, Message: "the reply is not what its API defines: " + tidy(err.Error(), sent),
			Next: "Check the service's address, and whether a proxy answers in its place.", ambiguous: !isRead(method), cause: err,
		}
	}
	kind, message := reason(reply.Body)
	failure := &Error{
		Service: service, Status: reply.Actual, Type: tidy(kind, sent),
		Message:   cmp.Or(tidy(message, sent), http.StatusText(reply.Actual), "no reason given"),
		RequestID: tidy(requestID(reply.ResponseHeader), nil),
		// A success with a status that the API does not define has still happened.
		ambiguous: reply.ResponseHeader.Get(ambiguousHeader) != "" || reply.Actual < http.StatusMultipleChoices && !isRead(method),
		cause:     gophercloud.ErrUnexpectedResponseCode{Method: method, URL: reply.URL, Expected: reply.Expected, Actual: reply.Actual},
	}
	failure.Next = nextStep(failure)
	return failure
}

func nextStep(e *Error) string {
	switch {
	case IsOverQuota(e):
		return "Free some of the project's resources, ask for less, or have the cloud's operator raise the quota."
	case e.Status == http.StatusUnauthorized:
		return "The login has expired or was revoked, or its access rules leave out this call. Check it with `openstack token issue`."
	case e.Status == http.StatusForbidden && e.Service == LoadBalancer:
		return "Check that the login has the role member, and before OpenStack 2025.1 load-balancer_member too. " +
			"An application credential must be made anew to gain a role."
	case e.Status == http.StatusForbidden && e.Service == ObjectStore:
		return "Check that the login has the role that this cloud demands for object storage, often swiftoperator. " +
			"An application credential must be made anew to gain a role."
	case e.Status == http.StatusForbidden:
		return "The cloud does not let this login do that. Check that it has the role member in the project, or ask the cloud's operator."
	case e.Status == http.StatusTooManyRequests || e.Status == swiftRateLimited:
		return "The cloud limits the rate of requests. Wait, and run the command again."
	case e.Status == http.StatusProxyAuthRequired:
		return "Put the proxy's user and password into HTTP_PROXY and HTTPS_PROXY."
	}
	return ""
}

// failure explains a request that got no answer.
func (t *transport) failure(request *http.Request, err error, ambiguous bool) error {
	if known, ok := errors.AsType[*Error](err); ok {
		failure := *known
		failure.ambiguous = ambiguous
		return &failure
	}
	e := &Error{Service: t.service, Message: request.URL.Host + ": " + tidy(err.Error(), nil), ambiguous: ambiguous, cause: err}
	var network *net.OpError
	switch {
	case request.Context().Err() != nil:
		e.cause = request.Context().Err()
		e.Message = request.URL.Host + ": " + e.cause.Error()
	case errors.As(err, new(x509.UnknownAuthorityError)):
		e.Next = "Set cacert in clouds.yaml, or OS_CACERT, to the file with the cloud's CA certificate."
	case errors.As(err, new(*tls.CertificateVerificationError)):
		e.Next = "Check this machine's clock, and that the address is one which the certificate names."
	case errors.As(err, new(tls.RecordHeaderError)):
		e.Next = "The server does not speak TLS there. Check the port, and whether the address should start with http://."
	case isTLSAlert(err):
		e.Next = "If the cloud asks for a client certificate, set cert and key in clouds.yaml, or OS_CERT and OS_KEY."
	case errors.As(err, &network) && network.Op == "proxyconnect":
		e.Next = "Check the proxy that HTTPS_PROXY, HTTP_PROXY or ALL_PROXY names, or list the cloud in NO_PROXY."
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		e.Message = request.URL.Host + " closed the connection before its answer was complete"
	case !t.reached.Load():
		e.Next = "Check the address, and whether this machine needs a VPN, a proxy or another interface to reach it."
	}
	// A dial that timed out claims to be context.DeadlineExceeded, which callers take for their own deadline.
	if request.Context().Err() == nil && errors.Is(err, context.DeadlineExceeded) {
		e.cause = nil
	}
	return e
}
