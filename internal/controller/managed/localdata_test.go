package managed

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/openstack-talos/openstack-talos/test/must"
)

func TestAPinnedPodsHostPathIsLocalData(t *testing.T) {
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
	c := &Cluster{Cache: fake.NewClientBuilder().WithObjects(
		pod("osd", "a", false, corev1.PodPending), pod("reader", "b", true, corev1.PodRunning), pod("done", "c", false, corev1.PodSucceeded),
		pod("agent", "", false, corev1.PodRunning),
	).Build()}
	want := map[string][]string{"a": {"the hostPath of pod rook/osd"}}
	if diff := cmp.Diff(want, must.Get(c.LocalData(t.Context()))(t)); diff != "" {
		t.Error(diff)
	}
}
