package cluster

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestWhichNodesHoldAVolume(t *testing.T) {
	on := func(nodes string) string {
		return "nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: host, operator: In, values: [" + nodes + "]}]}]}}"
	}
	var pods []corev1.Pod
	if err := yaml.Unmarshal([]byte(`
- spec: {nodeName: a, volumes: [{name: x, persistentVolumeClaim: {claimName: other}}]}
- spec: {nodeName: b, volumes: [{name: x, persistentVolumeClaim: {claimName: db}}]}`), &pods); err != nil {
		t.Fatal(err)
	}
	for spec, want := range map[string]string{
		"local: {path: /a}, " + on("a"):         "map[a:[pv (shop/db)]]",
		"local: {path: /a}, " + on("a, b"):      "map[a:[pv (shop/db)] b:[pv (shop/db)]]",
		"csi: {driver: lvm}, " + on("a"):        "map[a:[pv (shop/db)]]",
		"csi: {driver: mirrors}, " + on("a, b"): "map[]",
		"hostPath: {path: /a}":                  "map[b:[pv (shop/db)]]",
		"nfs: {server: s, path: /a}":            "map[]",
	} {
		var volume corev1.PersistentVolume
		if err := yaml.Unmarshal([]byte("{metadata: {name: pv}, spec: {claimRef: {namespace: shop, name: db}, "+spec+"}}"), &volume); err != nil {
			t.Fatal(err)
		}
		got, err := LocalAmong([]corev1.PersistentVolume{volume}, func(string) ([]corev1.Pod, error) { return pods, nil })
		if err != nil || fmt.Sprint(got) != want {
			t.Errorf("with %s: got %v and %v, want %s", spec, got, err, want)
		}
	}
}
