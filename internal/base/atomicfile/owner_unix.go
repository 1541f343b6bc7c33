//go:build unix

package atomicfile

import (
	"io/fs"
	"os"
	"syscall"
)

// Without this, a run under sudo would take a user's kubeconfig away from them.
func keepOwner(file *os.File, old fs.FileInfo) {
	if stat, ok := old.Sys().(*syscall.Stat_t); ok {
		_ = file.Chown(int(stat.Uid), int(stat.Gid))
	}
}
