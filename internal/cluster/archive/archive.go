// Package archive owns the backups of etcd in an object store: their names, taking one, finding the newest, and thinning.
package archive

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/internal/store/bucket"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/backup"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Archive is one cluster's backups under a prefix, which other clusters and other objects may share.
type Archive struct {
	Store bucket.Store
	Owner owner.ID
	// Site is from SiteOf, or "" if that is not known.
	Site string
}

// ScheduledName names a backup of the controller, which Thin may delete.
func (a Archive) ScheduledName(now time.Time) string { return a.objectName(now, "") }

// ManualName names a snapshot that a user asks for, which nothing deletes.
func (a Archive) ManualName(now time.Time) string { return a.objectName(now, manualMark) }

// Save takes a checked snapshot, encrypts it to the request's recipients, and stores it under a name that is still free.
// The result's Path is its URL. The encrypted snapshot passes through a file in TMPDIR, so that its upload can be repeated.
func (a Archive) Save(ctx context.Context, report progress.Reporter, talosClient *talos.Client, request backup.Request, name string) (*backup.Taken, error) {
	url := a.Store.URL(name)
	if len(request.Recipients) == 0 {
		return nil, problem.Usage("there is no key to encrypt %s to", url).Next("Set state.ageRecipients.")
	}
	// This also finds a wrong login before etcd is asked for anything.
	if _, err := a.Store.Stat(ctx, name); err == nil {
		return nil, problem.Usage("%s exists", url).Next("Name another object, or a prefix, under which the name holds the time.")
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	file, err := os.CreateTemp("", "etcd-backup-*")
	if err != nil {
		return nil, problem.New("the snapshot needs a file until it is stored: %w", err).Next("Point TMPDIR at a folder with room for it.")
	}
	// Without a name, the file cannot outlive a killed run. Windows removes it only once it is closed.
	_ = os.Remove(file.Name())
	defer func() { _, _ = file.Close(), os.Remove(file.Name()) }()
	request.Out = file
	taken, err := request.Run(ctx, report, talosClient)
	if err != nil {
		return nil, err
	}
	size, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil, err
	}
	if err := report.Task("", "upload to "+url).Run(func() error { return a.Store.Put(ctx, name, file, size) }); err != nil {
		return nil, err
	}
	taken.Path = url
	return taken, nil
}

// List returns the backups that the cluster has taken at this site, the newest first.
func (a Archive) List(ctx context.Context) ([]Backup, error) {
	all, err := List(ctx, a.Store)
	return slices.DeleteFunc(all, func(b Backup) bool { return b.Owner != a.Owner || b.Site != a.Site }), err
}

// LastScheduled returns the controller's newest backup, or nil.
func (a Archive) LastScheduled(ctx context.Context) (*Backup, error) {
	backups, err := a.List(ctx)
	return pick.First(backups, func(b Backup) bool { return !b.Manual }), err
}

// Thin deletes the scheduled backups that keep does not keep, and returns them. stored is the name of the one that Save has
// just stored. It stays whatever the clock says, and counts even if the list, which may lag, lacks it.
func (a Archive) Thin(ctx context.Context, keep spec.Keep, stored string) (deleted []Backup, _ error) {
	latest, ok := Parse(bucket.Object{Name: stored})
	if !ok || latest.Owner != a.Owner || latest.Site != a.Site {
		return nil, problem.New("%s is no backup of this cluster, so none is deleted", a.Store.URL(stored))
	}
	backups, err := a.List(ctx)
	if err != nil {
		return nil, err
	}
	// One that cannot be deleted, as under a retention lock, does not hold up the others.
	var failed error
	for _, old := range surplus(backups, latest, keep) {
		if err := a.Store.Delete(ctx, old.Name); err == nil {
			deleted = append(deleted, old)
		} else if failed == nil {
			failed = err
		}
	}
	return deleted, failed
}
