package atomicfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/test/must"
)

func TestWriteGoesThroughLinksAndKeepsTheMode(t *testing.T) {
	dir := t.TempDir()
	must.Succeed(t, os.MkdirAll(filepath.Join(dir, "dotfiles", "kube"), 0o700))
	must.Succeed(t, os.Symlink(filepath.Join("dotfiles", "kube"), filepath.Join(dir, ".kube")))
	// This link dangles, and its ".." counts from the folder's real place.
	link, target := filepath.Join(dir, ".kube", "config"), filepath.Join(dir, "dotfiles", "real")
	must.Succeed(t, os.Symlink(filepath.Join("..", "real"), link))

	for _, mode := range []os.FileMode{0o600, 0o640} {
		must.Succeed(t, Write(link, []byte(mode.String())))
		info, err := os.Lstat(target)
		must.Succeed(t, err)
		if data, _ := os.ReadFile(target); string(data) != mode.String() || info.Mode() != mode {
			t.Errorf("the target holds %q with mode %v, want %v", data, info.Mode(), mode)
		}
		must.Succeed(t, os.Chmod(target, 0o640))
	}
	before, _ := os.Stat(target)
	must.Succeed(t, Write(link, []byte("-rw-r-----")))
	if after, _ := os.Stat(target); !os.SameFile(before, after) {
		t.Error("equal content was written again")
	}
	if entries, _ := os.ReadDir(filepath.Dir(target)); len(entries) != 2 {
		t.Errorf("left behind: %v", entries)
	}
}

func TestWriteRefusesWhatItWouldHarm(t *testing.T) {
	dir := t.TempDir()
	must.Succeed(t, os.WriteFile(filepath.Join(dir, "locked"), []byte("old"), 0o400))
	must.Succeed(t, os.Mkdir(filepath.Join(dir, "folder"), 0o700))
	must.Succeed(t, os.Symlink("loop", filepath.Join(dir, "loop")))
	for name, want := range map[string]string{"locked": "read-only", "folder": "not a regular file", "loop": "symbolic links"} {
		if err := Write(filepath.Join(dir, name), []byte("new")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
	if data, _ := os.ReadFile(filepath.Join(dir, "locked")); string(data) != "old" {
		t.Errorf("the read-only file holds %q", data)
	}
}
