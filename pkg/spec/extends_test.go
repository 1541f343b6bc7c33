package spec

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

const (
	prodFile     = "prod/cluster.yaml"
	extendsBase  = "extends: [../base.yaml]\nname: prod\n"
	baseOfFleets = `apiVersion: openstack-talos/v1
kind: Cluster
controlPlane: {flavor: m1.medium, disk: 40}
endpoint: {allow: [192.0.2.0/24, 198.51.100.0/24]}
talos: {patches: [{machine: {sysctls: {a: base}}}]}
workers:
  - {name: general, flavor: m1.large, labels: {team: web, tier: base}}
  - {name: gpu, flavor: g1.large}
addons:
  - {preset: cert-manager, values: {replicaCount: 1, webhook: {replicaCount: 1}}}
`
)

// inRepository makes a folder of files, given as path and text, the working directory.
func inRepository(t *testing.T, files ...string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for i := 0; i < len(files); i += 2 {
		save(t, files[i], files[i+1])
	}
}

func save(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
}

// loadFlattened loads a file, and checks that what Flatten makes of it loads to the same.
func loadFlattened(t *testing.T, path string) *Cluster {
	t.Helper()
	c, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	text, hidden, err := c.Flatten()
	if err != nil || len(hidden) > 0 {
		t.Fatal(err, hidden)
	}
	flat := filepath.Join(filepath.Dir(path), "flat.yaml")
	save(t, flat, string(text))
	again, err := Load(flat)
	if err != nil {
		t.Fatalf("%v\nin\n%s", err, text)
	}
	if d := diff(c, again); d != "" || len(again.Bases()) > 0 {
		t.Errorf("the flattened file loads to something else:\n%s\n%s", d, text)
	}
	for _, secret := range c.Secrets() {
		if strings.Contains(string(text), secret) {
			t.Errorf("the flattened file holds %q", secret)
		}
	}
	return c
}

func TestAFileOverItsBaseIsTheFileWrittenOut(t *testing.T) {
	for name, c := range map[string]struct {
		over string
		// edits turn the base into the same cluster.
		edits []string
	}{
		"nothing":          {"", nil},
		"a value":          {"controlPlane: {count: 5, disk: 80}", []string{"disk: 40", "disk: 80, count: 5"}},
		"a list":           {"endpoint: {allow: [203.0.113.0/24]}", []string{"192.0.2.0/24, 198.51.100.0/24", "203.0.113.0/24"}},
		"a pool":           {"workers: [{name: general, count: 0, labels: {tier: prod}}]", []string{"tier: base}", "tier: prod}, count: 0"}},
		"a new pool":       {"workers: [{name: db, flavor: d}, {name: gpu, count: 2}]", []string{"g1.large}", "g1.large, count: 2}\n  - {name: db, flavor: d}"}},
		"an add-on":        {"addons: [{name: cert-manager, values: {webhook: {hostNetwork: true}}}]", []string{"webhook: {", "webhook: {hostNetwork: true, "}},
		"a preset":         {"addons: [{preset: Cert-Manager, values: {webhook: null}}]", []string{"webhook: {replicaCount: 1}", "webhook: null"}},
		"a value's shape":  {"addons: [{preset: cert-manager, values: {replicaCount: {a: b}}}]", []string{"{replicaCount: 1, ", "{replicaCount: {a: b}, "}},
		"a list afresh":    {"addons: [{preset: cert-manager, values: {replicaCount: [{$patch: replace}, a]}}]", []string{"{replicaCount: 1, ", "{replicaCount: [a], "}},
		"a patch":          {"talos: {patches: [{debug: true}]}", []string{"base}}}]", "base}}}, {debug: true}]"}},
		"other patches":    {"talos: {patches: [{$patch: replace}, {debug: true}]}", []string{"{machine: {sysctls: {a: base}}}", "{debug: true}"}},
		"no patches":       {"talos: {patches: []}", []string{"[{machine: {sysctls: {a: base}}}]", "[]"}},
		"a field less":     {"controlPlane: {disk: {$patch: delete}}", []string{", disk: 40", ""}},
		"a section less":   {"endpoint: {$patch: delete}", []string{"endpoint:", "#"}},
		"a label less":     {"workers: [{name: general, labels: {team: {$patch: delete}}}]", []string{"team: web, ", ""}},
		"a pool less":      {"workers: [{name: general, $patch: delete}, {name: gpu, count: 2}]", []string{"- {name: general", "#", "g1.large", "g1.large, count: 2"}},
		"an add-on less":   {"addons: [{preset: cert-manager, $patch: delete}]", []string{"addons:\n  -", "addons: []\n#"}},
		"a pool afresh":    {"workers: [{name: general, flavor: x, $patch: replace}]", []string{"m1.large, labels: {team: web, tier: base}", "x"}},
		"all pools afresh": {"workers: [{$patch: replace}, {name: gpu, flavor: x}]", []string{"- {name: general", "#", "g1.large", "x"}},
		"anchors":          {"x-more: &more {count: 4}\nworkers: [{<<: *more, name: gpu}]", []string{"g1.large", "g1.large, count: 4"}},
	} {
		t.Run(name, func(t *testing.T) {
			inRepository(t, "base.yaml", baseOfFleets, prodFile, extendsBase+c.over,
				"whole.yaml", "name: prod\n"+strings.NewReplacer(c.edits...).Replace(baseOfFleets))
			if d := diff(loadFlattened(t, "whole.yaml"), loadFlattened(t, prodFile)); d != "" {
				t.Error(d)
			}
		})
	}
}

func TestLaterBasesWinAndASharedOneCountsOnce(t *testing.T) {
	inRepository(t, "base.yaml", baseOfFleets,
		"sizes/large.yaml", "extends: ../base.yaml\ncontrolPlane: {flavor: large, count: 5}\nregion: a",
		"sites/b.yaml", "extends: [../sizes/../base.yaml]\nregion: b\nworkers: [{name: gpu, $patch: delete}]",
		prodFile, "extends: [../sizes/large.yaml, ../sites/b.yaml]\nname: prod\ncontrolPlane: {count: 7}")
	c := loadFlattened(t, prodFile)
	got := []any{c.ControlPlane.Flavor, c.ControlPlane.Count, c.Region, len(c.Workers), len(c.Talos.Patches), c.Bases()}
	if d := diff([]any{"large", 7, "b", 1, 1, []string{"sizes/large.yaml", "base.yaml", "sites/b.yaml"}}, got); d != "" {
		t.Error(d)
	}
}

func TestPathsStartAtTheFileThatNamesThem(t *testing.T) {
	const shared = minimal + `talos:
  imageFile: talos.raw
  tailscale: {authKeyFile: ~/key}
  patches:
    - "@patches/a.yaml"
    - machine: {env: {A: !file word}}
    - |
      machine:
        env:
          B: !file word
ccm: {chart: charts/ccm, kustomize: ccm, values: {note: !file word}}
csi: {kustomize: /srv/csi}
cni: {name: cilium, chart: ./cilium.tgz}
workers: [{name: a, flavor: b, patches: [patches/a.yaml]}]
addons:
  - {name: local, chart: charts/local, kustomize: overlay}
  - {name: remote, chart: remote}
  - {name: oci, chart: "oci://example.com/oci", version: 1.0.0}
`
	const over = `
name: prod
talos: {patches: [patches/a.yaml]}
addons: [{name: local, kustomize: overlay}, {name: remote, repository: "https://example.com", version: 1.0.0}]`
	inRepository(t, "shared/deep/base.yaml", shared, "shared/deep/word", "the base's word\n", "shared/deep/charts/ccm/Chart.yaml", "",
		"shared/deep/patches/a.yaml", "machine: {env: {C: !file ../word}}", "shared/middle.yaml", "extends: [deep/base.yaml]",
		"prod/word", "wrong", "prod/patches/a.yaml", "debug: true\n")
	root, _ := os.Getwd()
	t.Setenv("HOME", root)
	for _, extends := range []string{"../shared/middle.yaml", filepath.Join(root, "shared/middle.yaml"), "~/shared/middle.yaml"} {
		save(t, prodFile, fmt.Sprintf("extends: [%q]", extends)+over)
		c := loadFlattened(t, filepath.Join(root, prodFile))
		var got []string
		for _, path := range []string{
			c.Talos.ImageFile, c.Talos.Tailscale.AuthKeyFile, c.Talos.Patches[0].Path, c.Talos.Patches[3].Path, c.Workers[0].Patches[0].Path,
			c.CCM.Chart, c.CCM.Kustomize, c.CSI.Kustomize, c.CNI.Chart, c.Addons[0].Chart, c.Addons[0].Kustomize,
		} {
			got = append(got, strings.TrimPrefix(c.Resolve(path), root+"/"))
		}
		want := "shared/deep/talos.raw key shared/deep/patches/a.yaml prod/patches/a.yaml shared/deep/patches/a.yaml shared/deep/charts/ccm " +
			"shared/deep/ccm /srv/csi shared/deep/cilium.tgz shared/deep/charts/local prod/overlay remote oci://example.com/oci"
		if d := diff(strings.Fields(want), append(got, c.Addons[1].Chart, c.Addons[2].Chart)); d != "" {
			t.Errorf("%s: %s", extends, d)
		}
		if d := diff([]string{"the base's word"}, c.Secrets()); d != "" {
			t.Errorf("%s: %s", extends, d)
		}
	}
	save(t, "base.yaml", minimal+"ccm: {chart: cpo/ccm@2.36.0}")
	save(t, prodFile, extendsBase)
	if c := loadFlattened(t, prodFile); c.CCM.Chart != "cpo/ccm@2.36.0" {
		t.Errorf("a chart of a repository became %s", c.CCM.Chart)
	}
}

func TestNodePatchesAddUp(t *testing.T) {
	inRepository(t, "base.yaml", minimal+"talos: {nodePatches: [{nodes: [a], patches: [a.yaml]}]}", "a.yaml", "debug: true",
		prodFile, extendsBase+"talos: {nodePatches: [{nodes: [b], patches: [b.yaml]}]}", "prod/b.yaml", "debug: false")
	if all := loadFlattened(t, prodFile).Talos.NodePatches; len(all) != 2 || all[0].Patches[0].Path != "../a.yaml" {
		t.Errorf("got %+v", all)
	}
}

func TestErrorsNameTheFileThatHoldsThem(t *testing.T) {
	for _, c := range []struct{ base, over, want string }{
		{minimal + "workers:\n- name: a\n  flavor: b\n  disk: 2", "workers: [{name: a, count: 2}]", "base.yaml:8: workers[0].disk: must be from 10"},
		{baseOfFleets, "workers:\n- name: gpu\n  count: many", `prod/cluster.yaml:5: workers[1].count: "many"`},
		{baseOfFleets, "workers: [{name: gpus, count: 2}]", "prod/cluster.yaml:3: workers[2].flavor: is required"},
		{baseOfFleets, "workers:\n- {name: gpu}\n- {name: gpu, flavor: a}", `prod/cluster.yaml:5: workers[2].name: "gpu" is also the name`},
		{baseOfFleets, "workers:", "To drop a base's value, write {$patch: delete}."},
		{minimal + "wokers: []", "", "base.yaml:5: wokers: unknown field"},
		{minimal + "cloud: [a", "", "base.yaml:5: not valid YAML"},
		{minimal + "talos: {patches: [none.yaml]}", "", "base.yaml:5: talos.patches[0]: there is no file none.yaml"},
		{minimal + "talos:\n  patches:\n  - machine:\n      wrong: 1", "", "base.yaml:8: talos.patches[0]: the patch has a field that Talos does not know"},
		{minimal + "talos:\n  patches:\n  - |\n    machine:\n      wrong: 1", "", "base.yaml:9: talos.patches[0]: the patch has a field"},
		{minimal + "talos:\n  patches:\n  - |\n    debug: true\n    debug: true", "", `base.yaml:9: talos.patches[0]: "debug" is set twice, first on line 8`},
		{minimal + "ccm:\n  values:\n    a: !env NOT_SET_HERE", "ccm: {values: {b: c}}", "base.yaml:7: ccm.values.a: the variable"},
		{minimal + "addons:\n- preset: flux\n  values:\n    a: ${INGRESS_ADDRESS}", "addons: [{preset: flux, values: {b: c}}]", "prod/cluster.yaml:3, base.yaml:8: addons[0].values: uses"},
		{minimal + "talos: {tailscale: {authKeyFile: tskey-auth-123}}", "", "base.yaml:5: talos.tailscale.authKeyFile: looks like the key itself"},
		{minimal + "talos: {patches: a.yaml}", "talos: {patches: [{debug: true}]}", "prod/cluster.yaml:3: talos.patches: is a list here, but a single value in base.yaml:5"},
		{minimal + "talos: {patches: [a.yaml]}", "talos: {patches: [../a.yaml]}", "prod/cluster.yaml:3: talos.patches[1]: ../a.yaml is listed in base.yaml:5 already"},
		{baseOfFleets, "workers: [{name: gpus, $patch: delete}]", "prod/cluster.yaml:3: workers[2]: cannot be deleted, as no base has it"},
		{baseOfFleets, "workers: [{$patch: delete}]", "does not say which entry"},
		{baseOfFleets, "workers: [{name: gpu, count: 2, $patch: delete}]", "stands beside other fields"},
		{baseOfFleets, "controlPlane: {$patch: remove}", "prod/cluster.yaml:3: controlPlane: $patch must be delete or replace"},
		{"# nothing yet\n", "", "base.yaml: the file is empty"},
		{"apiVersion: v1\nkind: Config", "apiVersion: openstack-talos/v1\nkind: Cluster", `base.yaml:1: apiVersion: must be openstack-talos/v1, not "v1"`},
		{"machine: {}", "", "base.yaml:1: this is not a cluster file"},
		{minimal + "---\n" + minimal, "", "base.yaml:6: a second document"},
		{"extends: [none.yaml]", "", "base.yaml:1: extends: there is no file none.yaml"},
		{"extends: [prod]", "", "base.yaml:1: extends: prod is a folder"},
		{"extends:", "", "base.yaml:1: extends: is empty"},
		{"extends: [{path: a}]", "", "must be a path, not a mapping"},
		{"extends: [!env BASE]", "", "takes a plain path"},
		{"extends: ['https://example.com/base.yaml']", "", "takes a path, and no URL"},
		{"extends: [a.yaml, ./a.yaml]", "", "./a.yaml is listed twice"},
		{"extend: [a.yaml]", "", `Did you mean "extends"?`},
		{"extends: [base.yaml]", "", "base.yaml:1: extends: the files extend each other in a cycle: base.yaml extends base.yaml"},
		{"extends: [link.yaml]", "", "cycle: prod/cluster.yaml extends base.yaml extends link.yaml"},
	} {
		inRepository(t, "base.yaml", c.base, prodFile, extendsBase+c.over, "a.yaml", "region: a")
		if err := os.Symlink(prodFile, "link.yaml"); err != nil {
			t.Fatal(err)
		}
		_, err := Load(prodFile)
		if err == nil || !strings.Contains(err.Error(), c.want) || !problem.IsUsage(err) || errors.Is(err, fs.ErrNotExist) {
			t.Errorf("got %v\nwant %s", err, c.want)
		}
	}
}

func TestAFileDoesNotTakeAnotherClustersName(t *testing.T) {
	inRepository(t, "base.yaml", baseOfFleets, prodFile, extendsBase, "staging.yaml", "extends: [prod/cluster.yaml]")
	if _, err := Load("staging.yaml"); !strings.Contains(fmt.Sprint(err), "staging.yaml:1: name: is not taken from a base") {
		t.Errorf("got %v", err)
	}
}

func TestLimitsOfBases(t *testing.T) {
	inRepository(t, "0.yaml", minimal)
	var all []string
	for i := 1; i <= maxBases+1; i++ {
		save(t, fmt.Sprintf("%d.yaml", i), fmt.Sprintf("extends: [%d.yaml]\nname: prod", i-1))
		all = append(all, fmt.Sprintf("flat%d.yaml", i))
		save(t, all[i-1], minimal)
	}
	save(t, "most.yaml", "extends: ["+strings.Join(all[:maxBases], ", ")+"]\nname: prod")
	save(t, "more.yaml", "extends: ["+strings.Join(all, ", ")+"]")
	loadFlattened(t, "8.yaml")
	loadFlattened(t, "most.yaml")
	for path, want := range map[string]string{"9.yaml": "1.yaml:1: extends: bases are nested deeper than the limit of 8: 9.yaml extends 8.yaml", "more.yaml": "limit of 32"} {
		if _, err := Load(path); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s gave %v", path, err)
		}
	}
}

func TestBasesAsPeopleSaveThem(t *testing.T) {
	inRepository(t, "base.yaml", baseOfFleets, prodFile, extendsBase)
	want := loadFlattened(t, prodFile)
	windows := strings.ReplaceAll(baseOfFleets, "\n", "\r\n")
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	for _, text := range []string{"\ufeff---\r\n" + windows, wide} {
		save(t, "base.yaml", text)
		if d := diff(want, loadFlattened(t, prodFile)); d != "" {
			t.Error(d)
		}
	}
}

func TestAnOverriddenSecretIsNotRead(t *testing.T) {
	inRepository(t, "base.yaml", minimal+"ccm: {values: {a: !env NOT_SET_HERE}}", prodFile, extendsBase+"ccm: {values: {a: b}}", "other/cluster.yaml", extendsBase)
	loadFlattened(t, prodFile)
	if c, err := LoadLenient("other/cluster.yaml"); err != nil || !strings.HasPrefix(fmt.Sprint(c.Incomplete()), "base.yaml:5: ccm.values.a") {
		t.Errorf("a lenient load gave %v, %v", c, err)
	}
}

func TestFlattenHidesSecretsThatAreWrittenOut(t *testing.T) {
	inRepository(t, prodFile, extendsBase+"workers: [{name: a, flavor: b, labels: {example.com/key: shown}}]", "base.yaml", minimal+`# old password: leak-0
x-unused: {password: leak-1}
backup: {schedule: "@daily", to: "s3://backups", s3: {accessKeyID: shown, secretAccessKey: leak-2}}
addons: [{preset: flux, values: {db: {password: leak-3, url: "postgres://app:leak-4@db"}, env: [{name: TOKEN, value: leak-5}]}}]
talos:
  proxy: {https: "http://me:leak-6@proxy:3128"}
  patches:
    - machine: {registries: {config: {r.example.com: {auth: {password: leak-7}}}}}
    - |
      # password: leak-8
      machine: {registries: {config: {s.example.com: {auth: {password: leak-9}}}}}
`)
	c, err := Load(prodFile)
	if err != nil {
		t.Fatal(err)
	}
	text, hidden, err := c.Flatten()
	if err != nil || strings.Contains(string(text), "leak-") || strings.Count(string(text), "shown") != 2 ||
		len(hidden) != 7 || hidden[0] != "base.yaml:7: backup.s3.secretAccessKey" {
		t.Fatalf("%v, %q\n%s", err, hidden, text)
	}
	save(t, "prod/flat.yaml", string(text))
	if _, err := Load("prod/flat.yaml"); !strings.Contains(fmt.Sprint(err), "HIDDEN_1 is not set") {
		t.Errorf("a file without its secrets gave %v", err)
	}
}
