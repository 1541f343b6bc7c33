package restore

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
)

// Nodes find each other through Talos's discovery service by a key. With the same
// one, KubePrism would mix the API servers of a copy and its original.

// ownDiscoveryKey is the same on every machine, and whether the run was given the original's secrets or the copy's.
func ownDiscoveryKey(bundle *secrets.Bundle, observed *infra.Observed) string {
	mac := hmac.New(sha256.New, bundle.Certs.Etcd.Key)
	mac.Write([]byte(strings.Join([]string{"openstack-talos discovery", observed.Owner.Name, observed.ProjectID, observed.Region}, "\x00")))
	return base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

// WithOwnDiscovery returns the secrets with that key. They are for a cluster that a restore builds anew, or has built.
func WithOwnDiscovery(bundle *secrets.Bundle, observed *infra.Observed) *secrets.Bundle {
	own := *bundle
	own.Cluster = &secrets.Cluster{ID: bundle.Cluster.ID, Secret: ownDiscoveryKey(bundle, observed)}
	return &own
}

// recordDiscovery comes before the first server, after which nothing else tells a copy from its original.
func (r *runner) recordDiscovery(ctx context.Context) error {
	if r.observed.OwnDiscovery() || r.secrets.Cluster.Secret != ownDiscoveryKey(r.secrets, r.observed) {
		return nil
	}
	return r.Layout.RecordOwnDiscovery(ctx)
}
