package ops

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/simulated"
)

// foreignNode returns a cluster built elsewhere, whose one node is of another project.
// It has no CSI driver, and its cloud has no Octavia.
func foreignNode(t *testing.T) *Cluster {
	t.Helper()
	sim, err := simulator.Start(simulator.Options{Shape: "no-octavia"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(sim.Close)
	server := simulated.ForeignNode(t)

	dir := t.TempDir()
	cloudsPath, kubeconfigPath := filepath.Join(dir, "clouds.yaml"), filepath.Join(dir, "kubeconfig")
	kubeconfig := `{"current-context":"c","contexts":[{"name":"c","context":{"cluster":"c"}}],
		"clusters":[{"name":"c","cluster":{"server":"` + server.URL + `"}}]}`
	for path, text := range map[string][]byte{cloudsPath: sim.CloudsYAML(), kubeconfigPath: []byte(kubeconfig)} {
		if err := os.WriteFile(path, text, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	env := map[string]string{"OS_CLIENT_CONFIG_FILE": cloudsPath, "OS_CLOUD": "lab"}
	c, err := Selector{
		Options: api.Options{Getenv: func(name string) string { return env[name] }},
		Secrets: redact.New(),
		Kubectl: &genericclioptions.ConfigFlags{KubeConfig: &kubeconfigPath},
	}.Running(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestOnlyFailFastStopsAtFailedNodes(t *testing.T) {
	c := foreignNode(t)
	for failFast, rest := range map[bool]api.Outcome{true: api.CheckNotRun, false: api.CheckNotApplicable} {
		results, err := c.Verify(t.Context(), VerifyOptions{Checks: AllChecks(), FailFast: failFast})
		var outcomes []api.Outcome
		for _, result := range results {
			outcomes = append(outcomes, result.Outcome)
		}
		if want := []api.Outcome{api.CheckFailed, rest, rest}; !slices.Equal(outcomes, want) {
			t.Errorf("FailFast %v: got %v, want %v", failFast, outcomes, want)
		}
		if err == nil || !strings.Contains(err.Error(), "ServerNotFound") || strings.Contains(err.Error(), "could not run") {
			t.Errorf("FailFast %v: want only the node's finding, got %v", failFast, err)
		}
	}
}
