package helm

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	helmkube "helm.sh/helm/v3/pkg/kube"
	"helm.sh/helm/v3/pkg/releaseutil"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cli-runtime/pkg/resource"
	kyaml "sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
)

const (
	kindCRD = "CustomResourceDefinition"

	podSecurityLabel = "pod-security.kubernetes.io/enforce"

	releaseNameAnnotation      = "meta.helm.sh/release-name"
	releaseNamespaceAnnotation = "meta.helm.sh/release-namespace"
	fieldManager               = "openstack-talos"
)

// retainedResources are the kinds that hold what others put into them, and so outlive their release.
var retainedResources = map[string]schema.GroupVersionResource{
	kindCRD:                 {Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"},
	"Namespace":             corev1.SchemeGroupVersion.WithResource("namespaces"),
	"PersistentVolume":      corev1.SchemeGroupVersion.WithResource("persistentvolumes"),
	"PersistentVolumeClaim": corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims"),
}

// RetainedKinds returns the kinds whose objects are kept when a release that has a role is removed.
func RetainedKinds() []string { return slices.Sorted(maps.Keys(retainedResources)) }

func (o object) retained() bool { return !retainedResources[o.Kind].Empty() }

func (o object) kept() bool {
	return o.Metadata.Annotations[helmkube.ResourcePolicyAnno] == helmkube.KeepPolicy
}

// markAndSort annotates the retained objects so that Helm keeps them, and restores the install order that Kustomize
// loses.
func markAndSort(manifest string) (string, error) {
	objects := split(manifest)
	rank := func(o object) int {
		if i := slices.Index(releaseutil.InstallOrder, o.Kind); i >= 0 {
			return i
		}
		return len(releaseutil.InstallOrder)
	}
	slices.SortStableFunc(objects, func(a, b object) int { return rank(a) - rank(b) })
	var text strings.Builder
	for _, o := range objects {
		if o.retained() {
			node, err := kyaml.Parse(o.text)
			if err == nil {
				err = node.PipeE(kyaml.Tee(kyaml.SetAnnotation(helmkube.ResourcePolicyAnno, helmkube.KeepPolicy)), kyaml.SetAnnotation(keys.Kept, "true"))
			}
			if err == nil {
				o.text, err = node.String()
			}
			if err != nil {
				return "", fmt.Errorf("marking %s: %w", o, err)
			}
		}
		text.WriteString("---\n" + o.text)
	}
	return text.String(), nil
}

// preApply is a write that Helm would not make, and that must come before its own.
type preApply struct {
	change string
	write  func(context.Context) error
}

// planNamespace returns the writes that create the namespace and set its Pod Security level. A level that we set is
// removed when the file no longer names one.
func (conn *connection) planNamespace(ctx context.Context) ([]preApply, error) {
	namespaces := conn.kube.CoreV1().Namespaces()
	live, err := namespaces.Get(ctx, conn.Namespace, metav1.GetOptions{})
	var work []preApply
	if apierrors.IsNotFound(err) {
		live = &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: conn.Namespace, Annotations: map[string]string{keys.Kept: "true"}}}
		work = append(work, preApply{"add Namespace " + conn.Namespace, func(ctx context.Context) error {
			if _, err := namespaces.Create(ctx, live, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
				return err
			}
			return nil
		}})
	} else if err != nil {
		return nil, fmt.Errorf("reading Namespace %s: %w", conn.Namespace, err)
	}
	var level, mark any
	change := "leave Pod Security in " + conn.Namespace + " to the cluster's default"
	switch {
	case conn.PodSecurity != "" && live.Labels[podSecurityLabel] != conn.PodSecurity:
		level, mark, change = conn.PodSecurity, "true", "enforce Pod Security "+conn.PodSecurity+" in "+conn.Namespace
	case conn.PodSecurity != "" || conn.Role == "" || live.Annotations[keys.PodSecurity] == "":
		return work, nil
	}
	return append(work, preApply{change, func(ctx context.Context) error {
		_, err := namespaces.Patch(ctx, conn.Namespace, types.MergePatchType,
			metadataPatch(podSecurityLabel, level, map[string]any{keys.PodSecurity: mark}), metav1.PatchOptions{})
		return err
	}}), nil
}

func metadataPatch(label string, value any, annotations map[string]any) []byte {
	// Strings always encode.
	patch, _ := json.Marshal(map[string]any{"metadata": map[string]any{"labels": map[string]any{label: value}, "annotations": annotations}})
	return patch
}

// planCRDs returns the writes for a chart's crds folder, which Helm installs once and never upgrades. A CRD that we
// did not install is left as it is.
func (conn *connection) planCRDs(crds string) (work []preApply, err error) {
	for _, o := range split(crds) {
		info, live, err := conn.readLive(o)
		if err != nil {
			return nil, err
		}
		own, checksum, verb := conn.Namespace+"/"+conn.Name, fmt.Sprintf("%x", sha256.Sum256([]byte(o.text)))[:16], "add "
		if live != nil {
			owner := live.GetAnnotations()[keys.CRDOf]
			verb = "update "
			if owner == "" || live.GetAnnotations()[keys.CRDChecksum] == checksum {
				continue
			}
			if owner != own {
				namespace, name, _ := strings.Cut(owner, "/")
				if other, err := Find(conn.kube, namespace, name); err != nil {
					return nil, err
				} else if other != nil {
					continue
				}
			}
		}
		if info != nil {
			work = append(work, preApply{verb + o.String(), func(ctx context.Context) error {
				return conn.applyCRD(ctx, info, nil, map[string]string{keys.CRDOf: own, keys.CRDChecksum: checksum})
			}})
		}
	}
	return work, nil
}

// adoptRetained adopts the retained objects that an earlier release left behind. It also applies the manifest's CRDs,
// since Helm cannot read an object whose kind it does not know yet.
func (conn *connection) adoptRetained(ctx context.Context, p *plan) error {
	const managedBy = "app.kubernetes.io/managed-by"
	for _, o := range split(p.manifest) {
		if !o.retained() {
			continue
		}
		info, live, err := conn.readLive(o)
		if err != nil {
			return err
		}
		var owner map[string]string
		if live != nil {
			owner = live.GetAnnotations()
		}
		own := InRelease(owner, conn.Namespace, conn.Name)
		if !own && owner[keys.Kept] != "" {
			var other *Info
			if owner[releaseNameAnnotation] != "" {
				other, err = Find(conn.kube, owner[releaseNamespaceAnnotation], owner[releaseNameAnnotation])
			}
			own = err == nil && other == nil
			if own {
				patch := metadataPatch(managedBy, "Helm", map[string]any{releaseNameAnnotation: conn.Name, releaseNamespaceAnnotation: conn.Namespace})
				_, err = resource.NewHelper(info.Client, info.Mapping).Patch(info.Namespace, info.Name, types.MergePatchType, patch, nil)
			}
		}
		edited := slices.ContainsFunc(p.edits, func(e edit) bool { return e.after.id() == o.id() })
		if err == nil && o.Kind == kindCRD && info != nil && (live == nil || own && edited) {
			err = conn.applyCRD(ctx, info, map[string]string{managedBy: "Helm"}, map[string]string{
				releaseNameAnnotation: conn.Name, releaseNamespaceAnnotation: conn.Namespace,
			})
		}
		if err != nil {
			return fmt.Errorf("%s: %w", o, err)
		}
	}
	return nil
}

// applyCRD applies a CRD and waits until its kind can be used.
func (conn *connection) applyCRD(ctx context.Context, info *resource.Info, labels, annotations map[string]string) error {
	crd := info.Object.(*unstructured.Unstructured)
	for field, added := range map[string]map[string]string{"labels": labels, "annotations": annotations} {
		for key, value := range added {
			if existing, _, _ := unstructured.NestedFieldNoCopy(crd.Object, "metadata", field); existing == nil {
				unstructured.RemoveNestedField(crd.Object, "metadata", field)
			}
			if err := unstructured.SetNestedField(crd.Object, value, "metadata", field, key); err != nil {
				return err
			}
		}
	}
	text, err := json.Marshal(crd)
	if err != nil {
		return err
	}
	helper := resource.NewHelper(info.Client, info.Mapping).WithFieldManager(fieldManager)
	if _, err := helper.Patch(info.Namespace, info.Name, types.ApplyPatchType, text,
		&metav1.PatchOptions{Force: new(true)}); err != nil || crd.GetKind() != kindCRD {
		return err
	}
	group, _, _ := unstructured.NestedString(crd.Object, "spec", "group")
	kind, _, _ := unstructured.NestedString(crd.Object, "spec", "names", "kind")
	field, _, _ := unstructured.NestedFieldNoCopy(crd.Object, "spec", "versions")
	versions, _ := field.([]any)
	mapper, err := conn.RESTClientGetter.ToRESTMapper()
	if err != nil {
		return err
	}
	return wait.For(ctx, "the API server to serve "+info.Name, time.Minute, func(context.Context) (string, error) {
		meta.MaybeResetRESTMapper(mapper)
		for _, entry := range versions {
			if version, _ := entry.(map[string]any); version["served"] == true {
				if _, err := mapper.RESTMapping(schema.GroupKind{Group: group, Kind: kind}, fmt.Sprint(version["name"])); err != nil {
					return err.Error(), nil
				}
			}
		}
		return "", nil
	})
}
