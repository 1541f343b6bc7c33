package health

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/config/container"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
)

func TestAuthorities(t *testing.T) {
	ca := func(text string) *x509.PEMEncodedCertificateAndKey {
		return &x509.PEMEncodedCertificateAndKey{Crt: []byte(text)}
	}
	untrusted := errors.New("x509: certificate signed by unknown authority")
	for name, c := range map[string]struct {
		controlPlane, worker string
		talosErr             error
		replacing            bool
		want                 string
	}{
		"the same":                      {controlPlane: "old", worker: "old\n", want: "<nil>"},
		"rotated":                       {controlPlane: "new", worker: "new", want: "the nodes have another Talos CA"},
		"rotated, so that none answers": {talosErr: untrusted, want: "the nodes have another Talos CA"},
		"half rotated":                  {controlPlane: "old", worker: "new", want: "left nodes out: a against b"},
		"the odd worker is replaced":    {controlPlane: "old", worker: "new", replacing: true, want: "<nil>"},
		"but no control plane":          {controlPlane: "new", worker: "old", replacing: true, want: "another Talos CA"},
	} {
		s := edited(func(s *cluster.State, a, b *cluster.Node) {
			s.Certs = &secrets.Certs{OS: ca("old")}
			s.TalosErr = c.talosErr
			for node, text := range map[*cluster.Node]string{a: c.controlPlane, b: c.worker} {
				node.Talos.Value.Config = container.NewV1Alpha1(&v1alpha1.Config{
					MachineConfig: &v1alpha1.MachineConfig{MachineCA: ca(text)},
					ClusterConfig: &v1alpha1.ClusterConfig{},
				})
			}
		})
		if got := fmt.Sprint(CheckAuthorities(s, c.replacing)); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
