// Package labtest gives Go tests a lab.
package labtest

import (
	"os"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/kube"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// Start starts a lab that ends with the test, and shows its log if the test
// fails. With Kubernetes it needs programs, on the terms of tier.Program.
func Start(t testing.TB, opts lab.Options) *lab.Lab {
	t.Helper()
	if !opts.NoKubernetes {
		for _, name := range kube.Programs() {
			tier.Program(t, name)
		}
	}
	l, err := lab.Start(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if text, err := os.ReadFile(l.LogFile); t.Failed() && err == nil {
			t.Logf("the lab's log:\n%s", text)
		}
		l.Close()
	})
	return l
}

// Setenv gives this process the lab's environment until the test ends, so the test cannot be parallel.
func Setenv(t testing.TB, l *lab.Lab) {
	t.Helper()
	wanted := map[string]string{}
	for _, entry := range l.Env() {
		name, value, _ := strings.Cut(entry, "=")
		wanted[name] = value
	}
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); wanted[name] == "" {
			t.Setenv(name, "") // has it restored afterwards
			if err := os.Unsetenv(name); err != nil {
				t.Fatal(err)
			}
		}
	}
	for name, value := range wanted {
		t.Setenv(name, value)
	}
}

// All reports whether the heavy tests were asked for, as by make test-all.
func All() bool { return os.Getenv("OPENSTACK_TALOS_TEST_ALL") == "1" }

// Heavy skips the test unless All.
func Heavy(t testing.TB) {
	t.Helper()
	if !All() {
		t.Skip("runs only with OPENSTACK_TALOS_TEST_ALL=1, to keep CI short")
	}
}

// RealClouds returns the path of the real OpenStack's clouds.yaml, or skips the test.
func RealClouds(t testing.TB) string {
	t.Helper()
	path := os.Getenv("OPENSTACK_LAB_CLOUDS")
	if path == "" {
		t.Skip("OPENSTACK_LAB_CLOUDS names no real OpenStack's clouds.yaml; see make test-openstack")
	}
	return path
}
