package machineconfig_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/siderolabs/talos/pkg/machinery/config"

	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

func TestDiffAndComponents(t *testing.T) {
	file := &spec.Cluster{APIVersion: spec.APIVersion, Kind: spec.Kind, Name: "demo", ControlPlane: spec.ControlPlane{Machine: spec.Machine{Flavor: "f"}}}
	if err := file.Validate(); err != nil {
		t.Fatal(err)
	}
	in, err := machineconfig.Offline(file)
	if err != nil {
		t.Fatal(err)
	}
	in.KubernetesVersion = "1.35.2"
	build := func() config.Provider {
		text, err := machineconfig.ForNode(in, file.Pools()[0], "demo-cp-a")
		if err != nil {
			t.Fatal(err)
		}
		loaded, err := machineconfig.Load(text)
		if err != nil {
			t.Fatal(err)
		}
		return loaded
	}
	before := build()
	if diff, err := machineconfig.Changes(before, build()); len(diff) > 0 || err != nil {
		t.Errorf("the same config differs: %v, %v", diff, err)
	}

	in.Components = machineconfig.Components{machineconfig.APIServer: "1.36.3"}
	file.Talos.Patches = []spec.Patch{{YAML: []byte(`
machine:
  sysctls: {vm.swappiness: "7"}
  env: {A: hunter2}
  files: [{path: /var/a, op: create, permissions: 0o600, content: hunter2}]
  registries: {mirrors: {docker.io: {endpoints: ["https://me:hunter2@mirror.example"]}}}
cluster:
  apiServer: {extraArgs: {oidc-client-secret: hunter2}}
---
{apiVersion: v1alpha1, kind: RegistryAuthConfig, name: example.com, username: me, password: hunter2}
---
{apiVersion: v1alpha1, kind: EnvironmentConfig, variables: {B: hunter2}}
`)}}
	after := build()
	want := machineconfig.Components{
		machineconfig.APIServer: "1.36.3", machineconfig.ControllerManager: "1.35.2", machineconfig.Scheduler: "1.35.2",
		machineconfig.Proxy: "1.35.2", machineconfig.Kubelet: "1.35.2",
	}
	if diff := cmp.Diff(want, machineconfig.ComponentsOf(after)); diff != "" {
		t.Error(diff)
	}
	diff, err := machineconfig.Changes(before, after)
	text := strings.Join(diff, "\n")
	if err != nil || strings.Contains(text, "hunter2") {
		t.Fatalf("%v\n%s", err, text)
	}
	for _, line := range []string{
		"+ machine.sysctls.vm.swappiness: 7", "+ machine.env.A: [hidden]", "+ cluster.apiServer.extraArgs.oidc-client-secret: [hidden]",
		"+ RegistryAuthConfig(example.com).password: [hidden]", "+ RegistryAuthConfig(example.com).username: me",
		"- cluster.apiServer.image: registry.k8s.io/kube-apiserver:v1.35.2\n+ cluster.apiServer.image: registry.k8s.io/kube-apiserver:v1.36.3",
	} {
		if !strings.Contains(text, line) {
			t.Errorf("no %q in:\n%s", line, text)
		}
	}
}
