//go:build linux

package controller

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/cluster/archive"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// passwordRig has a login that may make credentials on every cloud.
func passwordRig(t *testing.T, fields string) *rig {
	r := emptyRig(t, lab.Options{}, fields)
	r.Environ["OS_CLOUD"] = "lab-password"
	r.up()
	return r
}

// controllerSecrets returns the Secrets of the controller's namespace, by name.
func (r *rig) controllerSecrets() map[string]*corev1.Secret {
	r.Helper()
	found := map[string]*corev1.Secret{}
	for _, secret := range must.Get(r.kube.CoreV1().Secrets(controllerconfig.Namespace).List(r.Context(), metav1.ListOptions{}))(r.T).Items {
		found[secret.Name] = &secret
	}
	return found
}

// controllerSession logs in as the controller, and demands that it has no other credential.
func (r *rig) controllerSession() *openstack.Session {
	r.Helper()
	login := must.Get(controllerconfig.ReadLogin(r.controllerSecrets()[controllerconfig.LoginSecret]))(r.T)
	if made := r.controllerCredentials(clusterName); !slices.Equal(made, []string{login.ApplicationCredentialID}) {
		r.Errorf("the controller has the credential %s, and Keystone has %v for it", login.ApplicationCredentialID, made)
	}
	return must.Get(openstack.Connect(r.Context(), login, openstack.Options{}))(r.T)
}

func (r *rig) controllerCredentials(cluster string) (ids []string) {
	r.Helper()
	for _, line := range r.inventory() {
		if words := strings.Fields(line); words[0] == "application_credential" && strings.Contains(line, "-"+cluster+"-") && strings.Contains(line, "-control-") {
			ids = append(ids, words[1])
		}
	}
	return ids
}

// controllerMay reports whether the controller's credential has a rule such as "POST /**/servers".
func (r *rig) controllerMay(call string) bool {
	r.Helper()
	rules := r.controllerSession().ApplicationCredential.AccessRules
	return slices.ContainsFunc(rules, func(rule openstack.AccessRule) bool { return rule.Method+" "+rule.Path == call })
}

// emptyAtTheEnd deletes the backups of all clusters under a prefix, as `down` leaves them.
func emptyAtTheEnd(t *testing.T, backups archive.Archive) {
	t.Cleanup(func() {
		for _, b := range must.Get(archive.List(context.Background(), backups.Store))(t) {
			must.Succeed(t, backups.Store.Delete(context.Background(), b.Name))
		}
	})
}

func TestInstallRefusesBeforeAnyWrite(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	r := emptyRig(t, lab.Options{NoKubernetes: true}, poolFromZero+"\ncontroller: null")
	for _, command := range []string{"validate", "plan", "up --yes"} {
		r.prints(2, command, "workers[0].autoscale", "make image", "controller.image")
	}

	r.edit("controller: {image: " + controllerImage + ", values: {replica: 2}}")
	r.prints(2, "validate", "controller.values", `Did you mean "replicas"?`)

	r.edit("controller: {image: " + controllerImage + "}")
	r.edit("workers: [{name: web, count: 0, flavor: m1.smal, autoscale: {max: 3, flavors: [m1.small, m1.larg, m1.tiny]}}]")
	r.prints(1, "up --yes", "workers[0].flavor", "workers[0].autoscale.flavors[1]", "workers[0].autoscale.flavors[2]")

	r.edit("workers: [{name: web, count: 0, flavor: m1.small, autoscale: {max: 200}}]")
	r.prints(0, "plan", "to reach every autoscale.max")
	if r.Simulator != nil && len(r.Simulator.Writes()) > 0 {
		t.Errorf("it wrote: %v", r.Simulator.Writes())
	}
}

func TestInstallChangeAndRemove(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	const repair = "\nrepair: {enabled: true}"
	r := passwordRig(t, poolFromZero+repair)

	r.step("a second run changes nothing", func(r *rig) {
		before := r.controllerSecrets()
		r.run("plan --exit-code")
		r.up()
		if !maps.EqualFunc(before, r.controllerSecrets(), func(a, b *corev1.Secret) bool { return a.ResourceVersion == b.ResourceVersion }) {
			r.Error("a Secret was written")
		}
	})

	r.step("the namespace holds no key of the cluster", func(r *rig) {
		bundle := must.Get(secrets.LoadBundle(r.Path("secrets.yaml")))(r.T)
		stored := r.controllerSecrets()
		text := must.Get(controllerconfig.Decode[controllerconfig.Template](stored["template-web"]))(r.T).Config.Text
		for _, secret := range stored {
			text = slices.Concat(append(slices.Collect(maps.Values(secret.Data)), text)...)
		}
		certs := bundle.Certs
		for name, key := range map[string][]byte{
			"Talos CA": certs.OS.Key, "Kubernetes CA": certs.K8s.Key, "etcd CA": certs.Etcd.Key, "aggregator CA": certs.K8sAggregator.Key,
			"service account": certs.K8sServiceAccount.Key, "token": []byte(bundle.Secrets.BootstrapToken),
			"secretbox": []byte(bundle.Secrets.SecretboxEncryptionSecret),
		} {
			if bytes.Contains(text, key) || bytes.Contains(text, []byte(base64.StdEncoding.EncodeToString(key))) {
				r.Errorf("it holds the %s key", name)
			}
		}
		namespace := must.Get(r.kube.CoreV1().Namespaces().Get(r.Context(), controllerconfig.Namespace, metav1.GetOptions{}))(r.T)
		if namespace.Labels["pod-security.kubernetes.io/enforce"] != "restricted" {
			r.Errorf("the namespace has the labels %v", namespace.Labels)
		}
	})

	r.step("its own credential builds a node", func(r *rig) {
		if !r.controllerMay("POST /**/security-groups") || r.controllerMay("POST /**/servers/*/action") {
			r.Errorf("it has the rules %v", r.controllerSession().ApplicationCredential.AccessRules)
		}
		r.deploy("web", 1, "500m")
		r.awaitPool("web", 1)
		r.awaitPods("web", 1)
	})

	r.step("only what outdates a node is disruptive", func(r *rig) {
		r.edit("workers: [{name: web, count: 0, flavor: m1.small, autoscale: {max: 5, flavors: [m1.small, m1.medium]}}, {name: db, count: 0, flavor: m1.small}]")
		if plan := r.run("plan -o json"); !strings.Contains(plan, "add the template of the pool db") || strings.Contains(plan, "template of the pool web") {
			r.Errorf("the plan is:\n%s", plan)
		}
		r.edit("workers: [{name: web, count: 0, flavor: m1.small, labels: {tier: front}, autoscale: {max: 3}}]")
		r.prints(0, "plan -o json", "replaces its 1 scaled node")
		r.prints(2, "up", "--yes")
		r.edit(poolFromZero)
	})

	r.step("a lowered count is stored before a node goes", func(r *rig) {
		r.edit("workers: [{name: web, count: 0, flavor: m1.small, autoscale: {max: 3}}, {name: db, count: 1, flavor: m1.small, taints: ['db:NoSchedule']}]")
		r.up()
		r.edit(poolFromZero)
		printed := r.up()
		_, afterwards, _ := strings.Cut(printed, "controller ahead of the nodes: done")
		if !strings.Contains(afterwards, "node auto-db-") || r.controllerSecrets()["template-db"] != nil {
			r.Errorf("the order is wrong, or the template stays:\n%s", printed)
		}
		r.awaitPool("db", 0)
	})

	r.step("a credential is rotated, and a dead one replaced", func(r *rig) {
		first := r.controllerSession()
		r.prints(0, "credential rotate --yes", "Controller's:", first.ApplicationCredential.ID)
		second := r.controllerSession()
		r.run("plan --exit-code")
		user := r.Cloud("lab-password")
		r.Must(applicationcredentials.Delete(r.Context(), user.Identity, user.UserID, second.ApplicationCredential.ID).Err)
		r.prints(3, "plan --exit-code", "make an application credential for the controller")
		r.up()
		r.controllerSession()
	})

	r.step("a pool that stops scaling keeps local data until told", func(r *rig) {
		r.pinVolume("data", corev1.LabelHostname, r.nodes("web")[0].Name)
		r.edit("workers: []")
		r.prints(1, "up --yes --no-verify", "--delete-local-data")
		r.run("up --yes --no-verify --delete-local-data")
		if left := r.holds("server", "web"); len(left) > 0 || len(r.holds("port", "web")) > 0 || r.controllerSecrets()["template-web"] != nil {
			r.Errorf("left are the servers %v, a port or the template", left)
		}
		r.run("plan --exit-code")
	})

	r.step("fewer jobs mean fewer rights", func(r *rig) {
		r.edit(poolFromZero + "\nrepair: null")
		r.prints(0, "plan -o json", "turn off repair", "turn on scaling", "access rules that these settings do not need")
		r.up()
		if r.controllerMay("POST /**/security-groups") || !r.controllerMay("POST /**/servers") {
			r.Errorf("it has the rules %v", r.controllerSession().ApplicationCredential.AccessRules)
		}
		// The first pod has moved to the control plane, while there was no pool.
		r.resize("web", 2)
		r.awaitPool("web", 1)
	})

	r.step("a file without it uninstalls it", func(r *rig) {
		r.edit("workers: []\ncontroller: null")
		r.up()
		pods := must.Get(r.kube.AppsV1().Deployments(controllerconfig.Namespace).List(r.Context(), metav1.ListOptions{}))(r.T).Items
		if len(pods)+len(r.controllerSecrets())+len(r.controllerCredentials(clusterName))+len(r.holds("server", "web")) > 0 {
			r.Errorf("left are %d Deployments, the Secrets %v, and of the project %q", len(pods), slices.Collect(maps.Keys(r.controllerSecrets())), r.inventory())
		}
		r.run("plan --exit-code")
	})
}

func TestInstallForAnExternalController(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	// The pool's image is its own, so that no server uses it.
	r := emptyRig(t, lab.Options{}, "controller: {external: true, credentialCloud: lab}\n"+
		"workers: [{name: web, count: 0, flavor: m1.small, extensions: [siderolabs/iscsi-tools], autoscale: {max: 1}}]")
	if printed := r.up(); !strings.Contains(printed, "openstack-talos-controller --kubeconfig") || len(r.Controller.PIDs()) > 0 {
		t.Errorf("a pod runs, or `up` does not say what to run:\n%s", printed)
	}
	r.run("plan --exit-code")
	r.run("image prune --yes")
	r.run("plan --exit-code")

	ctx, stop := context.WithCancel(t.Context())
	var log bytes.Buffer
	program := r.Command(ctx, tier.Controller(t), "--kubeconfig", r.Environ["KUBECONFIG"])
	program.Stderr = &log
	r.Must(program.Start())
	defer func() {
		stop()
		_ = program.Wait() // It was killed.
		if t.Failed() {
			t.Logf("the controller's log:\n%s", &log)
		}
	}()
	r.deploy("web", 1, "500m")
	r.awaitPods("web", 1)
	r.awaitPool("web", 1)
	// It cannot be scaled to zero, and its credential is not ours to delete. Only the lease keeps it from building.
	r.down()
}

func TestDownStopsTheControllerFirst(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	r := passwordRig(t, "workers: [{name: web, count: 0, flavor: m1.small, autoscale: {max: 6}}]\n"+
		fmt.Sprintf("backup: {schedule: %q, to: swift://backups/down}", farSchedule()))
	backups := r.backupArchive(r.backupStatus(0).ID)
	emptyAtTheEnd(t, backups)
	if r.Simulator != nil {
		r.step("up brings it back after a down that got no further", func(r *rig) {
			lift := r.Simulator.Intercept(func(c *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
				if c.Method == http.MethodDelete && c.Service != simulator.Keystone && !strings.Contains(c.Path, "security-groups") {
					return c.Fail(http.StatusForbidden, "not now")
				}
				return proceed()
			})
			r.exits(1, "down --yes")
			lift()
			if len(r.Controller.PIDs())+len(r.controllerCredentials(clusterName)) > 0 {
				r.Error("the controller still runs, or has a credential")
			}
			r.up()
			r.controllerSession()
		})
	}

	r.deploy("web", 1, "600m")
	first := r.awaitPool("web", 1)[0].Name
	r.resize("web", 6)
	r.Eventually("a launch", func() string {
		if len(r.holds("port", "web")) < 2 {
			return "there is no second port"
		}
		return ""
	})
	r.prints(0, "down --yes -o wide", first, "stop it first", "swift://backups/down")
	if now := r.inventory(); !slices.Equal(now, r.before) || len(must.Get(backups.List(t.Context()))(t)) == 0 {
		t.Errorf("the backups are gone, or the project holds %q", now)
	}
}

func TestRestoreAndDrillWithScaledNodes(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	r := passwordRig(t, poolFromZero+fmt.Sprintf("\nbackup: {schedule: %q, to: swift://backups/drill, keep: {last: 1}}", farSchedule()))
	backups := r.backupArchive(r.backupStatus(0).ID)
	emptyAtTheEnd(t, backups)
	r.deploy("web", 1, "500m")
	scaled := r.awaitPool("web", 1)[0]
	r.awaitPods("web", 1)
	r.run("etcd snapshot db.snapshot")

	r.step("a copy has nothing of the original's controller", func(r *rig) {
		theirs, stored := r.controllerSecrets(), r.backupNames(backups)
		other := &rig{Env: r.Elsewhere(), cloud: r.cloud}
		other.WriteFile("cluster.yaml", strings.Replace(r.ReadFile("cluster.yaml"), "name: "+clusterName, "name: drill", 1))
		defer other.Try(testenv.KubectlPlugin, "down", "--yes")
		other.run("etcd restore " + r.Path("db.snapshot") + " --yes --secrets " + r.Path("secrets.yaml"))
		other.connect()
		ours := other.controllerSecrets()
		for _, name := range []string{controllerconfig.SettingsSecret, controllerconfig.LoginSecret, "template-web"} {
			if ours[name] == nil || maps.EqualFunc(ours[name].Data, theirs[name].Data, bytes.Equal) {
				r.Errorf("the copy lacks the Secret %s, or has the original's", name)
			}
		}
		for _, claim := range other.nodeClaims() {
			if claim.GetUID() == r.nodeClaims()[0].GetUID() {
				r.Errorf("the copy has the NodeClaim %s", claim.GetName())
			}
		}
		if pod := other.awaitPods("web", 1)[0]; !strings.HasPrefix(pod.Spec.NodeName, "drill-web-") || len(other.nodes("web")) > 0 {
			r.Errorf("the copy runs its pod on %s, or has a Node of the original", pod.Spec.NodeName)
		}
		r.Eventually("the copy's first backup", func() string {
			if report := other.backupReport(); report.URL == "" {
				return fmt.Sprintf("%+v", report)
			}
			return ""
		})
		other.run("down --yes")
		if now := r.backupNames(backups); !slices.Contains(now, stored[0]) || r.awaitPool("web", 1)[0].UID != scaled.UID {
			r.Errorf("the original has lost its node, or its backup %s: %v", stored[0], now)
		}
	})

	r.step("the cluster itself keeps its node, and gets today's settings", func(r *rig) {
		old := r.controllerSession().ApplicationCredential.ID
		r.edit("workers: [{name: web, count: 0, flavor: m1.small, autoscale: {max: 2}}]")
		for id := range r.holds("server", "cp") {
			r.Must(servers.Delete(r.Context(), r.cloud.Compute, id).Err)
		}
		r.Eventually("the control plane to go", func() string { return strings.Join(slices.Collect(maps.Values(r.holds("server", "cp"))), " ") })
		r.run("etcd restore db.snapshot --yes")
		r.connect()
		settings := must.Get(controllerconfig.Decode[controllerconfig.Settings](r.controllerSecrets()[controllerconfig.SettingsSecret]))(r.T)
		if settings.Pools["web"].Autoscale.Max != 2 || r.controllerSession().ApplicationCredential.ID == old {
			r.Errorf("the controller has the snapshot's credential, or the pools %+v", settings.Pools)
		}
		if node := r.awaitPool("web", 1)[0]; node.UID != scaled.UID {
			r.Errorf("%s has taken the place of %s", node.Name, scaled.Name)
		}
		r.run("plan --exit-code")
	})
}
