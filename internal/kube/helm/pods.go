package helm

import (
	"bytes"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// PodTemplate reads the pods of a DaemonSet or a Deployment. It refuses a field that Kubernetes would drop.
func PodTemplate(document string) (template corev1.PodTemplateSpec, err error) {
	var workload struct {
		Spec struct{ Template json.RawMessage }
	}
	if err := yaml.Unmarshal([]byte(document), &workload); err != nil || workload.Spec.Template == nil {
		return template, err
	}
	decoder := json.NewDecoder(bytes.NewReader(workload.Spec.Template))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&template)
	return template, err
}
