//go:build linux

package safety

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/testsecrets"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

const reviewedFile = `controlPlane: {count: 1, flavor: m1.medium}
workers: [{name: web, count: 1, flavor: m1.small}]
talos: {patches: [{machine: {sysctls: {vm.swappiness: "1"}, nodeAnnotations: {token: !env PLANTED}}}]}
csi: {enabled: false}
addons: [{name: shop, chart: ./shop, values: {word: hello}}, {name: plain, kustomize: ./plain}]
`

func TestASavedPlanIsAppliedAndNoMore(t *testing.T) {
	tier.E2E(t)
	heavy := tier.AlsoHeavy(t)
	t.Parallel()
	e := testenv.New(t, lab.Options{})
	e.Environ["PLANTED"] = "planted-first-a71"
	e.WriteFile("shop/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}")
	e.WriteFile("shop/templates/word.yaml",
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: shop, labels: {run: r{{ randNumeric 4 }} }}, data: {word: {{ .Values.word }} }}")
	e.WriteFile("plain/kustomization.yaml", "configMapGenerator: [{name: plain, literals: [a=b]}]")
	secrets, file := e.WriteSecrets(testsecrets.New()), reviewedFile
	edit := func(pairs ...string) {
		file = strings.NewReplacer(pairs...).Replace(file)
		e.WriteCluster("demo", file)
	}
	says := func(text string, words ...string) {
		t.Helper()
		for _, word := range words {
			if !strings.Contains(text, word) {
				t.Fatalf("want %q in:\n%s", word, text)
			}
		}
	}
	save := func(more ...string) (saved cluster.SavedPlan, comment string) {
		t.Helper()
		comment = e.Stdout(kubectlPlugin, append([]string{"plan", "--secrets", secrets, "--out", "plan.json", "-o", "markdown"}, more...)...)
		if both := comment + e.ReadFile("plan.json"); strings.Contains(both, "planted") || strings.Contains(both, e.WorkDir) {
			t.Errorf("a secret or a local path is shown:\n%s", both)
		}
		e.Must(json.Unmarshal([]byte(e.ReadFile("plan.json")), &saved))
		return saved, comment
	}
	// Another machine applies it, with the same state and a checkout at another path.
	apply := func(code int, more ...string) string {
		t.Helper()
		other := e.Elsewhere()
		other.Environ["TALOSCONFIG"] = e.Path("talosconfig")
		for _, name := range []string{"cluster.yaml", "plan.json", "shop/Chart.yaml", "shop/templates/word.yaml", "plain/kustomization.yaml"} {
			other.WriteFile("checkout/"+name, e.ReadFile(name))
		}
		_, stderr := other.Exits(code, kubectlPlugin, append([]string{
			"up", "-f", other.Path("checkout/cluster.yaml"), "--plan", "checkout/plan.json", "--state-dir", e.Path(state("")), "--secrets", secrets, "--no-verify",
		}, more...)...)
		return stderr
	}
	refused := func(words ...string) {
		t.Helper()
		e.Simulator.ResetCalls()
		says(apply(1, "--yes"), append(words, "Nothing was changed.")...)
		if writes := e.Simulator.Writes(); len(writes) > 0 {
			t.Errorf("a refused run wrote %v", writes)
		}
	}
	edit()
	save()
	apply(0)

	e.Environ["PLANTED"] = "planted-second-b82"
	edit(`"1"`, `"2"`, "hello", "bye", "m1.small", "m1.medium")
	_, comment := save()
	says(comment, "| ⚠️ **replace** | node | demo-web-", "+ machine.sysctls.vm.swappiness: 2", "+ metadata.labels.run: ")
	var status cluster.Status
	e.Must(json.Unmarshal([]byte(e.Stdout(kubectlPlugin, "status", "-o", "json")), &status))
	controlPlane := status.Nodes[0]
	e.Stdout("talosctl", "patch", "machineconfig", "--nodes", controlPlane.Address, "--patch", `{"machine": {"sysctls": {"vm.max_map_count": "9"}}}`)
	refused("the cluster has changed", "new: update node "+controlPlane.Name, "changed with talosctl")
	save()
	apply(0)
	refused("the server of demo-web-", "is gone")
	if saved, comment := save(); len(saved.Plan.Changes) > 0 || !strings.HasPrefix(comment, "### demo: no changes\n") {
		t.Fatalf("the plan was not applied whole:\n%s", comment)
	}

	edit(`"2"`, `"3"`)
	_, comment = save("--limit", "1")
	says(comment, "within --limit 1", "**Left for a later run**\n\n- live demo-web-")
	apply(0)
	if saved, _ := save(); len(saved.Plan.Changes) != 1 || !strings.HasPrefix(saved.Plan.Changes[0].Subject, "demo-web-") {
		t.Fatalf("after a plan for one node, these are left: %+v", saved.Plan.Changes)
	}

	// A cluster that does not answer takes a second pass.
	if heavy {
		address := e.Find(e.Simulator.Inventory(), "floatingip", "role=api")
		must.Succeed(t, floatingips.Update(t.Context(), e.Cloud("lab").Network, address.ID, floatingips.UpdateOpts{PortID: new("")}).Err)
		must.Succeed(t, e.Sync(t.Context()))
		saved, comment := save()
		if !slices.ContainsFunc(saved.Plan.Changes, func(change api.Change) bool { return change.Operation == api.OperationCompare }) {
			t.Fatalf("the cluster still answers:\n%s", comment)
		}
		says(apply(1, "--yes"), "its changes are made, and the cluster now shows that it needs more", "update node demo-web-")
		if saved, comment := save(); len(saved.Plan.Changes) != 1 {
			t.Errorf("the route is not repaired, or the worker was changed:\n%s", comment)
		}
	}
}
