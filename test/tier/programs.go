package tier

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab/programs"
)

// NotFirst fails a test of the first tier, which must do without what is named.
func NotFirst(t testing.TB, what string) {
	t.Helper()
	if testing.Short() {
		t.Fatalf("make test runs without %s; call tier.E2E at the top of the Test function", what)
	}
}

// Program returns the path of a program in .tools/bin. If that is missing, it skips the test, or fails it under CI=true.
func Program(t testing.TB, name string) string {
	t.Helper()
	NotFirst(t, name)
	path, err := programs.Find(name)
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	}
	if err != nil {
		t.Skip(err)
	}
	return path
}

// Built returns the folder of the built plugins and lab. hack/test.sh builds them once
// for all tests. Under a plain go test, Built brings the checkout's bin up to date.
func Built(t testing.TB) string {
	t.Helper()
	return build(t, "./cmd/kubectl-openstack_talos", "./cmd/talosctl-openstack", "./hack/lab/cmd/lab")
}

// Controller returns the path of openstack-talos-controller, built as by Built.
func Controller(t testing.TB) string {
	t.Helper()
	return filepath.Join(build(t, "./cmd/"+programs.Controller), programs.Controller)
}

func build(t testing.TB, packages ...string) string {
	t.Helper()
	NotFirst(t, "the built programs")
	root, err := programs.Root()
	if err != nil {
		t.Fatal(err)
	}
	// The go command reuses a test's result unless a file that the test looked at has changed.
	for _, sources := range []string{"cmd", "internal", "pkg", "manifests", "hack/lab"} {
		err := filepath.WalkDir(filepath.Join(root, sources), func(path string, _ fs.DirEntry, err error) error {
			_, _ = os.Stat(path)
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	dir, err := programs.Build(t.Context(), packages...)
	if err != nil {
		t.Fatal(err)
	}
	return dir
}
