//go:build linux

package ccm

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	helm "helm.sh/helm/v3/pkg/release"
	"helm.sh/helm/v3/pkg/storage"
	"helm.sh/helm/v3/pkg/storage/driver"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/hack/lab/handmade"
	"github.com/openstack-talos/openstack-talos/hack/lab/labtest"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	release "github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// rig is a cluster made by hand in the lab, with real Kubernetes and no kube-proxy.
type rig struct {
	*lab.Lab
	site                 *handmade.Site
	servers              map[string]string
	kubeClient           *kube.Client
	password, restricted *openstack.Session
	options              Options
	dir                  string
}

func (r *rig) try(t *testing.T, program string, args ...string) (string, error) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), tier.Program(t, program), args...)
	cmd.Dir, cmd.Env = r.dir, append(r.Env(), "HOME="+r.dir, "KUBECONFIG="+filepath.Join(r.dir, "kubeconfig"), "TALOSCONFIG="+filepath.Join(r.dir, "talosconfig"))
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s %q: %w: %s", program, args, err, out)
	}
	return string(out), err
}

func (r *rig) run(t *testing.T, program string, args ...string) string {
	t.Helper()
	return must.Get(r.try(t, program, args...))(t)
}

func newRig(t *testing.T) *rig {
	t.Helper()
	ctx := t.Context()
	r := &rig{Lab: labtest.Start(t, lab.Options{Shape: "odd-catalog"}), dir: t.TempDir(), servers: map[string]string{}}
	r.password, r.restricted = simulated.LogIn(t, r.CloudsFile, "lab-password"), simulated.LogIn(t, r.CloudsFile, "lab")
	client := must.Get(cloudview.Connect(ctx, r.CloudsFile, "lab"))(t)
	t.Cleanup(client.Close)
	r.site = must.Get(handmade.Create(ctx, client, "shop", "10.7.0.0/24"))(t)
	endpoint := r.site.Endpoint.String()
	r.run(t, "talosctl", "gen", "config", "shop", "https://"+endpoint+":6443", "--additional-sans", endpoint,
		"--config-patch", "cluster: {externalCloudProvider: {enabled: true}, proxy: {disabled: true}}")
	var first handmade.Server
	for _, role := range []string{"worker", "controlplane"} {
		config := must.Get(os.ReadFile(filepath.Join(r.dir, role+".yaml")))(t)
		first = must.Get(r.site.AddServer(ctx, handmade.Server{Name: role, UserData: config, ControlPlane: role != "worker"}))(t)
		r.servers[role] = first.ID
	}
	must.Eventually(t, "the lab", 3*time.Minute, func(context.Context) error {
		_, err := r.try(t, "talosctl", "-e", endpoint, "-n", first.Address.String(), "bootstrap")
		return err
	})
	r.run(t, "talosctl", "-e", endpoint, "-n", first.Address.String(), "kubeconfig", "kubeconfig")
	r.kubeClient = must.Get(kube.FromKubeconfig(must.Get(os.ReadFile(filepath.Join(r.dir, "kubeconfig")))(t)))(t)
	return r
}

// install returns the warnings too.
func (r *rig) install(t *testing.T, session *openstack.Session, o Options) (warnings string, err error) {
	t.Helper()
	task := progress.Reporter(func(event api.Event) {
		if event.Kind == api.EventWarning {
			warnings += event.Detail + "\n"
		}
	}).Task("", "ccm")
	err = Install(t.Context(), r.kubeClient, session, o, task)
	return warnings, err
}

// converge expects a change that holds want, makes it, and expects no more.
func (r *rig) converge(t *testing.T, session *openstack.Session, o Options, want ...string) (warnings string) {
	t.Helper()
	change := must.Get(Plan(t.Context(), r.kubeClient, session, o))(t).Detail
	for _, part := range want {
		if !strings.Contains(change, part) {
			t.Errorf("pending: %q, want %q", change, part)
		}
	}
	warnings = must.Get(r.install(t, session, o))(t)
	if change := must.Get(Plan(t.Context(), r.kubeClient, session, o))(t).Detail; change != "" {
		t.Errorf("still pending: %s", change)
	}
	return warnings
}

func (r *rig) state(t *testing.T) *api.CCM { return must.Get(Status(t.Context(), r.kubeClient))(t) }

func (r *rig) made(t *testing.T) []api.ApplicationCredential {
	return must.Get(cloudconfig.Credentials(t.Context(), r.password, r.options.ClusterName))(t)
}

func TestInTheLab(t *testing.T) {
	tier.E2E(t)
	r := newRig(t)
	if !t.Run("first install", r.firstInstall) {
		return
	}
	t.Run("permissions", r.permissions)
	t.Run("repeat", r.repeat)
	t.Run("edits by hand", r.edits)
	t.Run("dropped settings", r.droppedSettings)
	t.Run("crash", r.crash)
	t.Run("new credential", r.newCredential)
	t.Run("uninstall", r.uninstall)
	t.Run("engine", r.engine)
}

func (r *rig) firstInstall(t *testing.T) {
	// As in `up`, the API server may not be listening yet.
	r.options = Options{Desired: cloudconfig.Desired{
		ClusterName: "shop-1", SubnetID: r.site.SubnetID, FloatingNetworkID: r.site.ExternalID, Provider: "amphora",
	}, KubePrism: true}
	must.Get(r.install(t, r.password, r.options))(t)
	for name, id := range r.servers {
		must.Eventually(t, "the lab", 3*time.Minute, func(ctx context.Context) error {
			node, err := r.kubeClient.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
			if err == nil && node.Spec.ProviderID != "openstack:///"+id {
				err = fmt.Errorf("%s has ProviderID %q", name, node.Spec.ProviderID)
			}
			return err
		})
	}
	r.run(t, "kubectl", "create", "service", "loadbalancer", "web", "--tcp=80")
	must.Eventually(t, "the lab", 3*time.Minute, func(ctx context.Context) error {
		service, err := r.kubeClient.CoreV1().Services("default").Get(ctx, "web", metav1.GetOptions{})
		if err == nil && len(service.Status.LoadBalancer.Ingress) == 0 {
			err = fmt.Errorf("no address: %s", r.run(t, "kubectl", "events"))
		}
		return err
	})
	state, made := r.state(t), r.made(t)
	if !state.Ours || state.Ready != 1 || state.ClusterName != "shop-1" || len(made) != 1 || state.Credential.ID != made[0].ID {
		t.Errorf("%+v with credentials %v", state, made)
	}
	if list := strings.Fields(r.run(t, "helm", "list", "-n", Namespace, "--no-headers")); list[0] != ReleaseName || !slices.Contains(list, "deployed") {
		t.Errorf("helm lists %q", list)
	}
	secret := cloudconfig.ParseConf(must.Get(cloudconfig.ReadSecret(t.Context(), r.kubeClient,
		Namespace, cloudconfig.SecretName))(t).Data[cloudconfig.ConfKey]).Global.CredentialSecret
	if strings.Contains(r.run(t, "helm", "get", "all", "-n", Namespace, ReleaseName), secret) {
		t.Error("Helm's history holds the credential")
	}
}

func (r *rig) permissions(t *testing.T) {
	log := r.run(t, "kubectl", "logs", "-n", Namespace, r.state(t).Pods[0].Name)
	if !strings.Contains(log, "EnsuredLoadBalancer") || strings.Contains(log, "forbidden") {
		t.Errorf("the CCM lacks a permission:\n%s", log)
	}
}

func (r *rig) repeat(t *testing.T) {
	before := r.Simulator.Inventory().Only("application_credential")
	discovered := must.Get(Discover(t.Context(), r.kubeClient, r.restricted))(t)
	for session, o := range map[*openstack.Session]Options{r.password: r.options, r.restricted: discovered} {
		if change := must.Get(Plan(t.Context(), r.kubeClient, session, o))(t).Detail; change != "" {
			t.Errorf("pending: %s", change)
		}
		must.Get(r.install(t, session, o))(t)
	}
	if revision := r.state(t).Release.Revision; revision != 1 || !slices.Equal(before, r.Simulator.Inventory().Only("application_credential")) {
		t.Errorf("revision %d, credentials %v", revision, r.made(t))
	}
	discovered.ClusterName = "other"
	_, err := r.install(t, r.password, discovered)
	must.Fail(t, err, `is "shop-1" and cannot become "other"`)
}

func (r *rig) edits(t *testing.T) {
	r.run(t, "kubectl", "delete", "clusterrolebinding", program)
	r.run(t, "kubectl", "patch", "clusterrole", program, "--type=json", `-p=[{"op":"remove","path":"/rules/0"}]`)
	r.run(t, "kubectl", "annotate", "-n", Namespace, "daemonset/"+program, "secret/"+cloudconfig.SecretName, "theirs=stays")
	r.converge(t, r.password, r.options, "restore deleted ClusterRoleBinding", "restore edited ClusterRole ")
}

func (r *rig) droppedSettings(t *testing.T) {
	drops := func(o Options) *Dropped { return must.Get(Drops(t.Context(), r.kubeClient, r.password, o))(t) }
	chosen := r.options
	chosen.Kustomize = folder(t, map[string]string{"kustomization.yaml": "labels: [{pairs: {team: blue}}]"})
	chosen.Values = parse(t, "cloudConfig: {loadBalancer: {lb-provider: amphora}}")
	if dropped := drops(chosen); dropped != nil {
		t.Errorf("new settings drop %+v", dropped)
	}
	r.converge(t, r.password, chosen, "update DaemonSet")
	// The provider is the same without the value.
	if dropped := drops(r.options); dropped == nil || !slices.Equal(dropped.Settings, []string{"--kustomize"}) ||
		!strings.Contains(fmt.Sprint(dropped.Diff), "team: blue") {
		t.Errorf("a bare install drops %+v", dropped)
	}

	// Earlier releases kept no record.
	records := storage.Init(driver.NewSecrets(r.kubeClient.CoreV1().Secrets(Namespace)))
	last := must.Get(records.Last(ReleaseName))(t)
	delete(last.Chart.Metadata.Annotations, "openstack-talos/given")
	if err := records.Update(last); err != nil {
		t.Fatal(err)
	}
	if same, bare := drops(chosen), drops(r.options); same != nil || bare == nil || !bare.Unrecorded {
		t.Errorf("without a record, a repeat drops %+v, and a bare install %+v", same, bare)
	}
	r.converge(t, r.password, r.options, "update DaemonSet")
}

func (r *rig) crash(t *testing.T) {
	broken := r.options
	broken.Values = parse(t, "cloudConfig: {global: {auth-url: 'http://127.0.0.1:1/v3'}}")
	_, err := r.install(t, r.password, broken)
	must.Fail(t, err, "cloudConfig.global.auth-url", "connection refused")
	if r.state(t).Ready != 1 {
		t.Error("a wrong auth-url has replaced a CCM that worked")
	}
	// Where the pods may have a way of their own, only they can tell.
	broken.Values["hostAliases"] = []any{map[string]any{"ip": "127.0.0.1", "hostnames": []any{"keystone.test"}}}
	_, err = r.install(t, r.password, broken)
	must.Fail(t, err, "keeps crashing", "127.0.0.1:1", "connection refused")
	if pods := r.state(t).Pods; len(pods) != 1 || pods[0].Ready {
		t.Errorf("pods are %+v", pods)
	}
}

func (r *rig) newCredential(t *testing.T) {
	old, pod := r.made(t)[0], r.state(t).Pods[0]
	if err := cloudconfig.DeleteCredential(t.Context(), r.password, old.ID); err != nil {
		t.Fatal(err)
	}
	r.converge(t, r.password, r.options, "make an application credential")
	withGroups := r.options
	withGroups.ManageSecurityGroups = true
	r.converge(t, r.password, withGroups, "replace the cluster's credential, which lacks access rules")
	if state, made := r.state(t), r.made(t); len(made) != 1 || made[0].ID != state.Credential.ID || state.Ready != 1 || state.Pods[0].Name == pod.Name {
		t.Errorf("%+v with credentials %v", state, made)
	}
}

func (r *rig) uninstall(t *testing.T) {
	ctx, task := t.Context(), progress.Reporter(nil).Task("", "ccm")
	must.Fail(t, Uninstall(ctx, r.kubeClient, r.password, false, task), "default/web", "--force")
	if err := Uninstall(ctx, r.kubeClient, r.password, true, task); err != nil {
		t.Fatal(err)
	}
	if left := r.run(t, "kubectl", "get", "daemonsets,pods,secrets,serviceaccounts,roles,clusterroles", "-A", "-o",
		"name"); strings.Contains(left, "openstack") || strings.Contains(left, cloudconfig.SecretName) || len(r.made(t)) > 0 {
		t.Errorf("left are %v and:\n%s", r.made(t), left)
	}

	// The load balancer that was left gives the name back, and the next CCM deletes it.
	o := must.Get(Discover(ctx, r.kubeClient, r.restricted))(t)
	o.KubePrism = true
	if o.ClusterName != "shop-1" || o.SubnetID != r.site.SubnetID || o.FloatingNetworkID != r.site.ExternalID {
		t.Fatalf("discovered %+v", o)
	}
	if warnings := r.converge(t, r.restricted, o, "add Secret", "install"); !strings.Contains(warnings, "your own application credential") {
		t.Errorf("warnings: %q", warnings)
	}
	r.run(t, "kubectl", "delete", "service", "web", "--timeout=3m")
	for range 2 {
		if err := Uninstall(ctx, r.kubeClient, r.password, false, task); err != nil {
			t.Fatal(err)
		}
	}
	simulated.LogIn(t, r.CloudsFile, "lab")
	if balancers := r.Simulator.Inventory().Only("loadbalancer"); len(balancers) != 1 || r.state(t).Installed {
		t.Errorf("left are %v and %+v", balancers, r.state(t))
	}
}

// engine tests package release here, so that one cluster serves both.
func (r *rig) engine(t *testing.T) {
	ctx := t.Context()
	dir := folder(t, map[string]string{
		"Chart.yaml": "{apiVersion: v2, name: addon, version: 1.0.0}",
		"templates/a.yaml": `
{apiVersion: v1, kind: Secret, metadata: {name: a}, type: {{ .Values.type }}, stringData: {a: hunter2, b: x{{ randAlpha 9 }}}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: a}, spec: {hard: {cpu: "0.5"}}}`,
	})
	addon := &release.Release{
		Name: "addon", Namespace: "addons", Chart: must.Get(release.Locate(ctx, dir))(t), Values: map[string]any{"type": corev1.SecretTypeTLS},
	}
	_, err := addon.Apply(ctx, r.kubeClient)
	must.Fail(t, err, "tls.crt")
	expect := func(want string) {
		t.Helper()
		if change := must.Get(addon.Apply(ctx, r.kubeClient))(t); change != want {
			t.Errorf("changed %q, want %q", change, want)
		}
	}
	addon.Values["type"] = "Opaque"
	expect("repeat revision 1, which is failed")
	// Neither the random value nor the quantity that the API server rewrites is a change.
	expect("")

	records := storage.Init(driver.NewSecrets(r.kubeClient.CoreV1().Secrets("addons")))
	for _, status := range []helm.Status{helm.StatusPendingUpgrade, helm.StatusPendingInstall, helm.StatusUninstalling} {
		last := must.Get(records.Last("addon"))(t)
		last.SetStatus(status, "killed")
		if err := records.Update(last); err != nil {
			t.Fatal(err)
		}
		expect(fmt.Sprintf("repeat revision %d, which is %s", last.Version, status))
	}
	addon.Values["type"] = "other"
	_, err = addon.Apply(ctx, r.kubeClient)
	if err == nil || !strings.Contains(err.Error(), "immutable") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}

	r.run(t, "helm", "install", "theirs", dir, "--set", "type=Opaque")
	addon.Name, addon.Namespace = "theirs", "default"
	_, err = addon.Apply(ctx, r.kubeClient)
	must.Fail(t, err, "another tool")
	must.Fail(t, addon.Remove(ctx, r.kubeClient), "another tool")
}
