package reconcile

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
)

// Nodes find each other through Talos's discovery service by a key. With the same
// one, KubePrism would mix the API servers of a copy and its original.

// ownDiscoveryKey is the same on every machine, and whether the run was given the original's secrets or the copy's.
func (r *run) ownDiscoveryKey() string {
	mac := hmac.New(sha256.New, r.secrets.Certs.Etcd.Key)
	mac.Write([]byte(strings.Join([]string{"openstack-talos discovery", r.Spec.Name, r.observed.ProjectID, r.observed.Region}, "\x00")))
	return base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

// settleDiscovery gives that key to a cluster that a restore builds anew, or has built.
func (r *run) settleDiscovery() {
	anew := r.recovery != nil && r.folder == nil && len(r.observed.Servers) == 0 && !r.observed.Bootstrap().Begun()
	if r.secrets != nil && (anew || r.observed.OwnDiscovery()) {
		own := *r.secrets
		own.Cluster = &secrets.Cluster{ID: own.Cluster.ID, Secret: r.ownDiscoveryKey()}
		r.secrets = &own
	}
}

// recordDiscovery comes before the first server, after which nothing else tells a copy from its original.
func (r *run) recordDiscovery(ctx context.Context) error {
	if r.observed.OwnDiscovery() || r.secrets.Cluster.Secret != r.ownDiscoveryKey() {
		return nil
	}
	return r.layout.RecordOwnDiscovery(ctx)
}
