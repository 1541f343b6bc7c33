package export

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"text/template"

	"github.com/Masterminds/sprig/v3"
	"github.com/google/go-cmp/cmp"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"

	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
)

// bootstrapped does what the Talos bootstrap provider does with a TalosConfig, short of the hostname.
func bootstrapped(in machineconfig.Input, talosConfig object) []byte {
	input := must.Value(generate.NewInput(in.Cluster.Name, "https://"+netip.AddrPortFrom(in.Endpoint, 6443).String(), in.KubernetesVersion,
		generate.WithVersionContract(must.Value(config.ParseContractFromVersion(talosConfig["talosVersion"].(string)))), generate.WithSecretsBundle(in.Secrets)))
	input.PodNet, input.ServiceNet = []string{in.Cluster.Kubernetes.PodCIDR}, []string{in.Cluster.Kubernetes.ServiceCIDR}
	var patches []configpatcher.Patch
	for _, text := range talosConfig["strategicPatches"].([]string) {
		patches = append(patches, must.Value(configpatcher.LoadPatch([]byte(text))))
	}
	base := must.Value(input.Config(must.Value(machine.ParseType(talosConfig["generateType"].(string)))))
	return must.Value(must.Value(configpatcher.Apply(configpatcher.WithConfig(base), patches)).Bytes())
}

// essentials drops from a config what differs by design: the hostname, the installer, the
// made-up endpoint, and the image of a kube-proxy that does not run.
func essentials(in machineconfig.Input, text []byte) map[string]any {
	documents := map[string]any{}
	for _, entry := range must.Value(decode(text)) {
		document := entry.(object)
		if kind, _ := document["kind"].(string); kind != "" {
			name, _ := document["name"].(string)
			documents[kind+"/"+name] = document
			continue
		}
		m := ensureMap(document, "machine")
		delete(m, "install")
		delete(ensureMap(m, "network"), "hostname")
		delete(ensureMap(m, "features"), "stableHostname")
		if proxy := ensureMap(document, "cluster", "proxy"); proxy["disabled"] == true {
			delete(proxy, "image")
		}
		if list, set := ensureMap(m, "env")["no_proxy"].(string); set {
			ensureMap(m, "env")["no_proxy"] = machineconfig.WithoutPlaceholders(in, list)
		}
		for _, holder := range []object{m, ensureMap(document, "cluster", "apiServer")} {
			names, _ := holder["certSANs"].([]any)
			holder["certSANs"] = append([]any{}, slices.DeleteFunc(names, func(name any) bool { return name == in.Endpoint.String() })...)
		}
		documents["v1alpha1"] = document
	}
	delete(documents, "HostnameConfig/")
	return documents
}

func TestTheBootstrapProviderArrivesAtOurConfig(t *testing.T) {
	for _, version := range []string{"v1.11.6", "v1.12.6", "v1.13.9"} {
		file := load("full")
		file.Talos.Version, file.Kubernetes.Version, file.ControlPlane.Schedulable = version, "1.34.1", new(true)
		file.Talos.Tailscale, file.Kubernetes.ProjectLabel = nil, ""
		file.Talos.Patches = []spec.Patch{{YAML: []byte("machine:\n  files:\n    - {path: /var/a, op: create, permissions: 0o644, content: text}\n")}}
		c := must.Value(startCluster(targetCAPI, file, ClusterOptions{Secrecy: Secrecy{NotSecret: []string{"talos.patches[0]"}}}))
		for _, pool := range file.Pools() {
			want := essentials(c.talos, must.Value(machineconfig.ForNode(c.talos, pool, "node")))
			if diff := cmp.Diff(want, essentials(c.talos, bootstrapped(c.talos, must.Value(c.talosConfig(pool))))); diff != "" {
				t.Errorf("Talos %s, %s:\n%s", version, pool.Field, diff)
			}
		}
	}
}

func TestTheAddOnProviderFillsInOnlyOurBlanks(t *testing.T) {
	tree := must.Value(build(t, targetKamaji, load("full")))
	known := valuesOf(`{Cluster: {spec: {controlPlaneEndpoint: {host: 198.51.100.1}}},
		InfraCluster: {status: {network: {subnets: [{id: subnet-1}]}, externalNetwork: {id: external-1}}}}`)
	for name, wanted := range map[string][]string{
		"openstack-ccm": {`subnet-id = "subnet-1"`, `floating-network-id = "external-1"`, "value: 198.51.100.1"},
		"cilium":        {"k8sServiceHost: 198.51.100.1"},
		"monitoring":    {"{{ $labels.instance }} is down"},
	} {
		text := ensureMap(objectsIn(tree, "releases/"+name+".yaml", "HelmChartProxy")[0], "spec")["valuesTemplate"].(string)
		var values strings.Builder
		if err := must.Value(template.New(name).Funcs(sprig.TxtFuncMap()).Parse(text)).Execute(&values, known); err != nil {
			t.Fatal(err)
		}
		for _, want := range wanted {
			if len(valuesOf(values.String())) == 0 || !strings.Contains(values.String(), want) {
				t.Errorf("the values of %s lack %q:\n%s", name, want, &values)
			}
		}
	}
}

func TestTheHostedAPIServerGetsNoCloudProvider(t *testing.T) {
	plane := ensureMap(objectsIn(must.Value(build(t, targetKamaji, load("minimal"))), "control-plane.yaml", "KamajiControlPlane")[0], "spec")
	if plane["apiServer"] != nil || !slices.Contains(textsOf(plane["controllerManager"]), "--cloud-provider=external") {
		t.Errorf("the API server has %v, and the controller manager %v", plane["apiServer"], plane["controllerManager"])
	}
}

// With the printed Secrets, a chart in the tree gives what `up` installed.
func TestFluxArrivesAtOurObjects(t *testing.T) {
	for _, test := range []struct {
		file, name string
		want       func(*spec.Cluster) *helm.Release
	}{
		{"full", "extras", func(*spec.Cluster) *helm.Release {
			return &helm.Release{Name: "extras", Chart: must.Value(helm.Fetch(t.Context(), "", "", "")), Overlay: "testdata/plain"}
		}},
		{"minimal", "openstack-ccm", func(file *spec.Cluster) *helm.Release {
			r := must.Value(installedAs(file).CCM.Release())
			r.Kustomization = nil
			return r
		}},
	} {
		file := load(test.file)
		tree := must.Value(build(t, targetFlux, file))
		files := fstest.MapFS{}
		for name, data := range tree.Files {
			if within, ok := strings.CutPrefix(name, "charts/"+test.name+"/"); ok {
				files[within] = &fstest.MapFile{Data: data}
			}
		}
		wanted := ensureMap(objectsIn(tree, "releases/"+test.name+".yaml", "HelmRelease")[0], "spec")
		got := &helm.Release{
			Name: wanted["releaseName"].(string), Namespace: wanted["storageNamespace"].(string),
			Chart: must.Value(helm.Embedded(files)), Values: ensureMap(wanted, "values"),
		}
		for _, secret := range must.Value(decode(tree.Secrets)) {
			if nameOf(secret.(object)) == test.name+"-values" {
				got.Values = valuesOf(ensureMap(secret.(object), "stringData")["values.yaml"].(string))
			}
		}
		byName := func(r *helm.Release) map[string]object {
			objects := map[string]object{}
			for _, o := range must.Value(objectsOf(t.Context(), r, "1.36.3")) {
				objects[o["kind"].(string)+"/"+nameOf(o)] = o
			}
			return objects
		}
		if diff := cmp.Diff(byName(test.want(file)), byName(got)); diff != "" || len(byName(got)) < 2 {
			t.Errorf("%s:\n%s", test.name, diff)
		}
	}
}

func TestFluxKeepsWhatOutlastsARelease(t *testing.T) {
	tree := must.Value(build(t, targetFlux, load("full")))
	renderers := ensureMap(objectsIn(tree, "releases/extras.yaml", "HelmRelease")[0], "spec")["postRenderers"].([]any)
	overlay := ensureMap(renderers[len(renderers)-1].(object), "kustomize")
	kinds := map[string]bool{
		"CustomResourceDefinition": true, "Namespace": true, "PersistentVolume": true, "PersistentVolumeClaim": true, "ConfigMap": false, "NamespacePolicy": false,
	}
	files := fstest.MapFS{"Chart.yaml": {Data: []byte("{apiVersion: v2, name: any, version: 1.0.0}")}}
	for kind := range kinds {
		files["templates/"+kind+".yaml"] = &fstest.MapFile{Data: []byte("{apiVersion: v1, kind: " + kind + ", metadata: {name: data}}")}
	}
	kept := map[string]bool{}
	for _, o := range must.Value(objectsOf(t.Context(), &helm.Release{
		Name: "any", Chart: must.Value(helm.Embedded(files)), Kustomization: must.Value(json.Marshal(overlay)),
	}, "1.36.3")) {
		kept[o["kind"].(string)] = nameOf(o) == "data" && ensureMap(o, "metadata", "annotations")["helm.sh/resource-policy"] == "keep"
	}
	if diff := cmp.Diff(kinds, kept); diff != "" {
		t.Error(diff)
	}
}
