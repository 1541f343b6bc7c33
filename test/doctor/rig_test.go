//go:build linux

// Package doctor plants faults in a lab, and checks that the doctor names each and nothing else.
package doctor

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/doctor"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// sharedSecrets serve all clusters that up builds, as their RSA key takes seconds to make.
var sharedSecrets = sync.OnceValue(func() *secrets.Bundle { return must.Value(state.NewSecrets("v1.12")) })

// rig is a user whose own configs name no cluster, and a client of their cloud.
type rig struct {
	testenv.Env
	cloud *cloudview.Client
}

func newRig(t *testing.T, opts lab.Options) *rig {
	t.Helper()
	return rigOf(testenv.New(t, opts))
}

func rigOf(user testenv.Env) *rig {
	// The tests put configs in the work folder, which the doctor must find only by its flags.
	user.Environ = user.Elsewhere().Environ
	return &rig{Env: user, cloud: user.Cloud("lab-password")}
}

// describe writes cluster.yaml.
func (r *rig) describe(planes int, more string) {
	r.WriteCluster("demo", fmt.Sprintf(`controlPlane: {count: %d, flavor: m1.medium, disk: 20}
workers: [{name: work, count: 1, flavor: m1.medium, disk: 20}]
%s`, planes, more))
}

func (r *rig) open(hear func(api.Event)) *ops.Cluster {
	return must.Value(ops.New(r.Spec(), api.Options{Getenv: r.Getenv, Progress: hear}))
}

// connect reaches Kubernetes as the commands do, since up merges no kubeconfig here.
func (r *rig) connect(t *testing.T) *kube.Client {
	t.Helper()
	target, _, err := r.open(nil).Connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return must.Value(target.Kube(t.Context()))
}

func (r *rig) up(ctx context.Context, until api.Stage, hear func(api.Event)) error {
	file := r.WriteSecrets(sharedSecrets())
	_, err := r.open(hear).Up(ctx, api.UpOptions{Until: until, Secrets: file, NoMerge: true})
	return err
}

// bootstrap takes a cluster as far as a lab without Kubernetes goes.
func (r *rig) bootstrap(t *testing.T) {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	must.Succeed(t, r.up(ctx, api.Active, nil))
	err := r.up(ctx, api.Provisioned, func(event api.Event) {
		if strings.HasPrefix(event.Detail, "waiting for https://") {
			stop()
		}
	})
	if ctx.Err() == nil {
		t.Fatal(err)
	}
}

// id returns the ID of the first resource of a kind whose name or fields hold text.
func (r *rig) id(kind, text string) string { return r.Find(r.Simulator.Inventory(), kind, text).ID }

// examination asks the doctor once, with that long for each probe.
type examination func(t *testing.T, limit time.Duration) *doctor.Report

func (r *rig) ofFile(t *testing.T, limit time.Duration) *doctor.Report {
	t.Helper()
	report, err := r.open(nil).Doctor(t.Context(), ops.DoctorOptions{Options: doctor.Options{Timeout: limit}})
	must.Succeed(t, err)
	return report
}

// byCommand also checks the exit code.
func (r *rig) byCommand(args ...string) examination {
	return func(t *testing.T, limit time.Duration) *doctor.Report {
		t.Helper()
		code, stdout, stderr := r.In(t).Try(testenv.KubectlPlugin, append([]string{"doctor", "-o", "json", "--probe-timeout", limit.String()}, args...)...)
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
	must.Succeed(t, wait.For(t.Context(), fmt.Sprint(codes, texts), 15*time.Second, func(context.Context) (string, error) {
		report, limit = examine(t, limit), min(limit+time.Second/2, doctor.DefaultTimeout)
		var got []api.Code
		for _, f := range report.Findings {
			got = append(got, f.Code)
			if f.Subject == "" || f.Cause == "" || f.Next == "" {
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
