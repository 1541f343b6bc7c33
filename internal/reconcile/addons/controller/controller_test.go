package controller

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
)

const (
	withImage = "\ncontroller: {image: example.org/controller:v1}"
	scaling   = "workers: [{name: web, count: 1, flavor: a, autoscale: {max: 3}}]"
	fixed     = "workers: [{name: web, count: 1, flavor: a}]"
	repair    = "\nrepair: {enabled: true}"
)

func load(t *testing.T, fields string) *spec.Cluster {
	t.Helper()
	path := filepath.Join(t.TempDir(), "cluster.yaml")
	header := "apiVersion: " + spec.APIVersion + "\nkind: " + spec.Kind + "\nname: demo\ncontrolPlane: {flavor: a}\n"
	must.Succeed(t, os.WriteFile(path, []byte(header+fields), 0o600))
	return must.Get(spec.Load(path))(t)
}

func scaledServer(node, pool, claim, hash string) (server infra.Server) {
	server.Metadata = map[string]string{}
	for key, value := range map[string]string{"node": node, "pool": pool, "claim": claim, "template": hash} {
		server.Metadata["openstack-talos."+key] = value
	}
	return server
}

func TestCheck(t *testing.T) {
	for fields, want := range map[string]string{
		fixed:               "",
		scaling + withImage: "",
		scaling + "\ncontroller: {external: true}": "",
		scaling:                              "workers[0].autoscale: this needs the controller",
		fixed + repair:                       "repair.enabled: this needs the controller",
		"addons: [{preset: metrics-server}]": "kubeletCertificates: false",
		scaling + "\ncontroller: {image: example.org/c:v1, values: {env: {a: b}}}": "controller.values.env must be a list",
	} {
		file := load(t, fields)
		if err := Check(t.Context(), file, ccm.FromFile(file, "1.34.0")); (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", fields, err, want)
		}
	}
	file := load(t, scaling+withImage)
	must.Fail(t, Check(t.Context(), file, ccm.FromFile(file, "1.29.9")), "needs Kubernetes 1.30")
}

func TestThePodTakesTheCCMsWayToTheCloud(t *testing.T) {
	file := load(t, scaling+`
controller: {image: example.org/controller:v1, values: {env: [{name: TZ, value: UTC}]}}
ccm: {values: {hostAliases: [{ip: 192.0.2.1, hostnames: [cloud.test]}], extraEnv: [{name: GODEBUG, value: x}]}}`)
	manager := ccm.FromFile(file, "1.34.0")
	manager.KubePrism, manager.Env = true, map[string]string{"https_proxy": "http://me:hidden@proxy.test", "no_proxy": ".svc"}
	release, proxy, err := Desired{File: file, CCM: manager, Settings: settingsOf(file)}.release()
	must.Succeed(t, err)
	manifest := must.Get(release.Render(t.Context(), "1.34.0"))(t)
	pod := must.Get(helm.Pods(manifest))(t)[0].Spec
	env := pod.Containers[0].Env
	if names := xslices.Map(env, func(v corev1.EnvVar) string { return v.Name }); fmt.Sprint(names) != "[https_proxy no_proxy TZ]" || len(pod.HostAliases) != 1 {
		t.Fatalf("the pod has the variables %v and the aliases %v", names, pod.HostAliases)
	}
	if from := env[0].ValueFrom.SecretKeyRef; from.Name != proxy.Name || string(proxy.Data[from.Key]) != manager.Env["https_proxy"] ||
		strings.Contains(fmt.Sprint(manifest, release.Values), "hidden") {
		t.Errorf("the proxy's password is in the release, or does not reach the pod: %v", env[0])
	}
}

func TestThePodToleratesTheTaintsOfControlPlanes(t *testing.T) {
	file := load(t, scaling+withImage)
	file.ControlPlane.Taints = []string{"dedicated=system:NoExecute"}
	release, _, err := Desired{File: file, CCM: ccm.FromFile(file, "1.34.0"), Settings: settingsOf(file)}.release()
	must.Succeed(t, err)
	got := fmt.Sprint(release.Values["tolerations"])
	if !strings.Contains(got, "map[effect:NoExecute key:dedicated operator:Exists]") || !strings.Contains(got, kube.ControlPlaneLabel) {
		t.Errorf("the tolerations are %s", got)
	}
}

func TestLowered(t *testing.T) {
	const two = "workers: [{name: web, count: 3, flavor: a}, {name: db, count: 1, flavor: a}]"
	for _, c := range []struct{ was, is, want string }{
		{two + repair, two + repair, ""},
		{two + repair, "workers: [{name: web, count: 2, flavor: a}, {name: db, count: 5, flavor: a}]", "2 1"},
		{two + repair, "workers: [{name: web, count: 3, flavor: a}]", "3 0"},
		{scaling, "workers: []", ""},
	} {
		got := ""
		if lowered := Lowered(settingsOf(load(t, c.was)), load(t, c.is)); lowered != nil {
			got = fmt.Sprint(lowered.Pools["web"].Count, lowered.Pools["db"].Count)
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", c.is, got, c.want)
		}
	}
}

func TestAPlanShowsNoValueOfTheSettings(t *testing.T) {
	const backup = "\nbackup: {schedule: '0 * * * *', to: 's3://backups/b', s3: {accessKeyID: a, secretAccessKey: %s}}"
	was, is := load(t, scaling+fmt.Sprintf(backup, "first")), load(t, fixed+repair+fmt.Sprintf(backup, "second"))
	const want = "turn on repair; turn off scaling; change the settings of backups; change the count or autoscale of the pool web"
	if got := strings.Join(settingsChanges(settingsOf(was), settingsOf(is)), "; "); got != want {
		t.Errorf("got %q", got)
	}
}

func TestPlanTemplates(t *testing.T) {
	stored := &controllerconfig.Template{Hash: "old"}
	installed := Installed{"template-web": must.Get(controllerconfig.Encode("template-web", stored))(t)}
	scaled := []infra.Server{scaledServer("a", "web", "a", "old"), scaledServer("b", "web", "b", "old"), scaledServer("c", "db", "c", "other")}
	for _, c := range []struct {
		template   *controllerconfig.Template
		scaled     []infra.Server
		detail     string
		disruptive bool
	}{
		{stored, scaled, "", false},
		{&controllerconfig.Template{Hash: "old", Server: infra.Template{ImageID: "anew"}}, scaled, "update the template of the pool web", false},
		{&controllerconfig.Template{Hash: "new"}, scaled[2:], "update the template of the pool web", false},
		{&controllerconfig.Template{Hash: "new"}, scaled, "a new template for the pool web, which replaces its 2 scaled nodes", true},
		{nil, nil, "delete the template of the pool web", false},
	} {
		var desired Desired
		if c.template != nil {
			desired.Templates = map[string]*controllerconfig.Template{"web": c.template}
		}
		plan := must.Get(desired.PlanTemplates(addons.Plan{}, installed, c.scaled))(t)
		if plan.Detail != c.detail || plan.Disruptive != c.disruptive || (plan.Action == graph.Update) != (c.detail != "") {
			t.Errorf("got %+v, want %q", plan, c.detail)
		}
	}
}

func TestDepartures(t *testing.T) {
	labelled := func(name, key, value string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Name: name, Labels: map[string]string{key: value}}
	}
	state := &cluster.Controller{
		// The second is a user's copy of the first.
		NodePools: []kube.NodePool{{ObjectMeta: labelled("web", keys.Pool, "web")}, {ObjectMeta: labelled("mine", keys.Pool, "web")}},
		Claims:    []kube.NodeClaim{{ObjectMeta: labelled("web-a", kube.NodePoolLabel, "web")}, {ObjectMeta: labelled("mine-a", kube.NodePoolLabel, "mine")}},
	}
	ours, users, orphan := scaledServer("ours", "web", "web-a", ""), scaledServer("users", "web", "mine-a", ""), scaledServer("orphan", "web", "gone", "")
	const ownPools = "\ncontroller: {ownNodePools: true}"
	for _, c := range []struct {
		fields  string
		scaled  []infra.Server
		want    string
		refused bool
	}{
		{scaling, []infra.Server{ours, users, orphan}, "[]", false},
		{fixed + ownPools, []infra.Server{ours, users, orphan}, "[web [ours]]", false},
		{fixed, nil, "[web []]", false},
		{fixed + repair, []infra.Server{ours, orphan}, "[web [ours orphan]]", false},
		{fixed, []infra.Server{users}, "[web []]", true},
		{"workers: [{name: db, count: 0, flavor: a, autoscale: {max: 1}}]", []infra.Server{ours, users}, "[web [ours]]", true},
	} {
		all, err := Departures(load(t, c.fields), state, c.scaled)
		got := fmt.Sprint(xslices.Map(all, func(d Departure) string { return fmt.Sprint(d.Pool, " ", d.Nodes) }))
		if got != c.want || (err != nil) != c.refused {
			t.Errorf("%s: got %s and %v, want %s", c.fields, got, err, c.want)
		}
	}
}

func TestOnlyNewSettingsOfBackupsAreWaitedFor(t *testing.T) {
	settings := settingsOf(load(t, `backup: {schedule: "17 * * * *", to: swift://backups}`))
	other := *settings.Backup
	other.To = "swift://elsewhere"
	stopped, stop := context.WithCancel(t.Context())
	stop()
	for _, c := range []struct {
		hadBackups bool
		worked     string
		waits      bool
	}{{true, settings.Backup.Checksum(), false}, {true, other.Checksum(), true}, {true, "", true}, {false, settings.Backup.Checksum(), true}} {
		report := must.Get(json.Marshal(controllerconfig.BackupReport{Worked: c.worked, Error: "the store is down", Failures: 9}))(t)
		client := &kube.Client{Interface: fake.NewClientset(&corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: controllerconfig.StatusConfigMap},
			Data:       map[string]string{controllerconfig.StatusBackup: string(report)},
		})}
		work := &draft{Desired: Desired{Settings: settings}, changed: true, hadBackups: c.hadBackups}
		err := work.awaitFirstBackup(stopped, progress.Reporter(nil).Task("", "controller"), client)
		if (err != nil) != c.waits {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
