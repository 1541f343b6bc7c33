//go:build linux

package safety

import (
	"compress/gzip"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/openstack-talos/openstack-talos/test/must"
)

// Each of these secrets stands under a name that does not give it away, and ends in its generation.
const (
	harmlessFields = `addons:
  - name: shop
    chart: shop
    values:
      motto: !env MOTTO
      word: planted-lands-in-a-secret-1st
      env: [{name: COLOUR, value: planted-in-a-variable-1st}]
      args: [--tenant=planted-in-an-argument-1st]
      banner: "two lines\nplanted-in-a-text-1st"
      home: "postgres://shop:planted-in-a-url-1st@db"
`
	harmlessPatch = `machine:
  files: [{path: /var/motd, op: create, permissions: 0o644, content: planted-in-a-file-1st}]
  udev: {rules: [!file rule.txt]}
cluster:
  extraManifestHeaders: {X-Team: planted-in-a-header-1st}
  inlineManifests: [{name: a, contents: "# planted-in-a-manifest-1st"}]
`
	shopTemplate = `{apiVersion: v1, kind: Secret, metadata: {name: shop}, stringData: {config: "word = {{ .Values.word }}"}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
  annotations: {{ pick .Values "motto" "word" "banner" "home" | toJson }}
spec:
  replicas: 0
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      containers: [{name: shop, image: shop, env: {{ toJson .Values.env }}, args: {{ toJson .Values.args }} }]
`
)

// plantHarmless writes one generation of the secrets, in place of the first.
func (w *watched) plantHarmless(generation string) {
	w.WriteFile("shop/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}")
	w.WriteFile("shop/templates/all.yaml", shopTemplate)
	w.WriteFile("cluster.yaml", strings.ReplaceAll(w.ReadFile("cluster.yaml"), "-1st", generation))
	w.WriteFile("harmless.yaml", strings.ReplaceAll(harmlessPatch, "-1st", generation))
	w.WriteFile("rule.txt", w.plant("!file", "planted-from-a-file"+generation))
	w.Environ["MOTTO"] = w.plant("!env", "planted-from-a-variable"+generation)
	for _, rest := range strings.Split(harmlessFields+harmlessPatch, "planted-")[1:] {
		place, _, _ := strings.Cut(rest, "-1st")
		w.plant(place, "planted-"+place+generation)
	}
}

// changeHarmless has every command that shows values meet an old and a new generation of the secrets.
func (w *watched) changeHarmless() {
	w.record(0, kubectlPlugin, "export gitops --output-dir exports/flux")
	w.record(0, kubectlPlugin, "export capi --output-dir exports/capi")
	w.Must(filepath.WalkDir(w.Path("exports"), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			w.add("the export's "+entry.Name(), string(must.Value(os.ReadFile(path))))
		}
		return err
	}))
	w.record(0, kubectlPlugin, "doctor --bundle bundle.tar.gz -v=10")
	w.add("the bundle", string(must.Value(io.ReadAll(must.Value(gzip.NewReader(strings.NewReader(w.ReadFile("bundle.tar.gz"))))))))

	w.WriteFile("ccm.yaml", "podAnnotations: {motto: !env MOTTO}\nextraEnv: [{name: COLOUR, value: planted-in-a-variable-1st}]\n"+
		"controllerExtraArgs: [--tenant=planted-in-an-argument-1st]\n")
	w.record(0, kubectlPlugin, "ccm render --values ccm.yaml", "motto: [hidden]", "value: [hidden]")

	first := w.ReadFile("cluster.yaml")
	w.plantHarmless("-2nd")
	w.record(0, kubectlPlugin, "plan -o json -v=10")
	var changes []string
	for _, path := range []string{
		"machine.files[0].content", "machine.udev.rules[0]", "cluster.inlineManifests[0].contents", "cluster.extraManifestHeaders.X-Team",
		"metadata.annotations.motto", "metadata.annotations.word", "metadata.annotations.banner", "containers[0].env[0].value",
	} {
		changes = append(changes, path+": [hidden]")
	}
	w.record(0, kubectlPlugin, "plan -o wide", append(changes, "args[0]: --tenant=[hidden]", "home: postgres://[hidden]@db")...)
	w.WriteFile("cluster.yaml", first)
	w.plantHarmless("-1st")
}
