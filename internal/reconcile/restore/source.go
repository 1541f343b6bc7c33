package restore

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"time"

	"filippo.io/age"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/archive"
	"github.com/openstack-talos/openstack-talos/internal/store/bucket"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/internal/talos/backup"
)

// Source is where a snapshot is read from.
type Source struct {
	// Snapshot is plain or encrypted with age, and Name is what errors call it.
	Snapshot io.Reader
	Name     string
	// URL takes their place. It is that of an object, or of a prefix whose newest backup is meant.
	URL string
	// Secrets give the key of the cluster's backups. They are nil if the run has none.
	Secrets *secrets.Bundle
	// MayCopy lets a prefix stand for the newest backup of another cluster with these secrets, as in a drill.
	MayCopy bool
}

// Open reads and checks a snapshot.
func Open(ctx context.Context, target *cluster.Target, from Source, opts Options) (r *Restore, err error) {
	r = &Restore{target: target, opts: opts}
	if from.URL == "" {
		err = r.read(from)
	} else {
		err = r.download(ctx, from)
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

// Close removes the working copy of the snapshot.
func (r *Restore) Close() { r.database.Close() }

func (r *Restore) read(from Source) error {
	var identities []age.Identity
	if from.Secrets != nil {
		key, err := backup.KeyOf(from.Secrets)
		if err != nil {
			return err
		}
		identities = key.Identities()
	}
	task := r.target.Report.Task("", "snapshot "+from.Name)
	return task.Run(func() (err error) {
		if r.database, err = r.openDatabase(from.Name, from.Snapshot, identities...); err != nil {
			return err
		}
		task.Result("checksum %s, revision %d", r.database.Sum, r.database.Revision)
		return nil
	})
}

func (r *Restore) openDatabase(name string, snapshot io.Reader, own ...age.Identity) (*backup.Database, error) {
	plain, err := r.target.StoreOptions().Plain(name, snapshot, own...)
	if err != nil {
		return nil, err
	}
	return backup.Open(name, plain)
}

// download reads the backup that a URL stands for. If that is damaged, it names the one before, and leaves the choice to the user.
func (r *Restore) download(ctx context.Context, from Source) error {
	store, backups, err := r.find(ctx, from)
	if err != nil {
		return err
	}
	r.URL, r.age = store.URL(backups[0].Name), backups[0].Age(time.Now())
	body, err := store.Get(ctx, backups[0].Name)
	if err == nil {
		defer body.Close()
		transfer := &watchedReader{Reader: body}
		err = r.readBackup(from, transfer, backups[0])
		if transfer.err != nil {
			return transfer.err // That says nothing of the backup.
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err == nil {
		return nil
	}
	next := problem.NextStep(err)
	if problem.IsUsage(err) {
		next = "" // It speaks of files.
	}
	if len(backups) > 1 {
		next += fmt.Sprintf(" The backup before it is of %s. To restore that one, give its URL: %s", backups[1].Age(time.Now()), store.URL(backups[1].Name))
	}
	return problem.New("%s", problem.Cause(err)).Next("%s", strings.TrimSpace(next))
}

// readBackup refuses an object with a backup's name that is not encrypted, as whoever may write to the store could have made it.
func (r *Restore) readBackup(from Source, body io.Reader, object archive.Backup) error {
	buffered := bufio.NewReader(body)
	if start, _ := buffered.Peek(128); object.Owner.Name != "" && !state.IsAge(start) {
		return fmt.Errorf("%s is damaged, or is no backup: it is not encrypted", r.URL)
	}
	from.Snapshot, from.Name = buffered, r.URL
	return r.read(from)
}

// find returns the object that a URL names, or else the backups under that prefix, the newest first.
func (r *Restore) find(ctx context.Context, from Source) (bucket.Store, []archive.Backup, error) {
	prefix, name, err := bucket.Split(from.URL)
	if err != nil {
		return nil, nil, err
	}
	if from.Secrets == nil {
		return nil, nil, r.noSecrets()
	}
	if name != "" {
		store, err := r.target.Bucket(ctx, prefix)
		if err != nil {
			return nil, nil, err
		}
		object, err := store.Stat(ctx, name)
		// Some tools mark a folder with an empty object.
		if err == nil && (object.Size > 0 || archive.NamesObject(name)) {
			found, ok := archive.Parse(object)
			if !ok {
				found = archive.Backup{Object: object, Time: object.Modified}
			}
			return store, []archive.Backup{found}, nil
		}
		if archive.NamesObject(name) && errors.Is(err, fs.ErrNotExist) {
			return nil, nil, problem.Usage("%w", err).Next("Check its name. For the newest backup there, give %s", prefix)
		} else if archive.NamesObject(name) {
			return nil, nil, err
		}
	}
	return r.findUnder(ctx, from)
}

// findUnder returns the backups under a prefix that the cluster is to use, the newest first.
func (r *Restore) findUnder(ctx context.Context, from Source) (bucket.Store, []archive.Backup, error) {
	store, err := r.target.Bucket(ctx, from.URL)
	if err != nil {
		return nil, nil, err
	}
	all, err := archive.List(ctx, store)
	if err != nil {
		return nil, nil, err
	}
	session, err := r.target.Session(ctx)
	if err != nil {
		return nil, nil, err
	}
	backups, warnings, err := archive.Seeker{
		Name: r.target.Name, Site: archive.SiteOf(session.ProjectID, session.Region), MayCopy: from.MayCopy,
		IDOf: func(name string) string { return state.ClusterID(name, from.Secrets) },
	}.Choose(all)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", store.URL(""), err)
	}
	for _, warning := range warnings {
		r.target.Report.Warn("%s", warning)
	}
	return store, backups, nil
}

// watchedReader keeps the error of a transfer, which its readers would report as damage.
type watchedReader struct {
	io.Reader
	err error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && err != io.EOF { // A transfer that broke off may wrap io.EOF.
		w.err = err
	}
	return n, err
}

// describeSource says for the plan what etcd starts from.
func (r *Restore) describeSource() string {
	if r.URL == "" {
		return "from the snapshot with the checksum " + r.database.Sum
	}
	return fmt.Sprintf("from %s, of %s, with the checksum %s", r.URL, r.age, r.database.Sum)
}

func (r *Restore) noSecrets() error {
	return problem.New("the cluster %s has %s, and a snapshot is of no use without its cluster's secrets", r.target.Name, r.target.StatePlace().Absent()).
		Next("Point --state-dir at the folder, or give the secrets with --secrets. `down` sets them aside below deleted/.")
}
