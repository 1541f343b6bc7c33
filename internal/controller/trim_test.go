package controller

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/test/must"
)

func TestTrimKeepsWhatPlacesAPod(t *testing.T) {
	const whole = `
metadata:
  annotations: {karpenter.sh/do-not-disrupt: "true", kubectl.kubernetes.io/last-applied-configuration: "{}"}
  managedFields: [{manager: kubectl}]
spec:
  initContainers: [{name: sidecar, restartPolicy: Always, args: [run], resources: {requests: {cpu: 1}}}]
  containers:
  - {name: db, env: [{name: A}], livenessProbe: {}, ports: [{hostPort: 80}], volumeMounts: [{name: data}], resources: {requests: {cpu: 1}}}
  volumes:
  - {name: token, projected: {}}
  - {name: data, persistentVolumeClaim: {claimName: data}}
  - {name: host, hostPath: {path: /var/mnt}}
  - {name: scratch, ephemeral: {}}
status:
  containerStatuses: [{name: db, imageID: db, allocatedResources: {cpu: 4}, resources: {requests: {cpu: 4}}}]
`
	const trimmed = `
metadata:
  annotations: {karpenter.sh/do-not-disrupt: "true"}
spec:
  initContainers: [{name: sidecar, restartPolicy: Always, resources: {requests: {cpu: 1}}}]
  containers:
  - {name: db, ports: [{hostPort: 80}], volumeMounts: [{name: data}], resources: {requests: {cpu: 1}}}
  volumes:
  - {name: data, persistentVolumeClaim: {claimName: data}}
  - {name: host, hostPath: {path: /var/mnt}}
  - {name: scratch, ephemeral: {}}
status:
  containerStatuses: [{name: db, allocatedResources: {cpu: 4}, resources: {requests: {cpu: 4}}}]
`
	pod, want := &corev1.Pod{}, &corev1.Pod{}
	must.Succeed(t, yaml.UnmarshalStrict([]byte(whole), pod))
	must.Succeed(t, yaml.UnmarshalStrict([]byte(trimmed), want))
	got, err := trim(pod)
	must.Succeed(t, err)
	if !equality.Semantic.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if requests := resources.RequestsForPods(pod); requests.Cpu().Value() != 5 {
		t.Errorf("Karpenter counts %v CPUs for a pod that holds 5", requests.Cpu())
	}
}
