// Package userconfig owns the kubeconfig and the talosconfig: making them from a
// cluster's secrets, and merging them into the user's own files.
package userconfig

import (
	"bytes"
	"crypto/tls"
	stdx509 "crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"go.yaml.in/yaml/v3"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

const (
	lifetime    = 365 * 24 * time.Hour
	renewBefore = 30 * 24 * time.Hour
	// A node whose clock is behind ours would take a new certificate as not yet valid.
	clockSkew = 10 * time.Minute
)

// keyPair is a certificate and its key, in PEM.
type keyPair = x509.PEMEncodedCertificateAndKey

// Cluster is what the client configs are made from.
type Cluster struct {
	Name, ID string
	// ProjectID and Region are where it lives.
	ProjectID, Region string
	Secrets           *secrets.Bundle
	// KubernetesHost is a name or an address. Without a port, 6443 is meant.
	KubernetesHost             string
	TalosEndpoints, TalosNodes []string
	// KubernetesName, if set, is the name to expect in the API server's certificate, in the place of the host.
	KubernetesName string
	// SOCKS5 is a proxy's URL, or empty.
	SOCKS5 string
}

// Kubeconfig returns an administrator's kubeconfig. It returns old if that is up to date, and reuses its certificate
// until 30 days before it expires.
func Kubeconfig(c Cluster, old []byte, now time.Time) ([]byte, error) {
	ca, name := c.Secrets.Certs.K8s, "admin@"+c.Name
	var admin *keyPair
	if was, err := clientcmd.Load(old); err == nil && was.AuthInfos[name] != nil {
		context, had, user := was.Contexts[name], was.Clusters[c.Name], was.AuthInfos[name]
		admin = &keyPair{Crt: user.ClientCertificateData, Key: user.ClientKeyData}
		if !isReusable(admin, ca.Crt, constants.KubernetesAdminCertOrganization, now) {
			admin = nil
		} else if was.CurrentContext == name && context != nil && context.Cluster == c.Name && context.AuthInfo == name &&
			had != nil && had.Server == c.server() && had.TLSServerName == c.KubernetesName && had.ProxyURL == c.SOCKS5 &&
			bytes.Equal(had.CertificateAuthorityData, ca.Crt) && ownerOf(had).mark == c.mark() {
			return old, nil
		}
	}
	if admin == nil {
		var err error
		admin, err = issue(ca, now, lifetime, x509.CommonName(constants.KubernetesAdminCertCommonName), x509.Organization(constants.KubernetesAdminCertOrganization))
		if err != nil {
			return nil, fmt.Errorf("make a kubeconfig: %w", err)
		}
	}
	return c.kubeconfig(name, admin)
}

func (c Cluster) server() string {
	host := c.KubernetesHost
	if _, _, err := net.SplitHostPort(host); err != nil {
		host = net.JoinHostPort(strings.Trim(host, "[]"), "6443")
	}
	return "https://" + host
}

func (c Cluster) kubeconfig(name string, login *keyPair) ([]byte, error) {
	if c.KubernetesHost == "" {
		return nil, errors.New("make a kubeconfig: the cluster has no Kubernetes address yet")
	}
	return clientcmd.Write(api.Config{
		Clusters: map[string]*api.Cluster{
			c.Name: {Server: c.server(), TLSServerName: c.KubernetesName, CertificateAuthorityData: c.Secrets.Certs.K8s.Crt, ProxyURL: c.SOCKS5, Extensions: c.extensions()},
		},
		AuthInfos:      map[string]*api.AuthInfo{name: {ClientCertificateData: login.Crt, ClientKeyData: login.Key}},
		Contexts:       map[string]*api.Context{name: {Cluster: c.Name, AuthInfo: name, Namespace: "default"}},
		CurrentContext: name,
	})
}

type talosconfig struct {
	Context  string                  `yaml:"context"`
	Contexts map[string]talosContext `yaml:"contexts"`
}

type talosContext struct {
	Endpoints []string `yaml:"endpoints"`
	Nodes     []string `yaml:"nodes,omitempty"`
	CA        string   `yaml:"ca"`
	Crt       string   `yaml:"crt"`
	Key       string   `yaml:"key"`
	// talosctl before 1.14 ignores this field.
	ProxyURL string `yaml:"proxy-url,omitempty"`
}

// Talosconfig is Kubeconfig's counterpart for the Talos API.
func Talosconfig(c Cluster, old []byte, now time.Time) ([]byte, error) {
	var was talosconfig
	_ = yaml.Unmarshal(old, &was) // What does not parse is made anew.
	ca, had := c.Secrets.Certs.OS, was.Contexts[c.Name]
	admin := &keyPair{Crt: fromBase64(had.Crt), Key: fromBase64(had.Key)}
	if !isReusable(admin, ca.Crt, string(role.Admin), now) || had.owner().mark != c.mark() {
		var err error
		if admin, err = c.issueTalos(now, lifetime, string(role.Admin)); err != nil {
			return nil, fmt.Errorf("make a talosconfig: %w", err)
		}
	} else if was.Context == c.Name && had.CA == toBase64(ca.Crt) && had.ProxyURL == c.SOCKS5 &&
		slices.Equal(had.Endpoints, c.TalosEndpoints) && slices.Equal(had.Nodes, c.TalosNodes) {
		return old, nil
	}
	return c.talosconfig(c.Name, admin)
}

func (c Cluster) issueTalos(now time.Time, life time.Duration, roles ...string) (*keyPair, error) {
	subject := []x509.Option{x509.Organization(roles...)}
	if c.mark() != "" {
		subject = append(subject, x509.CommonName(markPrefix+c.mark()))
	}
	return issue(c.Secrets.Certs.OS, now, life, subject...)
}

func (c Cluster) talosconfig(name string, login *keyPair) ([]byte, error) {
	return yaml.Marshal(talosconfig{Context: name, Contexts: map[string]talosContext{name: {
		Endpoints: c.TalosEndpoints, Nodes: c.TalosNodes, ProxyURL: c.SOCKS5,
		CA: toBase64(c.Secrets.Certs.OS.Crt), Crt: toBase64(login.Crt), Key: toBase64(login.Key),
	}}})
}

// Serves reports whether config is for this cluster: it trusts the cluster's Kubernetes CA, and its kubeconfig entry,
// which may be nil, is not marked as another cluster's.
func (c Cluster) Serves(config *rest.Config, entry *api.Cluster) bool {
	if entry != nil && ownerOf(entry).mark != "" && ownerOf(entry).mark != c.mark() {
		return false
	}
	ca := config.CAData
	if len(ca) == 0 && config.CAFile != "" {
		ca, _ = os.ReadFile(config.CAFile)
	}
	return slices.ContainsFunc(certificates(ca), func(cert *stdx509.Certificate) bool {
		return slices.ContainsFunc(certificates(c.Secrets.Certs.K8s.Crt), cert.Equal)
	})
}

func issue(pair *keyPair, now time.Time, life time.Duration, subject ...x509.Option) (*keyPair, error) {
	ca, err := x509.NewCertificateAuthorityFromCertificateAndKey(pair)
	if err != nil {
		return nil, err
	}
	issued, err := x509.NewKeyPair(ca, append(subject,
		x509.NotBefore(now.Add(-clockSkew)), x509.NotAfter(now.Add(life)),
		// apid refuses a client certificate that is good for anything else.
		x509.KeyUsage(stdx509.KeyUsageDigitalSignature), x509.ExtKeyUsage([]stdx509.ExtKeyUsage{stdx509.ExtKeyUsageClientAuth}),
	)...)
	if err != nil {
		return nil, err
	}
	return x509.NewCertificateAndKeyFromKeyPair(issued), nil
}

// isReusable reports whether a client certificate is from ca, is in the group, matches its key, and is not due for
// renewal.
func isReusable(client *keyPair, ca []byte, group string, now time.Time) bool {
	cert := issuedBy(client.Crt, ca)
	if !inGroup(cert, group) || now.Before(cert.NotBefore) || now.Add(renewBefore).After(cert.NotAfter) {
		return false
	}
	_, err := tls.X509KeyPair(client.Crt, client.Key)
	return err == nil
}

// issuedBy returns the certificate if ca signed it, expired or not, and else nil.
func issuedBy(crt, ca []byte) *stdx509.Certificate {
	certs, issuers := certificates(crt), certificates(ca)
	if len(certs) == 0 || len(issuers) == 0 || certs[0].CheckSignatureFrom(issuers[0]) != nil {
		return nil
	}
	return certs[0]
}

func inGroup(cert *stdx509.Certificate, group string) bool {
	return cert != nil && slices.Contains(cert.Subject.Organization, group)
}

// sameCA reports whether two bundles hold exactly the same certificates. An entry that trusts further CAs may serve
// another cluster too.
func sameCA(a, b []byte) bool {
	certs := certificates(a)
	return len(certs) > 0 && slices.EqualFunc(certs, certificates(b), (*stdx509.Certificate).Equal)
}

func certificates(data []byte) (certs []*stdx509.Certificate) {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if cert, err := stdx509.ParseCertificate(block.Bytes); err == nil {
			certs = append(certs, cert)
		}
	}
	return certs
}

func toBase64(data []byte) string { return base64.StdEncoding.EncodeToString(data) }

func fromBase64(text string) []byte {
	data, _ := base64.StdEncoding.DecodeString(text)
	return data
}
