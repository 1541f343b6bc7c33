package ops

import (
	"context"
	"io"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/restore"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Latest stands for the newest backup under the file's backup.to.
const Latest = "latest"

// RestoreOptions adjust Restore.
type RestoreOptions struct {
	// Snapshot is plain or encrypted with age, and Name is what errors call it.
	Snapshot io.Reader
	Name     string
	// URL takes their place: that of an object, that of a prefix for its newest backup, or Latest.
	URL string
	// Found, if set, hears the URL of the object that was chosen.
	Found func(url string)
	// Node is the control plane, by name or address, whose successor recovers etcd. The default is any.
	Node string
	// Secrets, Talosconfig, BreakLease and NoMerge are as in api.UpOptions.
	Secrets, Talosconfig string
	BreakLease, NoMerge  bool
	// DeleteLocalData lets old control planes be deleted that are off, and so cannot be saved, or that hold volumes.
	DeleteLocalData bool
	// Approve sees the plan before anything is written, and stops the run with an
	// error. It is called again if, by the time the lease is held, more is to be deleted.
	Approve func(*api.Plan) error
}

// Restored is a cluster as Restore left it.
type Restored struct {
	*api.UpResult
	restore.Result
}

// Restore replaces the control planes, and starts etcd on the new ones from a
// snapshot. It can be stopped at any instant and run again.
func (c *Cluster) Restore(ctx context.Context, opts RestoreOptions) (_ *Restored, err error) {
	const command = "etcd-restore"
	defer c.logRun(command)(&err)
	defer c.explainStall(ctx, &err)
	store, damage := c.Store(ctx)
	if store != nil {
		opts.Talosconfig = "" // The control plane that gave the secrets to an earlier run is gone.
	}
	u := c.newUpdate(api.UpOptions{
		Until: api.Provisioned, Secrets: opts.Secrets, Talosconfig: opts.Talosconfig, NoMerge: opts.NoMerge, KeepContext: true,
		Approve: opts.Approve, BreakLease: opts.BreakLease, DeleteLocalData: opts.DeleteLocalData,
	})
	u.identifier.restoring = true
	// With given secrets, a folder that cannot be read is for identify to judge.
	if damage != nil && opts.Secrets+opts.Talosconfig == "" {
		return nil, Unchanged{Err: damage}
	}
	if u.intent.Restore, err = u.openSnapshot(ctx, store, opts); err != nil {
		return nil, Unchanged{Err: err}
	}
	defer u.intent.Restore.Close()
	if opts.Found != nil && u.intent.Restore.URL != "" {
		opts.Found(u.intent.Restore.URL)
	}
	result, err := u.execute(ctx, command)
	if err != nil {
		return nil, err
	}
	return &Restored{UpResult: result, Result: u.plan.Restore().Result}, nil
}

// openSnapshot reads the secrets first, as they say which backups are the cluster's, and decrypt them.
func (u *update) openSnapshot(ctx context.Context, store *state.Store, opts RestoreOptions) (_ *restore.Restore, err error) {
	from := restore.Source{Snapshot: opts.Snapshot, Name: opts.Name, URL: opts.URL, MayCopy: opts.Secrets != ""}
	if from.URL == Latest {
		if u.Spec.Backup == nil {
			return nil, problem.Usage("%q stands for the newest backup under backup.to, which the file does not set", Latest).
				Next("Give the URL of the backups, such as swift://CONTAINER/PREFIX. For a file of that name, write ./%s.", Latest)
		}
		from.URL = strings.TrimSuffix(u.Spec.Backup.To, "/") + "/"
	}
	if from.Secrets, err = u.identifier.chooseSecrets(ctx, store); err != nil {
		return nil, err
	}
	return restore.Open(ctx, u.Target, from, restore.Options{Node: opts.Node, DeleteLocalData: opts.DeleteLocalData})
}
