package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"net"
	"net/url"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"

	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/test/must"
)

const novaList = `[
	{"name": "renamed", "status": "ACTIVE", "metadata": {"openstack-talos.node": "demo-w-a", "hostname": "a.example.org"}, "addresses": {
		"demo": [{"addr": "10.0.0.5"}, {"addr": "203.0.113.5"}, {"addr": "2001:db8:0:0::5"}], "storage": [{"addr": "10.1.0.5"}]}},
	{"name": "demo-w-b", "status": "ACTIVE", "addresses": {"demo": [{"addr": "10.0.0.6"}]}}]`

// A draft is a kubelet's request, before a case has changed it.
type draft struct {
	x509.CertificateRequest
	spec   certificatesv1.CertificateSigningRequestSpec
	server *infra.Server
}

func withAddress(address string) func(*draft) {
	return func(d *draft) { d.IPAddresses = append(d.IPAddresses, net.ParseIP(address)) }
}

func withName(name string) func(*draft) {
	return func(d *draft) { d.DNSNames = append(d.DNSNames, name) }
}

func withUsage(usage certificatesv1.KeyUsage) func(*draft) {
	return func(d *draft) { d.spec.Usages = append(d.spec.Usages, usage) }
}

func TestCheck(t *testing.T) {
	key := must.Value(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	for name, c := range map[string]struct {
		change func(*draft)
		want   outcome
	}{
		"its name and address":      {func(*draft) {}, valid},
		"its floating IP":           {withAddress("203.0.113.5"), valid},
		"a further network":         {withAddress("10.1.0.5"), valid},
		"IPv6 in another spelling":  {withAddress("2001:db8::5"), valid},
		"the CCM's hostname":        {withName("a.example.org"), valid},
		"the usages of an RSA key":  {withUsage(certificatesv1.UsageKeyEncipherment), valid},
		"another node's address":    {withAddress("10.0.0.6"), mismatch},
		"the shared address":        {withAddress("10.0.0.10"), mismatch},
		"another node's name":       {withName("demo-w-b"), mismatch},
		"the API server's name":     {withName("kubernetes.default.svc"), mismatch},
		"a name that begins as its": {withName("demo-w-a.example.org"), mismatch},
		"a client's usage":          {withUsage(certificatesv1.UsageClientAuth), invalid},
		"no usage":                  {func(d *draft) { d.spec.Usages = nil }, invalid},
		"another node's subject":    {func(d *draft) { d.Subject.CommonName = "system:node:demo-w-b" }, invalid},
		"a further organization":    {func(d *draft) { d.Subject.Organization = []string{nodesGroup, "staff"} }, invalid},
		"an email address":          {func(d *draft) { d.EmailAddresses = []string{"a@example.org"} }, invalid},
		"a URI":                     {func(d *draft) { d.URIs = []*url.URL{{Scheme: "spiffe", Host: "demo"}} }, invalid},
		"no name and no address":    {func(d *draft) { d.DNSNames, d.IPAddresses = nil, nil }, invalid},
		"no PEM":                    {func(d *draft) { d.spec.Request = []byte("text") }, invalid},
		"a user who is no node":     {func(d *draft) { d.spec.Groups = []string{"system:bootstrappers"} }, unknown},
		"a node that is not ours":   {func(d *draft) { d.spec.Username = "system:node:other" }, unknown},
		"a server that is building": {func(d *draft) { d.server.Status = "BUILD" }, unknown},
		"a server that is going":    {func(d *draft) { d.server.TaskState = "deleting" }, unknown},
	} {
		t.Run(name, func(t *testing.T) {
			var servers []infra.Server
			must.Succeed(t, json.Unmarshal([]byte(novaList), &servers))
			d := draft{server: &servers[0], spec: certificatesv1.CertificateSigningRequestSpec{
				Username: "system:node:demo-w-a", Groups: []string{nodesGroup, "system:authenticated"},
				Usages: []certificatesv1.KeyUsage{certificatesv1.UsageServerAuth, certificatesv1.UsageDigitalSignature},
			}}
			d.Subject = pkix.Name{CommonName: d.spec.Username, Organization: []string{nodesGroup}}
			d.DNSNames, d.IPAddresses = []string{"demo-w-a"}, []net.IP{net.ParseIP("10.0.0.5")}
			c.change(&d)
			if d.spec.Request == nil {
				der := must.Value(x509.CreateCertificateRequest(rand.Reader, &d.CertificateRequest, key))
				d.spec.Request = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})
			}
			if got, why := check(d.spec, servers); got != c.want {
				t.Errorf("got outcome %d (%s), want %d", got, why, c.want)
			}
		})
	}
}
