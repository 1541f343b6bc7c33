package backup

import (
	"bytes"
	"context"
	"encoding/pem"
	"io"
	"testing"

	"filippo.io/age"
	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testsecrets"
)

// Every stored backup depends on these.
func TestTheKeyIsDerivedAsEver(t *testing.T) {
	etcd := &x509.PEMEncodedCertificateAndKey{Key: pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: []byte("etcd")})}
	key := must.Get(KeyOf(&secrets.Bundle{Certs: &secrets.Certs{Etcd: etcd}}))(t)
	if got := key.classic.Recipient().String(); got != "age1gj7r6hc6tz9yc6fj0gjvx2kzzktqmelu6syljwx0gh4ak5sc5f0swgfsgv" {
		t.Errorf("the recipient is %s", got)
	}
	if got := key.hybrid.Recipient().String(); got[len(got)-40:] != "lwxe48jzqzcspk5mk64q38jv0hrw7ut505rk3suc" {
		t.Errorf("the post-quantum recipient ends in %s", got[len(got)-40:])
	}
}

func TestWhoCanReadABackup(t *testing.T) {
	bundle, stranger := testsecrets.New(), testsecrets.New()
	rotated := *bundle
	rotated.Certs = &secrets.Certs{Etcd: bundle.Certs.Etcd, K8s: stranger.Certs.K8s, OS: stranger.Certs.OS}
	classic, hybrid := must.Get(age.GenerateX25519Identity())(t), must.Get(age.GenerateHybridIdentity())(t)
	for recipient, user := range map[string]age.Identity{classic.Recipient().String(): classic, hybrid.Recipient().String(): hybrid} {
		var sealed bytes.Buffer
		empty := func(context.Context, io.Writer) (int64, error) { return 0, nil }
		must.Get(take(t.Context(), empty, &sealed, must.Get(Recipients(bundle, []string{recipient}))(t)))(t)
		decrypt := func(identities ...age.Identity) error {
			_, err := age.Decrypt(bytes.NewReader(sealed.Bytes()), identities...)
			return err
		}
		must.Succeed(t, decrypt(user))
		must.Succeed(t, decrypt(must.Get(KeyOf(&rotated))(t).Identities()...))
		must.Fail(t, decrypt(must.Get(KeyOf(stranger))(t).Identities()...))
	}
}
