package helm

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// saved writes files, given as name and text, into a new folder.
func saved(t *testing.T, files ...string) string {
	t.Helper()
	dir := t.TempDir()
	for i := 0; i < len(files); i += 2 {
		if err := os.WriteFile(filepath.Join(dir, files[i]), []byte(files[i+1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func valuesFile(t *testing.T, text string) string {
	t.Helper()
	return filepath.Join(saved(t, "v.yaml", text, "token", "from a file\n"), "v.yaml")
}

func TestReadValuesMergesAsHelmDoes(t *testing.T) {
	t.Setenv("PIN", "0123")
	files := []string{
		valuesFile(t, "\ufeffa: {b: x, c: x, d: x}\r\n"), valuesFile(t, ""), valuesFile(t, "a: {c: z, gone: null}\nmode: 0400\nblank:\n"),
		valuesFile(t, "---\n# a header\n---\npin: !env PIN\nlist: [!file token]\n---\n"),
	}
	got, secrets, err := ReadValues(files, []string{"a.d=true"}, []string{"e=007"})
	want := map[string]any{
		"a": map[string]any{"b": "x", "c": "z", "d": true, "gone": nil}, "e": "007", "mode": 256.0, "blank": nil,
		"pin": "0123", "list": []any{"from a file"},
	}
	if diff := cmp.Diff(want, got) + cmp.Diff([]string{"0123", "from a file"}, secrets); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestFaultyValuesAreLocatedAndNotQuoted(t *testing.T) {
	for text, want := range map[string]string{
		"a: b\nc: hunter2: x":       "v.yaml:2: not valid YAML",
		"a: hunter2\n---\nc: d":     "v.yaml:3: a second document",
		"a:\n\tb: hunter2":          "v.yaml:2: not valid YAML: the line is indented with a tab",
		"a: &a [hunter2, *a]":       "v.yaml:1: values are nested deeper than the limit of 64",
		"- hunter2":                 "v.yaml:1: the file must be a mapping, not a list",
		"a: b\nc: !env NOT_SET_NOW": "v.yaml:2: the variable NOT_SET_NOW is not set",
		"a: caf\xe9":                "line 1 is not UTF-8",
	} {
		_, _, err := ReadValues([]string{valuesFile(t, text)}, nil, nil)
		if !problem.IsUsage(err) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
	if _, _, err := ReadValues(nil, []string{"password=a,hunter2"}, nil); !problem.IsUsage(err) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}

func TestAnOverlayLosesNoDocument(t *testing.T) {
	const (
		object = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"
		named  = "patches:\n- target: {kind: ConfigMap}\n  path: p.yaml\n"
		add    = "- {op: add, path: /data, value: {patched: here}}\n"
		header = "---\n# a header\n---\n"
	)
	for _, c := range []struct{ kustomization, patch, fault string }{
		{named, add, ""},
		{header + named, header + add, ""},
		{named, "\ufeff" + object + "data:\r\n  patched: here\r\n", ""},
		{"patchesStrategicMerge: [p.yaml]", object + "---\n" + object + "data: {patched: here}", ""},
		{named, add + "---\n" + add, "p.yaml:3: a second document"},
		{named, object + "data:\n\u00a0\u00a0patched: here", "p.yaml:5: not valid YAML: the line is indented with a tab or a no-break space"},
		{named + "---\nnamePrefix: a", add, "kustomization.yaml:5: a second document"},
		{named + named, add, `kustomization.yaml:4: "patches" is set twice`},
		{"patches:\n- target: {kind: ConfigMap}\n  patch: |\n    " + add + "    ---\n    " + add, "", "kustomization.yaml:6: a second document"},
	} {
		overlay := &Release{Overlay: saved(t, "kustomization.yaml", c.kustomization, "p.yaml", c.patch)}
		got, err := kustomizer{overlay, io.Discard}.Run(bytes.NewBufferString(object))
		if c.fault == "" && (err != nil || !strings.Contains(got.String(), "patched: here")) {
			t.Errorf("%+v: got %v, %v", c, got, err)
		} else if c.fault != "" && (!problem.IsUsage(err) || !strings.Contains(err.Error(), c.fault)) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
