package export

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/test/must"
)

func treeOf(files map[string]string) *Tree {
	tree := &Tree{Target: targetCAPI, Cluster: "demo", Files: map[string][]byte{}}
	for name, text := range files {
		tree.Files[name] = []byte(text)
	}
	return tree
}

func contents(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files[name] = string(must.Value(os.ReadFile(filepath.Join(dir, name))))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func put(dir, name, text string) error { return writeFile(filepath.Join(dir, name), []byte(text)) }

func TestWriteReplacesOnlyItsOwn(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "folder")
	// The user's file is no export's, although an export would have written the same.
	must.Value(0, put(dir, "same.yaml", "same\n"))
	must.Value(treeOf(map[string]string{"a.yaml": "1\n", "same.yaml": "same\n", "gone/b.yaml": "1\n", "shared/c.yaml": "1\n"}).Write(dir))
	must.Value(0, put(dir, "shared/mine.yaml", "mine\n"))
	must.Value(0, put(dir, "a.yaml", "1\r\n"))
	written := must.Value(treeOf(map[string]string{"a.yaml": "2\n"}).Write(dir))

	got := contents(t, dir)
	delete(got, RecordFile)
	if diff := cmp.Diff(map[string]string{"a.yaml": "2\n", "same.yaml": "same\n", "shared/mine.yaml": "mine\n"}, got); diff != "" {
		t.Error(diff)
	}
	if _, err := os.Stat(filepath.Join(dir, "gone")); err == nil || len(written.Removed) != 2 {
		t.Errorf("removed %v, and of the emptied folder: %v", written.Removed, err)
	}
}

func TestWriteChangesNothingIfAFileIsInTheWay(t *testing.T) {
	for want, prepare := range map[string]func(dir string) error{
		"new.yaml was not written by an export": func(dir string) error { return put(dir, "sub/new.yaml", "mine") },
		"a.yaml was edited":                     func(dir string) error { return put(dir, "a.yaml", "mine") },
		"old.yaml was edited":                   func(dir string) error { return put(dir, "old.yaml", "mine") },
		"sub is in the way":                     func(dir string) error { return os.Symlink(t.TempDir(), filepath.Join(dir, "sub")) },
		"holds flux-system":                     func(dir string) error { return put(dir, "flux-system/sync.yaml", "") },
		"is damaged":                            func(dir string) error { return put(dir, RecordFile, "<<<<<<<") },
		"export of cluster other":               func(dir string) error { return record{1, targetCAPI, "other", map[string][]string{}}.write(dir) },
		"not a path within": func(dir string) error {
			return record{1, targetCAPI, "demo", map[string][]string{"../up.yaml": {sum(nil)}}}.write(dir)
		},
	} {
		dir := t.TempDir()
		must.Value(treeOf(map[string]string{"a.yaml": "1", "b.yaml": "1", "old.yaml": "1"}).Write(dir))
		must.Value(0, prepare(dir))
		before := contents(t, dir)
		_, err := treeOf(map[string]string{"a.yaml": "2", "b.yaml": "2", "sub/new.yaml": "2"}).Write(dir)
		if !problem.IsUsage(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("want a usage error with %q, got: %v", want, err)
		}
		if diff := cmp.Diff(before, contents(t, dir)); diff != "" {
			t.Errorf("%s:\n%s", want, diff)
		}
	}
}

func TestWriteGoesOnAfterAFailure(t *testing.T) {
	dir := t.TempDir()
	must.Value(treeOf(map[string]string{"a.yaml": "1", "b.yaml": "1"}).Write(dir))
	must.Value(0, os.Chmod(filepath.Join(dir, "b.yaml"), 0o444))
	if _, err := treeOf(map[string]string{"a.yaml": "2", "b.yaml": "2"}).Write(dir); err == nil || contents(t, dir)["a.yaml"] != "2" {
		t.Fatalf("want a failure half way, got: %v", err)
	}
	must.Value(0, os.Chmod(filepath.Join(dir, "b.yaml"), 0o644))
	must.Value(treeOf(map[string]string{"a.yaml": "3", "b.yaml": "3"}).Write(dir))
	if got := contents(t, dir); got["a.yaml"]+got["b.yaml"] != "33" {
		t.Errorf("the folder holds %v", got)
	}
}
