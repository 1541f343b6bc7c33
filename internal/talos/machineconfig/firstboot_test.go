package machineconfig

import (
	"bytes"
	"regexp"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/test/must"
)

const (
	tunnelKey   = "dHVubmVsLXR1bm5lbC10dW5uZWwtdHVubmVsLXR1bm4="
	documentKey = "ZG9jdW1lbnQtZG9jdW1lbnQtZG9jdW1lbnQtZG9jdW0="
	// latePatches hold a secret in each late part that every Talos knows, and two that a worker needs as it boots.
	latePatches = `
    - {apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: cloudflared, environment: [TUNNEL_TOKEN=vpn-tunnel]}
    - {apiVersion: v1alpha1, kind: SideroLinkConfig, apiUrl: "https://link.example.com/?jointoken=vpn-link"}
    - cluster:
        inlineManifests: [{name: login, contents: "password: late-manifest"}]
        extraManifests: ["https://example.com/late-url.yaml"]
        network: {cni: {name: custom, urls: ["https://example.com/cni.yaml?token=late-cni"]}}
        extraManifestHeaders: {Authorization: late-header}
        apiServer: {extraArgs: {oidc-client-id: late-api}}
        controllerManager: {env: {TOKEN: late-controllers}}
        scheduler: {env: {TOKEN: late-scheduler}}
      machine:
        env: {TOKEN: needed-variable}
        registries: {config: {registry.example.com: {auth: {username: me, password: needed-login}}}}
        pods: [{apiVersion: v1, kind: Pod, metadata: {name: agent, annotations: {token: late-pod}}}]
        kubelet: {credentialProviderConfig: {providers: [{name: helper, env: [{name: KEY, value: late-provider}]}]}}
        network:
          interfaces: [{interface: wg0, addresses: [192.168.7.1/24], wireguard: {privateKey: "` + tunnelKey + `"}}]
`
	oldKubeSpan  = "    - machine: {network: {kubespan: {enabled: true}}}\n"
	newDocuments = `    - {apiVersion: v1alpha1, kind: KubeSpanConfig, enabled: true}
    - {apiVersion: v1alpha1, kind: WireguardConfig, name: wg1, privateKey: "` + documentKey + `"}
`
)

func firstAndFull(t *testing.T, in Input) (first, full []byte) {
	t.Helper()
	full = must.Value(Sign(must.Value(ForNode(in, in.Cluster.Pools()[1], "demo-w-x7k2p")), in.Secrets))
	first = must.Value(First(in.Cluster, in.Secrets, "demo-w-x7k2p", full))
	if _, err := must.Value(Load(first)).Validate(cloudMode{}); err != nil {
		t.Fatalf("Talos refuses the first config: %v", err)
	}
	return first, full
}

func TestAFirstConfigHoldsOnlyWhatJoiningTakes(t *testing.T) {
	for version, more := range map[string]string{"v1.11.6": oldKubeSpan, "v1.12.6": oldKubeSpan, "v1.13.9": newDocuments, "v1.14.1": newDocuments} {
		in := input(t, plain+"cni: {name: none}\ntalos:\n  tailscale: {}\n  patches:"+latePatches+more).forTalos(version)
		late := []string{
			in.Secrets.Secrets.BootstrapToken, in.Secrets.Cluster.Secret,
			"late-manifest", "late-url", "late-cni", "late-header", "late-api", "late-controllers", "late-scheduler", "late-pod", "late-provider",
		}
		vpn := []string{in.TailscaleKey, "vpn-tunnel", "vpn-link", tunnelKey}
		if more == newDocuments {
			vpn = append(vpn, documentKey)
		}
		for _, early := range []bool{false, true} {
			in.Cluster.Talos.VPNBeforeJoin = early
			first, full := firstAndFull(t, in)
			holds := func(values []string, want bool) {
				for _, value := range values {
					if !bytes.Contains(full, []byte(value)) || bytes.Contains(first, []byte(value)) != want {
						t.Errorf("%s, vpnBeforeJoin %t: want %q in the full config, and in the first: %t", version, early, value, want)
					}
				}
			}
			holds(late, false)
			holds(vpn, early)
			holds([]string{"needed-variable", "needed-login", in.Secrets.TrustdInfo.Token}, true)

			if !IsFirst(must.Value(Load(first)), "demo-w-x7k2p") || IsFirst(must.Value(Load(full)), "demo-w-x7k2p") {
				t.Errorf("%s: the first config is not told from the full one", version)
			}
			if completed := must.Value(Complete(must.Value(Load(first)), full, in.Secrets)); !bytes.Equal(completed, full) {
				t.Errorf("%s: the completed config differs: %q", version, must.Value(Changes(must.Value(Load(completed)), must.Value(Load(full)))))
			}
		}
	}
}

func TestCompletingTakesNoOtherEditAlong(t *testing.T) {
	in := input(t, plain+"talos: {tailscale: {}}\n")
	first, _ := firstAndFull(t, in)
	in.Cluster.Talos.Proxy.HTTPS = "http://proxy.example.com"
	_, edited := firstAndFull(t, in)

	completed := must.Value(Load(must.Value(Complete(must.Value(Load(first)), edited, in.Secrets))))
	left := must.Value(Changes(completed, must.Value(Load(edited))))
	if len(left) != 2 || strings.Count(strings.Join(left, "\n"), "machine.env.") != 2 || TailscaleKeyOf(completed) != in.TailscaleKey {
		t.Errorf("want only the proxy's two variables left for a later change, got %q", left)
	}

	patched := must.Value(merge(must.Value(Load(first)), []byte("machine: {sysctls: {by.hand: yes}}")))
	if must.Value(OriginOf(completed, in.Secrets)) != Ours ||
		must.Value(OriginOf(must.Value(Load(must.Value(Complete(patched, edited, in.Secrets)))), in.Secrets)) != Edited {
		t.Error("a completed config does not tell whether it was changed with talosctl")
	}
}

func TestAControlPlaneBootsWithItsFullConfig(t *testing.T) {
	in := input(t, plain)
	full := must.Value(ForNode(in, in.Cluster.Pools()[0], "demo-cp-x7k2p"))
	if !bytes.Equal(must.Value(First(in.Cluster, in.Secrets, "demo-cp-x7k2p", full)), full) {
		t.Error("its first config differs")
	}
}

func TestJoinToken(t *testing.T) {
	bundle := func(token string) *secrets.Bundle {
		return &secrets.Bundle{Cluster: &secrets.Cluster{Secret: "c2VjcmV0"}, Secrets: &secrets.Secrets{BootstrapToken: token}}
	}
	ours := bundle("abcdef.0123456789abcdef")
	token := JoinToken(ours, "demo-w-x7k2p")
	// Servers that an earlier release has built hold it.
	if want := "gl3bzj.odz68oav7x7fech9"; token != want {
		t.Errorf("got %s, want %s", token, want)
	}
	for _, other := range []string{JoinToken(ours, "demo-w-x7k2q"), JoinToken(bundle("abcdef.0123456789abcdeg"), "demo-w-x7k2p")} {
		if !regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}$`).MatchString(other) || other[7:] == token[7:] {
			t.Errorf("another node or cluster gets %s", other)
		}
	}
}
