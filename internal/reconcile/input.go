package reconcile

import (
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/preflight"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/restore"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Input is all that a plan is made from. Planning changes none of it.
type Input struct {
	Target *cluster.Target
	Identity
	Intent   Intent
	Observed *infra.Observed
	// State spares the plan its own read of the nodes. It is optional, and needs the scopes Talos, Kube and Changes.
	State *cluster.State
	// Previous is an earlier plan of the same run. Its charts are used again, so that what is applied is what was shown.
	Previous *Plan
}

// Identity is what tells a cluster from any other.
type Identity struct {
	// Store is nil until the first write.
	Store *state.Store
	// Secrets are nil for a new cluster until then. They differ from the store's while new CAs are adopted.
	Secrets *secrets.Bundle
}

// IdentityOf returns the identity of a cluster as its state folder has it.
func IdentityOf(store *state.Store, observed *infra.Observed) Identity {
	if observed.OwnDiscovery() {
		return Identity{Store: store, Secrets: restore.WithOwnDiscovery(store.Secrets, observed)}
	}
	return Identity{Store: store, Secrets: store.Secrets}
}

// Intent is what a plan is for. It picks the components.
type Intent struct {
	Until api.Stage
	// Request changes one node, and leaves the file's other edits for later.
	Request roll.Request
	// Restore replaces the control planes, and starts etcd from its snapshot.
	Restore *restore.Restore
	// CloudOnly compares the file with the cloud's resources, and checks nothing else.
	// Its plan is for Changes alone, and Until must be Active.
	CloudOnly bool

	// AdoptCAs lets nodes lose the CAs that they merely accept, as after `talosctl rotate-ca`.
	AdoptCAs bool
	// DeleteLocalData and DrainTimeout are as in UpOptions.
	DeleteLocalData bool
	DrainTimeout    time.Duration
	// ExtraQuota returns what the caller will need once the plan is applied. It may be nil.
	ExtraQuota func(*preflight.Result) map[string]int
}

// reaches reports whether the run goes at least as far as that stage. Stages count backwards.
func (i Intent) reaches(stage api.Stage) bool { return i.Until <= stage }

func (i Intent) oneNode() bool { return i.Request.Node != "" }
