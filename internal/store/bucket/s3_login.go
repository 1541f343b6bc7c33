package bucket

import (
	"cmp"
	"crypto/x509"
	"net/url"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/textfile"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

const awsEndpoint = "https://s3.amazonaws.com"

// s3Login is a server and a key.
type s3Login struct {
	spec.S3
	sessionToken string
	names        settingNames
}

// settingNames say where a login came from, for errors.
type settingNames struct{ endpoint, region, key, ca string }

// s3LoginOf takes all from the file or all from the environment, so that neither's key goes to the other's server.
func s3LoginOf(access Access) (s3Login, error) {
	field := cmp.Or(access.Section, "backup") + ".s3"
	if access.S3 != nil {
		names := settingNames{field + ".endpoint", field + ".region", field + ".accessKeyID and secretAccessKey", field + ".caCert"}
		if access.S3.AccessKeyID == "" || access.S3.SecretAccessKey == "" {
			return s3Login{}, problem.Usage("the key in %s is empty", field).Next("Set the variable, or supply the file, that it names.")
		}
		return s3Login{S3: *access.S3, names: names}, nil
	}
	env := access.Getenv
	if env == nil || env("AWS_ACCESS_KEY_ID") == "" || env("AWS_SECRET_ACCESS_KEY") == "" {
		return s3Login{}, problem.Usage("there is no key for S3").
			Next("Set %s in cluster.yaml. Or set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, unless the server is AWS, AWS_ENDPOINT_URL.", field)
	}
	login := s3Login{
		S3: spec.S3{
			Endpoint:    cmp.Or(env("AWS_ENDPOINT_URL_S3"), env("AWS_ENDPOINT_URL")),
			Region:      cmp.Or(env("AWS_REGION"), env("AWS_DEFAULT_REGION")),
			AccessKeyID: env("AWS_ACCESS_KEY_ID"), SecretAccessKey: env("AWS_SECRET_ACCESS_KEY"),
		},
		sessionToken: env("AWS_SESSION_TOKEN"),
		names:        settingNames{"AWS_ENDPOINT_URL", "AWS_REGION", "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", "AWS_CA_BUNDLE"},
	}
	if path := env("AWS_CA_BUNDLE"); path != "" {
		certificates, err := textfile.Read(path)
		if err != nil {
			return s3Login{}, problem.Usage("read AWS_CA_BUNDLE: %w", err).Next("Set it to a file of certificates, or unset it.")
		}
		login.CACert = string(certificates)
	}
	return login, nil
}

// client has only this key. It asks no metadata service for another, and follows no redirect.
func (l s3Login) client() (*minio.Core, error) {
	endpoint, err := url.Parse(cmp.Or(l.Endpoint, awsEndpoint))
	if err != nil || endpoint.Scheme != "https" && endpoint.Scheme != "http" ||
		endpoint.Host == "" || endpoint.User != nil || strings.Trim(endpoint.Path, "/") != "" {
		return nil, problem.Usage("%s is not the URL of a server", l.names.endpoint).Next("Write https://HOST or https://HOST:PORT, with no path and no login.")
	}
	transport, err := minio.DefaultTransport(true)
	if err != nil {
		return nil, err
	}
	// The controller opens a store for each backup, and must not pile up connections.
	transport.IdleConnTimeout = 4 * time.Second
	transport.ResponseHeaderTimeout = callTimeout
	if l.CACert != "" {
		transport.TLSClientConfig.RootCAs = x509.NewCertPool()
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(l.CACert)) {
			return nil, problem.Usage("%s holds no certificate", l.names.ca).Next("Give that of the server's CA, in PEM.")
		}
	}
	// A key that was read from a file ends in a newline.
	key := credentials.NewStaticV4(strings.TrimSpace(l.AccessKeyID), strings.TrimSpace(l.SecretAccessKey), l.sessionToken)
	core, err := minio.NewCore(endpoint.Host, &minio.Options{Creds: key, Secure: endpoint.Scheme == "https", Region: l.Region, Transport: transport})
	if err != nil {
		return nil, problem.Usage("%s: %w", l.names.endpoint, err)
	}
	return core, nil
}
