package csi

import (
	"errors"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// checkValues refuses what Helm would ignore in silence, or the API server refuse only once the cluster is built.
func checkValues(values, defaults map[string]any) error {
	faults := checkTable("csi.values", values, defaults)
	for _, key := range []string{"cluster", "secret"} {
		if _, set := values[key]; set {
			faults = append(faults, problem.Usage("csi.values.%s cannot be set, as the driver shares it with the CCM", key).Next("Leave it out."))
		}
	}
	for _, key := range []string{"image", "sidecars", "topology", "controller", "node"} {
		faults = append(faults, checkTable("csi.values."+key, table(values, key), table(defaults, key))...)
	}
	classes := table(values, "storageClasses")
	class := map[string]any{"default": false, "type": "", "zone": "", "fsType": "", "reclaimPolicy": "", "mountOptions": []any{}}
	for _, name := range slices.Sorted(maps.Keys(classes)) {
		path := "csi.values.storageClasses." + name
		fields, isTable := classes[name].(map[string]any)
		if len(validation.IsDNS1123Subdomain(name)) > 0 {
			faults = append(faults, problem.Usage("csi.values.storageClasses: %q cannot name a StorageClass", name).Next("Use lower-case letters, digits and hyphens."))
		} else if !isTable {
			faults = append(faults, problem.Usage("%s must be a map", path).Next("Write {} for a class without settings."))
		}
		faults = append(faults, checkTable(path, fields, class)...)
		if policy, _ := fields["reclaimPolicy"].(string); !slices.Contains([]string{"", "Delete", "Retain"}, policy) {
			faults = append(faults, problem.Usage("%s.reclaimPolicy: there is no policy %q", path, policy).Next("Choose Delete or Retain."))
		}
	}
	return errors.Join(faults...)
}

// checkTable wants each key to be in the model, with a value of the same kind.
func checkTable(path string, values, model map[string]any) (faults []error) {
	kinds := map[reflect.Kind]string{
		reflect.Bool: "true or false", reflect.Float64: "a number", reflect.String: "text", reflect.Slice: "a list", reflect.Map: "a map",
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		like, known := model[key]
		if !known {
			faults = append(faults, problem.Usage("%s: the chart has no value %q", path, key).
				Next("%s A Kustomize overlay can change anything else.", problem.Suggest(key, slices.Sorted(maps.Keys(model)))))
		} else if kind := reflect.ValueOf(like).Kind(); reflect.ValueOf(values[key]).Kind() != kind {
			faults = append(faults, problem.Usage("%s.%s must be %s", path, key, kinds[kind]).Next("Correct it, or leave it out."))
		}
	}
	return faults
}
