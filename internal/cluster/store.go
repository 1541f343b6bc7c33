package cluster

import (
	"context"
	"errors"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
)

// NoClusterID stands for the ID of a cluster that has no secrets yet. No resource bears it.
const NoClusterID = "none"

// StoreOptions say how the state folder is encrypted and decrypted.
func (t *Target) StoreOptions() state.Options {
	return state.Options{Recipients: t.Spec.State.AgeRecipients, Getenv: t.Options.Getenv}
}

// Store opens the state folder. It is nil if there is none.
func (t *Target) Store() (*state.Store, error) {
	folder, err := state.Open(t.StateDir, t.StoreOptions())
	if errors.Is(err, state.ErrMissing) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if folder.Name != t.Spec.Name {
		return nil, problem.New("the state folder %s is that of the cluster %q, and the file says %q", t.StateDir, folder.Name, t.Spec.Name).
			Next("A cluster cannot be renamed. Give each cluster a state folder of its own.")
	}
	return folder, nil
}

// Project logs in, and makes sure that the login leads to where the folder's cluster lives.
func (t *Target) Project(ctx context.Context, folder *state.Store) (infra.Project, error) {
	session, err := t.Cloud(ctx)
	if err != nil {
		return infra.Project{}, err
	}
	if folder == nil {
		return infra.Project{Session: session, Owner: owner.ID{Name: t.Spec.Name, ClusterID: NoClusterID}}, nil
	}
	if folder.ProjectID != session.ProjectID || folder.Region != session.Region {
		return infra.Project{}, problem.New("the cluster %s lives in the project %s, region %s, of %s, but this login is for the project %s (%s), region %s, of %s",
			folder.Name, folder.ProjectID, folder.Region, folder.AuthURL, session.ProjectID, session.ProjectName, session.Region, session.Credentials.AuthURL).
			Next("Choose the right entry with --os-cloud. For a second cluster elsewhere, use another name or --state-dir.")
	}
	return infra.Project{Session: session, Owner: owner.ID{Name: folder.Name, ClusterID: folder.ClusterID}}, nil
}

// NameTaken is the error for a name that the project has under other secrets than ours.
func (t *Target) NameTaken(folder *state.Store, ids []string) error {
	why := "there is no state folder at " + t.StateDir
	if folder != nil {
		why = "the state folder " + t.StateDir + " holds the secrets of " + folder.ClusterID
	}
	return problem.New("the project has a cluster %q with the ID %s, and %s", t.Spec.Name, strings.Join(ids, " and "), why).
		Next("If it is yours, point --state-dir at its folder, or give `up` its --secrets or --talosconfig. Otherwise choose another name.")
}

// Existing returns the folder and the cloud's side of a cluster that has servers.
func (t *Target) Existing(ctx context.Context) (*state.Store, *infra.Observed, error) {
	folder, err := t.Store()
	if err != nil {
		return nil, nil, err
	}
	if folder == nil {
		return nil, nil, problem.New("the cluster %s has no state folder at %s", t.Spec.Name, t.StateDir).
			Next("Build it with `up`, or point --state-dir at its folder.")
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
