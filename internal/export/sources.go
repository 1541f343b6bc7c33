package export

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/siderolabs/gen/xslices"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
)

// decode returns the documents of a manifest, without their comments.
func decode(manifest []byte) ([]any, error) {
	var documents []any
	for decoder := utilyaml.NewYAMLToJSONDecoder(bytes.NewReader(manifest)); ; {
		var document any
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			// The parser's error may quote a secret.
			return nil, errors.New("it is not valid YAML")
		} else if document != nil {
			documents = append(documents, document)
		}
	}
}

func objectsOf(ctx context.Context, r *helm.Release, kubernetesVersion string) ([]object, error) {
	manifest, err := r.Render(ctx, kubernetesVersion)
	if err != nil {
		return nil, err
	}
	documents, err := decode([]byte(manifest))
	var objects []object
	for _, document := range documents {
		if o, ok := document.(object); ok {
			objects = append(objects, o)
		}
	}
	return objects, err
}

func (g *gitOps) addChart(h *gitOpsRelease, files map[string][]byte) {
	h.folder = "charts/" + h.Name
	for name, data := range files {
		g.Files[path.Join(h.folder, name)] = data
	}
}

// copyChart puts a chart of the user's into the tree, unless a file of it may hold a secret.
func (g *gitOps) copyChart(ctx context.Context, h *gitOpsRelease) error {
	chart, err := helm.Locate(ctx, h.Chart)
	if err != nil {
		return err
	}
	files, field := chart.Files(), h.Field+".chart"
	for name := range files {
		// Helm reads these too if the chart is a checkout of its own, and they may hold logins.
		if strings.Contains("/"+name, "/.") {
			delete(files, name)
		}
	}
	secret, given := g.scanner.override(field)
	which := "It"
	for _, name := range sortedKeys(files) {
		if !given && !secret && g.holdsSecret(name, files[name]) {
			secret, which = true, "Its "+name
		}
	}
	if secret {
		files = nil
		g.suspend(h, field, fmt.Sprintf("%s may hold a secret (see --not-secret), and the chart is not copied to charts/%s.", which, h.Name))
	}
	g.addChart(h, files)
	return nil
}

func (g *gitOps) holdsSecret(name string, data []byte) bool {
	if !utf8.Valid(data) || path.Base(name) == "values.schema.json" || strings.HasPrefix(name, "crds/") {
		return false
	}
	if path.Base(name) == "values.yaml" {
		if documents, _ := decode(data); len(newSecretScanner(Secrecy{}, g.file).inDefaults(name, documents)) > 0 {
			return true
		}
	}
	// A Secret's template is harmless only if the values fill it.
	return redact.LooksSecret(string(data)) || redact.HasSecretObject(string(data)) && !bytes.Contains(data, []byte(".Values"))
}

// addObjects writes a release as the objects that it renders to. Without a chart, it is a plain kustomization.
func (g *gitOps) addObjects(ctx context.Context, h *gitOpsRelease) error {
	r := h.embedded
	if r == nil {
		chart, err := helm.Fetch(ctx, "", "", "")
		if err != nil {
			return err
		}
		r = &helm.Release{Name: h.Name, Namespace: h.Namespace, Chart: chart, Overlay: h.Kustomize}
	}
	objects, err := objectsOf(ctx, r, g.kubernetesVersion)
	if err != nil {
		return err
	}
	byUser, err := r.ByUser(ctx, g.kubernetesVersion, nil)
	if err != nil {
		return err
	}
	// The user may declare a whole kustomization public. Values whose key or form marks them as secret still stay out.
	allSecret, overridden := g.scanner.override(h.Field + ".kustomize")
	if overridden {
		byUser = func(string) bool { return false }
	}
	// A secret among the values is now in an object, under a key that may not tell.
	known := xslices.FlatMap(g.scanner.inValues(h.Field+".values", h.Values), func(f finding) []string { return textsOf(f.value) })
	var public, private []object
	for _, o := range objects {
		field := fmt.Sprintf("%s.kustomize.%s/%s", h.Field, o["kind"], nameOf(o))
		secret, given := g.scanner.override(field)
		// A CRD's schema has properties with names such as password, but no secrets.
		if !given && o["kind"] != "CustomResourceDefinition" {
			secret = allSecret || len(g.scanner.in(field, o, byUser)) > 0 || slices.ContainsFunc(textsOf(o), func(text string) bool {
				return slices.ContainsFunc(known, func(value string) bool { return strings.Contains(text, value) })
			})
		}
		if secret || g.scanner.holdsKnown(o) {
			private = append(private, o)
			g.noteWithheld(h, field)
		} else {
			public = append(public, o)
		}
	}
	h.Values, h.overlay = nil, nil
	if g.Engine == targetArgo {
		h.folder, h.plain = "manifests/"+h.Name, true
		g.Files[h.folder+"/objects.yaml"], g.Files[h.folder+"/kustomization.yaml"] = g.encode(public...), g.encode(kustomization("objects.yaml"))
		return nil
	}
	// As a chart, they take over the Helm release, and others can depend on them. Files are not read as templates.
	template := "{{ .Files.Get \"objects.yaml\" }}\n"
	if len(private) > 0 {
		h.withheld = object{"secretObjects": string(g.encode(private...))}
		template += "---\n{{ required \"secretObjects is missing\" .Values.secretObjects }}\n"
	}
	g.addChart(h, map[string][]byte{
		"Chart.yaml":   g.encode(object{"apiVersion": "v2", "name": h.Name, "version": "1.0.0"}),
		"objects.yaml": g.encode(public...), "templates/objects.yaml": []byte(template),
	})
	return nil
}

// textsOf returns the texts in a value that are not empty.
func textsOf(value any) (texts []string) {
	redact.Walk(value, "", func(_ string, _ redact.Place, leaf any) {
		// Walk gives an empty mapping as {}.
		if text, _ := leaf.(string); text != "" && text != "{}" {
			texts = append(texts, text)
		}
	})
	return texts
}

// readOverlay converts an overlay to Flux's post-renderer, and lists the parts that Flux does not support.
func (g *gitOps) readOverlay(field, folder string) (overlay object, unsupported []Note, err error) {
	var file string
	var text []byte
	for _, name := range konfig.RecognizedKustomizationFileNames() {
		file = filepath.Join(folder, name)
		text, err = os.ReadFile(file)
		if err == nil {
			break
		}
	}
	if err != nil {
		return nil, nil, problem.Usage("the Kustomize overlay %s has no valid kustomization.yaml", folder)
	}
	written, _, err := helm.ReadKustomization(file, text)
	if err != nil {
		return nil, nil, err
	}
	var patches []object
	overlay = object{}
	// Kustomize applies the older fields around patches in this order.
	for _, key := range []string{"patchesStrategicMerge", "patches", "patchesJson6902"} {
		entries, _ := written[key].([]any)
		delete(written, key)
		for i, entry := range entries {
			at := fmt.Sprintf("%s.%s[%d]", field, key, i)
			patch, lack, err := g.readPatch(at, folder, entry)
			if err != nil {
				return nil, nil, problem.Usage("%s: %w", at, err)
			} else if lack != "" {
				unsupported = append(unsupported, Note{at, lack})
			} else {
				patches = append(patches, patch)
			}
		}
	}
	for _, key := range sortedKeys(written) {
		list, _ := written[key].([]any)
		switch {
		case key == "apiVersion", key == "kind", key == "metadata":
		case key == "resources" && !slices.ContainsFunc(list, func(name any) bool { return name != "rendered.yaml" }):
		case key == "images" && !slices.ContainsFunc(list, hasTagSuffix):
			overlay[key] = list
		default:
			unsupported = append(unsupported, Note{field + "." + key, "Flux applies only an overlay's patches and images."})
		}
	}
	overlay["patches"] = patches
	return omitEmpty(overlay), unsupported, nil
}

func (g *gitOps) readPatch(field, folder string, entry any) (patch object, lack string, err error) {
	patch, _ = entry.(object)
	if text, ok := entry.(string); ok && strings.Contains(text, "\n") {
		patch = object{"patch": text}
	} else if ok {
		patch = object{"path": text}
	}
	if patch["options"] != nil {
		return nil, "Flux takes no options for a patch.", nil
	}
	inline, _ := patch["patch"].(string)
	text := []byte(inline)
	if name, _ := patch["path"].(string); name != "" {
		// As with Kustomize, a patch must lie within the overlay.
		file, err := os.OpenInRoot(folder, name)
		if err != nil {
			return nil, "", err
		}
		defer func() { _ = file.Close() }()
		if text, err = io.ReadAll(file); err != nil {
			return nil, "", err
		}
		if text, err = helm.ReadPatch(file.Name(), text); err != nil {
			return nil, "", err
		}
	}
	documents, err := decode(text)
	if err != nil {
		return nil, "", err
	}
	var texts []string
	for _, document := range documents {
		if len(g.scanner.inPatch(field, document)) > 0 {
			return nil, "It may hold a secret (see --not-secret), and Flux reads no patch from a Secret.", nil
		}
		encoded, err := yaml.Marshal(document)
		if err != nil {
			return nil, "", err
		}
		texts = append(texts, string(encoded))
	}
	return omitEmpty(object{"patch": strings.Join(texts, "---\n"), "target": patch["target"]}), "", nil
}

func hasTagSuffix(entry any) bool {
	image, _ := entry.(object)
	return image["tagSuffix"] != nil
}
