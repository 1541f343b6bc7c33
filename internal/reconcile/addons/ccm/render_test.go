package ccm

import (
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
)

func object[T any](t *testing.T, manifest, kind string) (found T) {
	t.Helper()
	for document := range strings.SplitSeq(manifest, "\n---\n") {
		if strings.Contains(document, "\nkind: "+kind+"\n") {
			if err := yaml.UnmarshalStrict([]byte(document), &found); err != nil {
				t.Fatal(err)
			}
			return found
		}
	}
	t.Fatalf("no %s in:\n%s", kind, manifest)
	return found
}

func folder(t *testing.T, files map[string]string) string {
	t.Helper()
	dir, tree := t.TempDir(), fstest.MapFS{}
	for name, text := range files {
		tree[name] = &fstest.MapFile{Data: []byte(text)}
	}
	if err := os.CopyFS(dir, tree); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestRender(t *testing.T) {
	sim := simulated.Start(t, "odd-catalog")
	login := sim.Restricted.Credentials
	o := Options{
		Desired: cloudconfig.Desired{
			ClusterName: "007",
			SubnetID:    "s",
			Env:         map[string]string{"HTTPS_PROXY": "http://me:hunter2@proxy", "NO_PROXY": "$(a)", "HTTP_PROXY": "ours"},
			Values:      parse(t, "{controllerExtraArgs: '- --concurrent-service-syncs=3', extraEnv: [{name: HTTP_PROXY, value: theirs}]}"),
		},
		KubernetesVersion: "1.35.2", KubePrism: true, Kustomize: folder(t, map[string]string{
			"kustomization.yaml": "images: [{name: " + imageRepository + ", newName: mirror/ccm}]",
		}),
	}
	shown := must.Get(Render(t.Context(), nil, sim.Restricted, o, true))(t)
	data := object[corev1.Secret](t, shown, "Secret").StringData
	settings := cloudconfig.ParseConf([]byte(data[cloudconfig.ConfKey]))
	if settings.Global.CredentialSecret != login.ApplicationCredentialSecret.Reveal() || data["ca.crt"] == "" || data["ca.crt"] != string(login.CACert) ||
		!strings.Contains(data[cloudconfig.ConfKey], `ca-file = "/etc/config/ca.crt"`) || data["HTTPS_PROXY"] != o.Env["HTTPS_PROXY"] {
		t.Errorf("the Secret holds %q", data)
	}
	template := object[appsv1.DaemonSet](t, shown, "DaemonSet").Spec.Template
	pod, container := template.Spec, template.Spec.Containers[0]
	if container.Image != "mirror/ccm:v1.35.0" || !slices.Contains(container.Args, "--cluster-name=007") ||
		!slices.Contains(container.Args, "--concurrent-service-syncs=3") {
		t.Errorf("runs %s %q", container.Image, container.Args)
	}
	if !pod.HostNetwork || pod.DNSPolicy != corev1.DNSDefault || len(pod.Volumes) != 1 || pod.Volumes[0].Secret.SecretName != cloudconfig.SecretName ||
		!slices.Equal(pod.Tolerations, []corev1.Toleration{{Operator: "Exists"}}) {
		t.Errorf("this pod would not start on a new Talos node: %+v", pod)
	}
	var env []string
	for _, variable := range container.Env {
		env = append(env, variable.Name+"="+variable.Value)
	}
	if want := "HTTPS_PROXY= KUBERNETES_SERVICE_HOST=127.0.0.1 KUBERNETES_SERVICE_PORT=7445 NO_PROXY=$$(a) HTTP_PROXY=theirs"; strings.Join(env, " ") != want {
		t.Errorf("the environment is %q", env)
	}

	hidden := must.Get(Render(t.Context(), nil, sim.Password, o, false))(t)
	if !strings.Contains(hidden, keys.ConfigChecksum) || strings.Contains(hidden, template.Annotations[keys.ConfigChecksum]) {
		t.Error("another credential would not restart the pods")
	}
	for _, want := range []string{"- name: HTTP_PROXY\n          value: [hidden]\n", `value: "7445"`, "--cluster-name=007", "--concurrent-service-syncs=3"} {
		if !strings.Contains(hidden, want) {
			t.Errorf("want only the user's variable hidden, and %q in:\n%s", want, hidden)
		}
	}
	hidden += must.Get(Render(t.Context(), nil, sim.Restricted, o, false))(t)
	for _, secret := range []string{"hunter2", login.ApplicationCredentialSecret.Reveal(), sim.Password.Credentials.Password.Reveal(), "auth-url"} {
		if strings.Contains(hidden, secret) {
			t.Errorf("%q shows", secret)
		}
	}
	_, err := Render(t.Context(), nil, sim.Password, o, true)
	must.Fail(t, err, "never makes one")
	if writes := sim.Writes(); len(writes) > 0 {
		t.Errorf("rendering wrote: %v", writes)
	}
}

func TestAnotherChartGetsValuesForTalosAndNoSecret(t *testing.T) {
	sim := simulated.Start(t, "")
	login := sim.Restricted.Credentials
	chart := folder(t, map[string]string{
		"Chart.yaml":       "{apiVersion: v2, name: other, version: 1.0.0}",
		"values.yaml":      "{itsOwn: 0, controllerExtraArgs: '', extraVolumes: [host], dnsPolicy: ClusterFirst, secret: {create: true}, cluster: {name: kubernetes}}",
		"templates/a.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {values: {{ toJson .Values | quote }}}",
		"templates/b.yaml": "{apiVersion: apps/v1, kind: Deployment, metadata: {name: b}, spec: {template: {spec: {containers: [{args: [" +
			program + ", --cluster-name=demo]}]}}}}",
	})
	values := parse(t, "{itsOwn: 1, controllerExtraArgs: [--a], cloudConfig: {global: {application-credential-id: '"+login.ApplicationCredentialID+
		"', application-credential-secret: '"+login.ApplicationCredentialSecret.Reveal()+"'}}}")
	manifest := must.Get(Render(t.Context(), nil, sim.Password, Options{
		Desired: cloudconfig.Desired{ClusterName: "demo", Values: values}, Chart: chart,
	}, false))(t)
	got := object[corev1.ConfigMap](t, manifest, "ConfigMap").Data["values"]
	for _, want := range []string{
		`"extraVolumes":[]`, `"dnsPolicy":"Default"`, `"create":false`, `"cluster":{"name":"demo"}`, `"itsOwn":1`, `"- \"--a\"\n"`, keys.ConfigChecksum,
	} {
		if !strings.Contains(got, want) || strings.Contains(got, "cloudConfig") {
			t.Errorf("want %s and no cloudConfig in %s", want, got)
		}
	}
	must.Fail(t, Check(t.Context(), sim.Password, Options{
		Desired: cloudconfig.Desired{ClusterName: "demo", Values: parse(t, "itsOnw: 1")}, Chart: chart,
	}), `Did you mean "itsOwn"?`)
}

func TestCheckRefusesBadValues(t *testing.T) {
	sim := simulated.Start(t, "no-octavia")
	for values, want := range map[string]string{
		"nodeSelecter: {}":                        `Did you mean "nodeSelector"?`,
		"controllerExtraArgs: [--cluster-name=x]": `cluster name "x" in place of "demo"`,
		"podLabels: {port: 80}":                   "DaemonSet is not valid",
		"image: latest":                           "image must be a map",
		"image: {tga: v1}":                        "image.tga",
		"extraEnv: {A: b}":                        "extraEnv must be a list",
		"controllerExtraArgs: --v=4":              "must be a list of flags",
		"cluster: {name: other}":                  `cluster.name must be "demo"`,
		"cluster: {nane: demo}":                   "cluster.nane",
		"secret: {enabled: false}":                "secret.enabled must be true",
		"secret: {key: a}":                        "secret.key",
		"image: {tag: 1.30}":                      "image.tag must be text",
		"serviceMonitor: {enabled: true}":         "needs the upstream chart",
		"extraVolumes: [{name: a, hostPath: {path: /usr/libexec/kubernetes/kubelet-plugins/volume/exec}}]": "which Talos lacks",
		"cloudConfigContents: x":                               "under cloudConfig",
		"cloudConfig: {global: {region: other}}":               "delete their Nodes",
		"cloudConfig: {global: {username: me}}":                "has no password",
		"cloudConfig: {loadBalancer: {enabled: true}}":         "no Octavia",
		"cloudConfig: {global: {os-endpoint-type: publicURL}}": "public, internal or admin",
	} {
		err := Check(t.Context(), sim.Password, Options{Desired: cloudconfig.Desired{ClusterName: "demo", Values: parse(t, values)}})
		must.Fail(t, err, want)
		if !problem.IsUsage(err) {
			t.Errorf("%s: not a usage error", values)
		}
	}
	moved := folder(t, map[string]string{"kustomization.yaml": "namespace: elsewhere"})
	must.Fail(t, Check(t.Context(), sim.Password, Options{Desired: cloudconfig.Desired{ClusterName: "demo"}, Kustomize: moved}), "in kube-system, but runs 0")
	if err := Check(t.Context(), sim.Password, Options{Desired: cloudconfig.Desired{ClusterName: "demo"}}); err != nil {
		t.Error(err)
	}
}
