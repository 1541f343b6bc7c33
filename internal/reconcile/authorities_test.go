package reconcile

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
)

// talosCA stands for a cluster's CAs. Certificates are only compared, so any text will do.
func talosCA(certificate string) *secrets.Certs {
	return &secrets.Certs{OS: &x509.PEMEncodedCertificateAndKey{Crt: []byte(certificate)}}
}

// configWith is a machine config that signs with one Talos CA, and accepts others.
func configWith(issuing string, accepted ...string) []byte {
	entry := func(certificate string) string {
		return "{crt: " + base64.StdEncoding.EncodeToString([]byte(certificate)) + "}"
	}
	var entries []string
	for _, certificate := range accepted {
		entries = append(entries, entry(certificate))
	}
	return fmt.Appendf(nil, "version: v1alpha1\nmachine: {type: worker, ca: %s, acceptedCAs: [%s]}\ncluster: {clusterName: demo}\n",
		entry(issuing), strings.Join(entries, ", "))
}

func TestAConfigThatTakesACAAwayIsNoticed(t *testing.T) {
	for name, c := range map[string]struct {
		running, desired []byte
		drops, refused   bool
	}{
		"no rotation":           {running: configWith("ours"), desired: configWith("ours")},
		"a patch adds a CA":     {running: configWith("ours"), desired: configWith("ours", "new")},
		"a patch keeps a CA":    {running: configWith("ours", "new"), desired: configWith("ours", "new")},
		"a rotation has begun":  {running: configWith("ours", "new"), desired: configWith("ours"), drops: true},
		"the CAs were switched": {running: configWith("new", "ours"), desired: configWith("ours"), refused: true},
	} {
		t.Run(name, func(t *testing.T) {
			running, err := machineconfig.Load(c.running)
			if err != nil {
				t.Fatal(err)
			}
			drops, err := dropsAcceptedCA(talosCA("ours"), running, c.desired)
			if drops != c.drops || (err != nil) != c.refused {
				t.Errorf("drops is %t, and the error %v", drops, err)
			}
		})
	}
}

func TestAdoptingTakesOnlyTheCAs(t *testing.T) {
	stored := &secrets.Bundle{Cluster: &secrets.Cluster{ID: "stored"}, Certs: talosCA("old")}
	if AdoptAuthorities(stored, &secrets.Bundle{Certs: talosCA("old\n")}) != stored {
		t.Error("the same CAs were adopted")
	}
	adopted := AdoptAuthorities(stored, &secrets.Bundle{Cluster: &secrets.Cluster{ID: "found"}, Certs: talosCA("new")})
	if adopted.Cluster.ID != "stored" || string(adopted.Certs.OS.Crt) != "new" {
		t.Errorf("got the ID %q and the CA %q", adopted.Cluster.ID, adopted.Certs.OS.Crt)
	}
	if string(stored.Certs.OS.Crt) != "old" {
		t.Error("the stored secrets were changed")
	}
}
