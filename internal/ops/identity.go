package ops

import (
	"context"
	"errors"
	"sync"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/restore"
	"github.com/openstack-talos/openstack-talos/internal/store/bucket"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// identifier settles which cluster a run is about. A run asks it again whenever another may have come between.
type identifier struct {
	*Cluster
	// secretsFile and talosconfig are the flags that bring secrets of their own.
	secretsFile, talosconfig string
	restoring                bool

	// given are the secrets of those flags. They are read once, as their file may be a pipe.
	given *secrets.Bundle
	// home is the record of the state in which the given secrets lie, unless they were set aside.
	home *state.Record
	// newSecrets waits for those that startSecrets makes.
	newSecrets func() (*secrets.Bundle, error)
}

// identified is a cluster, and what the cloud held of it at one moment.
type identified struct {
	reconcile.Identity
	observed *infra.Observed
	// damage is why the folder that the given secrets are to complete could not be opened.
	damage error
}

// identify opens the state and observes the cloud. New secrets are never made for a name that the project already has.
func (id *identifier) identify(ctx context.Context) (found identified, err error) {
	found.Store, found.damage = id.Store(ctx)
	rebuilds := id.secretsFile+id.talosconfig != ""
	if found.damage != nil && (!rebuilds || !errors.Is(found.damage, state.ErrDamaged)) {
		return found, found.damage
	}
	if found, err = id.observe(ctx, found); err != nil {
		return found, err
	}
	// Given secrets stand in for a state that cannot be had from where it was.
	recorded, err := id.RecordedStore(ctx, found.Store, found.observed)
	if err != nil && !rebuilds {
		return found, err
	}
	if recorded != nil && found.damage == nil {
		found.Store = recorded
		if found, err = id.observe(ctx, found); err != nil {
			return found, err
		}
	}
	if err := id.refuseEmpty(found); err != nil {
		return found, err
	}
	return found, id.refuseTwin(found)
}

// observe settles the secrets for the state that was found, and reads what the cloud holds of their cluster.
func (id *identifier) observe(ctx context.Context, found identified) (identified, error) {
	project, err := id.Project(ctx, found.Store)
	if err != nil {
		return found, err
	}
	if found.Secrets, err = id.chooseSecrets(ctx, found.Store); err != nil {
		return found, err
	}
	observe := infra.Observe
	switch {
	case found.Secrets == nil:
		observe = infra.ObserveNew
	case found.Store == nil:
		project.Owner.ClusterID = state.ClusterID(id.Spec.Name, found.Secrets)
	}
	observed, err := observe(ctx, project)
	if err != nil {
		return found, err
	}
	found.observed = observed
	builtAnew := id.restoring && found.Store == nil && len(observed.Servers) == 0 && !observed.Bootstrap().Begun()
	if found.Secrets != nil && (builtAnew || observed.OwnDiscovery()) {
		found.Secrets = restore.WithOwnDiscovery(found.Secrets, observed)
	}
	return found, nil
}

// chooseSecrets returns those of the folder, else the given ones, else nil.
func (id *identifier) chooseSecrets(ctx context.Context, store *state.Store) (_ *secrets.Bundle, err error) {
	if id.given == nil {
		if id.given, err = id.readGivenSecrets(ctx); err != nil {
			return nil, err
		}
	}
	switch {
	case store == nil:
		return id.given, nil
	case id.given == nil:
		return store.Secrets, nil
	}
	if givenID := state.ClusterID(id.Spec.Name, id.given); givenID != store.ClusterID {
		return nil, problem.WithCode(api.ErrorWrongCluster, problem.New("the given secrets are those of the cluster %s, and %s holds those of %s",
			givenID, store.Place(), store.ClusterID).
			Next("Leave the flag out, or use another --state-dir."))
	}
	if id.talosconfig != "" {
		return reconcile.AdoptAuthorities(store.Secrets, id.given), nil
	}
	return store.Secrets, nil
}

func (id *identifier) readGivenSecrets(ctx context.Context) (*secrets.Bundle, error) {
	switch {
	case id.secretsFile != "" && id.talosconfig != "":
		return nil, problem.Usage("--secrets and --talosconfig both say whose secrets to use").Next("Give one of them.")
	case bucket.IsURL(id.secretsFile):
		store, err := state.OpenURL(ctx, id.secretsFile, id.StoreOptions())
		if errors.Is(err, state.ErrMissing) {
			return nil, problem.Usage("--secrets: %w", err).Next("Give the cluster's state.url, followed by a slash and its name.")
		} else if err != nil {
			return nil, err
		}
		if !store.Deleted() {
			id.home = &store.Record
		}
		return store.Secrets, nil
	case id.secretsFile != "":
		if home, ok := state.HomeOf(id.secretsFile); ok {
			id.home = &home
		}
		return state.ReadSecrets(ctx, id.secretsFile)
	case id.talosconfig != "":
		return id.recoverSecrets(ctx, id.talosconfig)
	}
	return nil, nil
}

// refuseEmpty refuses a project that holds nothing of the cluster, if that points to a mistake.
func (id *identifier) refuseEmpty(found identified) error {
	store, authURL := found.Store, found.observed.Credentials.AuthURL
	switch {
	case !found.observed.Empty():
		return nil
	case found.damage != nil:
		return found.damage
	case len(found.observed.OtherIDs) > 0:
		return id.NameTaken(store, found.observed.OtherIDs)
	case store != nil && store.AuthURL != authURL:
		// One cloud may have several addresses, and a copy of a cloud has the same project IDs.
		return problem.WithCode(api.ErrorWrongCluster, problem.New("the cluster %s lives in the cloud at %s, and the one at %s holds nothing of it", id.Spec.Name, store.AuthURL, authURL).
			Next("Choose the right entry with --os-cloud. If the cloud has only moved, change authURL in %s.", store.Place().Record()))
	}
	return nil
}

// refuseTwin keeps a new cluster from being built on the secrets of one that lives: each would
// admit the other's nodes and administrators. Only a restore of etcd has a reason for that.
func (id *identifier) refuseTwin(found identified) error {
	observed := found.observed
	begun := len(observed.Servers) > 0 || observed.Bootstrap().Begun() || observed.Restore() != infra.Restore{}
	if found.Secrets == nil || id.restoring || begun {
		return nil
	}
	const ownSecrets = "A new cluster makes its own without --secrets. For a copy of that one, use `talosctl openstack etcd restore`."
	for _, other := range observed.OtherClusters() {
		if other.ClusterID == state.ClusterID(other.Name, found.Secrets) {
			return problem.WithCode(api.ErrorWrongCluster, problem.New("these are the secrets of the cluster %s (%s), which lives in this project", other.Name, other.ClusterID).Next(ownSecrets))
		}
	}
	// No list shows the clusters of other projects and regions.
	if home := id.home; home != nil && (home.ProjectID != observed.ProjectID || home.Region != observed.Region) {
		return problem.WithCode(api.ErrorWrongCluster, problem.New("%s lies in the state folder of the cluster %s (%s), which lives in the project %s, region %s",
			id.secretsFile, home.Name, home.ClusterID, home.ProjectID, home.Region).Next(ownSecrets))
	}
	return nil
}

// startSecrets makes secrets beside the preflight if the cluster has none, as their
// RSA key takes seconds. All supported versions of Talos have the same kinds of secrets.
func (id *identifier) startSecrets(found identified) {
	made := sync.OnceValues(func() (*secrets.Bundle, error) { return state.NewSecrets(catalog.Contract(catalog.DefaultTalos)) })
	id.newSecrets = made
	if found.Secrets == nil {
		go func() { _, _ = made() }()
	}
}

// save writes the state, and returns the cluster with its final secrets and ID.
// It comes before the first resource is made, so that whatever is made can be found again.
func (id *identifier) save(ctx context.Context, found identified) (_ identified, err error) {
	if found.Store != nil {
		if err := found.Store.Sync(ctx); err != nil {
			return found, err
		}
		id.keepLog()
		return found, nil
	}
	if found.Secrets == nil {
		if found.Secrets, err = id.newSecrets(); err != nil {
			return found, err
		}
	}
	observed := found.observed
	record := state.Record{Name: id.Spec.Name, ProjectID: observed.ProjectID, Region: observed.Region, AuthURL: observed.Credentials.AuthURL}
	found.Store, err = id.StatePlace().Create(ctx, record, found.Secrets, id.StoreOptions())
	switch {
	case errors.Is(err, state.ErrExists) && found.damage != nil:
		return found, found.damage
	case errors.Is(err, state.ErrExists):
		return found, problem.New("%w: %s", state.ErrExists, id.StatePlace().Record()).Next("Another run has just made it. Wait for that run to end.")
	case err != nil:
		return found, err
	}
	id.keepLog()
	found.observed = observed.WithClusterID(found.Store.ClusterID)
	return found, nil
}
