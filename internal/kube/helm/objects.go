package helm

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sort"
	"strings"

	"helm.sh/helm/v3/pkg/releaseutil"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// object is one document of a manifest.
type object struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name        string         `json:"name"`
		Namespace   string         `json:"namespace"`
		Annotations map[string]any `json:"annotations"`
	} `json:"metadata"`
	text string
}

func (o object) id() string { return o.idIn("") }

// idIn is id, with that namespace filled in if the object names none.
func (o object) idIn(namespace string) string {
	return o.Kind + "/" + cmp.Or(o.Metadata.Namespace, namespace) + "/" + o.Metadata.Name
}

// idsIn returns the set of the idIn of a manifest's objects.
func idsIn(manifest, namespace string) map[string]bool {
	ids := map[string]bool{}
	for _, o := range split(manifest) {
		ids[o.idIn(namespace)] = true
	}
	return ids
}

func (o object) String() string { return o.Kind + " " + o.Metadata.Name }

func split(manifest string) []object {
	documents := releaseutil.SplitManifests(manifest)
	order := slices.Collect(maps.Keys(documents))
	sort.Sort(releaseutil.BySplitManifestsOrder(order))
	var objects []object
	for _, key := range order {
		o := object{text: strings.TrimSpace(documents[key]) + "\n"}
		_ = yaml.Unmarshal([]byte(o.text), &o) // A field of the wrong type leaves the others read.
		if o.Kind != "" {
			objects = append(objects, o.flatten()...)
		}
	}
	return objects
}

// flatten returns the items of a List, or else the object itself. Helm would delete a List as a whole, retained
// objects included.
func (o object) flatten() (items []object) {
	var list struct{ Items []map[string]any }
	kind, isList := strings.CutSuffix(o.Kind, "List")
	if !isList || yaml.Unmarshal([]byte(o.text), &list) != nil || len(list.Items) == 0 {
		return []object{o}
	}
	for _, item := range list.Items {
		fields := map[string]any{"apiVersion": o.APIVersion, "kind": kind}
		maps.Copy(fields, item)
		text, _ := yaml.Marshal(fields) // It was read from YAML.
		items = append(items, split(string(text))...)
	}
	return items
}

// Decode returns a manifest's objects of one kind.
func Decode[T any](manifest, kind string) (all []T, err error) {
	for _, o := range split(manifest) {
		if o.Kind != kind {
			continue
		}
		var decoded T
		if err := yaml.Unmarshal([]byte(o.text), &decoded); err != nil {
			return nil, fmt.Errorf("%s is not valid: %w", kind, err)
		}
		all = append(all, decoded)
	}
	return all, nil
}

// Pods returns the pod of each DaemonSet and Deployment in a manifest. It refuses a field that Kubernetes would drop.
func Pods(manifest string) (pods []corev1.PodTemplateSpec, err error) {
	type workload struct {
		Metadata struct{ Namespace string }
		Spec     struct{ Template json.RawMessage }
	}
	for _, kind := range []string{"DaemonSet", "Deployment"} {
		all, err := Decode[workload](manifest, kind)
		if err != nil {
			return nil, err
		}
		for _, w := range all {
			var pod corev1.PodTemplateSpec
			decoder := json.NewDecoder(bytes.NewReader(w.Spec.Template))
			decoder.DisallowUnknownFields()
			if err := decoder.Decode(&pod); err != nil && w.Spec.Template != nil {
				return nil, fmt.Errorf("%s is not valid: %w", kind, err)
			}
			pod.Namespace = w.Metadata.Namespace
			pods = append(pods, pod)
		}
	}
	return pods, nil
}

// InRelease reports whether Helm has marked the object with these annotations as part of that release.
func InRelease(annotations map[string]string, namespace, name string) bool {
	return annotations[releaseNameAnnotation] == name && annotations[releaseNamespaceAnnotation] == namespace
}
