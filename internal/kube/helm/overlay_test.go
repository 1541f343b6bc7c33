package helm

import (
	"os"
	"path/filepath"
	"testing"

	"helm.sh/helm/v3/pkg/chart/loader"
	helmrelease "helm.sh/helm/v3/pkg/release"

	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
)

func TestAnEditOfAnOverlayIsSeenWithoutTheChart(t *testing.T) {
	root := t.TempDir()
	save := func(name, text string) {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	files := map[string]string{
		"overlay/kustomization.yaml": "{resources: [../base], patches: [{path: patch.yaml}]}",
		"overlay/patch.yaml":         "{apiVersion: v1, kind: ConfigMap, metadata: {name: shop}, data: {a: b}}",
		"base/kustomization.yaml":    "{resources: [more.yaml]}",
		"base/more.yaml":             "{apiVersion: v1, kind: ConfigMap, metadata: {name: more}}",
	}
	for name, text := range files {
		save(name, text)
	}
	r := &Release{Name: "shop", Role: "addon", Overlay: filepath.Join(root, "overlay"), Chart: &Chart{files: []*loader.BufferedFile{
		{Name: "Chart.yaml", Data: []byte("{apiVersion: v2, name: shop, version: 1.0.0}")},
		{Name: "templates/all.yaml", Data: []byte("{apiVersion: v1, kind: ConfigMap, metadata: {name: shop}}")},
	}}}
	rendered, err := r.render(t.Context(), "1.36.3", target{})
	if err != nil {
		t.Fatal(err)
	}
	with := &Info{last: &helmrelease.Release{Labels: map[string]string{keys.Overlay: rendered.overlay}}}
	without := &Info{last: &helmrelease.Release{}}
	if !with.HasOverlay(r.Overlay) || !without.HasOverlay("") {
		t.Error("an edit is seen where there is none")
	}
	if with.HasOverlay("") || without.HasOverlay(r.Overlay) {
		t.Error("an overlay that comes or goes is not seen")
	}
	for name, text := range files {
		save(name, text+"\n# edited")
		if with.HasOverlay(r.Overlay) {
			t.Errorf("an edit of %s is not seen", name)
		}
		save(name, text)
	}
}
