package kube

import (
	"encoding/json"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
)

func TestLabelPatch(t *testing.T) {
	type set = map[string]string
	for name, c := range map[string]struct {
		has      set
		recorded string
		wanted   set
		patch    string
	}{
		"a new Node": {
			wanted: set{"b": "", "a": "1"},
			patch:  `{"metadata":{"annotations":{"openstack-talos/labels":"a b"},"labels":{"a":"1","b":""}}}`,
		},
		"another value": {
			has: set{"a": "1"}, recorded: "a", wanted: set{"a": "2"},
			patch: `{"metadata":{"annotations":{"openstack-talos/labels":"a"},"labels":{"a":"2"}}}`,
		},
		"ours goes, and the user's stays": {
			has: set{"a": "1", "theirs": "1"}, recorded: "a",
			patch: `{"metadata":{"annotations":{"openstack-talos/labels":""},"labels":{"a":null}}}`,
		},
		"nothing to do": {has: set{"a": "1", "theirs": "1"}, recorded: "a", wanted: set{"a": "1"}, patch: "null"},
	} {
		t.Run(name, func(t *testing.T) {
			var node corev1.Node
			node.Labels = c.has
			node.Annotations = set{keys.Labels: c.recorded}
			got, err := json.Marshal(LabelPatch(node, c.wanted))
			if err != nil || string(got) != c.patch {
				t.Errorf("got %s (%v), want %s", got, err, c.patch)
			}
		})
	}
}
