package shim

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// Host is what the shim needs to know of the user's machine.
type Host struct {
	// Plugin is the path that the scripts call. Links in it are not resolved:
	// krew keeps its link across an upgrade, but not the file behind it.
	Plugin string
	Path   []string
	Home   string
	// KrewRoot is empty unless the user has moved krew.
	KrewRoot string
}

// ThisHost describes the machine on which the plugin was started as argv0.
func ThisHost(argv0 string) (Host, error) {
	if runtime.GOOS == "windows" {
		return Host{}, problem.New("the shim needs a POSIX shell, so it is not available on Windows").
			Next(`In place of "talosctl openstack", type "talosctl-openstack", or with krew "kubectl talosctl-openstack".`)
	}
	self, err := os.Executable()
	if err != nil {
		return Host{}, err
	}
	for _, name := range []string{"kubectl-talosctl_openstack", argv0} {
		if path, err := exec.LookPath(name); err == nil && SameFile(path, self) {
			self = path
			break
		}
	}
	if self, err = filepath.Abs(self); err != nil {
		return Host{}, err
	}
	return Host{Plugin: self, Path: filepath.SplitList(os.Getenv("PATH")), Home: os.Getenv("HOME"), KrewRoot: os.Getenv("KREW_ROOT")}, nil
}

// Active reports whether typing "talosctl" reaches a shim.
func Active() bool {
	path, err := exec.LookPath("talosctl")
	return err == nil && ours(path)
}

// talosctls lists every program named talosctl, in the order a shell tries them.
func (h Host) talosctls() []string {
	var found []string
	for _, dir := range h.Path {
		if path := filepath.Join(dir, "talosctl"); executable(path) {
			found = append(found, path)
		}
	}
	return found
}

// usualDirs are the user's lasting folders for programs. Others on PATH may
// belong to a package manager, or to one project.
func (h Host) usualDirs() []string {
	if h.Home == "" {
		return nil
	}
	return []string{
		filepath.Join(cmp.Or(h.KrewRoot, filepath.Join(h.Home, ".krew")), "bin"),
		filepath.Join(h.Home, ".local", "bin"),
		filepath.Join(h.Home, "bin"),
		filepath.Join(h.Home, "go", "bin"),
	}
}

// ownDir is the last resort, which the user must add to PATH.
func (h Host) ownDir() string {
	if h.Home == "" {
		return ""
	}
	return filepath.Join(h.Home, ".local", "share", "openstack-talos", "bin")
}

// defaultDir is where a shim works at once: the folder of one that works
// already, else the first usual folder ahead of the real talosctl.
func (h Host) defaultDir() string {
	usual := ""
	for _, dir := range h.Path {
		path := filepath.Join(dir, "talosctl")
		if ours(path) {
			return cmp.Or(dir, ".")
		}
		if executable(path) {
			break
		}
		if usual == "" && !foreign(path) && slices.ContainsFunc(h.usualDirs(), func(other string) bool {
			return other == filepath.Clean(dir) || SameFile(other, dir)
		}) {
			usual = dir
		}
	}
	return cmp.Or(usual, h.ownDir())
}

func executable(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// SameFile reports whether two paths lead to one file that exists.
func SameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}
