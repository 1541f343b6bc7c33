// Package atomicfile owns changes to files that must never be seen, or left,
// half written.
package atomicfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
)

// Prefix starts the name of each temporary file and lock file of this package.
const Prefix = ".openstack-talos-"

// Write gives the file at path this content, or leaves it as it was. It writes
// through symbolic links, keeps the mode and owner of a file that exists, makes
// a new one private, and does not touch one that has the content already.
func Write(path string, data []byte) error {
	if err := write(path, data); err != nil {
		// The temporary file's name would only confuse.
		if inner, ok := errors.AsType[*fs.PathError](err); ok {
			err = inner.Err
		}
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

func write(path string, data []byte) error {
	path, err := Resolve(path)
	if err != nil {
		return err
	}
	old, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case !old.Mode().IsRegular():
		return errors.New("not a regular file")
	default:
		if content, err := os.ReadFile(path); err == nil && bytes.Equal(content, data) {
			return nil
		}
		if old.Mode().Perm()&0o200 == 0 {
			return errors.New("the file is read-only")
		}
	}
	temp, err := os.CreateTemp(filepath.Dir(path), Prefix+"*.tmp")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(temp.Name()) }()
	_, err = temp.Write(data)
	if err == nil && old != nil {
		keepOwner(temp, old)
		err = temp.Chmod(old.Mode().Perm())
	}
	if err == nil {
		err = temp.Sync()
	}
	err = cmp.Or(err, temp.Close())
	if err != nil {
		return err
	}
	return Rename(temp.Name(), path)
}

// Rename moves a file so that the move survives a power cut.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	// Windows and some network file systems cannot sync a folder.
	if dir, err := os.Open(filepath.Dir(to)); err == nil {
		_ = dir.Sync()
		_ = dir.Close()
	}
	return nil
}

// Resolve follows symbolic links to the file that path means, which need not exist.
func Resolve(path string) (string, error) {
	for range 40 {
		dir, name := filepath.Split(path)
		if real, err := filepath.EvalSymlinks(dir + "."); err == nil {
			dir = real
		}
		path = filepath.Join(dir, name)
		target, err := os.Readlink(path)
		if err != nil {
			return filepath.Abs(path)
		}
		path = target
		if !filepath.IsAbs(target) {
			path = dir + string(filepath.Separator) + target
		}
	}
	return "", errors.New("too many levels of symbolic links")
}

// Lock waits until no other run holds the folder. The lock ends with the
// process, so a kill leaves none behind.
func Lock(dir string) (unlock func(), err error) {
	lock := flock.New(dir, flock.SetFlag(os.O_RDONLY))
	if lock.Lock() != nil {
		// Windows and NFS lock only files.
		lock = flock.New(filepath.Join(dir, Prefix+"lock"), flock.SetFlag(os.O_CREATE|os.O_RDWR))
		if err := lock.Lock(); err != nil {
			return nil, fmt.Errorf("lock %s: %w", dir, err)
		}
	}
	return func() { _ = lock.Unlock() }, nil
}

// Sweep removes the temporary files that killed runs left in dir, since they may
// hold secrets. Every writer in dir, and the caller, must hold its Lock.
func Sweep(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), Prefix) && strings.HasSuffix(entry.Name(), ".tmp") {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}
