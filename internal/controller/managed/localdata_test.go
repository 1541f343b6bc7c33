package managed

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/openstack-talos/openstack-talos/test/must"
)

func TestLocalDataBehindSharedStorage(t *testing.T) {
	pod := func(name, node string, readOnly bool, phase corev1.PodPhase) *corev1.Pod {
		return &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "rook", Name: name}, Status: corev1.PodStatus{Phase: phase},
			Spec: corev1.PodSpec{
				NodeSelector: map[string]string{corev1.LabelHostname: node},
				Volumes:      []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/var/lib/rook"}}}},
				Containers:   []corev1.Container{{VolumeMounts: []corev1.VolumeMount{{Name: "data", ReadOnly: readOnly}}}},
			},
		}
	}
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv"}}
	volume.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "driver.longhorn.io"}
	replica := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "longhorn.io/v1beta2", "kind": "Replica"}}
	replica.SetName("pv-r-1")
	replica.SetLabels(map[string]string{"longhornnode": "e"})
	c := &Cluster{Cache: fake.NewClientBuilder().WithObjects(
		pod("osd", "a", false, corev1.PodPending), pod("reader", "b", true, corev1.PodRunning), pod("done", "c", false, corev1.PodSucceeded),
		pod("agent", "", false, corev1.PodRunning), volume, replica,
	).Build()}
	want := map[string][]string{"a": {"the hostPath of pod rook/osd"}, "e": {"the Longhorn replica pv-r-1"}}
	if diff := cmp.Diff(want, must.Get(c.LocalData(t.Context()))(t)); diff != "" {
		t.Error(diff)
	}
}
