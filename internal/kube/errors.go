package kube

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
)

// Retry repeats work while it fails with a Transient error, or with one that any of also accepts,
// such as apierrors.IsConflict. Running out of time gives an error that names what and the last failure.
func Retry(ctx context.Context, what string, timeout time.Duration, work func(context.Context) error, also ...func(error) bool) error {
	return wait.For(ctx, what, timeout, func(ctx context.Context) (string, error) {
		return Pending(work(ctx), also...)
	})
}

// Pending turns an error into the result of a wait.Check: one that Retry would repeat becomes the state of the wait.
func Pending(err error, also ...func(error) bool) (string, error) {
	if err == nil {
		return "", nil
	}
	if Transient(err) || slices.ContainsFunc(also, func(accepts func(error) bool) bool { return accepts(err) }) {
		return err.Error(), nil
	}
	return "", err
}

// TimedOut reports whether a call ran into the deadline of its context.
func TimedOut(err error) bool { return errors.Is(err, context.DeadlineExceeded) }

// Transient reports whether the same request may well succeed a moment later,
// as when an API server is starting or a load balancer drops a connection.
func Transient(err error) bool {
	var (
		status      apierrors.APIStatus
		certificate *tls.CertificateVerificationError
		lookup      *net.DNSError
		connection  *net.OpError
		network     net.Error
	)
	switch {
	case err == nil, errors.Is(err, context.Canceled), errors.As(err, &certificate):
		return false
	case errors.As(err, &status):
		code := int(status.Status().Code)
		return code == http.StatusTooManyRequests || code >= http.StatusInternalServerError && code != http.StatusNotImplemented
	case errors.As(err, &lookup):
		return !lookup.IsNotFound
	case errors.As(err, &connection):
		// A TLS alert is the server's refusal of our certificate.
		return connection.Op != "remote error"
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.As(err, &network) && network.Timeout():
		return true
	}
	// HTTP/2 exports no types for its errors, and Helm flattens causes into text.
	return slices.ContainsFunc([]string{
		"http2: client connection lost", "http2: server sent GOAWAY", "http: server closed idle connection",
		"connection refused", "connection reset", "broken pipe", "i/o timeout", "TLS handshake timeout",
		"Client.Timeout exceeded", ": EOF", "unexpected EOF", "etcdserver: ",
		"the server is currently unable to handle the request",
	}, func(text string) bool { return strings.Contains(err.Error(), text) })
}

// IgnoreNotFound returns nil for the error of an object that does not exist.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
