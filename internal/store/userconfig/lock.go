package userconfig

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
)

// lockTimeout is far more than kubectl needs for a write.
const lockTimeout = 10 * time.Second

// lockAsKubectl takes the lock files that client-go uses. client-go does not export its own locking. Call unlock after
// an error too.
func lockAsKubectl(paths []string) (unlock func(), err error) {
	var held []string
	var infos []fs.FileInfo
	unlock = func() {
		for _, name := range held {
			_ = os.Remove(name)
		}
	}
	for _, path := range slices.Sorted(slices.Values(paths)) {
		name := path + ".lock"
		err := wait.For(context.Background(), name, lockTimeout, func(context.Context) (string, error) {
			// A list may reach one file by two paths.
			if info, err := os.Stat(name); err == nil && slices.ContainsFunc(infos, func(own fs.FileInfo) bool { return os.SameFile(own, info) }) {
				return "", nil
			}
			file, err := os.OpenFile(name, os.O_CREATE|os.O_EXCL, 0o600)
			if errors.Is(err, fs.ErrExist) {
				return "locked", nil
			} else if err != nil {
				return "", nil // Where no lock can be made, kubectl cannot write either.
			}
			held = append(held, name)
			info, err := file.Stat()
			infos = append(infos, info)
			return "", errors.Join(err, file.Close())
		})
		if wait.IsTimeout(err) {
			return unlock, problem.New("%s is locked by %s, so it was left alone", path, name).
				Next("If no other program is writing the file, delete the lock. Then run the command again.")
		} else if err != nil {
			return unlock, err
		}
	}
	return unlock, nil
}
