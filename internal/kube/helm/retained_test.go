package helm

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/openstack-talos/openstack-talos/internal/kube"
)

func TestWhatAListHoldsOutlastsItsReleaseToo(t *testing.T) {
	manifest, err := markAndSort(`apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: map}}
  - {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets}}
---
{apiVersion: v1, kind: PersistentVolumeClaimList, items: [{metadata: {name: data}}]}
`)
	if err != nil {
		t.Fatal(err)
	}
	want := []string{"remove ConfigMap map", "leave behind CustomResourceDefinition widgets", "leave behind PersistentVolumeClaim data"}
	if got := summarize(edits(manifest, "")); !slices.Equal(got, want) {
		t.Errorf("got %q from:\n%s", got, manifest)
	}
}

func TestClaimsThatAStatefulSetScalesAway(t *testing.T) {
	var claims []runtime.Object
	for _, name := range []string{"data-db-0", "data-db-1", "data-db-2", "data-db-other-3", "logs-db-2"} {
		claims = append(claims, &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}})
	}
	kubeClient := &kube.Client{Interface: fake.NewClientset(claims...)}
	const deletes = "persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}"
	for spec, want := range map[string][]string{
		"replicas: 1":             nil,
		"replicas: 3, " + deletes: nil,
		deletes:                   {"shop/data-db-1", "shop/data-db-2"},
		"replicas: 2, ordinals: {start: 1}, " + deletes: {"shop/data-db-0"},
	} {
		set := split("{kind: StatefulSet, metadata: {name: db}, spec: {volumeClaimTemplates: [{metadata: {name: data}}], " + spec + "}}")[0]
		if got, err := claimsScaledAway(t.Context(), kubeClient, "shop", set); err != nil || !slices.Equal(got, want) {
			t.Errorf("with %s: got %q, %v", spec, got, err)
		}
	}
}
