package helm

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab/charts"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
)

func demo(version string) map[string]string {
	return map[string]string{
		"Chart.yaml":                        "{apiVersion: v2, name: demo, version: " + version + "}",
		"templates/map.yaml":                "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: demo}\ndata: {version: {{ .Chart.Version }}, word: {{ toJson .Values.word }}}\n{{ if .Values.fail }}{{ fail .Values.word }}{{ end }}",
		"values.yaml":                       "word: hello",
		"charts/part/Chart.yaml":            "{apiVersion: v2, name: part, version: 1.0.0}",
		"charts/part/templates/secret.yaml": "apiVersion: v1\nkind: Secret\nmetadata: {name: part}\ndata: {a: aHVudGVyMi1h}\nstringData: {b: hunter2-b}\n",
	}
}

func newRelease(t *testing.T) *Release {
	t.Helper()
	c, err := Embedded(charts.Tree(demo("1.0.0")))
	if err != nil {
		t.Fatal(err)
	}
	return &Release{Name: "demo", Namespace: "apps", Chart: c}
}

func TestOverlayFollowsOurKustomization(t *testing.T) {
	dir := charts.Folder(t, map[string]string{
		"shared/kustomization.yaml": "resources: [extra.yaml]",
		"shared/extra.yaml":         "{apiVersion: v1, kind: ConfigMap, metadata: {name: extra}}",
		"site/kustomization.yml":    "resources: [../shared]\npatches: [{path: patch.yaml}]",
		"site/patch.yaml":           "{apiVersion: v1, kind: ConfigMap, metadata: {name: demo, annotations: {by: user}}}",
	})
	r := newRelease(t)
	r.Kustomization, r.Overlay = []byte("commonAnnotations: {by: us, also: us}"), filepath.Join(dir, "site")
	first, err := r.render(t.Context(), "1.36.3", target{})
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"also: us\n    by: user\n  name: demo", "name: extra", "name: part"} {
		if !strings.Contains(first.manifest, want) {
			t.Errorf("no %q in:\n%s", want, first.manifest)
		}
	}
	if entries, _ := os.ReadDir(r.Overlay); len(entries) != 2 {
		t.Errorf("the overlay's folder now holds %v", entries)
	}
	if again, err := r.render(t.Context(), "1.36.3", target{}); err != nil || *again != *first {
		t.Errorf("a second rendering differs: %v, %v", again, err)
	}
	if err := os.WriteFile(filepath.Join(dir, "shared", "extra.yaml"), []byte("{apiVersion: v1, kind: ConfigMap, metadata: {name: other}}"), 0o600); err != nil {
		t.Fatal(err)
	}
	edited, err := r.render(t.Context(), "1.36.3", target{})
	if err != nil || edited.inputs == first.inputs {
		t.Fatalf("an edit outside the overlay's folder is not among the inputs: %v", err)
	}
	if got, want := summarize(edits(first.manifest, edited.manifest)), []string{"add ConfigMap other", "remove ConfigMap extra"}; !slices.Equal(got, want) {
		t.Errorf("differences are %q, want %q", got, want)
	}
	if !slices.ContainsFunc(edits(first.manifest, edited.manifest), edit.removes) || slices.ContainsFunc(edits("", edited.manifest), edit.removes) {
		t.Error("only the edit removes an object")
	}
}

func TestBadOverlayIsAUsageError(t *testing.T) {
	for want, overlay := range map[string]string{
		"not a valid directory": filepath.Join(t.TempDir(), "absent"),
		"unable to find one of": t.TempDir(),
		"unknown field":         charts.Folder(t, map[string]string{"kustomization.yaml": "patchs: []"}),
		"no resource matches": charts.Folder(t, map[string]string{
			"kustomization.yaml": "patches: [{patch: '{apiVersion: v1, kind: ConfigMap, metadata: {name: typo}}'}]",
		}),
	} {
		r := newRelease(t)
		r.Overlay = overlay
		if _, err := r.Render(t.Context(), "1.36.3"); !problem.IsUsage(err) || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), overlay) {
			t.Errorf("want a usage error with %q, got %v", want, err)
		}
	}
}

func TestSecretsStayHidden(t *testing.T) {
	r := newRelease(t)
	manifest, err := r.Render(t.Context(), "1.36.3")
	if err != nil {
		t.Fatal(err)
	}
	hidden, err := Hide(manifest, nil, func(string) bool { return false })
	if err != nil || strings.Contains(hidden, "hunter2") || strings.Contains(hidden, "aHVudGVy") ||
		!strings.Contains(hidden, "  a: [hidden]\n") || !strings.Contains(hidden, "  b: [hidden]\n") || !strings.Contains(hidden, "hello") {
		t.Errorf("%v:\n%s", err, hidden)
	}
	cause := fmt.Errorf("%w: hunter2-a %s", io.EOF, base64.StdEncoding.EncodeToString([]byte("hunter2-b")))
	if err := r.redactError(cause, secretsIn(manifest, nil)); err.Error() != "EOF: [hidden] [hidden]" || !errors.Is(err, io.EOF) {
		t.Errorf("got %v", err)
	}
	r.Values, r.Secrets = map[string]any{"fail": true, "word": "s3cret"}, []string{"s3cret"}
	if _, err := r.Render(t.Context(), "1.36.3"); !problem.IsUsage(err) || !strings.HasSuffix(strings.Split(err.Error(), "\n")[0], redact.Hidden) {
		t.Errorf("got %v", err)
	}
}

func TestLocate(t *testing.T) {
	withoutHelm(t)
	server := charts.Serve(t, demo("1.0.0"), demo("2.0.0"))
	host, archive := server.Host, server.Archive
	for reference, version := range map[string]string{
		charts.Folder(t, demo("3.0.0")):             "3.0.0",
		archive:                                     "2.0.0",
		"http://" + host + "/stable/demo":           "2.0.0",
		"http://" + host + "/stable/demo@1.0.0":     "1.0.0",
		"http://" + host + "/stable/demo-1.0.0.tgz": "1.0.0",
		"oci://" + host + "/charts/demo:1.0.0":      "1.0.0",
		"oci://" + host + "/charts/demo":            "2.0.0",
	} {
		c, err := Locate(t.Context(), reference)
		if err != nil {
			t.Error(err)
			continue
		}
		manifest, err := (&Release{Name: "demo", Chart: c}).Render(t.Context(), "1.36.3")
		if err != nil || !strings.Contains(manifest, "version: "+version) || !strings.Contains(manifest, "name: part") {
			t.Errorf("%s: want version %s with its subchart, got %v:\n%s", reference, version, err, manifest)
		}
	}
	unbuilt := charts.Folder(t, map[string]string{"Chart.yaml": "{apiVersion: v2, name: demo, version: 1.0.0, dependencies: [{name: common, version: 1.0.0}]}"})
	for reference, want := range map[string]string{
		"./absent": "./absent",
		unbuilt:    "helm dependency build",
		"http://me:hunter2@" + host + "/stable/demo@9.0.0": "not found",
		"oci://" + host + "/charts/demo:9.0.0":             "not found",
	} {
		if _, err := Locate(t.Context(), reference); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: want %q and no password, got %v", reference, want, err)
		}
	}
}

func withoutHelm(t *testing.T) {
	for _, name := range []string{"HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "DOCKER_CONFIG"} {
		t.Setenv(name, t.TempDir())
	}
}

func TestFetchUsesHelmsLogin(t *testing.T) {
	withoutHelm(t)
	private := "http://" + charts.Serve(t, demo("0.0.0+latest"), demo("2.0.0")).Host + "/private"
	if _, err := Fetch(t.Context(), private, "demo", "2.0.0"); err == nil ||
		!strings.Contains(err.Error(), "401") || !strings.Contains(err.Error(), "helm repo add") {
		t.Errorf("without a login: %v", err)
	}
	// The other repository has no cached index.
	t.Setenv("HELM_CONFIG_HOME", charts.Folder(t, charts.Files{
		"repositories.yaml": "repositories: [{name: other, url: 'http://127.0.0.1:1'}, {name: mine, url: '" + private + "', username: me, password: hunter2}]",
	}))
	c, err := Fetch(t.Context(), private+"/", "demo", "0.0.0+latest")
	if err != nil {
		t.Fatal(err)
	}
	if name, version := c.Name, c.Version; name != "demo" || version != "0.0.0+latest" {
		t.Errorf("got %s %s", name, version)
	}
}

func TestPlainKustomizationIsOrderedAndKeepsWhatHoldsData(t *testing.T) {
	empty, err := Fetch(t.Context(), "", "", "")
	if err != nil {
		t.Fatal(err)
	}
	r := &Release{Name: "demo", Chart: empty, Role: "addon", Overlay: charts.Folder(t, charts.Files{
		"kustomization.yaml": "resources: [all.yaml]",
		"all.yaml": "{apiVersion: a.example/v1, kind: Widget, metadata: {name: w}}\n---\n{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}}\n" +
			"---\n{apiVersion: v1, kind: Namespace, metadata: {name: shop, annotations: {a: b}}}\n---\n{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}}\n",
	})}
	manifest, err := r.Render(t.Context(), "1.36.3")
	if err != nil {
		t.Fatal(err)
	}
	if got, want := summarize(edits("", manifest)), []string{
		"add Namespace shop", "add PersistentVolume disk", "add PersistentVolumeClaim data", "add Widget w",
	}; !slices.Equal(got, want) {
		t.Errorf("an install is %q, want %q", got, want)
	}
	if got, want := summarize(edits(manifest, "")), []string{
		"leave behind Namespace shop", "leave behind PersistentVolume disk", "leave behind PersistentVolumeClaim data", "remove Widget w",
	}; !slices.Equal(got, want) {
		t.Errorf("a removal is %q, want %q", got, want)
	}
}

func TestDiffShowsValuesAndNoSecret(t *testing.T) {
	manifest := func(n int) string {
		return strings.ReplaceAll(`{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {pin: "#7", long: inside-hunter#, file: "a part-hunter# b"}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {motto: hunter#, size: "#"}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: d, annotations: {copy: "x inside-hunter# y", value: given-hunter#, part: part-hunter#, url: "postgres://me:hunter#@db", json: '{"password":"hunter#"}'}}
spec:
  replicas: #
  args: [--password, hunter#, --api-token=hunter#, --level=#, --tenant=hunter#, hunter#]
  env: [{name: ANY, value: hunter#}]
  adminPassword: hunter#
  config: "a\nhunter#"
`, "#", fmt.Sprint(n))
	}
	values := func(n int) map[string]any {
		return map[string]any{"word": fmt.Sprint("part-hunter", n), "db": map[string]any{"password": fmt.Sprint("given-hunter", n), "existingSecret": "--level"}}
	}
	secrets := redact.New(slices.Concat(secretsIn(manifest(1), values(1)), secretsIn(manifest(2), values(2)))...)
	diff := strings.Join(describe(edits(manifest(1), manifest(2)), secrets), "\n")
	for _, want := range []string{"update Secret s\n  - stringData.file: [hidden]",
		"+ data.motto: [hidden]", "+ data.size: 2", "+ spec.args[4]: --tenant=[hidden]",
		"+ stringData.pin: [hidden]", "- spec.replicas: 1\n  + spec.replicas: 2", "+ spec.args[3]: --level=2", "postgres://[hidden]@db"} {
		if !strings.Contains(diff, want) || strings.Contains(diff, "hunter") {
			t.Fatalf("want %q and no secret in:\n%s", want, diff)
		}
	}
}
