// Package clouds owns finding out how to log in. It reads clouds.yaml,
// secure.yaml, vendor profiles and OS_* variables as the openstack CLI does.
package clouds

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// Method is a way to log in.
type Method string

// The ways to log in.
const (
	// MethodPassword is a password, a one-time passcode, or both.
	MethodPassword              Method = "password"
	MethodApplicationCredential Method = "application credential"
	MethodToken                 Method = "token"
)

// Cloud is one login to one region. Only the fields that Method uses are set,
// and where an ID is set, the name and domain that it stands for are not.
type Cloud struct {
	// Name is the entry of clouds.yaml, and empty for a login from OS_* variables.
	Name string
	// Source says, for messages, where the login came from.
	Source string
	// AuthURL ends in /v3.
	AuthURL string
	// Region is empty if the catalog is to decide.
	Region string
	// Regions are all those that the entry or its profile names.
	Regions []string
	// Interface is public, internal or admin.
	Interface string
	// Services holds settings for single services, by official type such as "block-storage".
	Services map[string]Service
	// Timeout is the api_timeout setting, or 0.
	Timeout time.Duration

	// CACert, ClientCert and ClientKey are PEM. The first two hold nothing but certificates.
	CACert     []byte
	ClientCert []byte
	ClientKey  Secret
	Insecure   bool

	Method Method

	UserID, Username             string
	UserDomainID, UserDomainName string
	Password, Passcode, Token    Secret

	ProjectID, ProjectName             string
	ProjectDomainID, ProjectDomainName string
	TrustID                            string

	ApplicationCredentialID, ApplicationCredentialName string
	ApplicationCredentialSecret                        Secret
}

// Service overrides how one service is found.
type Service struct {
	// Endpoint takes the place of the catalog's URL.
	Endpoint string
	// Interface takes the place of the cloud's.
	Interface string
}

// TLSConfig returns the settings for connections to the cloud. A private CA is
// trusted besides the system's, as a cloud's services may be signed by either.
func (c *Cloud) TLSConfig() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: c.Insecure}
	if len(c.CACert) > 0 {
		pool, err := x509.SystemCertPool()
		if err != nil {
			pool = x509.NewCertPool()
		}
		if !pool.AppendCertsFromPEM(c.CACert) {
			return nil, problem.Usage("%s: cacert holds no valid certificate", c.Source)
		}
		config.RootCAs = pool
	}
	if len(c.ClientCert) > 0 {
		pair, err := tls.X509KeyPair(c.ClientCert, []byte(c.ClientKey))
		if err != nil {
			return nil, problem.Usage("%s: cert and key are not a usable pair: %w", c.Source, err).
				Next("Set key to the certificate's own key, in PEM and without a passphrase.")
		}
		// Certificates alone would be withheld from a server that names other issuers.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	return config, nil
}

// Secret is text that no printing, logging or marshalling shows.
type Secret string

// Reveal returns the text itself.
func (s Secret) Reveal() string { return string(s) }

func (s Secret) String() string {
	if s == "" {
		return ""
	}
	return "[redacted]"
}

// Format covers the verbs that pass String by, such as %#v and %d.
func (s Secret) Format(state fmt.State, _ rune) { _, _ = io.WriteString(state, s.String()) }

// MarshalText covers JSON, YAML and slog.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// WithoutIdentity returns a login that reaches the cloud as c does, and is nobody's yet.
func (c *Cloud) WithoutIdentity(source string) *Cloud {
	return &Cloud{
		Source: source, AuthURL: c.AuthURL, Region: c.Region, Interface: c.Interface, Services: c.Services, Timeout: c.Timeout,
		CACert: c.CACert, ClientCert: c.ClientCert, ClientKey: c.ClientKey, Insecure: c.Insecure,
	}
}
