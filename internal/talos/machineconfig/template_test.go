package machineconfig

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/test/must"
)

const builtName = "demo-w-b4t5z"

func templateOf(t *testing.T, in Input) Template {
	t.Helper()
	var stored Template
	must.Succeed(t, json.Unmarshal(must.Value(json.Marshal(must.Get(NewTemplate(in, in.Cluster.Pools()[1]))(t))), &stored))
	return stored
}

func TestATemplateDiffersFromAFixedNodesConfigOnlyInTheToken(t *testing.T) {
	for _, version := range []string{"v1.11.6", "v1.12.6", "v1.13.9"} {
		in := input(t, site).forTalos(version)
		in.Cluster.Talos.VPNBeforeJoin = true
		template := templateOf(t, in)
		if !reflect.DeepEqual(template, templateOf(t, in)) {
			t.Errorf("%s: the same input gives another template", version)
		}
		built := must.Value(template.ForNode(builtName, nil))
		full := must.Value(ForNode(in, in.Cluster.Pools()[1], builtName))
		want := must.Value(Load(bytes.ReplaceAll(full, []byte(in.Secrets.Secrets.BootstrapToken), []byte(template.Token(builtName)))))
		if changes := must.Value(Changes(must.Value(Load(built)), want)); len(changes) > 0 {
			t.Errorf("%s: %q", version, changes)
		}
		if !IsFirst(must.Value(Load(built)), builtName) || !bytes.Equal(must.Value(Complete(must.Value(Load(built)), full, in.Secrets)), full) {
			t.Errorf("%s: `up` could not give a healed node its full config", version)
		}
	}
}

func TestATemplateHoldsNothingThatOnlyControlPlanesRead(t *testing.T) {
	for version, more := range map[string]string{"v1.11.6": oldKubeSpan, "v1.13.9": newDocuments} {
		in := input(t, plain+"cni: {name: none}\ntalos:\n  vpnBeforeJoin: true\n  tailscale: {}\n  patches:"+latePatches+more).forTalos(version)
		template, certs := templateOf(t, in), in.Secrets.Certs
		absent := []string{
			in.Secrets.Secrets.BootstrapToken, in.Secrets.Secrets.SecretboxEncryptionSecret,
			"late-manifest", "late-url", "late-cni", "late-header", "late-api", "late-controllers", "late-scheduler",
		}
		for _, key := range [][]byte{certs.OS.Key, certs.K8s.Key, certs.Etcd.Key, certs.K8sAggregator.Key, certs.K8sServiceAccount.Key} {
			absent = append(absent, base64.StdEncoding.EncodeToString(key))
		}
		for _, value := range absent {
			if bytes.Contains(template.Text, []byte(value)) || bytes.Contains(template.JoinKey, []byte(value)) {
				t.Errorf("%s: the template holds %.20s", version, value)
			}
		}
		built := must.Value(template.ForNode(builtName, nil))
		for _, value := range []string{in.Secrets.Cluster.Secret, in.TailscaleKey, "vpn-tunnel", tunnelKey, "late-pod", "late-provider", "needed-login"} {
			if !bytes.Contains(built, []byte(value)) {
				t.Errorf("%s: the node's config lacks %.20s", version, value)
			}
		}
		_, err := NewTemplate(in, in.Cluster.Pools()[0])
		must.Fail(t, err, "CA keys")
	}
}

func TestARegistrationReplacesOnlyThePoolsOwnLabelsAndTaints(t *testing.T) {
	template := templateOf(t, input(t, `controlPlane: {flavor: a}
kubernetes: {projectLabel: example.com/project}
workers:
  - name: w
    flavor: a
    labels: {pool: one}
    taints: ["pool=one:NoSchedule"]
    patches:
      - machine:
          nodeLabels: {patch: one}
          kubelet: {extraConfig: {maxPods: 50, registerWithTaints: [{key: patch, effect: NoExecute}, {key: both, value: a, effect: NoSchedule}]}}
`))
	cfg := must.Value(Load(must.Value(template.ForNode(builtName, &Registration{
		Labels: map[string]string{"karpenter.sh/nodepool": "w", "node-role.kubernetes.io/w": "", "topology.kubernetes.io/zone": "az1"},
		Taints: []string{"karpenter.sh/unregistered:NoExecute", "both=b:NoSchedule"},
	}))))
	wantLabels := map[string]string{"karpenter.sh/nodepool": "w", "patch": "one", "example.com/project": "0123abcd"}
	if got := cfg.Machine().NodeLabels(); !maps.Equal(got, wantLabels) {
		t.Errorf("got the labels %v", got)
	}
	if got := cfg.Machine().Kubelet().ExtraArgs()["node-labels"]; !slices.Equal(got, []string{"karpenter.sh/nodepool=w"}) {
		t.Errorf("the kubelet registers with the labels %v", got)
	}
	wantTaints := [][3]string{{"patch", "", "NoExecute"}, {"karpenter.sh/unregistered", "", "NoExecute"}, {"both", "b", "NoSchedule"}}
	if got := RegisteredTaints(cfg); !slices.Equal(got, wantTaints) || cfg.Machine().Kubelet().ExtraConfig()["maxPods"] != 50 {
		t.Errorf("got the kubelet's settings %v", cfg.Machine().Kubelet().ExtraConfig())
	}
	_, err := template.ForNode(builtName, &Registration{Labels: map[string]string{"no label": "x"}})
	must.Fail(t, err, "is not valid")
}

func TestVPNKeysEnterATemplateOnlyIfTheFileAllowsIt(t *testing.T) {
	for want, talos := range map[string]string{
		"the auth key":           "{tailscale: {}}",
		"ExtensionServiceConfig": "{patches: [{apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: a, environment: [A=b]}]}",
		"WireGuard key": `{patches: [{machine: {network: {interfaces: [{interface: wg0, addresses: [192.168.7.1/24], wireguard: {privateKey: "` +
			tunnelKey + `"}}]}}}]}`,
	} {
		in := input(t, plain+"talos: "+talos+"\n")
		must.Succeed(t, Check(in))
		in.Cluster.Repair.Enabled = true
		err := Check(in)
		must.Fail(t, err, want, "talos.vpnBeforeJoin")
		if !problem.IsUsage(err) || strings.Contains(err.Error(), tunnelKey) || strings.Contains(err.Error(), in.TailscaleKey) {
			t.Errorf("got %v", err)
		}
		in.Cluster.Talos.VPNBeforeJoin = true
		must.Succeed(t, Check(in))
	}
}

func TestTemplateToken(t *testing.T) {
	bundle := &secrets.Bundle{Cluster: &secrets.Cluster{Secret: "c2VjcmV0"}, Secrets: &secrets.Secrets{BootstrapToken: "abcdef.0123456789abcdef"}}
	// Servers that an earlier release has built hold it.
	if got, want := TemplateToken(bundle, "demo-w-x7k2p"), "gl3bzj.5jkkis931tsxhl2r"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
