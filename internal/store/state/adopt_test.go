package state

import (
	"bytes"
	"strings"
	"testing"
)

func TestAdoptKeepsTheFormerSecretsAndBothEncrypted(t *testing.T) {
	alice, bob := newPerson(), newPerson()
	f := newFolder(t, alice.options(alice, bob))
	former, rotated := f.Secrets.Certs.OS.Crt, *f.Secrets
	rotated.Certs = newBundle().Certs
	_, err := f.Adopt(newBundle())
	wantError(t, err, "belongs to cluster "+f.ClusterID)

	aside := must(f.Adopt(&rotated))
	for dir, want := range map[string][]byte{f.Dir: rotated.Certs.OS.Crt, aside: former} {
		if got := must(Open(dir, bob.options(alice, bob))); !bytes.Equal(got.Secrets.Certs.OS.Crt, want) {
			t.Errorf("%s holds the wrong CA", dir)
		}
	}
	for name, content := range contents(f.Dir) {
		if strings.Contains(content, rotated.Cluster.Secret) {
			t.Errorf("%s holds a secret in the clear", name)
		}
	}
	if seen := seenByGit(t, f); seen != "secrets.yaml.age state.json" {
		t.Errorf("Git sees %q", seen)
	}
}
