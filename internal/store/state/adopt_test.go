package state

import (
	"bytes"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/test/must"
)

func TestAdoptKeepsTheFormerSecretsAndBothEncrypted(t *testing.T) {
	alice, bob := newPerson(), newPerson()
	s := newFolder(t, alice.options(alice, bob))
	former, rotated := s.Secrets.Certs.OS.Crt, *s.Secrets
	rotated.Certs = newBundle().Certs
	_, err := s.Adopt(t.Context(), newBundle())
	must.Fail(t, err, "belongs to cluster "+s.ClusterID)

	aside := must.Value(s.Adopt(t.Context(), &rotated))
	for dir, want := range map[string][]byte{s.Dir: rotated.Certs.OS.Crt, aside: former} {
		if got := must.Value(Open(dir, bob.options(alice, bob))); !bytes.Equal(got.Secrets.Certs.OS.Crt, want) {
			t.Errorf("%s holds the wrong CA", dir)
		}
	}
	for name, content := range contents(s.Dir) {
		if strings.Contains(content, rotated.Cluster.Secret) {
			t.Errorf("%s holds a secret in the clear", name)
		}
	}
	if seen := seenByGit(t, s); seen != "secrets.yaml.age state.json" {
		t.Errorf("Git sees %q", seen)
	}
}
