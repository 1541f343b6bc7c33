package cluster

import (
	"context"
	"errors"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// NoClusterID stands for the ID of a cluster that has no secrets yet. No resource bears it.
const NoClusterID = "none"

// MovedByUp is the end of the next step for a state that was not found.
const MovedByUp = "If state.url has changed, run `up` first."

// StoreOptions say where the state belongs, and how it is encrypted and decrypted.
func (t *Target) StoreOptions() state.Options {
	return state.Options{Recipients: t.Spec.State.AgeRecipients, Getenv: t.Options.Getenv, URL: t.Spec.State.URL, Bucket: t.stateBucket}
}

// StatePlace is where the file wants the state.
func (t *Target) StatePlace() state.Place {
	return state.Place{Dir: t.StateDir, URL: t.Spec.State.URL, Name: t.Spec.Name}
}

// Store opens the state. It is nil if there is none. Until `up` has moved it after an edit of state.url, it is looked
// for in the folder too, and where this machine last saw it.
func (t *Target) Store(ctx context.Context) (*state.Store, error) {
	wanted := t.StatePlace()
	store, err := t.openState(ctx, wanted)
	if store == nil && err == nil && wanted.URL != "" {
		store, err = t.openState(ctx, wanted.At(""))
	}
	last := state.LastSeen(t.StateDir).URL
	if store != nil || err != nil || last == "" || last == wanted.URL {
		return store, err
	}
	store, err = t.openState(ctx, wanted.At(last))
	if errors.Is(err, state.ErrUnreachable) {
		// That store may be long gone. If the cluster's state is still there, the cloud's record says so.
		return nil, ctx.Err()
	}
	return store, err
}

// RecordedStore opens the state where the cloud's record has it, if that is not the given one, which may be nil.
// So a fresh clone finds the state after an edit of state.url, and a stale copy does not count. It is nil otherwise.
func (t *Target) RecordedStore(ctx context.Context, given *state.Store, observed *infra.Observed) (*state.Store, error) {
	ids := []string{observed.Owner.ClusterID}
	if observed.Owner.ClusterID == NoClusterID {
		ids = observed.OtherIDs
	}
	for _, id := range ids {
		urls := observed.StateURLs(id)
		if len(urls) == 0 && given != nil {
			urls = []string{""}
		}
		for _, url := range urls {
			if given != nil && given.URL == url {
				return nil, nil
			}
			store, err := t.openState(ctx, t.StatePlace().At(url))
			if errors.Is(err, state.ErrUnreachable) {
				return nil, problem.New("%w", causeOnly{err}).Next("The cloud's record has the state there, and `up` needs that store's login once more to move it. " +
					"If the store is gone for good, give `up` --secrets or --talosconfig.")
			} else if err != nil || store != nil && store.ClusterID == id {
				return store, err
			}
		}
	}
	return nil, nil
}

// causeOnly is an error without its next step.
type causeOnly struct{ error }

func (e causeOnly) Error() string { return problem.Cause(e.error) }

func (e causeOnly) Unwrap() error { return e.error }

func (t *Target) openState(ctx context.Context, place state.Place) (*state.Store, error) {
	store, err := place.Open(ctx, t.StoreOptions())
	if errors.Is(err, state.ErrMissing) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if store.Name != t.Spec.Name {
		return nil, problem.WithCode(api.ErrorWrongCluster, problem.New("%s is that of the cluster %q, and the file says %q", place, store.Name, t.Spec.Name).
			Next("A cluster cannot be renamed. Give each cluster a state folder of its own."))
	}
	return store, nil
}

// Project logs in, and makes sure that the login leads to where the folder's cluster lives.
func (t *Target) Project(ctx context.Context, folder *state.Store) (infra.Project, error) {
	session, err := t.Cloud(ctx)
	if err != nil {
		return infra.Project{}, err
	}
	// Each project has a Swift of its own, so the wrong login finds no state, and would pass for a first run.
	record, id := state.LastSeen(t.StateDir).Record, NoClusterID
	if folder != nil {
		record, id = folder.Record, folder.ClusterID
	}
	if record.Name != "" && (record.ProjectID != session.ProjectID || record.Region != session.Region) {
		return infra.Project{}, problem.WithCode(api.ErrorWrongCluster, problem.New("the cluster %s lives in the project %s, region %s, of %s, but this login is for the project %s (%s), region %s, of %s",
			record.Name, record.ProjectID, record.Region, record.AuthURL, session.ProjectID, session.ProjectName, session.Region, session.Credentials.AuthURL).
			Next("Choose the right entry with --os-cloud. For a second cluster elsewhere, use another name, --state-dir or state.url."))
	}
	return infra.Project{Session: session, Owner: owner.ID{Name: t.Spec.Name, ClusterID: id}}, nil
}

// NameTaken is the error for a name that the project has under other secrets than ours.
func (t *Target) NameTaken(folder *state.Store, ids []string) error {
	code, why := api.ErrorStateMissing, "there is "+t.StatePlace().Absent()
	if folder != nil {
		code, why = api.ErrorWrongCluster, folder.Place().String()+" holds the secrets of "+folder.ClusterID
	}
	return problem.WithCode(code, problem.New("the project has a cluster %q with the ID %s, and %s", t.Spec.Name, strings.Join(ids, " and "), why).
		Next("If it is yours, point --state-dir at its folder, or give `up` its --secrets or --talosconfig. Otherwise choose another name. %s", MovedByUp))
}

// Existing returns the folder and the cloud's side of a cluster that has servers.
func (t *Target) Existing(ctx context.Context) (*state.Store, *infra.Observed, error) {
	folder, err := t.Store(ctx)
	if err != nil {
		return nil, nil, err
	}
	if folder == nil {
		return nil, nil, problem.WithCode(api.ErrorStateMissing, problem.New("the cluster %s has %s", t.Spec.Name, t.StatePlace().Absent()).
			Next("Build it with `up`, or point --state-dir at its folder. %s", MovedByUp))
	}
	project, err := t.Project(ctx, folder)
	if err != nil {
		return nil, nil, err
	}
	observed, err := infra.Observe(ctx, project)
	if err == nil && observed.PublicAddress() == "" {
		next := "Build it with `up`."
		if observed.Bootstrap().Done {
			next = "Bring it back from a snapshot with `" + infra.RestoreCommand(t.Spec) + "`, or remove it with `down`."
		}
		err = problem.New("the cluster %s has no servers", t.Spec.Name).Next("%s", next)
	}
	return folder, observed, err
}
