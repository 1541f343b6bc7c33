package adopt

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestWhichNodesRunTalos(t *testing.T) {
	for _, c := range []struct {
		system, annotation string
		want               bool
	}{
		{"Talos (v1.13.9)", "", true},
		{"Linux", "talos.dev/owned-labels", true}, // as Talos does when it is built from source
		{"Ubuntu 24.04 LTS", "node.alpha.kubernetes.io/ttl", false},
	} {
		var node corev1.Node
		node.Status.NodeInfo.OSImage, node.Annotations = c.system, map[string]string{c.annotation: ""}
		if got := mayRunTalos(&node); got != c.want {
			t.Errorf("%+v gave %t", c, got)
		}
	}
}
