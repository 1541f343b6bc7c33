package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/preflight"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/restore"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Input is all that a plan is made from. Planning changes none of it.
type Input struct {
	Target *cluster.Target
	Identity
	Intent   Intent
	Observed *infra.Observed
	// State spares the plan its own read of the nodes. It is optional, and needs the scopes Talos, Kube, Changes and Controller.
	State *cluster.State
	// Previous is an earlier plan of the same run. Its charts are used again, so that what is applied is what was shown.
	Previous *Plan

	// only is what a limited run does of the roll, once that is known.
	only *roll.Selection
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
	// Scope changes only some nodes. The releases wait too, so Until must not go beyond Provisioned.
	Scope roll.Scope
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
	// ExtraQuota returns what the caller will need once the plan is applied, given the number of scaled nodes. It may be nil.
	ExtraQuota func(resolved *preflight.Result, scaled int) map[string]int
}

// reaches reports whether the run goes at least as far as that stage. Stages count backwards.
func (i Intent) reaches(stage api.Stage) bool { return i.Until <= stage }

func (i Intent) oneNode() bool { return i.Request.Node != "" }

// basis is what every component works from: the input, which nodes stay, and the file resolved against the cloud.
type basis struct {
	// Input is the caller's, but in a restore Observed lacks the old control planes.
	Input
	file *spec.Cluster
	// decision is nil unless the cluster runs, and restore unless it is being restored.
	decision *roll.Decision
	restore  *restore.Decision
	resolved *preflight.Result
	// spent is how many nodes the earlier passes of a limited run have changed.
	spent int
	// tailscaleKey reads the auth key for new nodes, once.
	tailscaleKey func() (string, error)
}

func newBasis(in Input) *basis {
	file := in.Target.Spec
	key := func() (string, error) { return machineconfig.TailscaleKey(file, in.Target.Options.Getenv) }
	b := &basis{Input: in, file: file, tailscaleKey: sync.OnceValues(key)}
	if in.Previous != nil {
		b.spent = in.Previous.basis.spent
	}
	return b
}

// resolve settles which nodes stay, and then the cloud's IDs for all that is to be made.
// The basis is nil if the findings leave too little to plan with.
func resolve(ctx context.Context, in Input, outdated map[string]string) (_ *basis, findings error) {
	b := newBasis(in)
	membership, refusals := b.decide(ctx, outdated)
	if err := checkCNI(b.file, b.Observed, b.live()); err != nil {
		return nil, err
	}
	if refusals != nil && !b.running() {
		return nil, refusals
	}
	findings = errors.Join(refusals, b.preflight(ctx, membership))
	if b.resolved.Desired == nil {
		return nil, errors.Join(findings, b.checkUnplaced(ctx))
	}
	return b, findings
}

// decide settles which of the servers stay.
func (b *basis) decide(ctx context.Context, outdated map[string]string) (none infra.Membership, err error) {
	if b.Intent.Restore != nil {
		if b.restore, err = b.Intent.Restore.Decide(ctx, b.Secrets, b.Observed); err != nil {
			return none, err
		}
		b.Observed = b.restore.Remaining
		return b.restore.Membership, nil
	}
	if err := cmp.Or(b.Observed.UnfinishedRestore(), b.Observed.RefuseStopped()); err != nil {
		return none, err
	}
	if !b.Observed.Bootstrap().Done {
		if b.file.Adopted {
			return none, problem.New("%s: the project holds no finished adoption of the cluster %s", b.file.Locate("adopted"), b.file.Name).
				Next("Run `adopt` again. To build a new cluster from this file, run `adopt --undo`, and then remove the field.")
		}
		if b.Intent.oneNode() {
			return none, problem.New("the cluster %s does not run yet", b.file.Name).Next("Finish it with `up`.")
		}
		return none, nil
	}
	b.decision, err = decideNodes(ctx, b, outdated)
	if b.decision == nil {
		return none, err
	}
	return b.decision.Membership, err
}

func (b *basis) preflight(ctx context.Context, membership infra.Membership) (findings error) {
	opts := preflight.Options{FactoryURL: image.FactoryURL(b.Target.Options.Getenv), Templates: b.templatePools()}
	b.resolved, findings = preflight.Resolve(ctx, b.Observed, membership, b.file, opts)
	return findings
}

// checkUnplaced finds what can be found while the network or the endpoint is not settled.
func (b *basis) checkUnplaced(ctx context.Context) error {
	if ctx.Err() != nil {
		return nil
	}
	_, short := preflight.Quotas(ctx, b.Observed.Session, b.resolved.Needs(nil))
	if len(b.Observed.Servers) > 0 {
		return short // A file's omitted versions would be taken for the defaults.
	}
	trial, err := machineconfig.Offline(b.file)
	if err == nil {
		err = machineconfig.Check(trial)
	}
	return errors.Join(err, short)
}

func (b *basis) running() bool { return b.decision != nil }

// keepsController reports whether the run installs, updates or removes openstack-talos-controller.
func (b *basis) keepsController() bool {
	return b.Intent.reaches(api.Installed) && !b.Intent.oneNode() || b.restore != nil && b.restore.HadController()
}

func (b *basis) writesTemplates() bool {
	return b.keepsController() && b.file.ControllerBuildsWorkers()
}

// live is what the nodes have said, or nil unless the cluster runs.
func (b *basis) live() *cluster.State {
	if !b.running() {
		return nil
	}
	return b.decision.Live
}

// askedKubernetes reports whether the plan has tried to read the cluster's Nodes.
func (b *basis) askedKubernetes() bool { return b.running() && b.Intent.reaches(api.Provisioned) }

// kubernetesAnswered reports whether it could. If not, planning goes on, as the run may be about to repair the route there.
func (b *basis) kubernetesAnswered() bool { return b.askedKubernetes() && b.live().KubeErr == nil }

// registered returns the Nodes that the plan has read, by name.
func (b *basis) registered() map[string]corev1.Node {
	if !b.kubernetesAnswered() {
		return nil
	}
	return b.live().KubeNodes()
}

// observedCluster returns new connections to the cluster at the addresses that the run starts from.
func (b *basis) observedCluster() *cluster.Target {
	return b.Target.Via(cluster.RouteOf(b.Secrets, b.Observed))
}

// nodeWarnings are the roll's, and say what the plan could not see.
func (b *basis) nodeWarnings() []string {
	if !b.running() {
		return nil
	}
	warnings := slices.Clone(b.decision.Warnings)
	if why := b.decision.Postponed; why != "" {
		return append(warnings, "nodes may have further changes, which wait, as "+why)
	}
	if err := b.live().KubeErr; err != nil && b.askedKubernetes() {
		return append(warnings, fmt.Sprintf("the cluster does not answer, so what it holds is unknown: %v", err))
	}
	return warnings
}
