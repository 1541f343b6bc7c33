//go:build linux

// Package doctor plants faults in a lab, and checks that the doctor names each and nothing else.
package doctor

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/hack/lab/labtest"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cli"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/doctor"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/internal/reconcile"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

const asPlugin = "DOCTOR_TEST_AS_PLUGIN"

// TestMain lets the test binary stand in for the plugin's, which spares linking that.
func TestMain(m *testing.M) {
	if os.Getenv(asPlugin) != "" {
		os.Exit(cli.Main(cli.Kubectl))
	}
	os.Exit(m.Run())
}

// sharedSecrets serve all clusters that up builds, as their RSA key takes seconds to make.
var sharedSecrets = sync.OnceValue(func() *secrets.Bundle { return must(state.NewSecrets("v1.12")) })

// rig is a lab and a user's folder.
type rig struct {
	*lab.Lab
	cloud *cloudview.Client
	dir   string
	// env overrides the lab's variables.
	env []string
}

func newRig(t *testing.T, opts lab.Options) *rig {
	t.Helper()
	r := &rig{Lab: labtest.Start(t, opts), dir: t.TempDir()}
	r.cloud = must(cloudview.Connect(t.Context(), r.CloudsFile, "lab-password"))
	t.Cleanup(r.cloud.Close)
	return r
}

func (r *rig) write(name, text string) string {
	path := filepath.Join(r.dir, name)
	sure(os.WriteFile(path, []byte(text), 0o600))
	return path
}

// describe writes cluster.yaml.
func (r *rig) describe(planes int, more string) {
	r.write("cluster.yaml", fmt.Sprintf(`apiVersion: openstack-talos/v1
kind: Cluster
name: demo
controlPlane: {count: %d, flavor: m1.medium, disk: 20}
workers: [{name: work, count: 1, flavor: m1.medium, disk: 20}]
%s`, planes, more))
}

func (r *rig) open(hear func(progress.Event)) *ops.Cluster {
	env := map[string]string{}
	for _, entry := range slices.Concat(r.Vars(), r.env) {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	return must(ops.New(must(spec.Load(filepath.Join(r.dir, "cluster.yaml"))), api.Options{
		Getenv: func(name string) string { return env[name] }, Progress: hear,
	}))
}

func (r *rig) up(ctx context.Context, until reconcile.Stage, hear func(progress.Event)) error {
	file := r.write("secrets.yaml", string(must(yaml.Marshal(sharedSecrets()))))
	_, err := r.open(hear).Up(ctx, reconcile.UpOptions{Until: until, Secrets: file, NoMerge: true})
	return err
}

// bootstrap takes a cluster as far as a lab without Kubernetes goes.
func (r *rig) bootstrap(t *testing.T) {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	check(t, r.up(ctx, reconcile.Active, nil))
	err := r.up(ctx, reconcile.Provisioned, func(event progress.Event) {
		if strings.HasPrefix(event.Detail, "waiting for https://") {
			stop()
		}
	})
	if ctx.Err() == nil {
		t.Fatal(err)
	}
}

// id returns the ID of the first resource of a kind whose name or fields hold text.
func (r *rig) id(kind, text string) string {
	for _, item := range r.Simulator.Inventory().Only(kind) {
		if strings.Contains(item.Name+item.Detail, text) {
			return item.ID
		}
	}
	panic("no " + kind + " matches " + text)
}

// plugin runs a command line in the user's folder.
func (r *rig) plugin(t *testing.T, args ...string) (stdout, stderr string, code int) {
	t.Helper()
	var out, errOut bytes.Buffer
	cmd := exec.CommandContext(t.Context(), must(os.Executable()), args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = r.dir, &out, &errOut
	cmd.Env = slices.Concat(r.Env(), []string{asPlugin + "=1", "HOME=" + r.dir}, r.env)
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return out.String(), errOut.String(), cmd.ProcessState.ExitCode()
}

// examination asks the doctor once, with that long for each probe.
type examination func(t *testing.T, limit time.Duration) *doctor.Report

func (r *rig) ofFile(t *testing.T, limit time.Duration) *doctor.Report {
	t.Helper()
	report, err := r.open(nil).Doctor(t.Context(), doctor.Options{Timeout: limit})
	check(t, err)
	return report
}

// byCommand also checks the exit code.
func (r *rig) byCommand(args ...string) examination {
	return func(t *testing.T, limit time.Duration) *doctor.Report {
		t.Helper()
		stdout, stderr, code := r.plugin(t, append([]string{"doctor", "-o", "json", "--probe-timeout", limit.String()}, args...)...)
		var report doctor.Report
		if err := json.Unmarshal([]byte(stdout), &report); err != nil {
			t.Fatalf("%v\n%s%s", err, stdout, stderr)
		}
		if failed := len(report.Findings) > 0 || len(report.Examined) == 0; code > 1 || failed != (code == 1) {
			t.Fatalf("the exit code is %d after\n%s", code, &report)
		}
		return &report
	}
}

// expect asks until the report has exactly these codes in this order, and says
// each text. Nodes take a moment to feel a fault, and a loaded machine needs longer probes.
func expect(t *testing.T, examine examination, codes []api.Code, texts ...string) (report *doctor.Report) {
	t.Helper()
	limit := time.Second
	check(t, wait.For(t.Context(), fmt.Sprint(codes, texts), 15*time.Second, func(context.Context) (string, error) {
		report, limit = examine(t, limit), min(limit+time.Second/2, doctor.DefaultTimeout)
		var got []api.Code
		for _, f := range report.Findings {
			if got = append(got, f.Code); f.Subject == "" || f.Cause == "" || f.Next == "" {
				return "", fmt.Errorf("an incomplete finding: %+v", f)
			}
		}
		if !slices.Equal(got, codes) || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(report.String(), text) }) {
			return "\n" + report.String(), nil
		}
		return "", nil
	}))
	t.Log("\n" + report.String())
	return report
}

func only(codes ...api.Code) []api.Code { return codes }

func must[T any](value T, err error) T {
	sure(err)
	return value
}

func sure(err error) {
	if err != nil {
		panic(err)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
