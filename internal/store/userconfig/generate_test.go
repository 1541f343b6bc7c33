package userconfig

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	clientconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testsecrets"
)

const day = 24 * time.Hour

func newCluster(name string) Cluster {
	// This old contract has no RSA key, which is slow to make.
	bundle := testsecrets.New()
	return Cluster{
		Name: name, ID: "0123456789ab", ProjectID: "one", Secrets: bundle, KubernetesHost: "192.0.2.1",
		TalosEndpoints: []string{"192.0.2.1"}, TalosNodes: []string{"192.0.2.10"},
	}
}

func file(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func read(path string) string { return string(must.Value(os.ReadFile(path))) }

func TestConfigsHoldAnAdministratorsCertificate(t *testing.T) {
	c, now := newCluster("demo"), time.Now()
	c.SOCKS5 = "socks5://127.0.0.1:1080"
	kube := must.Value(clientcmd.RESTConfigFromKubeConfig(must.Value(Kubeconfig(c, nil, now))))
	talosconfig := must.Value(Talosconfig(c, nil, now))
	talos := must.Value(clientconfig.FromBytes(talosconfig)).Contexts["demo"]
	if kube.Host != "https://192.0.2.1:6443" || must.Value(kube.Proxy(nil)).String() != c.SOCKS5 || !bytes.Contains(talosconfig, []byte("proxy-url: "+c.SOCKS5)) ||
		!slices.Equal(talos.Endpoints, c.TalosEndpoints) || !slices.Equal(talos.Nodes, c.TalosNodes) {
		t.Errorf("addresses: %s, %v, %v", kube.Host, talos.Endpoints, talos.Nodes)
	}
	for subject, pem := range map[string][3][]byte{
		"CN=admin,O=system:masters":                   {kube.CertData, kube.KeyData, kube.CAData},
		"CN=" + markPrefix + c.mark() + ",O=os:admin": {fromBase64(talos.Crt), fromBase64(talos.Key), fromBase64(talos.CA)},
	} {
		cert, roots := must.Value(tls.X509KeyPair(pem[0], pem[1])).Leaf, x509.NewCertPool()
		roots.AppendCertsFromPEM(pem[2])
		for _, at := range []time.Time{now.Add(-5 * time.Minute), now.Add(364 * day)} {
			if _, err := cert.Verify(x509.VerifyOptions{Roots: roots, CurrentTime: at, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}); err != nil {
				t.Errorf("%s: %v", subject, err)
			}
		}
		if cert.Subject.String() != subject || !slices.Equal(cert.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}) {
			t.Errorf("got %s for %v, want %s", cert.Subject, cert.ExtKeyUsage, subject)
		}
	}

	inFile := &rest.Config{TLSClientConfig: rest.TLSClientConfig{CAFile: file(t, string(kube.CAData))}}
	if !c.Serves(kube, nil) || !c.Serves(inFile, nil) || newCluster("demo").Serves(kube, nil) || c.Serves(&rest.Config{}, nil) {
		t.Error("Serves does not go by the CA")
	}
	entry, _ := currentOf(must.Value(Kubeconfig(c, nil, now)))
	elsewhere := c
	elsewhere.Region = "other"
	if !c.Serves(kube, entry) || elsewhere.Serves(kube, entry) {
		t.Error("Serves does not go by the mark")
	}
	for host, want := range map[string]string{"2001:db8::1": "[2001:db8::1]:6443", "api.example.com:443": "api.example.com:443"} {
		c.KubernetesHost = host
		if !bytes.Contains(must.Value(Kubeconfig(c, nil, now)), []byte("server: https://"+want+"\n")) {
			t.Errorf("%s did not become %s", host, want)
		}
	}
}

func TestConfigsChangeOnlyWhenTheyMust(t *testing.T) {
	c, now := newCluster("demo"), time.Now()
	moved, proxied := c, c
	moved.KubernetesHost, moved.TalosEndpoints, proxied.SOCKS5 = "192.0.2.2", []string{"192.0.2.2"}, "socks5://127.0.0.1:1080"
	for name, build := range map[string]func(Cluster, []byte, time.Time) ([]byte, error){"kubeconfig": Kubeconfig, "talosconfig": Talosconfig} {
		old := append(must.Value(build(c, []byte("{not YAML"), now)), "# edited\n"...)
		key := func(data []byte) string {
			_, after, _ := strings.Cut(strings.Replace(string(data), "key-data: ", "key: ", 1), "key: ")
			return strings.Fields(after)[0]
		}
		for _, each := range []struct {
			why           string
			c             Cluster
			after         time.Duration
			same, sameKey bool
		}{
			{"31 days left", c, 334 * day, true, true},
			{"29 days left", c, 336 * day, false, false},
			{"made on a clock that ran ahead", c, -day, false, false},
			{"a new address", moved, 0, false, true},
			{"a new proxy", proxied, 0, false, true},
			{"another CA", newCluster("demo"), 0, false, false},
		} {
			got := must.Value(build(each.c, old, now.Add(each.after)))
			if same, sameKey := bytes.Equal(got, old), key(got) == key(old); same != each.same || sameKey != each.sameKey {
				t.Errorf("%s, %s: same file %v, same key %v", name, each.why, same, sameKey)
			}
		}
	}
}

func TestAKubeconfigMayExpectAnotherNameThanItsHost(t *testing.T) {
	c, now, path := newCluster("demo"), time.Now(), file(t, "")
	old := must.Value(Kubeconfig(c, nil, now))
	c.KubernetesName = "kubernetes"
	must.Value(MergeKubeconfig(path, must.Value(Kubeconfig(c, old, now)), true))
	if name := must.Value(clientcmd.RESTConfigFromKubeConfig([]byte(read(path)))).ServerName; name != "kubernetes" {
		t.Errorf("the server's name is %q", name)
	}
}
