//go:build linux

package compat

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/testsecrets"
)

const (
	root   = "../.."
	module = "github.com/openstack-talos/openstack-talos"

	kubectlPlugin  = testenv.KubectlPlugin
	talosctlPlugin = testenv.TalosctlPlugin
)

var update = flag.Bool("update", false, "rewrite the golden files")

func TestMain(m *testing.M) { testenv.Main(m) }

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must.Succeed(t, err)
	return string(text)
}

func readLines(t *testing.T, path string) []string {
	t.Helper()
	return strings.Split(strings.TrimSpace(read(t, path)), "\n")
}

func writeLines(t *testing.T, path string, lines []string) {
	t.Helper()
	must.Succeed(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o644))
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	err := json.Unmarshal([]byte(text), &value)
	if err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return value
}

// golden compares lines with testdata/NAME.txt.
func golden(t *testing.T, name string, lines []string) {
	t.Helper()
	path := filepath.Join("testdata", name+".txt")
	if *update {
		writeLines(t, path, lines)
	}
	diff := cmp.Diff(readLines(t, path), lines)
	if diff != "" {
		t.Errorf("%s differs (-want +got). If users are meant to see that, run with -update.\n%s", path, diff)
	}
}

// rig is a user with a lab, and a folder with the file and the secrets of the cluster "demo".
type rig struct {
	testenv.Env
	secrets *secrets.Bundle
}

func newRig(t *testing.T, opts lab.Options) *rig {
	t.Helper()
	bundle := testsecrets.New()
	// The cluster's ID and the settings' HMACs follow from these two, so they are the same in each run.
	id, secret := sha256.Sum256([]byte("compat ID")), sha256.Sum256([]byte("compat secret"))
	bundle.Cluster.ID = base64.URLEncoding.EncodeToString(id[:])
	bundle.Cluster.Secret = base64.StdEncoding.EncodeToString(secret[:])

	r := &rig{Env: testenv.New(t, opts), secrets: bundle}
	r.Environ["OS_CLOUD"] = "lab-password"
	r.Environ["TS_AUTHKEY"] = "tskey-compat"
	r.WriteSecrets(bundle)
	return r
}

// setFile writes cluster.yaml, with each old text of the pairs in edits replaced by the new one.
func (r *rig) setFile(t *testing.T, file string, edits ...string) {
	t.Helper()
	for i := 0; i < len(edits); i += 2 {
		if !strings.Contains(file, edits[i]) {
			t.Fatalf("the file has no %q", edits[i])
		}
	}
	r.In(t).WriteCluster("demo", strings.NewReplacer(edits...).Replace(file))
}

// run runs a plugin or one of the lab's programs, and demands that exit code.
func (r *rig) run(t *testing.T, code int, program string, args ...string) (stdout, stderr string) {
	t.Helper()
	start := time.Now()
	stdout, stderr = r.In(t).Exits(code, program, args...)
	t.Logf("%s %s took %.1fs", program, strings.Join(args, " "), time.Since(start).Seconds())
	return stdout, stderr
}

// output returns what a program that must succeed prints.
func (r *rig) output(t *testing.T, program string, args ...string) string {
	t.Helper()
	stdout, _ := r.run(t, 0, program, args...)
	return stdout
}
