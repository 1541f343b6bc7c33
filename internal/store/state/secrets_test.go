package state

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/test/must"
)

func TestNewCAsAreValidOnASlowClock(t *testing.T) {
	certs := newBundle().Certs
	for _, from := range []time.Time{
		must.Value(certs.OS.GetCert()).NotBefore, must.Value(certs.K8s.GetCert()).NotBefore, must.Value(certs.Etcd.GetCert()).NotBefore,
	} {
		if time.Since(from) < 10*time.Minute {
			t.Errorf("valid only from %v", from)
		}
	}
}

func TestReadSecretsNamesTheFaultAndQuotesNothing(t *testing.T) {
	worker, mixed := newBundle(), newBundle()
	worker.Certs.OS.Key, worker.Certs.Etcd = nil, nil
	mixed.Certs.K8s.Key = mixed.Certs.Etcd.Key
	for want, content := range map[string]string{
		"incomplete: cluster is required":           "",
		"certs.etcd is required, certs.os is":       string(must.Value(yaml.Marshal(worker))),
		"certs.k8s does not belong":                 string(must.Value(yaml.Marshal(mixed))),
		"not a Talos secrets file (line 2)":         "secrets: {}\ncluster: HUNTER2\n",
		"a machine config":                          "machine: {token: HUNTER2}\n",
		"too large":                                 strings.Repeat("HUNTER2 ", 1<<18),
		"encrypted with SOPS, and there is no sops": "sops: {mac: HUNTER2}\n",
	} {
		t.Setenv("PATH", t.TempDir())
		path := filepath.Join(t.TempDir(), "secrets.yaml")
		put(t, path, content)
		_, err := ReadSecrets(t.Context(), path)
		must.Fail(t, err, want, path)
		if err != nil && strings.Contains(err.Error(), "HUNTER") {
			t.Errorf("the file is quoted: %v", err)
		}
	}
}

// A script stands in for sops. It "decrypts" by dropping the metadata.
func TestReadSecretsRunsSOPS(t *testing.T) {
	bin, bundle := t.TempDir(), newBundle()
	t.Setenv("PATH", bin+string(os.PathListSeparator)+os.Getenv("PATH"))
	put(t, filepath.Join(bin, "sops"), `#!/bin/sh
[ "$1" = --decrypt ] && grep -q 'mac: good' "$2" || { echo 'Failed to get the data key' >&2; exit 128; }
sed -n 's/^# //p' "$2"
`)
	must.Succeed(t, os.Chmod(filepath.Join(bin, "sops"), 0o700))
	path, sealed := filepath.Join(bin, "sealed"), "# "+strings.ReplaceAll(string(must.Value(yaml.Marshal(bundle))), "\n", "\n# ")
	put(t, path, sealed+"\nsops: {mac: good}\n")
	if got := must.Value(ReadSecrets(t.Context(), path)); *got.Cluster != *bundle.Cluster {
		t.Error("other secrets were read")
	}
	put(t, path, sealed+"\nsops: {mac: bad}\n")
	_, err := ReadSecrets(t.Context(), path)
	must.Fail(t, err, "sops could not decrypt", "Failed to get the data key")
}
