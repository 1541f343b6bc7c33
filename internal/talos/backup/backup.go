// Package backup owns etcd snapshots: taking, checking, encrypting and keeping
// them, and making one ready for a restore.
package backup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"filippo.io/age"

	"github.com/openstack-talos/openstack-talos/internal/base/atomicfile"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
)

const (
	// keptSnapshots is how many automatic snapshots stay, which covers a roll of the largest control plane.
	keptSnapshots   = 10
	autoPrefix      = "before-change-"
	etcdSector      = 512
	privateFile     = 0o600
	timestampFormat = "20060102T150405.000Z"
)

// ErrDamaged is a snapshot that does not end in the hash of its content.
var ErrDamaged = errors.New("the snapshot does not match its checksum")

// hashVerifier hashes all but the last bytes written to it, which are the hash that etcd appends.
type hashVerifier struct {
	hash hash.Hash
	tail []byte
	size int64
}

func (c *hashVerifier) Write(p []byte) (int, error) {
	c.size += int64(len(p))
	c.tail = append(c.tail, p...)
	if extra := len(c.tail) - sha256.Size; extra > 0 {
		c.hash.Write(c.tail[:extra])
		c.tail = append(c.tail[:0], c.tail[extra:]...)
	}
	return len(p), nil
}

// verify returns ErrDamaged unless what was written is a complete snapshot.
func (c *hashVerifier) verify() error {
	if c.size < etcdSector || c.size%etcdSector != sha256.Size || !bytes.Equal(c.hash.Sum(nil), c.tail) {
		return ErrDamaged
	}
	return nil
}

// take writes a snapshot to w, encrypted if there are recipients.
func take(ctx context.Context, from source, w io.Writer, recipients []string) (size int64, err error) {
	finish := func() error { return nil }
	if len(recipients) > 0 {
		parsed, err := age.ParseRecipients(strings.NewReader(strings.Join(recipients, "\n")))
		if err != nil {
			return 0, err
		}
		encrypted, err := age.Encrypt(w, parsed...)
		if err != nil {
			return 0, err
		}
		w, finish = encrypted, encrypted.Close
	}
	if size, err = from(ctx, w); err != nil {
		return 0, err
	}
	return size, finish()
}

// save is take into a file, which appears only once it is complete.
func save(ctx context.Context, from source, path string, recipients []string) (size int64, err error) {
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".part-*")
	if err != nil {
		return 0, err
	}
	defer func() { _ = os.Remove(file.Name()) }() // It is gone already if all went well.
	size, err = take(ctx, from, file, recipients)
	if err = errors.Join(err, file.Chmod(privateFile), file.Sync(), file.Close()); err != nil {
		return 0, err
	}
	return size, publish(file.Name(), path)
}

// publish moves a new snapshot to path. An existing one is kept, with its modification time added to its name.
func publish(whole, path string) error {
	unlock, err := atomicfile.Lock(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer unlock()
	old, err := os.Stat(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err == nil && old.Size() > 0 {
		var aside string
		for taken := old.ModTime(); err == nil; taken = taken.Add(time.Millisecond) {
			aside = path + "." + taken.UTC().Format(timestampFormat)
			_, err = os.Lstat(aside)
		}
		if err := os.Rename(path, aside); err != nil {
			return err
		}
	}
	return atomicfile.Rename(whole, path)
}

// fileName returns a name for a new snapshot. Names with the same prefix sort by time.
func fileName(prefix string, recipients []string) string {
	name := prefix + time.Now().UTC().Format(timestampFormat) + ".snapshot"
	if len(recipients) > 0 {
		name += ".age"
	}
	return name
}

func saveInto(ctx context.Context, from source, dir, prefix string, recipients []string) (path string, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	path = filepath.Join(dir, fileName(prefix, recipients))
	_, err = save(ctx, from, path, recipients)
	return path, err
}

// BeforeRestore saves the data of a member that a restore is about to destroy into dir. It is never pruned.
func BeforeRestore(ctx context.Context, talosClient *talos.Client, member etcd.Answer, dir string, recipients []string) (path string, err error) {
	node, prefix := talosClient.Node(member.Address), "before-restore-"+member.Name+"-"
	if member.Runs {
		path, err = saveInto(ctx, fromEtcd(node), dir, prefix, recipients)
		if err == nil || ctx.Err() != nil {
			return path, err
		}
	}
	return saveInto(ctx, fromDisk(node), dir, prefix, recipients)
}

// BeforeChange saves a snapshot into dir, and prunes the automatic snapshots there to keptSnapshots.
func BeforeChange(ctx context.Context, node talos.Node, dir string, recipients []string) (path string, err error) {
	if path, err = saveInto(ctx, fromEtcd(node), dir, autoPrefix, recipients); err != nil {
		return "", err
	}
	return path, Prune(dir, autoPrefix)
}

// Prune keeps the newest keptSnapshots of those in dir whose names start with prefix, and no unfinished one.
func Prune(dir, prefix string) error {
	entries, err := os.ReadDir(dir)
	count := 0
	for _, entry := range slices.Backward(entries) {
		automatic := strings.HasPrefix(entry.Name(), prefix)
		if automatic {
			count++
		}
		if automatic && count > keptSnapshots || strings.HasPrefix(entry.Name(), "."+prefix) {
			err = errors.Join(err, os.Remove(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}
