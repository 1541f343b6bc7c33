package csi

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"helm.sh/helm/v3/pkg/releaseutil"
	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
)

func options(t *testing.T, section string) Options {
	t.Helper()
	o := Options{CCM: ccm.Options{Desired: cloudconfig.Desired{ClusterName: "shop-1"}, KubernetesVersion: "1.36.3"}}
	if err := yaml.UnmarshalStrict([]byte(section), &o.CSI); err != nil {
		t.Fatal(err)
	}
	return o
}

// rendered returns the manifest, what is read from it, and its DaemonSets as YAML, by name.
func rendered(t *testing.T, o Options) (string, rendering, map[string]string) {
	t.Helper()
	result, err := render(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	manifest, _ := result.release.Render(t.Context(), o.CCM.KubernetesVersion)
	sets := map[string]string{}
	for _, document := range releaseutil.SplitManifests(manifest) {
		if set := new(appsv1.DaemonSet); strings.Contains(document, "kind: DaemonSet") {
			if err := yaml.UnmarshalStrict([]byte(document), set); err != nil {
				t.Fatal(err)
			}
			sets[set.Name] = document
		}
	}
	return manifest, result, sets
}

func TestClasses(t *testing.T) {
	const odd = `High "IOPS": {{ x }} #1`
	o := options(t, `{defaultVolumeType: "007", zone: "true", values: {storageClasses: {kept: {reclaimPolicy: Retain}}}}`)
	o.VolumeTypes = []string{odd}
	_, result, _ := rendered(t, o)
	got := map[string]string{}
	for _, class := range result.classes {
		if *class.VolumeBindingMode != "WaitForFirstConsumer" || class.Parameters["availability"] != "true" || IsDefault(class) != (class.Name == "cinder") {
			t.Errorf("got %+v", class)
		}
		got[class.Name] = string(*class.ReclaimPolicy) + " " + class.Parameters["type"]
	}
	if len(got) != 3 || got["cinder"] != "Delete 007" || got["cinder-high-iops-x-1"] != "Delete "+odd || got["kept"] != "Retain " {
		t.Errorf("got %q", got)
	}

	_, result, _ = rendered(t, options(t, `{volumeTypes: [ssd], values: {storageClasses: {cinder-ssd: {default: true}}}}`))
	for _, class := range result.classes {
		if IsDefault(class) != (class.Name == "cinder-ssd") {
			t.Errorf("with another default, %s has %v", class.Name, class.Annotations)
		}
	}
}

func TestZones(t *testing.T) {
	for _, test := range []struct {
		section          string
		zones            Zones
		controller, node string
	}{
		{"{}", Zones{}, "true", "true"},
		{"{}", Zones{Differ: true}, "false", "true"},
		{"{zone: z}", Zones{}, "false", "true"},
		{"{}", Zones{Unfit: true}, "false", "false"},
		{"{values: {topology: {volumes: true}}}", Zones{Differ: true}, "true", "true"},
	} {
		o := options(t, test.section)
		o.Zones = test.zones
		_, _, sets := rendered(t, o)
		if !strings.Contains(sets["cinder-csi-controller"], "--with-topology="+test.controller) ||
			!strings.Contains(sets["cinder-csi-node"], "--with-topology="+test.node) {
			t.Errorf("%+v gives\n%v", test, sets)
		}
	}
}

func TestOnlyTheControllerReachesTheCloudAndAsTheCCMDoes(t *testing.T) {
	o := options(t, `{values: {snapshots: true, controller: {extraEnv: [{name: NO_PROXY, value: mine}]}}}`)
	o.CCM.KubePrism, o.CCM.Env = true, map[string]string{"HTTPS_PROXY": "http://me:hunter2@proxy:3128", "NO_PROXY": "theirs"}
	if err := yaml.Unmarshal([]byte(`{
hostAliases: [{ip: 192.0.2.1, hostnames: [keystone.internal]}], imagePullSecrets: [{name: mirror}],
cloudConfig: {blockStorage: {node-volume-attach-limit: 25, rescan-on-resize: true}}}`), &o.CCM.Values); err != nil {
		t.Fatal(err)
	}
	manifest, _, sets := rendered(t, o)
	for _, part := range []string{
		"key: HTTPS_PROXY", "value: mine", "KUBERNETES_SERVICE_PORT", "keystone.internal", "secretName: cloud-config", "--cluster=shop-1", "csi-snapshotter",
	} {
		if !strings.Contains(sets["cinder-csi-controller"], part) || strings.Contains(sets["cinder-csi-node"], part) {
			t.Errorf("%q is not in the controller alone", part)
		}
	}
	for part, times := range map[string]int{"hunter2": 0, "theirs": 0, "name: mirror": 2, "node-volume-attach-limit = 25": 1, "rescan-on-resize = true": 1} {
		if got := strings.Count(manifest, part); got != times {
			t.Errorf("%q is there %d times, want %d", part, got, times)
		}
	}
}

func TestImages(t *testing.T) {
	for kubernetes, tag := range map[string]string{"1.31.0": "v1.34.1", "1.35.2": "v1.35.0", "1.37.0": "v1.37.1"} {
		o := options(t, `{values: {image: {repository: mirror.test/plugin}}}`)
		o.CCM.KubernetesVersion = kubernetes
		if images, err := Images(t.Context(), o); err != nil || len(images) != 6 || !slices.Contains(images, "mirror.test/plugin:"+tag) {
			t.Errorf("Kubernetes %s gives %v, %v", kubernetes, images, err)
		}
	}
}

func TestBadSettingsAreRefused(t *testing.T) {
	overlay := t.TempDir()
	if err := os.WriteFile(filepath.Join(overlay, "kustomization.yaml"), []byte(`patches:
- target: {name: cinder-csi-controller, kind: DaemonSet}
  patch: '[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--cluster=other"}]'`), 0o600); err != nil {
		t.Fatal(err)
	}
	for section, says := range map[string]string{
		"values: {snapshot: true}":                               `Did you mean "snapshots"?`,
		"values: {node: {volumeAttachLimit: many}}":              "csi.values.node.volumeAttachLimit must be a number",
		"values: {controller: null}":                             "csi.values.controller must be a map",
		"values: {cluster: {name: x}}":                           "shares it with the CCM",
		"values: {storageClasses: {Fast: {}}}":                   "cannot name a StorageClass",
		"values: {storageClasses: {a: {availability: x}}}":       `no value "availability"`,
		"values: {storageClasses: {a: {reclaimPolicy: retain}}}": "Choose Delete or Retain",
		"values: {node: {tolerations: [all]}}":                   "DaemonSet is not valid",
		"values: {controller: {extraArgs: [--cluster, other]}}":  `cluster "other"`,
		"kustomize: " + overlay:                                  `cluster "other"`,
	} {
		if _, err := Images(t.Context(), options(t, section)); !problem.IsUsage(err) || !strings.Contains(err.Error(), says) {
			t.Errorf("%s gives %v", section, err)
		}
	}
}
