package cluster

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

func TestPartOfAWorkload(t *testing.T) {
	known := partsOf(&spec.Cluster{Addons: []spec.Addon{{Name: "shop"}}})
	for _, c := range []struct{ namespace, key, value, want string }{
		{"shop", "meta.helm.sh/release-name", "shop", "add-on shop"},
		{"shop", "app.kubernetes.io/instance", "shop", "add-on shop"},
		{"other", "meta.helm.sh/release-name", "shop", ""},
		{"kube-system", "meta.helm.sh/release-name", "cinder-csi", PartCSI},
		{"kube-system", "meta.helm.sh/release-name", "theirs", ""},
		{"kube-system", "k8s-app", "flannel", PartCNI},
		{"calico-system", "k8s-app", "calico-node", PartCNI},
		{"default", "k8s-app", "kube-dns", ""},
	} {
		workload := metav1.ObjectMeta{Namespace: c.namespace, Labels: map[string]string{c.key: c.value}}
		if strings.HasPrefix(c.key, "meta.helm.sh") {
			workload.Labels, workload.Annotations = nil, workload.Labels
		}
		if got := known.of(workload); got != c.want {
			t.Errorf("%v: got %q", c, got)
		}
	}
}
