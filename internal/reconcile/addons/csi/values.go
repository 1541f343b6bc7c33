package csi

import (
	"errors"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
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

func checkTable(path string, values, model map[string]any) []error {
	return addons.CheckValues(path, values, model, "A Kustomize overlay can change anything else.")
}
