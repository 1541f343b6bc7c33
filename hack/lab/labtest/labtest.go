// Package labtest gives Go tests a lab.
package labtest

import (
	"os"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/kube"
	"github.com/openstack-talos/openstack-talos/hack/lab/seaweed"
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
	if opts.S3 {
		tier.Program(t, seaweed.Program)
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

// Environ returns the variables that point a program at the lab.
func Environ(l *lab.Lab) map[string]string {
	values := map[string]string{}
	for _, entry := range l.Vars() {
		name, value, _ := strings.Cut(entry, "=")
		values[name] = value
	}
	return values
}
