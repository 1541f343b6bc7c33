// Package reconcile owns the flows that span subjects: it joins a cluster's
// file, its secrets and its cloud, and puts the steps of all of them into one graph.
package reconcile

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/buildinfo"
	"github.com/openstack-talos/openstack-talos/internal/base/dial"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Options say where a cluster's credentials and state are found. The zero value is usable.
type Options struct {
	// Cloud is a clouds.yaml entry that overrides the file's.
	Cloud string
	// StateDir replaces .openstack-talos/NAME beside the file.
	StateDir string
	// Kubeconfig and Talosconfig are the user's own files, into which contexts
	// are merged. The defaults are those of kubectl and talosctl.
	Kubeconfig, Talosconfig string
	// Getenv replaces os.Getenv for OS_* and OPENSTACK_TALOS_* variables.
	Getenv func(string) string
	// LookupHost replaces this machine's resolver for endpoint.dnsName.
	LookupHost func(ctx context.Context, name string) (addresses []string, err error)
	// Password asks for a password that clouds.yaml lacks.
	Password func(label string) (string, error)
	// Progress receives events, from many goroutines at once.
	Progress func(progress.Event)
	// Log receives a record for each OpenStack request and each planned step, without secrets.
	Log *slog.Logger
}

// Cluster is one cluster.yaml. Its methods must not be called side by side.
type Cluster struct {
	Spec *spec.Cluster
	// Dial reaches the cluster's addresses.
	Dial dial.Func

	opts    Options
	report  progress.Reporter
	dir     string
	session *openstack.Session
	runLog  runLog
}

// New checks the file, and makes no call.
func New(file *spec.Cluster, opts Options) (*Cluster, error) {
	if err := file.Validate(); err != nil {
		return nil, err
	}
	if opts.Getenv == nil {
		opts.Getenv = os.Getenv
	}
	dialer, err := dial.Via(file.Endpoint.SOCKS5)
	if err != nil {
		return nil, err
	}
	c := &Cluster{Spec: file, Dial: dialer, opts: opts, dir: state.Dir(file.File(), file.Name, opts.StateDir)}
	c.tapOutputs()
	return c, nil
}

func (c *Cluster) loadCredentials(cloudName, region string) (*clouds.Cloud, error) {
	return clouds.Load(clouds.Options{Cloud: cloudName, Region: region, Getenv: c.opts.Getenv, Prompt: c.opts.Password})
}

// Cloud logs in, once.
func (c *Cluster) Cloud(ctx context.Context) (*openstack.Session, error) {
	if c.session != nil {
		return c.session, nil
	}
	login, err := c.loadCredentials(cmp.Or(c.opts.Cloud, c.Spec.Cloud), c.Spec.Region)
	if err != nil {
		return nil, err
	}
	session, err := openstack.Connect(ctx, login, openstack.Options{UserAgent: buildinfo.UserAgent(), Log: c.opts.Log})
	if err != nil {
		return nil, err
	}
	if err := session.Require(openstack.Compute, openstack.Network); err != nil {
		return nil, err
	}
	c.session = session
	return session, nil
}

func (c *Cluster) stateOptions() state.Options {
	return state.Options{Recipients: c.Spec.State.AgeRecipients, Getenv: c.opts.Getenv}
}

// Folder opens the state folder. It is nil if there is none.
func (c *Cluster) Folder() (*state.Store, error) {
	folder, err := state.Open(c.dir, c.stateOptions())
	if errors.Is(err, state.ErrMissing) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if folder.Name != c.Spec.Name {
		return nil, problem.New("the state folder %s is that of the cluster %q, and the file says %q", c.dir, folder.Name, c.Spec.Name).
			Next("A cluster cannot be renamed. Give each cluster a state folder of its own.")
	}
	return folder, nil
}

// noClusterID stands for the ID of a cluster that has no secrets yet. No resource bears it.
const noClusterID = "none"

// project logs in, and makes sure that the login leads to where the folder's cluster lives.
func (c *Cluster) project(ctx context.Context, folder *state.Store) (infra.Project, error) {
	session, err := c.Cloud(ctx)
	if err != nil {
		return infra.Project{}, err
	}
	if folder == nil {
		return infra.Project{Session: session, Owner: owner.ID{Name: c.Spec.Name, ClusterID: noClusterID}}, nil
	}
	if folder.ProjectID != session.ProjectID || folder.Region != session.Region {
		return infra.Project{}, problem.New("the cluster %s lives in the project %s, region %s, of %s, but this login is for the project %s (%s), region %s, of %s",
			folder.Name, folder.ProjectID, folder.Region, folder.AuthURL, session.ProjectID, session.ProjectName, session.Region, session.Credentials.AuthURL).
			Next("Choose the right entry with --os-cloud. For a second cluster elsewhere, use another name or --state-dir.")
	}
	return infra.Project{Session: session, Owner: owner.ID{Name: folder.Name, ClusterID: folder.ClusterID}}, nil
}

// nameTaken is the error for a name that the project has under other secrets than ours.
func (c *Cluster) nameTaken(folder *state.Store, ids []string) error {
	why := "there is no state folder at " + c.dir
	if folder != nil {
		why = "the state folder " + c.dir + " holds the secrets of " + folder.ClusterID
	}
	return problem.New("the project has a cluster %q with the ID %s, and %s", c.Spec.Name, strings.Join(ids, " and "), why).
		Next("If it is yours, point --state-dir at its folder, or give `up` its --secrets or --talosconfig. Otherwise choose another name.")
}
