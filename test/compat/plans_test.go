//go:build linux

package compat

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/charts"
	"github.com/openstack-talos/openstack-talos/test/must"
)

// pinned keeps the golden files from changing with the default versions.
const pinned = `talos: {version: v1.13.9}
kubernetes: {version: 1.36.2}
`

// writeShop writes a chart with a CRD into ./shop, and an overlay for it into ./overlay.
func (r *rig) writeShop(t *testing.T) {
	t.Helper()
	r.In(t).WriteFile("shop/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}")
	r.In(t).WriteFile("shop/templates/word.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: shop}, data: {word: {{ toJson .Values.word }} }}")
	r.In(t).WriteFile("shop/templates/claim.yaml", `apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: shop}
spec: {storageClassName: "", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
`)
	r.In(t).WriteFile("shop/crds/widgets.yaml", `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.shop.example}
spec:
  group: shop.example
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`)
	r.In(t).WriteFile("overlay/kustomization.yaml", "labels: [{pairs: {by: overlay}}]")
}

// shop is the add-on of writeShop.
const shop = "{name: shop, chart: ./shop, kustomize: ./overlay, podSecurity: baseline, values: {word: hello}}"

// planLines gives a line to each field of `plan -o json`, and to each entry of a list, and then lists the steps.
func (r *rig) planLines(t *testing.T, n *normalizer) []string {
	t.Helper()
	stdout, log := r.run(t, 0, kubectlPlugin, "plan", "-o", "json", "-v", "1")
	fields := decode[map[string]json.RawMessage](t, n.text(stdout))
	// Go's encoder escapes the brackets of a name such as <new1>.
	unescape := strings.NewReplacer(`\u003c`, "<", `\u003e`, ">")
	var lines []string
	for _, field := range slices.Sorted(maps.Keys(fields)) {
		entries := []json.RawMessage{fields[field]}
		if bytes.HasPrefix(fields[field], []byte("[")) && string(fields[field]) != "[]" {
			entries = decode[[]json.RawMessage](t, string(fields[field]))
			field += "[]"
		}
		start := len(lines)
		for _, entry := range entries {
			var compact bytes.Buffer
			must.Succeed(t, json.Compact(&compact, entry))
			lines = append(lines, field+": "+unescape.Replace(compact.String()))
		}
		// Running nodes are listed by their random names.
		if len(n.nodes) > 0 {
			slices.Sort(lines[start:])
		}
	}
	return slices.Concat(lines, []string{""}, stepLines(t, n, log))
}

func TestPlansOfNewClusters(t *testing.T) {
	repository := charts.Serve(t, charts.Files{
		"Chart.yaml":           "{apiVersion: v2, name: cilium, version: 1.20.4}",
		"templates/agent.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: agent}}",
	})
	for _, c := range []struct{ name, shape, file string }{
		{"load-balancer", "amphora", `controlPlane: {count: 3, flavor: m1.medium}
workers: [{name: web, count: 2, flavor: m1.small, disk: 20, labels: {node-role.kubernetes.io/web: ""}}]
cni: {name: cilium, replaceKubeProxy: true, repository: 'http://` + repository.Host + `/stable', version: 1.20.4}
ingress: {reserveAddress: true}
addons: [` + shop + `, {name: till, chart: ./shop, dependsOn: [shop], values: {word: '${INGRESS_ADDRESS}'}}]
`},
		{"shared-address", "no-octavia", `controlPlane: {count: 3, flavor: m1.medium}
workers: [{name: web, count: 1, flavor: m1.small}]
addons: [` + shop + `]
`},
		{"existing-network", "existing-network,ovn", `network: {existing: team, subnet: team-a}
endpoint: {allow: [203.0.113.0/24]}
deletionProtection: true
controlPlane: {count: 1, flavor: m1.medium}
workers: [{name: web, count: 1, flavor: m1.small}]
cni: {name: none}
addons: [` + shop + `]
`},
		{"provider-network", "provider-network,no-cinder", `network: {existing: provider}
controlPlane: {count: 1, flavor: m1.medium}
`},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, lab.Options{Shape: c.shape, NoKubernetes: true, CloudOnly: true})
			r.writeShop(t)
			r.setFile(t, pinned+c.file)
			golden(t, "plans/new-"+c.name, r.planLines(t, r.normalizer(t, "")))
		})
	}
}
