package cli

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/test/simulated"
)

func TestCCMRenderWithoutACluster(t *testing.T) {
	sim, err := simulator.Start(simulator.Options{Shape: "existing-network,ovn"})
	if err != nil {
		t.Fatal(err)
	}
	defer sim.Close()
	clouds := simulated.CloudsFile(t, sim)
	t.Setenv("OS_CLIENT_CONFIG_FILE", clouds)
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"values.yaml":                "{logVerbosityLevel: 7, cloudConfig: {loadBalancer: {monitor-delay: 9s}}}",
		"overlay/kustomization.yaml": "commonAnnotations: {team: blue}",
		"other/Chart.yaml":           "{apiVersion: v2, name: other, version: 1.0.0}",
		"other/templates/a.yaml": "{apiVersion: apps/v1, kind: Deployment, metadata: {name: theirs}, spec: {template: {spec: {containers: " +
			"[{args: [openstack-cloud-controller-manager, '--cluster-name={{ .Values.cluster.name }}']}]}}}}",
	} {
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	render := func(flags string) (string, error) {
		var out, errOut bytes.Buffer
		a := newApp(Kubectl, "kubectl openstack-talos", nil, &out, &errOut)
		args := strings.Fields("ccm render --os-cloud lab-password --kubernetes-version 1.35.1 " + flags)
		err := a.execute(t.Context(), newRootCommand(a), args, func(*slog.Logger, int) {})
		return out.String(), err
	}
	for flags, wants := range map[string][]string{
		"--cluster-name shop --set logVerbosityLevel=5": {"cloud.conf: [hidden]", "--cluster-name=shop", "--v=5", ":v1.35.0"},
		"--cluster-name shop --credential-cloud lab --show-secrets --subnet team-a": {
			"application-credential-secret = ", "subnet-id = ", `lb-method = "SOURCE_IP_PORT"`,
		},
		"--cluster-name shop --credential-cloud lab --show-secrets --values values.yaml": {"--v=7", `monitor-delay = "9s"`},
		"--cluster-name shop --values values.yaml --set logVerbosityLevel=5":             {"--v=5"},
		"--cluster-name shop --kustomize overlay":                                        {"team: blue"},
		"--cluster-name shop --chart ./other":                                            {"theirs", "--cluster-name=shop"},
	} {
		out, err := render(flags)
		for _, want := range wants {
			if err != nil || !strings.Contains(out, want) {
				t.Errorf("%s: want %q, got %v:\n%s", flags, want, err, out)
			}
		}
	}
	for flags, want := range map[string]string{
		"":                                    "needs --cluster-name",
		"--cluster-name shop --subnet team-c": `no subnet "team-c"`,
		"--cluster-name shop --values absent.yaml":                            "absent.yaml",
		"--cluster-name shop --kustomize other":                               "kustomization",
		"--cluster-name shop --internal --floating-network public":            "contradict",
		"--cluster-name shop --set cloudConfig.loadBalancer.internal-1b=true": `Did you mean "internal-lb"?`,
	} {
		if out, err := render(flags); out != "" || !problem.IsUsage(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: want a usage error with %q, got %v", flags, want, err)
		}
	}
	if writes := sim.Writes(); len(writes) > 0 {
		t.Errorf("rendering wrote: %v", writes)
	}
}
