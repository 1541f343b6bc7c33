package cluster

import (
	"bytes"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
)

// Authority is one of a cluster's signing keys.
type Authority struct {
	// ID names it in JSON, and Name in a sentence.
	ID, Name string
	// Data tells it from another: its certificate, or else its key. It is nil where a worker has none.
	Data []byte
}

// Authorities lists the signing keys in a fixed order.
func Authorities(certs *secrets.Certs) []Authority {
	crt := func(ca *x509.PEMEncodedCertificateAndKey) []byte {
		if ca == nil {
			return nil
		}
		return ca.Crt
	}
	serviceAccount := Authority{Name: "service account key"}
	if certs.K8sServiceAccount != nil {
		serviceAccount.Data = certs.K8sServiceAccount.Key
	}
	return []Authority{
		{"talosCA", "Talos CA", crt(certs.OS)},
		{"kubernetesCA", "Kubernetes CA", crt(certs.K8s)},
		{"etcdCA", "etcd CA", crt(certs.Etcd)},
		{"aggregatorCA", "aggregator CA", crt(certs.K8sAggregator)},
		serviceAccount,
	}
}

// CertsIn returns the signing keys of a machine config.
func CertsIn(running config.Provider) *secrets.Certs {
	shared := running.Cluster()
	return &secrets.Certs{
		OS: running.Machine().Security().IssuingCA(), K8s: shared.IssuingCA(),
		Etcd: shared.Etcd().CA(), K8sAggregator: shared.AggregatorCA(), K8sServiceAccount: shared.ServiceAccount(),
	}
}

// ChangedAuthorities names those that theirs has, and that are not ours.
func ChangedAuthorities(ours, theirs *secrets.Certs) []string {
	held := Authorities(ours)
	var names []string
	for i, found := range Authorities(theirs) {
		if len(found.Data) > 0 && !bytes.Equal(bytes.TrimSpace(found.Data), bytes.TrimSpace(held[i].Data)) {
			names = append(names, found.Name)
		}
	}
	return names
}
