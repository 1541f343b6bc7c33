// Package restore owns bringing a cluster back from a snapshot of etcd: which control planes
// go, what is taken out of a copy, and how the snapshot is brought in line with the cloud.
package restore

import (
	"io"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/talos/backup"
)

// Options adjust a restore.
type Options struct {
	// Node is the control plane, by name or address, whose successor recovers etcd. The default is any.
	Node string
	// DeleteLocalData lets old control planes be deleted that cannot be saved, or that hold volumes.
	DeleteLocalData bool
}

// Restore is an open snapshot, and the cluster that it is for.
type Restore struct {
	target   *cluster.Target
	opts     Options
	database *backup.Database
}

// Open reads and checks a snapshot, which is plain or encrypted with age. name is what errors call it.
func Open(target *cluster.Target, name string, snapshot io.Reader, opts Options) (*Restore, error) {
	r := &Restore{target: target, opts: opts}
	task := target.Report.Task("", "snapshot "+name)
	err := task.Run(func() (err error) {
		r.database, err = r.openDatabase(name, snapshot)
		if err == nil {
			task.Result("checksum %s, revision %d", r.database.Sum, r.database.Revision)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

// Close removes the working copy of the snapshot.
func (r *Restore) Close() { r.database.Close() }

func (r *Restore) openDatabase(name string, snapshot io.Reader) (*backup.Database, error) {
	plain, err := r.target.StoreOptions().Plain(name, snapshot)
	if err != nil {
		return nil, err
	}
	return backup.Open(name, plain)
}
