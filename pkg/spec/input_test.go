package spec

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
)

func TestEveryValueLeftEmptyIsRefused(t *testing.T) {
	var root yaml.Node
	if err := yaml.Unmarshal([]byte(fullExample(t)), &root); err != nil {
		t.Fatal(err)
	}
	for _, entry := range yamlfile.Entries(root.Content[0], "")[1:] {
		kept := *entry.Value
		*entry.Value = yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
		text, err := yamlfile.Encode(root.Content[0])
		if err != nil {
			t.Fatal(err)
		}
		*entry.Value = kept
		if _, err := load(t, string(text)); !problem.IsUsage(err) ||
			!strings.Contains(err.Error(), entry.Key+": is empty") && !strings.Contains(err.Error(), entry.Key+" is empty") {
			t.Errorf("%s: got %v", entry.Field, err)
		}
	}
	for _, fields := range []string{"count: null", "count: ~", `count: ""`, `volumeType: ""`} {
		if _, err := load(t, minimal+"workers: [{name: a, flavor: b, "+fields+"}]"); err == nil ||
			!strings.Contains(err.Error(), ": is empty") || len(problem.Split(err)) != 1 {
			t.Errorf("%s: got %v", fields, err)
		}
	}
	if c := mustLoad(t, minimal+"workers: []\ntalos: {tailscale: {}}"); len(c.Workers) != 0 || c.Talos.Tailscale.AuthKeyEnv != "TS_AUTHKEY" {
		t.Errorf("got %+v", c)
	}
}

func TestAPatchFaultHasTheLineOfItsFile(t *testing.T) {
	for patch, want := range map[string]struct {
		line  int
		cause string
	}{
		"machine:\n  sysctls: {a: b}\n  env: TOK=hunter2":                  {3, "machine.env must be a mapping"},
		"machine:\n  sysctls: &a {a: b}\n  sysfs: *a\n  certSANs: hunter2": {4, "machine.certSANs must be a list"},
		"machine:\n  files:\n    - path: /var/a\n    - path: [hunter2]":    {4, "machine.files[1].path must be a single value"},
		"machine:\n  files:\n    - path: /var/a\n    - contnt: hunter2":    {4, "the patch has a field that Talos does not know: machine.files[1].contnt"},
		"cluster:\n  apiServer:\n    admissionControl:\n      $$patch: delete": {
			4, "cluster.apiServer.admissionControl.$$patch has the doubled $ that talhelper needs\n  Write $patch.",
		},
		"cluster:\n  apiServer:\n    admissionControl:\n      a: hunter2":             {3, "cluster.apiServer.admissionControl cannot be a mapping"},
		"machine:\n  install:\n    disk:":                                             {3, "machine.install.disk is empty"},
		"machine:\n  env:\n    TOK: !env NOT_SET_NOW":                                 {3, "the variable NOT_SET_NOW is not set"},
		"machine:\n  env:\n\u00a0\u00a0TOK: hunter2":                                  {3, "not valid YAML: the line is indented with a tab or a no-break space"},
		"debug: true\n---\n# c\n---\napiVersion: v1alpha1\nkind: Other":               {5, `the patch has a document of the unknown kind "Other"`},
		"machine: {sysctls: &a {a: b}, sysfs: *a}\n---\nmachine: {env: {a: hunter2}}": {3, "an earlier document of the patch has the same kind and name"},
	} {
		const list = minimal + "talos:\n  patches:\n    - "
		indented := strings.ReplaceAll(patch, "\n", "\n      ")
		forms := map[string]string{
			list + "p.yaml":               fmt.Sprintf("cluster.yaml:7: talos.patches[0]: p.yaml:%d: ", want.line),
			list + "|\n      " + indented: fmt.Sprintf("cluster.yaml:%d: talos.patches[0]: ", 7+want.line),
		}
		// The others are faults of the cluster file itself.
		if !strings.ContainsAny(patch, "\u00a0") && !strings.Contains(patch, "---") {
			forms[list+indented] = fmt.Sprintf("cluster.yaml:%d: talos.patches[0]: ", 6+want.line)
		}
		for text, place := range forms {
			if _, err := load(t, text, "p.yaml", patch); err == nil || !strings.Contains(err.Error(), place+want.cause) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%s\ngot %v\nwant %s", text, err, place+want.cause)
			}
		}
	}
}

func TestValuesAndPatchesTakeSecrets(t *testing.T) {
	const text = minimal + `x-pin: &pin !env PIN
ccm: {values: {pin: *pin, list: [!file patches/token], text: "!env PIN"}}
talos:
  patches:
    - patches/p.yaml
    - machine: {env: {PIN: *pin}}
`
	t.Setenv("PIN", "0123")
	c := mustLoad(t, text, "patches/p.yaml", "machine: {env: {TOKEN: !file token}}", "patches/token", "a: #b\n")
	if err := c.Validate(); err != nil {
		t.Fatal(err)
	}
	want := []any{
		map[string]any{"pin": "0123", "list": []any{"a: #b"}, "text": "!env PIN"}, []string{"0123", "a: #b"},
		"machine:\n  env:\n    TOKEN: \"a: #b\"\n", "machine:\n  env:\n    PIN: \"0123\"\n",
	}
	if d := diff(want, []any{c.CCM.Values, c.Secrets(), string(c.Talos.Patches[0].YAML), string(c.Talos.Patches[1].YAML)}); d != "" {
		t.Error(d)
	}

	t.Setenv("PIN", "")
	if err := os.Remove(filepath.Join(filepath.Dir(c.File()), "patches", "token")); err != nil {
		t.Fatal(err)
	}
	if _, err := Load(c.File()); err == nil || len(problem.Split(err)) != 4 ||
		!strings.Contains(err.Error(), "cluster.yaml:5: ccm.values.pin: the variable PIN is not set") {
		t.Errorf("got %v", err)
	}
	if c, err := LoadLenient(c.File()); err != nil || c.Validate() != nil || !strings.Contains(fmt.Sprint(c.Incomplete()), "PIN is not set") {
		t.Errorf("without its secrets: got %+v, %v", c, err)
	}
}

func TestALenientLoadPassesOverValuesAndPatchesOnly(t *testing.T) {
	for fields, excused := range map[string]bool{
		"talos: {patches: [{machine: {install: {disk: }}}]}":        true,
		"talos: {patches: [{machine: {instal: {}}}]}":               true,
		"talos: {patches: [lost.yaml]}":                             true,
		"talos: {patches: }":                                        true,
		"workers: [{name: a, flavor: b, patches: [[op], null]}]":    true,
		"ccm: {values: {a: }}":                                      true,
		"addons: [{preset: flux, values: {a: [{b: }]}}]":            true,
		"workers: [{name: a, flavor: b, count: , patches: [lost]}]": false,
		"talos: {values: {}}":                                       false,
	} {
		path := filepath.Join(t.TempDir(), "cluster.yaml")
		if err := os.WriteFile(path, []byte(minimal+fields), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Load(path); err == nil {
			t.Errorf("%s: a strict load takes it", fields)
		}
		c, err := LoadLenient(path)
		if (err == nil) != excused || excused && (c.Validate() != nil || !problem.IsUsage(c.Incomplete())) {
			t.Errorf("%s: got %v", fields, err)
		}
	}
	if c, err := LoadLenient(mustLoad(t, minimal).File()); err != nil || c.Incomplete() != nil {
		t.Errorf("a sound file: got %+v, %v", c, err)
	}
}

func TestASearchOrderMustStartWithTheConfigDrive(t *testing.T) {
	for field, form := range map[string]string{
		"ccm.values.cloudConfig.metadata.Search-Order": "ccm: {values: {cloudConfig: {metadata: {Search-Order: %q}}}}\n",
		"csi.values.node.metadataSearchOrder":          "csi: {values: {node: {metadataSearchOrder: %q}}}\n",
	} {
		for order, refused := range map[string]bool{"metadataService": true, "metadataService,configDrive": true, "configDrive, metadataService": false, "": false} {
			text := minimal + fmt.Sprintf(form, order)
			_, err := load(t, text)
			if (err != nil) != refused || refused && (!strings.Contains(err.Error(), field+": ") || !strings.Contains(err.Error(), "talos.allowMetadataService")) {
				t.Errorf("%s is %q: got %v", field, order, err)
			}
			mustLoad(t, text+"talos: {allowMetadataService: true}")
		}
	}
}
