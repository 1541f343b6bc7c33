// Package dial owns the way from this machine to a cluster: direct, or through
// a SOCKS5 proxy on a bastion.
package dial

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/proxy"
	"k8s.io/client-go/rest"
)

// Func opens a connection, as net.Dialer.DialContext does.
type Func func(ctx context.Context, network, address string) (net.Conn, error)

// Via dials through the proxy socks5://HOST:PORT, or directly if there is none.
func Via(socks5URL string) (Func, error) {
	direct := &net.Dialer{Timeout: 10 * time.Second, KeepAlive: 15 * time.Second}
	if socks5URL == "" {
		return direct.DialContext, nil
	}
	address, err := url.Parse(socks5URL)
	if err != nil {
		// url.Parse would quote the password.
		return nil, errors.New("the SOCKS5 proxy is not a URL of the form socks5://HOST:PORT")
	}
	dialer, err := proxy.FromURL(address, direct)
	if err != nil {
		return nil, fmt.Errorf("the proxy %s: %w", address.Redacted(), err)
	}
	withContext, ok := dialer.(proxy.ContextDialer)
	if !ok {
		return nil, fmt.Errorf("the proxy %s is not a SOCKS5 proxy", address.Redacted())
	}
	return withContext.DialContext, nil
}

// LikeKubernetes dials through the SOCKS5 proxy that a kubeconfig names in
// proxy-url, and directly if it names none.
func LikeKubernetes(config *rest.Config) (Func, error) {
	if config.Proxy != nil {
		address, err := config.Proxy(&http.Request{URL: &url.URL{}})
		if err == nil && address != nil && strings.HasPrefix(address.Scheme, "socks5") {
			return Via(address.String())
		}
	}
	return Via("")
}

// IsPrivate reports whether an address is not routed on the internet. That includes the range of carrier-grade NAT.
func IsPrivate(address netip.Addr) bool {
	return address.IsPrivate() || netip.MustParsePrefix("100.64.0.0/10").Contains(address)
}
