package dial

import (
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
)

func TestIsPrivate(t *testing.T) {
	for address, want := range map[string]bool{
		"10.0.0.1": true, "192.168.1.1": true, "100.64.0.1": true, "100.127.255.255": true, "fd00::1": true,
		"100.128.0.0": false, "192.0.2.1": false, "2001:db8::1": false,
	} {
		if IsPrivate(netip.MustParseAddr(address)) != want {
			t.Errorf("%s: want %t", address, want)
		}
	}
}

func TestABadProxyIsRefusedWithoutItsPassword(t *testing.T) {
	for _, address := range []string{"socks5://me:hunter2@127.0.0.1:port", "ftp://me:hunter2@127.0.0.1:21"} {
		if _, err := Via(address); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", address, err)
		}
	}
}

func TestOnlyAKubeconfigsSOCKS5ProxyIsUsed(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	// This proxy hangs up, so only a direct connection succeeds.
	proxy := httptest.NewUnstartedServer(nil)
	proxy.Config.ConnState = func(connection net.Conn, _ http.ConnState) { _ = connection.Close() }
	proxy.Start()
	defer proxy.Close()
	for scheme, direct := range map[string]bool{"": true, "http": true, "socks5": false} {
		config := &rest.Config{}
		if scheme != "" {
			config.Proxy = http.ProxyURL(&url.URL{Scheme: scheme, Host: proxy.Listener.Addr().String()})
		}
		dial, err := LikeKubernetes(config)
		if err != nil {
			t.Fatal(err)
		}
		connection, err := dial(t.Context(), "tcp", server.Listener.Addr().String())
		if err == nil {
			_ = connection.Close()
		}
		if (err == nil) != direct {
			t.Errorf("with the scheme %q: %v", scheme, err)
		}
	}
}
