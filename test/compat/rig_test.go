//go:build linux

package compat

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/hack/lab/labtest"
	"github.com/openstack-talos/openstack-talos/internal/cli"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

const (
	root   = "../.."
	module = "github.com/openstack-talos/openstack-talos"

	kubectlPlugin  = "kubectl-openstack_talos"
	talosctlPlugin = "talosctl-openstack"

	// asPlugin turns the test program into the plugin that it names, which spares building that.
	asPlugin = "COMPAT_TEST_AS_PLUGIN"
	// commandTimeout only turns a command that hangs into a failure.
	commandTimeout = 5 * time.Minute
)

var update = flag.Bool("update", false, "rewrite the golden files")

func TestMain(m *testing.M) {
	switch os.Getenv(asPlugin) {
	case kubectlPlugin:
		os.Exit(cli.Main(cli.Kubectl))
	case talosctlPlugin:
		os.Exit(cli.Main(cli.Talosctl))
	}
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	return string(text)
}

func readLines(t *testing.T, path string) []string {
	t.Helper()
	return strings.Split(strings.TrimSpace(read(t, path)), "\n")
}

func writeLines(t *testing.T, path string, lines []string) {
	t.Helper()
	check(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o644))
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
	*lab.Lab
	dir     string
	secrets *secrets.Bundle
	// release is the folder of the plugins to run, or "" for today's.
	release string
}

func newRig(t *testing.T, opts lab.Options) *rig {
	t.Helper()
	// The layout of Talos 1.6 has no RSA key, which takes seconds to make.
	bundle, err := secrets.NewBundle(secrets.NewFixedClock(time.Now().Add(-time.Hour)), config.TalosVersion1_6)
	check(t, err)
	// The cluster's ID and the settings' HMACs follow from these two, so they are the same in each run.
	id, secret := sha256.Sum256([]byte("compat ID")), sha256.Sum256([]byte("compat secret"))
	bundle.Cluster.ID = base64.URLEncoding.EncodeToString(id[:])
	bundle.Cluster.Secret = base64.StdEncoding.EncodeToString(secret[:])
	text, err := yaml.Marshal(bundle)
	check(t, err)

	r := &rig{Lab: labtest.Start(t, opts), dir: t.TempDir(), secrets: bundle}
	r.write(t, "secrets.yaml", string(text))
	return r
}

// connect logs in to the cloud as the user.
func (r *rig) connect(t *testing.T) *cloudview.Client {
	t.Helper()
	client, err := cloudview.Connect(t.Context(), r.CloudsFile, "lab-password")
	check(t, err)
	t.Cleanup(client.Close)
	return client
}

func (r *rig) write(t *testing.T, name, text string) {
	t.Helper()
	path := filepath.Join(r.dir, name)
	check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(t, os.WriteFile(path, []byte(text), 0o600))
}

// setFile writes cluster.yaml, with each old text of the pairs in edits replaced by the new one.
func (r *rig) setFile(t *testing.T, file string, edits ...string) {
	t.Helper()
	for i := 0; i < len(edits); i += 2 {
		if !strings.Contains(file, edits[i]) {
			t.Fatalf("the file has no %q", edits[i])
		}
	}
	r.write(t, "cluster.yaml", "apiVersion: openstack-talos/v1\nkind: Cluster\nname: demo\n"+strings.NewReplacer(edits...).Replace(file))
}

// run runs a plugin or one of the lab's programs, and demands that exit code.
func (r *rig) run(t *testing.T, code int, program string, args ...string) (stdout, stderr string) {
	t.Helper()
	var path string
	switch {
	case program != kubectlPlugin && program != talosctlPlugin:
		path = tier.Program(t, program)
	case r.release != "":
		path = filepath.Join(r.release, program)
	default:
		self, err := os.Executable()
		check(t, err)
		path = self
	}
	ctx, cancel := context.WithTimeout(t.Context(), commandTimeout)
	defer cancel()
	var out, errOut bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = r.dir, &out, &errOut
	cmd.Env = append(r.Env(), asPlugin+"="+program, "HOME="+r.dir, "OS_CLOUD=lab-password", "TS_AUTHKEY=tskey-compat")
	start := time.Now()
	err := cmd.Run()
	t.Logf("%s %s took %.1fs", program, strings.Join(args, " "), time.Since(start).Seconds())
	if cmd.ProcessState.ExitCode() != code {
		t.Fatalf("%s %s: want exit code %d, got %v\n%s%s", program, strings.Join(args, " "), code, err, &out, &errOut)
	}
	return out.String(), errOut.String()
}

// output returns what a program that must succeed prints.
func (r *rig) output(t *testing.T, program string, args ...string) string {
	t.Helper()
	stdout, _ := r.run(t, 0, program, args...)
	return stdout
}
