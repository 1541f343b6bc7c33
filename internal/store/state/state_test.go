package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/test/must"
)

var demo = Record{Name: "demo", ProjectID: "project", Region: "RegionOne", AuthURL: "https://keystone.example.com/v3"}

// This old contract has no RSA key, which is slow to make.
func newBundle() *secrets.Bundle { return must.Value(NewSecrets("v1.6")) }

func newFolder(t *testing.T, options Options) *Store {
	t.Helper()
	return must.Value(Create(filepath.Join(t.TempDir(), "demo"), demo, newBundle(), options))
}

func put(t *testing.T, path, content string) {
	t.Helper()
	must.Succeed(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must.Succeed(t, os.WriteFile(path, []byte(content), 0o600))
}

func contents(dir string) map[string]string {
	files := map[string]string{}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[must.Value(filepath.Rel(dir, path))] = string(must.Value(os.ReadFile(path)))
		}
		return nil
	})
	return files
}

// seenByGit lists the files of the folder that `git add` would take.
func seenByGit(t *testing.T, s *Store) string {
	t.Helper()
	repository := filepath.Dir(s.Dir)
	must.Value(exec.CommandContext(t.Context(), "git", "init", "--quiet", repository).Output())
	out := must.Value(exec.CommandContext(t.Context(), "git", "-C", s.Dir, "ls-files", "--others", "--exclude-per-directory=.gitignore").Output())
	return strings.Join(strings.Fields(string(out)), " ")
}

func TestFormatVersion1StillOpens(t *testing.T) {
	s := must.Value(Open("testdata/v1", Options{}))
	want := Record{1, "demo", "c36138ded58a", "0123456789abcdef0123456789abcdef", "RegionOne", "https://keystone.example.com/v3"}
	if diff := cmp.Diff(want, s.Record); diff != "" {
		t.Error(diff)
	}
	if ClusterID("other", s.Secrets) == s.ClusterID {
		t.Error("the ID does not depend on the name")
	}
	again := must.Value(Create(t.TempDir(), s.Record, s.Secrets, Options{}))
	for name, written := range contents(again.Dir) {
		if name != ignoreFile && !strings.HasSuffix(contents(s.Dir)[name], written) {
			t.Errorf("%s is written in another form than the fixture's", name)
		}
	}
}

func TestDir(t *testing.T) {
	if got := Dir("prod/cluster.yaml", "demo", ""); got != filepath.FromSlash("prod/.openstack-talos/demo") {
		t.Errorf("beside the file: %s", got)
	}
	if got := Dir("prod/cluster.yaml", "demo", "elsewhere/"); got != "elsewhere" {
		t.Errorf("with an override: %s", got)
	}
}

func TestLifeOfAFolder(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "demo")
	must.Succeed(t, must.Value(openLog(dir, "up")).Close())
	if _, err := Open(dir, Options{}); !errors.Is(err, ErrMissing) {
		t.Fatalf("with only logs: %v", err)
	}
	if seen := seenByGit(t, &Store{Dir: dir}); seen != "" {
		t.Errorf("Git sees %s", seen)
	}
	bundle := newBundle()
	must.Value(Create(dir, demo, bundle, Options{}))
	s := must.Value(Open(dir, Options{}))
	if old := must.Value(s.Read(Kubeconfig)); old != nil {
		t.Errorf("an unwritten file holds %q", old)
	}
	must.Succeed(t, s.Write(Kubeconfig, []byte("kube")))
	must.Fail(t, s.Write(plainFile, nil), "not a file that can be written")
	for name, want := range map[string]fs.FileMode{"": 0o700, plainFile: 0o600, Kubeconfig: 0o600, logsDir: 0o700} {
		if mode := must.Value(os.Stat(s.Path(name))).Mode().Perm(); mode != want {
			t.Errorf("%q has mode %v", name, mode)
		}
	}
	if diff := cmp.Diff(bundle.Certs, must.Value(secrets.LoadBundle(s.Path(plainFile))).Certs); diff != "" {
		t.Errorf("Talos reads other keys: %s", diff)
	}

	snapshot := filepath.Join(Snapshots, "one.snapshot")
	must.Succeed(t, errors.Join(os.Mkdir(s.Path(Snapshots), 0o700), os.WriteFile(s.Path(snapshot), []byte("etcd"), 0o600)))
	first := must.Value(s.SetAside(t.Context()))
	if _, err := os.Stat(s.Path(Snapshots)); err == nil || string(must.Value(os.ReadFile(filepath.Join(first, snapshot)))) != "etcd" {
		t.Error("the snapshots did not go with their secrets")
	}
	if _, err := Open(dir, Options{}); !errors.Is(err, ErrMissing) || !errors.Is(s.Write(Kubeconfig, nil), ErrMissing) {
		t.Errorf("after SetAside: %v", err)
	}
	second := must.Value(must.Value(Create(dir, demo, bundle, Options{})).SetAside(t.Context()))
	kept := must.Value(Open(first, Options{}))
	if first == second || kept.Record != s.Record || string(must.Value(kept.Read(Kubeconfig))) != "kube" ||
		must.Value(Open(second, Options{})).Record != s.Record {
		t.Errorf("set aside in %s and %s: %+v", first, second, kept.Record)
	}
	if seen := seenByGit(t, s); seen != "" {
		t.Errorf("Git sees %s", seen)
	}

	successor := must.Value(Create(dir, demo, newBundle(), Options{}))
	if _, err := s.SetAside(t.Context()); !errors.Is(err, ErrExists) || !errors.Is(s.Sync(t.Context()), ErrExists) || must.Value(Open(dir, Options{})).Record != successor.Record {
		t.Errorf("a stale Folder acted on its successor: %v", err)
	}
}

func TestOneOfManyCreatorsWins(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "demo")
	var group sync.WaitGroup
	winners := make(chan string, 10)
	for range cap(winners) {
		bundle := newBundle()
		group.Go(func() {
			if s, err := Create(dir, demo, bundle, Options{}); err == nil {
				winners <- s.ClusterID
			} else if !errors.Is(err, ErrExists) {
				t.Error(err)
			}
		})
	}
	group.Wait()
	if len(winners) != 1 || <-winners != must.Value(Open(dir, Options{})).ClusterID {
		t.Error("there is not exactly one winner, whose secrets the folder holds")
	}
}

func TestEveryInstantOfCreateIsAllOrNothing(t *testing.T) {
	whole := newFolder(t, Options{})
	files, dir := contents(whole.Dir), t.TempDir()
	for _, step := range [][2]string{
		{ignoreFile, files[ignoreFile]},
		{pendingFile, files[recordFile]},
		{".openstack-talos-1.tmp", files[plainFile][:500]},
	} {
		put(t, filepath.Join(dir, step[0]), step[1])
		if _, err := Open(dir, Options{}); !errors.Is(err, ErrMissing) {
			t.Errorf("killed after %s: %v", step[0], err)
		}
		next := t.TempDir()
		must.Succeed(t, os.CopyFS(next, os.DirFS(dir)))
		if made := must.Value(Create(next, demo, newBundle(), Options{})); must.Value(Open(next, Options{})).Record != made.Record || len(contents(next)) != 3 {
			t.Errorf("killed after %s, the next run left %d files", step[0], len(contents(next)))
		}
	}
	put(t, filepath.Join(dir, plainFile), files[plainFile])
	if _, err := Create(dir, demo, newBundle(), Options{}); !errors.Is(err, ErrExists) {
		t.Errorf("killed after the secrets: %v", err)
	}
	must.Succeed(t, must.Value(Open(dir, Options{})).Sync(t.Context()))
	if diff := cmp.Diff(files, contents(dir)); diff != "" {
		t.Error(diff)
	}
}

func TestDamageIsNamedAndNothingOverwritten(t *testing.T) {
	foreign := contents(newFolder(t, Options{}).Dir)[plainFile]
	for _, c := range []struct{ file, content, want string }{
		{plainFile, "", "has state.json but no secrets.yaml"},
		{recordFile, "", "has secrets but no state.json"},
		{recordFile, "<<<<<<< HEAD", "state.json: invalid character"},
		{recordFile, "{}", "lacks the version"},
		{recordFile, `{"version": 2, "name": {}}`, "format version 2"},
		{plainFile, foreign, "belongs to cluster"},
		{plainFile, foreign[:400], "secrets.yaml: "},
		{encryptedFile, "text", "not an intact age file"},
	} {
		t.Run(c.want, func(t *testing.T) {
			s := newFolder(t, Options{})
			put(t, s.Path(c.file), c.content)
			if c.content == "" {
				must.Succeed(t, os.Remove(s.Path(c.file)))
			}
			before := contents(s.Dir)
			_, err := Open(s.Dir, Options{})
			must.Fail(t, err, c.want, s.Dir)
			if errors.Is(err, ErrMissing) {
				t.Error("damage passed for a missing folder")
			}
			if _, err := Create(s.Dir, demo, newBundle(), Options{}); !errors.Is(err, ErrExists) || !cmp.Equal(before, contents(s.Dir)) {
				t.Errorf("Create with new secrets: %v", err)
			}
			if c.content == "" {
				must.Value(Create(s.Dir, demo, s.Secrets, Options{}))
				if mended := must.Value(Open(s.Dir, Options{})); mended.Record != s.Record {
					t.Errorf("mended to %+v", mended.Record)
				}
			}
		})
	}
}

func TestCreateLeavesTheUsersFolderAlone(t *testing.T) {
	for _, name := range []string{"cluster.yaml", ignoreFile} {
		dir := t.TempDir()
		put(t, filepath.Join(dir, name), "mine")
		_, err := Create(dir, demo, newBundle(), Options{})
		must.Fail(t, err, "cannot be the state folder", name)
		if diff := cmp.Diff(map[string]string{name: "mine"}, contents(dir)); diff != "" {
			t.Error(diff)
		}
	}
}

func TestOldLogsArePruned(t *testing.T) {
	dir := t.TempDir()
	put(t, filepath.Join(dir, logsDir, "0-mine.log"), "mine")
	for i := range 40 {
		put(t, filepath.Join(dir, logsDir, fmt.Sprintf("20200101T0000%02d.000Z-up.log", i)), "old")
	}
	log := must.Value(openLog(dir, "node ../replace"))
	must.Succeed(t, log.Close())
	logs := contents(filepath.Join(dir, logsDir))
	if len(logs) != keptLogs+1 || logs["0-mine.log"] == "" || logs["20200101T000011.000Z-up.log"] == "" || !strings.HasSuffix(log.Name(), "Z-node-replace.log") {
		t.Errorf("after opening %s: %v", log.Name(), logs)
	}
}
