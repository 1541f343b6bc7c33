package reconcile

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"golang.org/x/sync/errgroup"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/openstack/lease"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
)

// identity is what identify keeps between its calls.
type identity struct {
	// given are the secrets of a flag. They are read once, as their file may be a pipe.
	given *secrets.Bundle
	// damage is why the folder that the given secrets are to complete could not be opened.
	damage error
	// claimed is true if a lease already takes up its quota.
	claimed bool
	// newSecrets waits for those that startSecrets makes.
	newSecrets func() (*secrets.Bundle, error)
	// dropsCAs is set once a node is found to accept a CA that its new config does not.
	dropsCAs atomic.Bool
}

// identify settles which cluster the run is about, and observes it. New secrets
// are never made for a name that the project already has.
func (r *run) identify(ctx context.Context) (err error) {
	known := &r.known
	r.folder, known.damage = r.Store()
	if known.damage != nil && (!errors.Is(known.damage, state.ErrDamaged) || r.opts.Secrets+r.opts.Talosconfig == "") {
		return known.damage
	}
	project, err := r.Project(ctx, r.folder)
	if err != nil {
		return err
	}
	if known.given == nil {
		if known.given, err = r.givenSecrets(ctx); err != nil {
			return err
		}
	}
	if r.secrets = known.given; r.secrets != nil {
		project.Owner.ClusterID = state.ClusterID(r.Spec.Name, r.secrets)
	}
	if r.folder != nil {
		if r.secrets = r.folder.Secrets; project.Owner.ClusterID != r.folder.ClusterID {
			return problem.New("the given secrets are those of the cluster %s, and the state folder %s holds those of %s", project.Owner.ClusterID, r.StateDir, r.folder.ClusterID).
				Next("Leave the flag out, or use another --state-dir.")
		}
		r.adoptAuthorities()
	}
	observe := infra.Observe
	if project.Owner.ClusterID == cluster.NoClusterID {
		observe = infra.ObserveNew
	}
	reads, ctx := errgroup.WithContext(ctx)
	reads.Go(func() (err error) { r.observed, err = observe(ctx, project); return err })
	reads.Go(func() (err error) { known.claimed, err = lease.Claimed(ctx, project.Session, r.Spec.Name); return err })
	if err := reads.Wait(); err != nil {
		return err
	}
	r.settleDiscovery()
	switch authURL := project.Credentials.AuthURL; {
	case !r.observed.Empty():
	case known.damage != nil:
		return known.damage
	case len(r.observed.OtherIDs) > 0:
		return r.NameTaken(r.folder, r.observed.OtherIDs)
	case r.folder != nil && r.folder.AuthURL != authURL:
		// One cloud may have several addresses, and a copy of a cloud has the same project IDs.
		return problem.New("the cluster %s lives in the cloud at %s, and the one at %s holds nothing of it", r.Spec.Name, r.folder.AuthURL, authURL).
			Next("Choose the right entry with --os-cloud. If the cloud has only moved, change authURL in %s.", r.folder.Path("state.json"))
	}
	return cmp.Or(r.refuseTwin(), r.StoreOptions().Check())
}

// refuseTwin keeps a new cluster from being built on the secrets of one that lives: each would
// admit the other's nodes and administrators. Only a restore of etcd has a reason for that.
func (r *run) refuseTwin() error {
	bootstrapped := len(r.observed.Servers) > 0 || r.observed.Bootstrap().Begun() || r.observed.Restore() != infra.Restore{}
	if r.secrets == nil || r.recovery != nil || bootstrapped {
		return nil
	}
	const ownSecrets = "A new cluster makes its own without --secrets. For a copy of that one, use `talosctl openstack etcd restore`."
	for _, other := range r.observed.OtherClusters() {
		if other.ClusterID == state.ClusterID(other.Name, r.secrets) {
			return problem.New("these are the secrets of the cluster %s (%s), which lives in this project", other.Name, other.ClusterID).Next(ownSecrets)
		}
	}
	// No list shows the clusters of other projects and regions.
	home, ok := state.HomeOf(r.opts.Secrets)
	if ok && (home.ProjectID != r.observed.ProjectID || home.Region != r.observed.Region) {
		return problem.New("%s lies in the state folder of the cluster %s (%s), which lives in the project %s, region %s", r.opts.Secrets, home.Name, home.ClusterID, home.ProjectID, home.Region).
			Next(ownSecrets)
	}
	return nil
}

func (r *run) givenSecrets(ctx context.Context) (*secrets.Bundle, error) {
	switch {
	case r.opts.Secrets != "" && r.opts.Talosconfig != "":
		return nil, problem.Usage("--secrets and --talosconfig both say whose secrets to use").Next("Give one of them.")
	case r.opts.Secrets != "":
		return state.ReadSecrets(ctx, r.opts.Secrets)
	case r.opts.Talosconfig != "":
		return r.recoverSecrets(ctx, r.opts.Talosconfig)
	}
	return nil, nil
}

// identifyAgain reports whether the folder and the cloud are still as the plan found them.
func (r *run) identifyAgain(ctx context.Context) (same bool, err error) {
	facts := func(s *infra.Observed) []any {
		return []any{s.Owner, s.Networks, s.Subnets, s.Routers, s.SecurityGroups, s.Ports, s.FloatingIPs, s.ServerGroups, s.Servers, s.LoadBalancers}
	}
	before := r.observed
	if err := r.identify(ctx); err != nil {
		return false, err
	}
	return reflect.DeepEqual(facts(before), facts(r.observed)), nil
}

// startSecrets makes secrets beside the preflight if the cluster has none, as their
// RSA key takes seconds. All supported versions of Talos have the same kinds of secrets.
func (r *run) startSecrets() {
	made := sync.OnceValues(func() (*secrets.Bundle, error) { return state.NewSecrets(catalog.Contract(catalog.DefaultTalos)) })
	if r.known.newSecrets = made; r.secrets == nil {
		go func() { _, _ = made() }()
	}
}

// saveIdentity comes before the first resource is made, so that whatever is
// made can be found again.
func (r *run) saveIdentity() (err error) {
	if r.folder != nil {
		return r.folder.Sync()
	}
	if r.secrets == nil {
		if r.secrets, err = r.known.newSecrets(); err != nil {
			return err
		}
	}
	record := state.Record{Name: r.Spec.Name, ProjectID: r.observed.ProjectID, Region: r.observed.Region, AuthURL: r.observed.Credentials.AuthURL}
	switch r.folder, err = state.Create(r.StateDir, record, r.secrets, r.StoreOptions()); {
	case errors.Is(err, state.ErrExists) && r.known.damage != nil:
		return r.known.damage
	case errors.Is(err, state.ErrExists):
		return problem.New("%w: %s", state.ErrExists, r.StateDir).Next("Another run has just made it. Wait for that run to end.")
	case err != nil:
		return err
	}
	r.KeepLog()
	r.observed = r.observed.WithClusterID(r.folder.ClusterID)
	return nil
}
