package state

import (
	"bytes"
	"context"
	"crypto"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

const (
	// A node whose clock is behind ours would take a new CA as not yet valid.
	clockSkew = 15 * time.Minute
	// Real secrets files are about 10 kB.
	maxSecretsSize = 1 << 20
)

// NewSecrets makes the secrets of a new cluster, for a Talos version such as v1.13.
func NewSecrets(contract string) (*secrets.Bundle, error) {
	parsed, err := config.ParseContractFromVersion(contract)
	if err != nil {
		return nil, fmt.Errorf("make secrets: %w", err)
	}
	bundle, err := secrets.NewBundle(secrets.NewFixedClock(time.Now().Add(-clockSkew)), parsed)
	if err != nil {
		return nil, fmt.Errorf("make secrets: %w", err)
	}
	bundle.Clock = secrets.NewClock()
	return bundle, nil
}

// ReadSecrets reads what `talosctl gen secrets` wrote: plain, encrypted with
// SOPS, or encrypted with age. It also takes a state that was downloaded from an object store.
func ReadSecrets(ctx context.Context, path string) (*secrets.Bundle, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, problem.Usage("read the secrets: %w", err)
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxSecretsSize+1))
	var object storedObject
	switch {
	case err != nil:
		return nil, problem.Usage("read the secrets: %w", err)
	case len(data) > maxSecretsSize:
		return nil, problem.Usage("%s is over 1 MiB, too large for a secrets file", path)
	case IsAge(data):
		data, err = decrypt(path, data, nil)
	case json.Unmarshal(data, &object) == nil && IsAge([]byte(object.Secrets)):
		data, err = decrypt(path, []byte(object.Secrets), nil)
	case isSOPS(data):
		data, err = runSOPS(ctx, path, data)
	}
	if err != nil {
		return nil, err
	}
	bundle, err := parseSecrets(data)
	if err != nil {
		return nil, problem.Usage("%s: %w", path, err).
			Next("Give a file from `talosctl gen secrets`. " +
				"For a cluster that exists, add --from-controlplane-config with the config of a control plane, not of a worker.")
	}
	return bundle, nil
}

// SecretsIn returns the secrets that a control plane's config holds.
func SecretsIn(live config.Config) (*secrets.Bundle, error) {
	if live.Machine() == nil || live.Cluster() == nil || !live.Machine().Type().IsControlPlane() {
		return nil, errors.New("the node is not a control plane")
	}
	text, err := yaml.Marshal(secrets.NewBundleFromConfig(secrets.NewClock(), live))
	if err != nil {
		return nil, err
	}
	return parseSecrets(text)
}

// withOneEncryptionKey is for Talos's validation, which allows only one. A cluster from before Talos 1.3 may run with both.
func withOneEncryptionKey(bundle secrets.Bundle) *secrets.Bundle {
	if bundle.Secrets != nil && bundle.Secrets.SecretboxEncryptionSecret != "" {
		keys := *bundle.Secrets
		keys.AESCBCEncryptionSecret, bundle.Secrets = "", &keys
	}
	return &bundle
}

func isSOPS(data []byte) bool {
	var file struct{ SOPS struct{ MAC string } }
	return yaml.Unmarshal(data, &file) == nil && file.SOPS.MAC != ""
}

func runSOPS(ctx context.Context, path string, data []byte) ([]byte, error) {
	// sops gets a copy, still encrypted, because path may be a pipe that is now empty.
	// It tells the format by the name, and JSON is YAML too.
	sealed, err := os.CreateTemp("", "secrets-*.sops.yaml")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.Remove(sealed.Name()) }()
	_, err = sealed.Write(data)
	if err := errors.Join(err, sealed.Close()); err != nil {
		return nil, err
	}
	var stderr bytes.Buffer
	sops := exec.CommandContext(ctx, "sops", "--decrypt", sealed.Name())
	sops.Stderr = &stderr
	plain, err := sops.Output()
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, exec.ErrNotFound):
		return nil, problem.New("%s is encrypted with SOPS, and there is no sops on PATH", path).Next("Install sops, or give a decrypted copy.")
	case err != nil:
		reason, _, _ := strings.Cut(strings.TrimSpace(stderr.String()), "\n")
		return nil, problem.New("sops could not decrypt %s (%w): %s", path, err, reason).Next("Run `sops --decrypt` on the file for the whole reason.")
	}
	return plain, nil
}

var yamlLine = regexp.MustCompile(`line \d+`)

func parseSecrets(data []byte) (*secrets.Bundle, error) {
	var top map[string]any
	if yaml.Unmarshal(data, &top) == nil && top["machine"] != nil {
		return nil, errors.New("this is a machine config, not a secrets file")
	}
	bundle := &secrets.Bundle{Clock: secrets.NewClock()}
	if err := yaml.Unmarshal(data, bundle); err != nil {
		// The parser's message quotes the text, which is secret.
		if line := yamlLine.FindString(err.Error()); line != "" {
			return nil, fmt.Errorf("not a Talos secrets file (%s)", line)
		}
		return nil, errors.New("not a Talos secrets file")
	}
	if err := withOneEncryptionKey(*bundle).Validate(); err != nil {
		var faults []string
		for line := range strings.Lines(err.Error()) {
			if fault, ok := strings.CutPrefix(strings.TrimSpace(line), "* "); ok {
				fault, _, _ = strings.Cut(fault, ":")
				faults = append(faults, fault)
			}
		}
		return nil, fmt.Errorf("the secrets are incomplete: %s", strings.Join(faults, ", "))
	}
	certs := bundle.Certs
	for i, ca := range []*x509.PEMEncodedCertificateAndKey{certs.Etcd, certs.K8s, certs.K8sAggregator, certs.OS} {
		if !keyMatchesCert(ca) {
			return nil, fmt.Errorf("the key of certs.%s does not belong to its certificate", []string{"etcd", "k8s", "k8saggregator", "os"}[i])
		}
	}
	return bundle, nil
}

func keyMatchesCert(pair *x509.PEMEncodedCertificateAndKey) bool {
	ca, err := x509.NewCertificateAuthorityFromCertificateAndKey(pair)
	if err != nil {
		return false
	}
	key, isSigner := ca.Key.(crypto.Signer)
	public, isKey := ca.Crt.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
	return isSigner && isKey && public.Equal(key.Public())
}
