//go:build linux

package reliability

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab/charts"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/testenv"
)

func TestAddonsResolve(t *testing.T) {
	w := &world{Env: testenv.Env{T: t, WorkDir: t.TempDir()}, name: "demo"}
	load := func(text string) *spec.Cluster {
		w.edit(onePlane + text)
		return w.Spec()
	}
	file := load(`kubernetes: {podCIDR: 10.32.0.0/16}
cni: {name: kube-ovn, values: {networking: {pods: {mtu: 1300}}}}
ingress: {reserveAddress: true}
addons:
  - {preset: kamaji}
  - {preset: cert-manager, repository: 'https://mirror.example', version: v1.0.0, podSecurity: restricted}
  - {preset: envoy-gateway}
  - {name: issuers, namespace: cert-manager, chart: issuers}`)
	var got []string
	releases := addons.Resolve(file, addons.Addresses{Ingress: "203.0.113.7", ControlPlanes: []string{"10.0.0.5"}})
	for _, r := range releases {
		got = append(got, fmt.Sprintf("%s/%s %s %s %t %s %v", r.Namespace, r.Name, r.Repository, r.Chart, r.DefaultVersion, r.PodSecurity, r.DependsOn))
	}
	if want := []string{
		"kube-system/kube-ovn https://kubeovn.github.io/kube-ovn kube-ovn-v2 true  []",
		"cert-manager/cert-manager https://mirror.example cert-manager false restricted [kube-ovn]",
		"envoy-gateway-system/envoy-gateway  oci://docker.io/envoyproxy/gateway-helm true  [kube-ovn]",
		"cert-manager/issuers  " + w.Path("issuers") + " false restricted [kube-ovn]",
		"kamaji-system/kamaji https://clastix.github.io/charts kamaji true  [kube-ovn cert-manager]",
	}; !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	values, err := json.Marshal([]any{releases[0].Values, releases[2].Values})
	w.Must(err)
	w.mustSay(string(values), `"masterNodes":["10.0.0.5"]`,
		`"pods":{"cidr":{"v4":"10.32.0.0/16"},"gateways":{"v4":"10.32.0.1"},"mtu":1300}`, `"loadBalancerIP":"203.0.113.7"`)

	w.MustFail(addons.Check(file), "addons[3].chart", "issuers")
	w.MustFail(addons.Check(load("cni: {name: kube-ovn}\ntalos: {tailscale: {}}")), "overlaps Tailscale's range")
	w.Must(addons.Check(load("cni: {name: kube-ovn, values: {networking: {join: {cidr: {v4: 172.31.0.0/16}}}}}\ntalos: {tailscale: {}}")))
	w.MustFail(addons.Check(load("addons: [{preset: metrics-server, podSecurity: restricted}]")), "exempts kube-system")
	w.MustFail(addons.Check(load("addons: [{preset: flux, podSecurity: restricted}, {preset: flux, name: two, podSecurity: baseline}]")),
		"flux makes namespace flux-system restricted")
}

func TestBadAddonsStopANewClusterBeforeItsFirstWrite(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", onePlane)
	server := charts.Serve(t, charts.Files{
		"Chart.yaml": "{apiVersion: v2, name: strict, version: 1.0.0}", "templates/a.yaml": `{{ required "name a word" .Values.word }}`,
	})
	for file, want := range map[string]string{
		"cni: {name: calico, repository: 'http://127.0.0.1:1'}":                                               "cni: chart http://127.0.0.1:1/tigera-operator@",
		"addons: [{name: a, chart: strict, version: 2.0.0, repository: 'http://" + server.Host + "/stable'}]": "not found",
		"addons: [{name: a, chart: 'oci://" + server.Host + "/charts/strict', version: 1.0.0}]":               "name a word",
		"addons: [{name: a, kustomize: .}]":                                                                   "kustomization.yaml",
		"gitops: {managed: true}":                                                                             "Build it without this field",
	} {
		w.edit(onePlane + file)
		w.mustRefuse(upTo(cluster.Verified), want)
	}
}

func TestEachCNIHasItsRules(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", onePlane)
	for name, want := range map[string]string{
		"flannel":  "node: udp 4789 from node",
		"cilium":   "node: udp 8472 from node, node: tcp 4240 from node, node: tcp 4244 from node",
		"calico":   "node: udp 4789 from node, node: tcp 5473 from node",
		"kube-ovn": "node: udp 6081 from node, controlplane: tcp 6641-6642 from node, controlplane: tcp 6643-6644 from controlplane",
	} {
		rules := func(name string) (all []string) {
			w.edit(onePlane + "cni: {name: " + name + "}")
			for _, change := range w.plan().Changes {
				for rule := range strings.SplitSeq(change.Detail, ", ") {
					if change.Kind == "security group rules" {
						all = append(all, strings.TrimPrefix(change.Name, "demo-")+": "+rule)
					}
				}
			}
			return all
		}
		common := rules("none")
		if got := strings.Join(slices.DeleteFunc(rules(name), func(rule string) bool { return slices.Contains(common, rule) }), ", "); got != want {
			t.Errorf("%s adds %s, want %s", name, got, want)
		}
	}
}

func TestIngressAddressAndTheFixedCNI(t *testing.T) {
	t.Parallel()
	const cni, ingress = "cni: {name: cilium}\n", "ingress: {reserveAddress: true}\n"
	w := newWorld(t, "", onePlane+cni+ingress)
	quotas := w.plan().Quotas
	if i := slices.IndexFunc(quotas, func(quota cluster.Quota) bool { return quota.Resource == "floating IPs" }); i < 0 || quotas[i].Need != 2 {
		t.Errorf("want the endpoint's and the ingress address in %+v", quotas)
	}
	w.killAt(stop{write{"POST neutron /v2.0/floatingips", 2}, true}, up)
	w.run(up)
	if held := w.inventory().Only("floatingip"); len(held) != 2 {
		t.Errorf("the project holds:\n%s", held)
	}
	address := w.find("floatingip", "role=ingress").text("floating_ip_address")

	for file, want := range map[string]string{
		"":                    "cni.name: the cluster's CNI is cilium, and the file says flannel",
		"cni: {name: calico}": "cni.name: the cluster's CNI is cilium, and the file says calico",
		"cni: {name: cilium, replaceKubeProxy: true}": "cni.replaceKubeProxy: the cluster was built with false",
	} {
		w.edit(onePlane + ingress + file)
		w.mustRefuse(upTo(cluster.Active), want)
	}

	w.edit(onePlane + cni)
	if changes := w.plan().Changes; len(changes) != 1 || changes[0].Name != address || !changes[0].Disruptive {
		t.Errorf("giving up the address is planned as %+v", changes)
	}
	w.run(upTo(cluster.Active))
	if held := w.inventory().Only("floatingip"); len(held) != 1 {
		t.Errorf("the project holds:\n%s", held)
	}
}
