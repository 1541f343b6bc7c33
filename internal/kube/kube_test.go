package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func reach(t *testing.T, settings string) *Client {
	t.Helper()
	kubeClient, err := FromKubeconfig(fmt.Appendf(nil,
		"{current-context: demo, contexts: [{name: demo, context: {cluster: c}}], clusters: [{name: c, cluster: {%s}}]}", settings))
	if err != nil {
		t.Fatal(err)
	}
	return kubeClient
}

func TestProxyURLIsHonoured(t *testing.T) {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `{"gitVersion": %q}`, "proxied to "+r.Host)
	}))
	defer proxy.Close()
	kubeClient := reach(t, fmt.Sprintf("server: 'http://127.0.0.1:1', proxy-url: %q", proxy.URL))
	discovery, _ := kubeClient.Getter.ToDiscoveryClient()
	if version, err := discovery.ServerVersion(); err != nil || version.GitVersion != "proxied to 127.0.0.1:1" || kubeClient.Context != "demo" {
		t.Errorf("context %q: %v, %v", kubeClient.Context, version, err)
	}
}

func TestBrokenKubeconfigIsNotQuoted(t *testing.T) {
	if _, err := FromKubeconfig([]byte("users: hunter2")); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}

func TestTransient(t *testing.T) {
	call := func(server *httptest.Server) error {
		defer server.Close()
		_, err := reach(t, fmt.Sprintf("server: %q", server.URL)).CoreV1().Nodes().Get(t.Context(), "a", metav1.GetOptions{})
		return err
	}
	answering := func(status int) error {
		return call(httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })))
	}
	closed := httptest.NewServer(nil)
	closed.Close()
	for _, err := range []error{
		answering(503), answering(500), answering(429), call(closed), fmt.Errorf("read: %w", io.EOF), errors.New("query: dial tcp: connection refused"),
	} {
		if !Transient(err) {
			t.Errorf("not transient: %v", err)
		}
	}
	for _, err := range []error{nil, answering(401), answering(403), answering(404), call(httptest.NewTLSServer(nil)), context.Canceled, errors.New("bad chart")} {
		if Transient(err) {
			t.Errorf("transient: %v", err)
		}
	}
}
