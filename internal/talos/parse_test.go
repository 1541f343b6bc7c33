package talos

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// newer has the layout of talosctl 1.14, and fields that no Talos has yet.
var newer = `version: v1alpha1
later: hunter2
machine:
  type: controlplane
  ca: {crt: ` + base64.StdEncoding.EncodeToString([]byte("talos CA")) + `}
  features: {diskQuotaSupport: true, later: {secret: hunter2}}
  files:
    - {path: /var/a, op: create, later: 1, content: "a\nb\n"}
  sysctls: [a]
cluster: {token: abc.def}
---
---
{apiVersion: v1alpha1, kind: ResolverConfig, hostDNS: {enabled: true}, nameservers: [{address: 192.0.2.53}]}
---
{apiVersion: v1alpha1, kind: SecurityProfileConfig, workloadIsolation: true}
---
{apiVersion: v1alpha1, kind: KubeAuthorizerConfig, name: rbac, type: RBAC}
---
{apiVersion: v1alpha1, kind: KubeletConfig, image: "ghcr.io/siderolabs/kubelet:v1.37.0", config: {}}
---
{apiVersion: v1alpha1, kind: KubeAPIServerConfig, image: "registry.k8s.io/kube-apiserver:v1.37.1"}
---
{apiVersion: v1alpha1, kind: KubeNetworkConfig, dnsDomain: a.local, podSubnets: [10.32.0.0/16], serviceSubnets: [10.33.0.0/16]}
---
{apiVersion: v1alpha1, kind: KubeAPIServerCAConfig, issuingCA: {cert: new CA, key: hunter2}, acceptedCAs: [old CA]}
---
{apiVersion: v1alpha1, kind: KubeServiceAccountConfig, issuer: {privateKey: signer}}
`

func TestAConfigOfANewerTalosIsRead(t *testing.T) {
	cfg, err := parseConfig([]byte(newer))
	if err != nil {
		t.Fatal(err)
	}
	want := []string{
		"later", "machine.features.later", "machine.files[0].later", "machine.sysctls", "ResolverConfig.hostDNS", "SecurityProfileConfig",
		"KubeAuthorizerConfig(rbac)", "KubeletConfig", "KubeAPIServerConfig", "KubeNetworkConfig", "KubeAPIServerCAConfig", "KubeServiceAccountConfig",
	}
	if diff := cmp.Diff(want, cfg.(partialConfig).Unknown()); diff != "" {
		t.Error(diff)
	}
	if text, err := cfg.Bytes(); err != nil || string(text) != newer {
		t.Errorf("the text is not the node's: %v", err)
	}
	machine, cluster := cfg.Machine(), cfg.Cluster()
	got := fmt.Sprintf("%s|%q|%s|%s|%s|%s|%s|%s|%s", machine.Security().IssuingCA().Crt, cfg.RawV1Alpha1().MachineConfig.MachineFiles[0].FileContent,
		cfg.NetworkResolverConfig().Resolvers(), machine.Kubelet().Image(), cluster.APIServer().Image(), cluster.Network().PodCIDRs(),
		cluster.IssuingCA().Crt, cluster.AcceptedCAs()[0].Crt, cluster.ServiceAccount().Key)
	const read = `talos CA|"a\nb\n"|[192.0.2.53]|ghcr.io/siderolabs/kubelet:v1.37.0|registry.k8s.io/kube-apiserver:v1.37.1|[10.32.0.0/16]|new CA|old CA|signer`
	if got != read {
		t.Errorf("got  %s\nwant %s", got, read)
	}
}

func TestAnUnreadableConfigIsNotQuoted(t *testing.T) {
	for _, text := range []string{"", "machine: {token: *hunter2}", "{apiVersion: v1alpha1, kind: Later, key: hunter2}", "machine: hunter2"} {
		if _, err := parseConfig([]byte(text)); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
