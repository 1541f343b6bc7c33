package backup

import (
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"
)

func TestNoSnapshotIsOverwritten(t *testing.T) {
	for _, name := range []string{"backups", "new/backups/"} {
		dir := t.TempDir()
		var want, kept []string
		for run := range 3 {
			request := Request{Path: dir + "/" + name, Name: "demo"}
			if _, err := request.resolvePath(); err != nil {
				t.Fatal(err)
			}
			content := "age-encryption.org/v1 " + strconv.Itoa(run)
			want = append(want, content)
			_, err := save(t.Context(), func(_ context.Context, w io.Writer) (int64, error) {
				n, err := io.WriteString(w, content)
				return int64(n), err
			}, request.Path, nil)
			if latest, _ := os.ReadFile(request.Path); err != nil || string(latest) != content {
				t.Fatalf("%s holds %q: %v", request.Path, latest, err)
			}
			// Some file systems give them all one time.
			if err := os.Chtimes(request.Path, time.Time{}, time.Unix(1e9, 0)); err != nil {
				t.Fatal(err)
			}
		}
		err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
			if content, err := os.ReadFile(path); err == nil {
				kept = append(kept, string(content))
			}
			return err
		})
		slices.Sort(kept)
		if err != nil || !slices.Equal(kept, want) {
			t.Errorf("of three runs into %s, these are kept: %q, %v", name, kept, err)
		}
	}
}
