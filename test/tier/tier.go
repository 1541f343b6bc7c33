// Package tier says which tier a test is in, and gives it the programs that only later tiers have.
//
// A test that calls nothing here is in the first tier, which is go test -short.
// Any other calls E2E, Heavy, OpenStack or Talos in its Test function, where
// hack/test.sh finds the call, and so runs each tier's tests and no others.
package tier

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
)

const (
	// heavyVariable is 1 in the heavy tier.
	heavyVariable = "OPENSTACK_TALOS_TEST_ALL"
	// shareVariable limits the heavy tier to a share, such as 2/6.
	shareVariable = "OPENSTACK_TALOS_TEST_SHARE"
)

// E2E puts a test in the second tier: it needs Kubernetes, a built or downloaded program, or many runs of up.
func E2E(t *testing.T) {
	t.Helper()
	checkCaller(t)
	if testing.Short() {
		t.Skip("runs in make test-e2e")
	}
}

// Heavy puts a test in the heavy tier alone.
func Heavy(t *testing.T) {
	t.Helper()
	checkCaller(t)
	HeavyPart(t, heavy())
	Share(t)
}

// AlsoHeavy has a test run once more in the heavy tier, and reports whether this is that run, in which it does more.
func AlsoHeavy(t *testing.T) bool {
	t.Helper()
	checkCaller(t)
	// The tests on a real system have one run for both tiers, so they must not skip it.
	if !strings.HasPrefix(t.Name(), "TestReal") {
		Share(t)
	}
	return heavy() && inShare(t)
}

// HeavyCases is AlsoHeavy for a test that is in every share, as each of its cases calls Share.
func HeavyCases(t *testing.T) bool {
	t.Helper()
	checkCaller(t)
	return heavy()
}

// HeavyPart skips a subtest outside the heavy run, as AlsoHeavy or HeavyCases reported it.
func HeavyPart(t *testing.T, heavyRun bool) {
	t.Helper()
	if !heavyRun {
		t.Skipf("runs in make test-heavy, or with %s=1", heavyVariable)
	}
}

// Share skips a test in the heavy tier if only a share was asked for, and its name falls in another.
func Share(t *testing.T) {
	t.Helper()
	if heavy() && !inShare(t) {
		t.Skipf("is not in the share %s; make test-heavy without SHARE runs it", os.Getenv(shareVariable))
	}
}

// OpenStack puts a test on the real OpenStack, and returns the path of its clouds.yaml.
func OpenStack(t *testing.T) string {
	t.Helper()
	checkName(t, "TestRealOpenStack")
	path := os.Getenv("OPENSTACK_LAB_CLOUDS")
	if path == "" || testing.Short() {
		t.Skip("runs in make test-openstack, which sets OPENSTACK_LAB_CLOUDS")
	}
	return path
}

// Talos puts a test on real Talos nodes.
func Talos(t *testing.T) {
	t.Helper()
	checkName(t, "TestRealTalos")
	if os.Getenv("OPENSTACK_TALOS_TEST_TALOS") != "1" || testing.Short() {
		t.Skip("runs in make test-talos, which sets OPENSTACK_TALOS_TEST_TALOS=1")
	}
}

func heavy() bool { return os.Getenv(heavyVariable) == "1" && !testing.Short() }

func inShare(t *testing.T) bool {
	t.Helper()
	in, err := shareHolds(os.Getenv(shareVariable), t.Name())
	if err != nil {
		t.Fatal(err)
	}
	return in
}

// shareHolds reports whether a name falls in a share such as 2/6. The empty share holds all.
func shareHolds(share, name string) (bool, error) {
	if share == "" {
		return true, nil
	}
	var index, count uint32
	_, err := fmt.Sscanf(share+"\n", "%d/%d\n", &index, &count)
	if err != nil || index < 1 || index > count {
		return false, fmt.Errorf("%s is %q; set it to a share such as 2/6", shareVariable, share)
	}
	sum := sha256.Sum256([]byte(name))
	return binary.BigEndian.Uint32(sum[:])%count == index-1, nil
}

// checkCaller fails a test that names its tier in a helper or a subtest. One tier would skip it, and no other find it.
func checkCaller(t *testing.T) {
	t.Helper()
	var callers [1]uintptr
	runtime.Callers(3, callers[:])
	frame, _ := runtime.CallersFrames(callers[:]).Next()
	if !strings.HasSuffix(frame.Function, "."+t.Name()) {
		t.Fatalf("%s names a tier; only the Test function may", frame.Function)
	}
}

// checkName fails a test that the tier of a real system would not find.
func checkName(t *testing.T, prefix string) {
	t.Helper()
	if !strings.HasPrefix(t.Name(), prefix) {
		t.Fatalf("the name of this test must start with %s", prefix)
	}
}
