package state

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/openstack-talos/openstack-talos/test/must"
)

// A limit on the size of files cuts a write short as a full disk does. It binds
// the whole process, so the test runs in one of its own.
func TestAFullDiskLeavesAllOrNothing(t *testing.T) {
	if os.Getenv("STATE_TEST_CHILD") == "" {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), "STATE_TEST_CHILD=1")
		if out, err := child.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	var usual syscall.Rlimit
	must.Succeed(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	limited := func(bytes uint64, write func() error) {
		must.Succeed(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: bytes, Max: usual.Max}))
		err := write()
		must.Succeed(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual))
		if !errors.Is(err, syscall.EFBIG) {
			t.Errorf("with room for %d bytes: %v", bytes, err)
		}
	}
	dir := filepath.Join(t.TempDir(), "demo")
	for _, room := range []uint64{0, 100, 1000} {
		limited(room, func() error {
			_, err := Create(dir, demo, newBundle(), Options{})
			return err
		})
		if _, err := Open(dir, Options{}); !errors.Is(err, ErrMissing) {
			t.Errorf("with room for %d bytes: %v", room, err)
		}
	}
	s := must.Value(Create(dir, demo, newBundle(), Options{}))
	must.Succeed(t, s.Write(Kubeconfig, []byte("old")))
	limited(1000, func() error { return s.Write(Kubeconfig, make([]byte, 2000)) })
	alice := newPerson()
	limited(1000, func() error { return must.Value(Open(dir, alice.options(alice))).Sync(t.Context()) })
	if again := must.Value(Open(dir, Options{})); again.Record != s.Record || string(must.Value(again.Read(Kubeconfig))) != "old" {
		t.Error("a failed write changed the folder")
	}
}
