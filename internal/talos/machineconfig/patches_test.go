package machineconfig

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
)

func TestAFaultIsBlamedOnItsPatch(t *testing.T) {
	const document = "{apiVersion: v1alpha1, kind: "
	for _, c := range [][3]string{
		{"v1.11.6", "{machine: {network: {hostname: a}}}", "changes the hostname"},
		{"v1.13.9", "{machine: {network: {hostname: a}}}", "changes the hostname"},
		{"v1.13.9", document + "HostnameConfig, hostname: a}", "changes the hostname"},
		{"v1.13.9", document + "HostnameConfig, $patch: delete}", "changes the hostname"},
		{"v1.13.9", "{machine: {kubelet: {registerWithFQDN: true}}}", "changes the Node's name"},
		{"v1.13.9", "{machine: {type: init}}", "changes the machine type"},
		{"v1.13.9", "{cluster: {clusterName: other}}", "changes the cluster's name"},
		{"v1.13.9", "{cluster: {controlPlane: {endpoint: 'https://a:6443'}}}", "changes the cluster endpoint"},
		{"v1.13.9", "{cluster: {externalCloudProvider: {enabled: false}}}", "changes the external cloud provider"},
		{"v1.13.9", "{machine: {kubelet: {$patch: delete}}}", "changes the external cloud provider"},
		{"v1.13.9", "{cluster: {ca: {crt: aHVudGVyMg==}}}", "changes a certificate authority"},
		{"v1.13.9", "{cluster: {token: hunter2}}", "changes the cluster's ID, keys or tokens"},
		{"v1.13.9", "{cluster: {network: {podSubnets: [10.5.0.0/16]}}}", "changes the pod or Service range"},
		{"v1.13.9", "{machine: {certSANs: {$patch: delete}}}", "removes certificate names"},
		{"v1.13.9", "{machine: {kubelet: {image: 'a/kubelet:v1.36.31'}}}", "but the cluster runs Kubernetes 1.36.3"},
		{"v1.13.9", "{cluster: {$patch: delete}}", "deletes a section"},
		{"v1.13.9", "{machine: {nodeAnnotations: {a: {$patch: delete}}}}", "deletes something that the config"},
		{"v1.12.6", document + "BlackholeRouteConfig, name: 192.0.2.0/24}", "Talos v1.12.6 does not know BlackholeRouteConfig"},
		{"v1.13.9", "{cluster: {etcd: {advertisedSubnets: [10.0.0.0/24]}}}", "belongs in controlPlane.patches"},
		{"v1.13.9", document + "WireguardConfig, name: wg0, privateKey: hunter2}", "Talos refuses the config of controlPlane"},
	} {
		err := Check(input(t, plain+"talos:\n  version: "+c[0]+"\n  patches:\n  - {debug: true}\n  - "+c[1]+"\n  - {debug: false}"))
		if err == nil || !strings.Contains(err.Error(), "cluster.yaml:10: talos.patches[1]: ") || !strings.Contains(err.Error(), c[2]) ||
			strings.Contains(err.Error(), "hunter2") || !problem.IsUsage(err) || len(problem.Split(err)) != 1 {
			t.Errorf("%s: got %v, want one error with %q", c[1], err, c[2])
		}
	}
}

func TestPatchesThatAreSound(t *testing.T) {
	for _, patches := range []string{
		"[{apiVersion: v1alpha1, kind: KmsgLogConfig, name: absent, $patch: delete}]",
		"[{apiVersion: v1alpha1, kind: KmsgLogConfig, name: a}, {apiVersion: v1alpha1, kind: KmsgLogConfig, name: a, url: 'tcp://a:1'}]",
		"[{cluster: {externalCloudProvider: {enabled: true}}, machine: {kubelet: {extraArgs: {cloud-provider: external, max-pods: 200}}}}]",
		"[{machine: {certSANs: [a.example.com]}, cluster: {network: {podSubnets: [10.244.0.0/16, 'fd00::/56']}}}]",
		"[{machine: {kubelet: {extraConfig: {maxPods: 200, registerWithTaints: [{key: a, effect: NoSchedule}]}}}}]",
	} {
		in := input(t, "controlPlane: {flavor: a}\nworkers: [{name: w, flavor: a, taints: ['b:NoSchedule']}]\ntalos: {patches: "+patches+"}")
		loaded(t, in, 0)
		loaded(t, in, 1)
	}
}

func TestMessagesLoseTheirSecrets(t *testing.T) {
	err := errors.New("2 errors occurred:\n\t* key \"hun\\\"ter2\" of wg0 is bad\n\t* http://me:pw@proxy and A=tskey-1 too\n\n")
	got := Hide(oneLine(err), []byte("name: wg0\npeers: [{presharedKey: 'hun\"ter2'}]\n---\nenvironment: [A=tskey-1]"))
	if want := `key "[hidden]" of wg0 is bad; http://[hidden]@proxy and [hidden] too`; got != want {
		t.Errorf("got %s", got)
	}
}

// Machinery's accessors assume sections that a patch can delete.
func TestDeletingAnyFieldIsJudgedWithoutHarm(t *testing.T) {
	in := input(t, site)
	secrets := must.Value(yaml.Marshal(in.Secrets))
	tried := 0
	var try func(node *yaml.Node, open, closing string, depth int)
	try = func(node *yaml.Node, open, closing string, depth int) {
		for i := 0; node.Kind == yaml.MappingNode && depth < 3 && i < len(node.Content); i += 2 {
			open, closing := open+"{"+node.Content[i].Value+": ", closing+"}"
			in.Cluster.Workers = nil
			in.Cluster.Talos.Patches = []spec.Patch{{YAML: []byte(open + "{$patch: delete}" + closing)}}
			if _, err := Images(in); err != nil && !strings.Contains(err.Error(), "talos.patches[0]: ") {
				t.Errorf("%s: %v", open, err)
			}
			tried++
			try(node.Content[i+1], open, closing, depth+1)
		}
	}
	try(documentsOf(must.Value(ForNode(in, in.Cluster.Pools()[0], "a")))[0], "", "", 0)
	if tried < 50 || !bytes.Equal(secrets, must.Value(yaml.Marshal(in.Secrets))) {
		t.Errorf("tried %d deletions, or one changed the shared secrets", tried)
	}
}

func TestTextInAnInlinePatchReachesTheNodeWhole(t *testing.T) {
	for written, want := range map[string]string{
		">\n            a\n            b\n              c\n            d\n": "a b\n  c\nd\n",
		"|\n            a: 'b' # c\n\n            ---\n":                    "a: 'b' # c\n\n---\n",
		"|2\n              a\n            b\n":                              "  a\nb\n",
		`"\n\ta \n"`:                                                        "\n\ta \n",
		"1.30":                                                              "1.30",
	} {
		in := input(t, plain+"talos:\n  patches:\n    - machine:\n        files:\n        - path: /var/a\n          op: create\n          content: "+written)
		if got := loaded(t, in, 0).RawV1Alpha1().MachineConfig.MachineFiles[0].FileContent; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
