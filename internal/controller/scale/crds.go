package scale

import (
	"context"
	_ "embed"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/karpenter/pkg/apis"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/catalog/release"
)

//go:embed nodeclass.yaml
var nodeClassCRD []byte

// applyCRDs returns once the API serves Karpenter's kinds and ours. It writes none unless it may write all.
func applyCRDs(ctx context.Context, mgr manager.Manager) error {
	texts := [][]byte{apis.NodePoolCRD, apis.NodeClaimCRD, apis.NodeOverlayCRD, nodeClassCRD}
	if options.FromContext(ctx).FeatureGates.CapacityBuffer {
		texts = append(texts, apis.CapacityBufferCRD)
	}
	var crds []*unstructured.Unstructured
	for _, text := range texts {
		crd := &unstructured.Unstructured{}
		if err := yaml.Unmarshal(text, crd); err != nil {
			return err
		}
		if err := checkCRDOwner(ctx, mgr.GetAPIReader(), crd); err != nil {
			return err
		}
		crd.SetLabels(map[string]string{keys.Managed: "true"})
		crds = append(crds, crd)
	}
	for _, crd := range crds {
		err := mgr.GetClient().Apply(ctx, client.ApplyConfigurationFromUnstructured(crd), client.FieldOwner(release.Controller), client.ForceOwnership)
		if err != nil {
			return fmt.Errorf("applying the CRD %s: %w", crd.GetName(), err)
		}
	}
	return wait.For(ctx, "the API to serve Karpenter's kinds", time.Minute, func(context.Context) (string, error) {
		for _, crd := range crds {
			group, _, _ := unstructured.NestedString(crd.Object, "spec", "group")
			kind, _, _ := unstructured.NestedString(crd.Object, "spec", "names", "kind")
			versions, _, _ := unstructured.NestedStringSlice(crd.Object, "status", "storedVersions")
			// The mapper never looks for further versions of a group that it knows, unless it is given them.
			_, err := mgr.GetRESTMapper().RESTMapping(schema.GroupKind{Group: group, Kind: kind}, versions...)
			if meta.IsNoMatchError(err) {
				return crd.GetName() + " is missing", nil
			} else if err != nil {
				return err.Error(), nil
			}
		}
		return "", nil
	})
}

// checkCRDOwner refuses a CRD that someone else has installed, whose controller may need another version of it.
func checkCRDOwner(ctx context.Context, reader client.Reader, crd *unstructured.Unstructured) error {
	found := crd.DeepCopy()
	if err := reader.Get(ctx, client.ObjectKeyFromObject(crd), found); err != nil {
		return client.IgnoreNotFound(err)
	}
	if found.GetLabels()[keys.Managed] == "true" {
		return nil
	}
	return problem.New("the CRD %s belongs to another installation of Karpenter", crd.GetName()).
		Next("Remove that one, or take autoscale out of cluster.yaml. If only its CRD is left, hand it over: kubectl label crd %s %s=true",
			crd.GetName(), keys.Managed)
}
