package export

import (
	"path/filepath"
	"testing"

	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
)

func TestWhatCameByATagStaysOutOfEveryTree(t *testing.T) {
	// Neither these keys nor this text give a secret away.
	const cluster = `apiVersion: openstack-talos/v1
kind: Cluster
name: demo
controlPlane: {flavor: a}
workers: [{name: a, flavor: a}]
talos: {patches: [{machine: {sysctls: {a: !env WORD}}}]}
ccm:
  values:
    priorityClassName: !env WORD
    cloudConfig: {loadBalancer: {flavor-id: !env WORD}}
  kustomize: overlay
addons: [{preset: cert-manager, values: {greeting: !env WORD, list: [{a: !env WORD}]}}]
`
	t.Setenv("WORD", "CANARY")
	dir := t.TempDir()
	for name, text := range map[string]string{"cluster.yaml": cluster, "overlay/kustomization.yaml": "commonAnnotations: {a: b}"} {
		if err := writeFile(filepath.Join(dir, name), []byte(text)); err != nil {
			t.Fatal(err)
		}
	}
	file := must.Value(spec.Load(filepath.Join(dir, "cluster.yaml")))
	for _, target := range targets {
		tree := must.Value(build(t, target, file))
		for name, data := range tree.Files {
			if leaks(data) {
				t.Errorf("%s: %s holds the secret", target, name)
			}
		}
		if target == targetFlux && !leaks(tree.Secrets) {
			t.Error("Flux does not get the secret at all")
		}
	}
	values := file.Addons[0].Values
	for _, field := range []string{"v", "v.greeting", "v.list"} {
		if found := newSecretScanner(Secrecy{NotSecret: []string{field}}, file).inValues("v", values); len(found) != 2 {
			t.Errorf("--not-secret %s leaves only %v", field, found)
		}
	}
}
