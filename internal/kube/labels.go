package kube

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
)

// LabelPatch returns the merge patch that gives a Node exactly those of our labels, or nil if it has them.
func LabelPatch(node corev1.Node, labels map[string]string) map[string]any {
	changes := map[string]any{}
	for key := range strings.FieldsSeq(node.Annotations[keys.Labels]) {
		if _, wanted := labels[key]; !wanted {
			changes[key] = nil
		}
	}
	for key, value := range labels {
		if have, ok := node.Labels[key]; !ok || have != value {
			changes[key] = value
		}
	}
	if len(changes) == 0 {
		return nil
	}
	record := map[string]any{keys.Labels: strings.Join(slices.Sorted(maps.Keys(labels)), " ")}
	return map[string]any{"metadata": map[string]any{"labels": changes, "annotations": record}}
}
