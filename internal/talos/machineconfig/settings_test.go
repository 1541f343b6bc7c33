package machineconfig

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func settings(t *testing.T, body string, pool int) map[string]string {
	t.Helper()
	c := input(t, body).Cluster
	return Settings(c, c.Pools()[pool])
}

// Running clusters hold hashes of these texts. Changing one makes every such
// cluster look edited.
func TestSettingsNeverChangeTheirText(t *testing.T) {
	want := map[string]string{
		"talos.patches":           `[{"machine":{"sysctls":{"a":"shared","b":"shared"}}}]`,
		"talos.ntpServers":        `["ntp.example.com"]`,
		"talos.registryMirrors":   `{"*":["https://all.example.com"],"docker.io":["https://mirror.example.com"]}`,
		"talos.proxy.https":       `"http://proxy.example.com:3128"`,
		"talos.proxy.noProxy":     `[".example.com"]`,
		"talos.discovery":         `false`,
		"talos.tailscale":         `true`,
		"kubernetes.podCIDR":      `"10.32.0.0/16"`,
		"kubernetes.serviceCIDR":  `"10.33.0.0/16"`,
		"kubernetes.projectLabel": `"example.com/project"`,
		"network.nameservers":     `["192.0.2.53"]`,
		"endpoint.dnsName":        `"k8s.example.com"`,
		"endpoint.extraSANs":      `["alt.example.com"]`,
		"schedulable":             `true`,
		"labels":                  `{"node-role.kubernetes.io/etcd":""}`,
		"taints":                  `["cp=yes:PreferNoSchedule"]`,
	}
	if d := cmp.Diff(want, settings(t, site, 0)); d != "" {
		t.Error(d)
	}
	const defaults = "talos: {version: v1.12.6, extensions: [a/b], discovery: true}\nkubernetes: {podCIDR: 10.244.0.0/16}"
	if got := settings(t, plain+defaults, 0); len(got) != 0 {
		t.Errorf("a file of defaults has the settings %v", got)
	}
}

func TestSettingsIgnoreHowAPatchIsWritten(t *testing.T) {
	const want = `[{"debug":true,"machine":{"kubelet":{"extraConfig":{"a":1.50,"b":"2"}}}}]`
	for _, patch := range []string{
		`{debug: true, machine: {kubelet: {extraConfig: {a: 1.50, b: "2"}}}}`,
		`"# why\n---\nmachine:\n    kubelet:\n        extraConfig:\n            b: '2' # two\n            <<: {a: 1.50}\n'debug': True\n---\n"`,
	} {
		if got := settings(t, "controlPlane: {flavor: a, patches: ["+patch+"]}", 0)["patches"]; got != want {
			t.Errorf("%s: got %s", patch, got)
		}
	}
}
