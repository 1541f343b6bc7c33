package helm

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// CopyValues returns a copy in the types that Helm gives a values file. It is never nil.
func CopyValues(values map[string]any) (map[string]any, error) {
	copied := map[string]any{}
	text, err := json.Marshal(values)
	if err == nil && values != nil {
		err = json.Unmarshal(text, &copied)
	}
	return copied, err
}

// Table returns the map that a value is, and nil for null. path names the value in the error.
func Table(path string, value any) (map[string]any, error) {
	entries, ok := value.(map[string]any)
	if !ok && value != nil {
		return nil, problem.Usage("%s must be a map of keys and values", path)
	}
	return entries, nil
}

// InRelease reports whether Helm has marked an object as part of that release.
func InRelease(object metav1.ObjectMeta, namespace, name string) bool {
	return object.Annotations[releaseNameAnnotation] == name && object.Annotations[releaseNamespaceAnnotation] == namespace
}
