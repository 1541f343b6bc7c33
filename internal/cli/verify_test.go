package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/simulated"
)

func TestVerifyCommands(t *testing.T) {
	sim, err := simulator.Start(simulator.Options{Shape: "no-octavia"})
	if err != nil {
		t.Fatal(err)
	}
	defer sim.Close()
	apiServer := simulated.ForeignNode(t)
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"clouds.yaml": string(sim.CloudsYAML()),
		"kubeconfig":  `{"current-context":"c","contexts":[{"name":"c","context":{"cluster":"c"}}],"clusters":[{"name":"c","cluster":{"server":"` + apiServer.URL + `"}}]}`,
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("OS_CLIENT_CONFIG_FILE", "clouds.yaml")
	t.Setenv("OS_CLOUD", "lab")
	t.Setenv("KUBECONFIG", "kubeconfig")
	run := func(line string, wantCode int, says ...string) (stdout string) {
		t.Helper()
		var out, errOut bytes.Buffer
		code := newApp(Kubectl, string(Kubectl), nil, &out, &errOut).run(t.Context(), strings.Fields(line)...)
		all := strings.Join(strings.Fields(out.String()+errOut.String()), " ")
		if code != wantCode || slices.ContainsFunc(says, func(want string) bool { return !strings.Contains(all, want) }) {
			t.Errorf("%s: want exit code %d and %q, got %d:\n%s%s", line, wantCode, says, code, &out, &errOut)
		}
		return out.String()
	}

	run("verify-lb --annotation a", exitUsage, "KEY=VALUE")
	run("verify-lb --annotation a=1 --annotation a=2", exitUsage, "two values")
	run("verify --external-traffic-policy near", exitUsage, "Cluster or Local")
	run("verify-volume --volume-size -1", exitUsage, "cannot have -1 GiB")
	run("verify --timeout -1s", exitUsage, "negative")
	run("verify --junit no/such/folder.xml", exitUsage, "--junit")
	run("verify-nodes --nodes a", exitUsage, "without --repair")
	if calls := sim.Calls(); len(calls) > 0 {
		t.Errorf("bad flags led to %v", calls)
	}
	run("verify-nodes --repair --talosconfig absent", exitUsage, "needs the cluster's talosconfig")

	run("verify-lb", 0, "load-balancer not applicable this cloud has no Octavia, so nothing was tested")
	run("verify-volume", 0, "volume not applicable this cluster has no Cinder CSI driver")
	run("verify-nodes", exitFailed, "far true openstack:///x ServerNotFound", "nodes failed", "--os-cloud")

	for _, test := range []struct {
		flags, outcomes, counts string
		code                    int
	}{
		{"", "failed notApplicable", `failures="1" errors="0" skipped="2"`, exitFailed},
		{"--os-cloud absent", "notRun notRun", `failures="0" errors="3" skipped="0"`, exitUsage},
	} {
		line := "verify -o json --junit report.xml " + test.flags
		var report struct{ Proofs []api.CheckResult }
		if err := json.Unmarshal([]byte(run(line, test.code)), &report); err != nil || len(report.Proofs) != 3 {
			t.Fatalf("%s: %v, %+v", line, err, report)
		}
		junit, _ := os.ReadFile("report.xml")
		if fmt.Sprint(report.Proofs[0].Outcome, " ", report.Proofs[1].Outcome) != test.outcomes || !strings.Contains(string(junit), test.counts) {
			t.Errorf("%s: want %s, got %+v and\n%s", line, test.outcomes, report, junit)
		}
	}
}
