package openstack

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	credentials "github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
	"github.com/openstack-talos/openstack-talos/test/must"
)

func TestTLS(t *testing.T) {
	f := newFixture(t)
	f.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert, MaxVersion: tls.VersionTLS12}
	f.Config.ErrorLog = log.New(io.Discard, "", 0)
	f.StartTLS()
	// The server's own certificate serves as CA and as the client's.
	key, err := x509.MarshalPKCS8PrivateKey(f.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: f.Certificate().Raw})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
	home := t.TempDir()
	for name, c := range map[string]struct{ settings, fault string }{
		"CA, cert and key":  {settings: "cacert: ~/cert, cert: ~/cert, key: ~/key"},
		"all in one file":   {settings: "verify: ~/both, cert: ~/both"},
		"no verification":   {settings: "verify: false, cert: ~/both"},
		"unknown CA":        {settings: "cert: ~/both", fault: "Set cacert"},
		"no cert of my own": {settings: "cacert: ~/cert", fault: "set cert and key"},
	} {
		t.Run(name, func(t *testing.T) {
			clouds := fmt.Sprintf("clouds: {a: {%s, auth: {auth_url: '%s', user_id: u, password: p}}}", c.settings, f.URL)
			for name, text := range map[string]string{"cert": string(certPEM), "key": string(keyPEM), "both": string(keyPEM) + string(certPEM), "clouds": clouds} {
				if err := os.WriteFile(filepath.Join(home, name), []byte(text), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			env := map[string]string{"HOME": home, "OS_CLIENT_CONFIG_FILE": "~/clouds", "OS_CLOUD": "a"}
			login, err := credentials.Load(credentials.Options{Getenv: func(name string) string { return env[name] }})
			if err != nil {
				t.Fatal(err)
			}
			if bytes.Contains(append(login.CACert, login.ClientCert...), []byte("PRIVATE")) {
				t.Error("a key travels with the certificates")
			}
			session, err := f.try(t, login)
			if c.fault != "" {
				must.Fail(t, err, c.fault)
			} else if err != nil || !session.ComputeAtLeast(67) {
				t.Error("Keystone or Nova was not reached:", err)
			}
			if len(f.pauses) > 0 {
				t.Error("a failed handshake was repeated")
			}
		})
	}
}

func TestProxy(t *testing.T) {
	for _, variable := range []string{"HTTP_PROXY", "all_proxy"} {
		t.Run(variable, func(t *testing.T) {
			// The fixture stands in for proxy and cloud at once.
			f := newFixture(t)
			login := f.login()
			for _, name := range []string{"HTTP_PROXY", "ALL_PROXY", "NO_PROXY"} {
				t.Setenv(name, "")
				t.Setenv(strings.ToLower(name), "")
			}
			t.Setenv(variable, f.URL)
			// Go never proxies loopback, so the cloud needs a name. The dialer sees that it is never looked up.
			login.AuthURL = "http://cloud.test/v3"
			link, err := newLink(login, Options{})
			if err != nil {
				t.Fatal(err)
			}
			link.base.(*http.Transport).DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
				if address != f.Listener.Addr().String() {
					return nil, fmt.Errorf("%s is not the proxy", address)
				}
				return new(net.Dialer).DialContext(ctx, network, address)
			}
			if session, err := connect(t.Context(), login, link); err != nil || !session.ComputeAtLeast(67) {
				t.Error("Keystone or Nova was not reached:", err)
			}
		})
	}
}

func TestWrongAddressFailsSoon(t *testing.T) {
	f := newFixture(t)
	login := f.login()
	login.AuthURL = f.URL + "/dashboard/v3"
	_, err := f.try(t, login)
	must.Fail(t, err, "not of the dashboard")
	f.Close()
	_, err = f.try(t, login)
	must.Fail(t, err, "Check the address")
	if len(f.pauses) != mostUnreached-1 || IsAmbiguous(err) {
		t.Errorf("%d pauses, ambiguous: %t", len(f.pauses), IsAmbiguous(err))
	}
}
