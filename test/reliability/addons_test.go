//go:build linux

package reliability

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	helm "helm.sh/helm/v3/pkg/release"
	"helm.sh/helm/v3/pkg/storage"
	"helm.sh/helm/v3/pkg/storage/driver"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/charts"
	"github.com/openstack-talos/openstack-talos/hack/lab/labtest"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// shop is a cluster with a CNI from a repository, a chart from a registry, and a plain kustomization.
type shop struct {
	*world
	server *charts.Server
	file   string
}

func newShop(w *world) *shop {
	s := &shop{world: w, server: charts.Serve(w.T, cniStandIn("cilium", "1.20.4"), cniStandIn("cilium", "1.20.5"), shopChart("1.0.0"), shopChart("2.0.0"))}
	overlay := charts.Folder(w.T, charts.Files{"kustomization.yaml": "labels: [{pairs: {by: overlay}}]"})
	s.file = onePlane + fmt.Sprintf(`kubernetes: {version: 1.36.2}
cni: {name: cilium, replaceKubeProxy: true, repository: 'http://%s/stable', version: 1.20.4}
ingress: {reserveAddress: true}
addons:
  - {name: extras, namespace: extras, kustomize: '%s', dependsOn: [shop]}
  - {name: shop, chart: 'oci://%[1]s/charts/shop', version: 1.0.0, podSecurity: privileged, kustomize: '%[3]s',
     values: {address: '${INGRESS_ADDRESS}', password: hunter2-old, word: hello}}
`, s.server.Host, charts.Folder(w.T, extras()), overlay)
	w.edit(s.file)
	return s
}

// change edits the file for good.
func (s *shop) change(from, to string) {
	s.Helper()
	if !strings.Contains(s.file, from) {
		s.Fatalf("the file has no %q", from)
	}
	s.file = strings.Replace(s.file, from, to, 1)
	s.edit(s.file)
}

func (s *shop) plan() *cluster.Plan {
	s.Helper()
	plan, err := s.Open(nil).Plan(s.Context(), s.upOptions(cluster.Installed))
	s.Must(err)
	return plan
}

func (s *shop) mustBeSettled() {
	s.Helper()
	if plan := s.plan(); len(plan.Changes) > 0 {
		s.Fatalf("the plan is not empty: %+v %+v", plan.Changes, plan.Releases)
	}
}

// unasked is an up that nobody approves.
func unasked(ctx context.Context, w *world) error {
	ctx, cancel := context.WithTimeout(ctx, runLimit)
	defer cancel()
	opts := w.upOptions(cluster.Installed)
	opts.Approve = nil
	_, err := w.Open(nil).Up(ctx, opts)
	return err
}

// object returns the JSON at a path of the API, or "" if there is none.
func (s *shop) object(path string) string {
	s.Helper()
	text, err := s.Kube().Discovery().RESTClient().Get().AbsPath(path).DoRaw(s.Context())
	if apierrors.IsNotFound(err) {
		return ""
	}
	s.Must(err)
	return string(text)
}

func (s *shop) mustHave(path string, words ...string) {
	s.Helper()
	s.mustSay(s.object(path), append(words, `"uid"`)...)
}

func (s *shop) mustLack(path string) {
	s.Helper()
	if text := s.object(path); text != "" {
		s.Errorf("%s is there: %s", path, text)
	}
}

func (w *world) mustSay(text string, words ...string) {
	w.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			w.Errorf("no %q in: %s", word, text)
		}
	}
}

func (s *shop) records(namespace string) *storage.Storage {
	return storage.Init(driver.NewSecrets(s.Kube().CoreV1().Secrets(namespace)))
}

func (s *shop) last(namespace, name string) *helm.Release {
	s.Helper()
	last, err := s.records(namespace).Last(name)
	s.Must(err)
	return last
}

func (s *shop) ingressAddress() string {
	s.Helper()
	status, err := s.Open(nil).Status(s.Context())
	s.Must(err)
	return status.IngressAddress
}

const (
	widgetCRD   = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.shop.example"
	gadgetCRD   = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gadgets.shop.example"
	firstWidget = "/apis/shop.example/v1/namespaces/shop/widgets/first"
	ownGadget   = "/apis/shop.example/v1/namespaces/extras/gadgets/own"
	shopMap     = "/api/v1/namespaces/shop/configmaps/shop"
	shopService = "/api/v1/namespaces/shop/services/shop"
	agent       = "/apis/apps/v1/namespaces/kube-system/daemonsets/agent"
)

func (s *shop) build() {
	s.run(upTo(cluster.Verified))
	s.mustHave(agent, `"api":"localhost:7445"`)
	s.mustLack("/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy")
	s.mustHave("/api/v1/namespaces/shop", `"pod-security.kubernetes.io/enforce":"privileged"`)
	s.mustHave(shopMap, `"by":"overlay"`)
	s.mustHave(ownGadget)
	s.mustHave("/apis/shop.example/v1/namespaces/extras/widgets/second")
	address, client := s.ingressAddress(), http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	s.mustSay(address, "127.")
	s.until("the shop to answer at "+address, func() bool {
		response, err := client.Get("http://" + address + ":8080")
		if err != nil {
			return false
		}
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return string(text) == "the shop"
	})
	s.mustBeSettled()
}

func (s *shop) editValues() {
	s.change("password: hunter2-old, word: hello", "password: hunter2-new, word: welcome")
	s.change("podSecurity: privileged, ", "")
	s.change(", version: 1.20.4", "") // which keeps what runs
	plan := s.plan()
	shown := fmt.Sprintf("%+v", plan)
	s.mustSay(shown, "update ConfigMap shop", "+ data.word: [hidden]", "- spec.word: hello", "+ spec.word: welcome",
		"+ metadata.annotations.login: admin/[hidden]", "+ stringData.password: [hidden]")
	if strings.Contains(shown, "hunter2") || len(plan.Changes) != 1 {
		s.Errorf("want one change and no password: %s", shown)
	}
	s.run(unasked)
	s.mustHave(firstWidget, "welcome")
	if namespace := s.object("/api/v1/namespaces/shop"); strings.Contains(namespace, "privileged") {
		s.Errorf("the namespace keeps its level: %s", namespace)
	}
}

func (s *shop) loseTheRepository() {
	s.server.Down.Store(true)
	s.edit(s.file + "network: {rules: [{ports: 8443, from: [nodes]}]}")
	s.mustSay(strings.Join(s.plan().Warnings, "\n"), "cilium has the file's version and values", "shop has the file's version and values")
	s.run(unasked)
	s.find("security_group_rule", "8443")
	edited := charts.Folder(s.T, charts.Files{"kustomization.yaml": "labels: [{pairs: {by: edit}}]"})
	s.edit(strings.Replace(s.file, "cni: {", "cni: {kustomize: '"+edited+"', ", 1))
	s.mustRefuse(unasked, "cni", "its overlay may have changed", "cannot be loaded")
	s.change("version: 1.0.0", "version: 2.0.0")
	s.mustRefuse(unasked, "addons[1]", "cannot be loaded")
	s.server.Down.Store(false)
}

func (s *shop) upgrade() {
	s.mustRefuse(unasked, "nobody approved")
	s.run(upTo(cluster.Installed))
	s.mustHave(widgetCRD, `"shortNames":["w2"]`)
}

func (s *shop) failAndGoOn() {
	s.Must(s.Kube().CoreV1().ConfigMaps("shop").Delete(s.Context(), "shop", metav1.DeleteOptions{}))
	s.mustSay(fmt.Sprint(s.plan().Changes), "restore deleted ConfigMap shop")
	s.change("word: welcome", "word: broken, broken: true")
	s.MustFail(unasked(s.Context(), s.world), "add-on shop", "Not_A_Name")
	s.mustHave("/api/v1/namespaces/shop/serviceaccounts/stray")
	s.mustHave(firstWidget, `"word":"broken"`)

	// This is what a kill leaves: a pending revision and its hook.
	last := s.last("shop", "shop")
	last.Info.Status = helm.StatusPendingUpgrade
	s.Must(s.records("shop").Update(last))
	_, err := s.Kube().CoreV1().ConfigMaps("shop").Create(s.Context(),
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "hook"}}, metav1.CreateOptions{})
	s.Must(err)

	s.change("word: broken, broken: true", "word: welcome, image: absent")
	s.mustRefuse(unasked, "nobody approved") // as it removes what the failed revision made
	s.MustFail(upTo(cluster.Installed)(s.Context(), s.world), "add-on shop", `"absent": not found`)
	s.mustLack("/api/v1/namespaces/shop/serviceaccounts/stray")
	s.mustHave(firstWidget, `"word":"welcome"`)
	s.mustSay(fmt.Sprint(s.plan().Changes), "have not been seen ready")
	s.change(", image: absent", "")
	s.run(unasked)
}

func (s *shop) refuseWhatIsNotOurs() {
	foreign := s.last("extras", "extras")
	foreign.Name, foreign.Namespace, foreign.Labels = "theirs", "default", nil
	s.Must(s.records("default").Create(foreign))
	s.edit(s.file + "  - {name: theirs, namespace: default, preset: flux}")
	s.mustRefuse(unasked, "addons[2]", "theirs in default was installed by another tool")
	s.edit(s.file)
}

func (s *shop) handOver() {
	revisions := func() [3]int {
		return [3]int{s.last("shop", "shop").Version, s.last("kube-system", "cilium").Version, s.last("extras", "extras").Version}
	}
	pods := func() string { return s.object("/api/v1/namespaces/kube-system/pods") }
	before := revisions()
	// Argo CD keeps no Helm record.
	ccm := s.last("kube-system", "openstack-ccm")
	_, err := s.records("kube-system").Delete(ccm.Name, ccm.Version)
	s.Must(err)
	s.server.Down.Store(true)
	file, _, _ := strings.Cut(strings.Replace(s.file, "name: cilium", "name: cilium, values: {debug: true}", 1), "addons:")
	s.edit(file + "gitops: {managed: true}\nccm: {values: {cloudConfig: {loadBalancer: {monitor-delay: 7s}}}}")
	s.run(unasked)
	secret, err := s.Kube().CoreV1().Secrets("kube-system").Get(s.Context(), "cloud-config", metav1.GetOptions{})
	s.Must(err)
	if !strings.Contains(string(secret.Data["cloud.conf"]), "7s") || !strings.Contains(pods(), "openstack-talos/credential-handover") {
		s.Error("the setting has not reached the Secret and the CCM's pods")
	}
	if _, err := s.records("kube-system").History(ccm.Name); revisions() != before || !errors.Is(err, driver.ErrReleaseNotFound) {
		s.Errorf("a release was touched: %v, was %v; the CCM's: %v", revisions(), before, err)
	}
	s.mustBeSettled()
	s.Must(s.records("kube-system").Create(ccm))
	s.server.Down.Store(false)
	s.edit(s.file)
}

func (s *shop) remove() {
	address := s.ingressAddress()
	// The successor takes over the CRD and the namespace that its predecessor leaves.
	s.file, _, _ = strings.Cut(s.file, "  - {name: shop")
	s.change("{name: extras,", "{name: more,")
	s.change(", dependsOn: [shop]", "")
	s.mustSay(fmt.Sprint(s.plan().Releases), "remove Deployment shop", "leave behind CustomResourceDefinition gadgets.shop.example")
	s.MustFail(unasked(s.Context(), s.world), "nobody approved")
	s.mustHave(shopMap)
	s.refuseToTakeAClaim()
	s.mustLack(shopService)
	s.mustLack(shopMap)
	s.mustHave(widgetCRD)
	s.mustHave(gadgetCRD, `"meta.helm.sh/release-name":"more"`)
	s.mustHave(ownGadget)
	if now := s.ingressAddress(); now != address {
		s.Errorf("the ingress address is %q, and was %s", now, address)
	}
	s.mustBeSettled()
}

// refuseToTakeAClaim gives the shop a claim as an operator would, by way of an object in between, and then lets the shop go.
func (s *shop) refuseToTakeAClaim() {
	core := s.Kube().CoreV1()
	ownedBy := func(name string, owner *corev1.ConfigMap, err error) metav1.ObjectMeta {
		s.Must(err)
		return metav1.ObjectMeta{Name: name, OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: owner.Name, UID: owner.UID}}}
	}
	top, err := core.ConfigMaps("shop").Get(s.Context(), "shop", metav1.GetOptions{})
	between, err := core.ConfigMaps("shop").Create(s.Context(), &corev1.ConfigMap{ObjectMeta: ownedBy("between", top, err)}, metav1.CreateOptions{})
	for _, meta := range []metav1.ObjectMeta{ownedBy("orders", between, err), {Name: "unowned"}} {
		_, err := core.PersistentVolumeClaims("shop").Create(s.Context(), &corev1.PersistentVolumeClaim{ObjectMeta: meta, Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: apiresource.MustParse("1Gi")}},
		}}, metav1.CreateOptions{})
		s.Must(err)
	}
	const destroys = "removing the release shop destroys the PersistentVolumeClaim shop/orders"
	if got := fmt.Sprint(s.plan().Losses); got != "["+destroys+"]" {
		s.Errorf("the losses are %s", got)
	}
	s.mustRefuse(upTo(cluster.Installed), destroys, "--delete-local-data")
	opts := s.upOptions(cluster.Installed)
	opts.DeleteLocalData = true
	_, err = s.Open(nil).Up(s.Context(), opts)
	s.Must(err)
	s.until("the claim to go with its owner", func() bool { return s.object("/api/v1/namespaces/shop/persistentvolumeclaims/orders") == "" })
	s.mustHave("/api/v1/namespaces/shop/persistentvolumeclaims/unowned")
}

func TestCNIAndAddons(t *testing.T) {
	tier.E2E(t)
	l := labtest.Start(t, lab.Options{})
	t.Parallel()
	s := newShop(inLab(t, l, "demo", ""))
	s.build()
	s.editValues()
	s.loseTheRepository()
	s.upgrade()
	s.failAndGoOn()
	s.refuseWhatIsNotOurs()
	s.handOver()
	s.remove()
	s.last("default", "theirs")
	s.run(down)
	s.mustHold(s.before)
}

func TestUpgradesWithoutKubeProxy(t *testing.T) {
	tier.Heavy(t)
	l := labtest.Start(t, lab.Options{})
	t.Parallel()
	s := newShop(inLab(t, l, "demo", ""))
	// A run that ends with the bootstrap leaves the next one a cluster that does not answer yet.
	s.run(up)
	s.build()
	s.change("1.20.4", "1.20.5")
	s.change("1.36.2", "1.36.3")
	if changes := s.plan().Changes; slices.ContainsFunc(changes, func(c cluster.Change) bool { return c.Kind == "kube-proxy" }) {
		t.Errorf("kube-proxy is upgraded: %+v", changes)
	}
	s.run(upTo(cluster.Installed))
	s.mustLack("/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy")
	if version := s.last("kube-system", "cilium").Chart.Metadata.Version; version != "1.20.5" {
		t.Errorf("the CNI is at %s", version)
	}
	s.mustBeSettled()
	// The Service still has the ingress address.
	s.run(down)
	s.mustHold(s.before)
}

func TestKubeOVNFollowsTheControlPlanes(t *testing.T) {
	tier.Heavy(t)
	l := labtest.Start(t, lab.Options{})
	t.Parallel()
	s := &shop{world: inLab(t, l, "demo", "")}
	s.file = "controlPlane: {count: 3, flavor: m1.medium}\ncsi: {enabled: false}\ncni: {name: kube-ovn, chart: '" + charts.Folder(t,
		cniStandIn("kube-ovn", "1.0.0")) + "'}"
	s.edit(s.file)
	mustKnow := func(result *cluster.UpResult, err error) *cluster.UpResult {
		s.Must(err)
		var addresses []string
		for _, node := range result.Nodes {
			addresses = append(addresses, node.Address)
		}
		s.mustHave(agent, fmt.Sprintf(`"masters":"%v"`, slices.Sorted(slices.Values(addresses))))
		return result
	}
	built := mustKnow(s.Open(nil).Up(t.Context(), s.upOptions(cluster.Installed)))
	s.mustBeSettled()
	s.change("m1.medium", "m1.large")
	s.mustRefuse(upTo(cluster.Installed), "3 control planes would go in one run")
	flows, err := ops.New(s.Spec(), s.Options(nil))
	s.Must(err)
	mustKnow(flows.ChangeNode(t.Context(), built.Nodes[0].Name, api.NodeReplace, s.upOptions(cluster.Installed)))
}

func TestRealOpenStackAddons(t *testing.T) {
	tier.Heavy(t)
	clouds := tier.OpenStack(t)
	t.Setenv("OPENSTACK_LAB_DIR", filepath.Dir(clouds))
	w := inLab(t, labtest.Start(t, lab.Options{Cloud: lab.OpenStack}), "addons", "")
	project := w.as("lab")
	before, err := project.Inventory(t.Context())
	w.Must(err)
	s := newShop(w)
	defer func() {
		s.run(down)
		after, err := project.Inventory(t.Context())
		if err != nil || !slices.Equal(after, before) {
			t.Errorf("the project holds %q, and held %q: %v", after, before, err)
		}
	}()
	s.build()
	s.remove()
}
