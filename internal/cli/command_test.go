package cli

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
)

// withSecretValues saves a cluster file and a values file that take WORD, beside a login to a simulated cloud.
func withSecretValues(t *testing.T) {
	t.Helper()
	sim, err := simulator.Start(simulator.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(sim.Close)
	t.Chdir(t.TempDir())
	const values = "{priorityClassName: !env WORD}"
	cluster := "apiVersion: openstack-talos/v1\nkind: Cluster\nname: demo\ncontrolPlane: {flavor: m1.medium}\nccm: {values: " + values + "}"
	if err := errors.Join(
		os.WriteFile("clouds.yaml", sim.CloudsYAML(), 0o600),
		os.WriteFile("cluster.yaml", []byte(cluster), 0o600),
		os.WriteFile("values.yaml", []byte(values), 0o600),
	); err != nil {
		t.Fatal(err)
	}
	t.Setenv("OS_CLIENT_CONFIG_FILE", "clouds.yaml")
	t.Setenv("OS_CLOUD", "lab")
}

func TestOnlyCommandsThatApplyValuesNeedTheirSecrets(t *testing.T) {
	withSecretValues(t)
	t.Setenv("WORD", "")
	for line, needs := range map[string]bool{
		"validate": true, "plan": true, "up --yes": true, "export capi --output-dir out": true, "ccm install": true, "doctor --bundle b.tar.gz": true,
		"status": false, "down --yes": false, "kubeconfig -": false,
	} {
		_, _, stderr := runOffline(t, Kubectl, strings.Fields(line)...)
		if strings.Contains(stderr, "ccm.values.priorityClassName: the variable WORD is not set") != needs {
			t.Errorf("%s needs the variable: %v, but said %q", line, needs, stderr)
		}
	}
}

func TestARenderHidesWhatCameByATag(t *testing.T) {
	withSecretValues(t)
	t.Setenv("WORD", "canary")
	code, stdout, stderr := runOffline(t, Kubectl, strings.Fields("ccm render --kubernetes-version 1.36.3 --cluster-name demo --values values.yaml")...)
	if code != 0 || !strings.Contains(stdout, "priorityClassName: [hidden]") || strings.Contains(stdout+stderr, "canary") {
		t.Errorf("exit %d, %s\n%s", code, stderr, stdout)
	}
}
