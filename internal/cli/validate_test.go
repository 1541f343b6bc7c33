package cli

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// runOffline runs a command that needs neither a login nor a terminal.
func runOffline(t *testing.T, plugin Plugin, args ...string) (code int, stdout, stderr string) {
	t.Helper()
	var out, errOut bytes.Buffer
	code = newApp(plugin, string(plugin), strings.NewReader(""), &out, &errOut).run(t.Context(), args...)
	return code, out.String(), errOut.String()
}

func TestValidateCommand(t *testing.T) {
	t.Chdir(t.TempDir())
	if code, _, stderr := runOffline(t, Kubectl, "validate"); code != exitUsage || !strings.Contains(stderr, "init") {
		t.Errorf("with no file: exit %d, %s", code, stderr)
	}
	const nearest = "are those of Talos v1.13.10"
	for _, c := range []struct {
		body, flag     string
		code           int
		stdout, stderr string
	}{
		{"talos: {tailscale: {}}", "", 0, "cluster.yaml is valid: cluster demo, checked for Talos v1.13.14 and Kubernetes 1.36.3", ""},
		{"talos: {version: 1.12.6}", "-ojson", 0, `"kubernetesVersion": "1.35.2"`, ""},
		{"talos: {version: v1.13.9}", "--images", 0, "registry.k8s.io/etcd:v3.6.12\n", ""},
		{"", "--images", 0, "registry.k8s.io/provider-os/openstack-cloud-controller-manager:v1.36.0\n", nearest},
		{"ccm: {values: {image: {repository: example.com/ccm}}}", "--images", 0, "example.com/ccm:v1.36.0\n", nearest},
		{"", "--images", 0, "registry.k8s.io/provider-os/cinder-csi-plugin:v1.36.0\n", nearest},
		{"csi: {values: {snapshots: true}}", "--images", 0, "/csi-snapshotter:", nearest},
		{"csi: {values: {snapshot: true}}", "", exitUsage, "", `Did you mean "snapshots"?`},
		{"csi: {volumeTypes: [SSD, ssd]}", "", exitUsage, "", "would both get the StorageClass cinder-ssd"},
		{"csi: {volumeTypes: [高速]}", "", exitUsage, "", "no StorageClass can be named after"},
		{"csi: {kustomize: none}", "", exitUsage, "", "cluster.yaml:5: csi.kustomize"},
		{"ccm: {values: {nodeSelecter: {}}}", "", exitUsage, "", `cluster.yaml:5: ccm: values: the CCM's chart has no value "nodeSelecter"`},
		{"ccm: {values: {cloudConfig: {loadBalancer: {subnet: a}}}}", "", exitUsage, "", "cloudConfig.loadBalancer.subnet: unknown"},
		{"ccm: {values: {resources: {limit: {cpu: 1}}}}", "", exitUsage, "", `unknown field "limit"`},
		{"csi: {values: {node: {resources: {limit: {cpu: 1}}}}}", "", exitUsage, "", `unknown field "limit"`},
		{"ccm: {values: {image: {tag: ''}, cluster: {name: demo-0123456789ab}}}", "--images", 0, "/openstack-cloud-controller-manager:v1.36.0\n", nearest},
		{"csi: {values: {image: {tag: ''}}}", "--images", 0, "/cinder-csi-plugin:v1.36.0\n", nearest},
		{"ccm: {chart: other}", "--images", 0, "/agnhost:", "ccm render"},
		{"talos: {version: 1.13.99}", "--images", 0, "etcd", nearest},
		{"kubernetes: {version: 1.30.2}", "", 0, "Talos v1.12.12", "a new cluster gets Talos v1.12.12"},
		{"wokers: []", "", exitUsage, "", "error: cluster.yaml:5: wokers: unknown field"},
		{"talos: {patches: [{machine: {type: worker}}]}", "", exitUsage, "", "talos.patches[0]: changes the machine type"},
		{"talos: {imageFile: none.raw}", "", exitUsage, "", "cluster.yaml:5: talos.imageFile"},
	} {
		text := "apiVersion: openstack-talos/v1\nkind: Cluster\nname: demo\ncontrolPlane: {flavor: a}\n" + c.body
		if err := os.WriteFile("cluster.yaml", []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		code, stdout, stderr := runOffline(t, Kubectl, strings.Fields("validate "+c.flag)...)
		holds := func(got, want string) bool { return strings.Contains(got, want) && (want != "" || got == "") }
		if code != c.code || !holds(stdout, c.stdout) || !holds(stderr, c.stderr) {
			t.Errorf("%s: exit %d\n%s%s", c.body, code, stdout, stderr)
		}
	}
}

func TestValidatePrintsTheFileWithItsBases(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("WORD", "from-the-environment")
	for name, text := range map[string]string{
		"base.yaml":    "apiVersion: openstack-talos/v1\nkind: Cluster\ncontrolPlane: {flavor: a}\ntalos: {patches: [{machine: {env: {A: !env WORD, B_TOKEN: written-out}}}]}",
		"cluster.yaml": "extends: [base.yaml]\nname: demo\ncontrolPlane: {count: 1}",
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	const want = `apiVersion: openstack-talos/v1 # base.yaml
kind: Cluster # base.yaml
controlPlane:
  flavor: a # base.yaml
  count: 1
talos:
  patches:
    - machine:
        env:
          A: !env WORD # base.yaml
          B_TOKEN: !env HIDDEN_1 # base.yaml
name: demo
`
	const warning = "warning: base.yaml:4: talos.patches[0].machine.env.B_TOKEN: looks like a secret, so it is hidden\n"
	if code, stdout, stderr := runOffline(t, Kubectl, "validate", "--print"); code != 0 || stdout != want || stderr != warning {
		t.Errorf("exit %d\n%s%s", code, stdout, stderr)
	}
	// doctor must not take a file without apiVersion for another tool's, and turn to the current context.
	if _, _, stderr := runOffline(t, Kubectl, "doctor", "--nodes", "a"); !strings.Contains(stderr, "demo is that of cluster.yaml") {
		t.Errorf("doctor gave %s", stderr)
	}
	for _, flag := range []string{"--images", "-ojson"} {
		if code, stdout, _ := runOffline(t, Kubectl, "validate", "--print", flag); code != exitUsage || stdout != "" {
			t.Errorf("%s: exit %d\n%s", flag, code, stdout)
		}
	}
}

func TestSchemaCommand(t *testing.T) {
	if code, stdout, _ := runOffline(t, Kubectl, "schema"); code != 0 || stdout != string(spec.Schema()) {
		t.Errorf("exit %d\n%s", code, stdout)
	}
}
