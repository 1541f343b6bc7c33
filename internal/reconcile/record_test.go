package reconcile

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/preflight"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
)

// Other digests would show readers an edit of every part after an upgrade of the plugin.
func TestTheRecordOfTheFileIsAStoredFormat(t *testing.T) {
	const text = `apiVersion: openstack-talos/v1
kind: Cluster
name: demo
talos: {patches: [{machine: {env: {TOKEN: !env RECORD_TOKEN}}}]}
controlPlane: {flavor: m1.medium}
workers: [{name: w, count: 1, flavor: m1.medium, autoscale: {max: 3}}]
cni: {name: cilium}
addons: [{preset: flux, values: {token: !env RECORD_TOKEN}}]
controller: {image: registry.example.org/controller:v1}
state: {ageRecipients: [age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p]}
`
	const want = "map[addon:flux-system:flux:5a55ccfd ccm:f60f53ef cni:45cfb4cb controller:c61d0787 csi:6810b70d " +
		"key:9168d627 pool:cp:e953bee2 pool:w:adff9e6a ranges:19b25520]"
	path := filepath.Join(t.TempDir(), "cluster.yaml")
	must.Succeed(t, os.WriteFile(path, []byte(text), 0o600))
	resolved := &preflight.Result{Desired: &infra.Desired{Versions: infra.Versions{Talos: "v1.13.9", Kubernetes: "1.36.2"}}}
	for _, token := range []string{"hunter2", ""} {
		t.Setenv("RECORD_TOKEN", token)
		b := &basis{file: must.Get(spec.LoadLenient(path))(t), resolved: resolved}
		if got := fmt.Sprint(must.Get(recordOf(t.Context(), b))(t)); got != want {
			t.Errorf("with the token %q\ngot  %s\nwant %s", token, got, want)
		}
	}
}
