package helm

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/test/must"
)

func TestDigestsFollowWhatIsRead(t *testing.T) {
	files := map[string]string{
		"overlay/kustomization.yaml": "resources: [../base]\ncomponents: [part]\npatches: [{path: patch.yaml}]\nconfigMapGenerator: [{name: a, files: [key=data.txt]}]\n",
		"overlay/patch.yaml":         "a: 1\n", "overlay/data.txt": "text\n", "overlay/README.md": "unread\n",
		"overlay/part/kustomization.yaml": "kind: Component\nresources: [..]\n",
		"base/kustomization.yml":          "resources: [object.yaml]\n", "base/object.yaml": "b: 1\n",
		"chart/Chart.yaml": "apiVersion: v2\nname: a\nversion: 1.0.0\n", "chart/templates/a.yaml": "c: 1\n",
		"chart/.helmignore": "*.bak\n", "chart/a.bak": "unread\n",
	}
	digests := func(edit func(name, text string) string) string {
		root := t.TempDir()
		for name, text := range files {
			path := filepath.Join(root, name)
			must.Succeed(t, os.MkdirAll(filepath.Dir(path), 0o700))
			must.Succeed(t, os.WriteFile(path, []byte(edit(name, text)), 0o600))
		}
		return must.Get(OverlayDigest(filepath.Join(root, "overlay")))(t) + must.Get(ChartDigest(t.Context(), filepath.Join(root, "chart")))(t)
	}
	clean := digests(func(_, text string) string { return text })
	if digests(func(_, text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }) != clean {
		t.Error("a checkout on Windows has other digests")
	}
	for edited := range maps.Keys(files) {
		same := clean == digests(func(name, text string) string {
			if name == edited {
				text += "# more\n"
			}
			return text
		})
		if same != (files[edited] == "unread\n") {
			t.Errorf("after an edit of %s, are the digests the same? %t", edited, same)
		}
	}
	_, err := OverlayDigest(filepath.Join(t.TempDir(), "gone"))
	must.Fail(t, err, "gone")
}
