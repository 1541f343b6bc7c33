// Package scale owns the cloud provider for Karpenter, and the NodePools that cluster.yaml asks for.
// Karpenter's own controllers decide when a node is needed and when it may go.
package scale

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	karpenter "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider/metrics"
	"sigs.k8s.io/karpenter/pkg/cloudprovider/overlay"
	"sigs.k8s.io/karpenter/pkg/controllers"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeoverlay"
	"sigs.k8s.io/karpenter/pkg/controllers/state"

	"github.com/openstack-talos/openstack-talos/internal/controller/managed"
)

// cinderZone is the label by which a volume of the Cinder CSI driver names its zone.
const cinderZone = "topology.cinder.csi.openstack.org/zone"

// Register adds this part to a manager that has not started. ctx must hold the Options.
func Register(ctx context.Context, mgr manager.Manager, cluster *managed.Cluster) error {
	addNodeClass(mgr.GetScheme())
	// Karpenter takes such an alias in no other way than through its variable.
	karpenter.NormalizedLabels[cinderZone] = corev1.LabelTopologyZone
	if err := applyCRDs(ctx, mgr); err != nil {
		return err
	}
	if err := addIndexes(ctx, mgr.GetFieldIndexer()); err != nil {
		return err
	}
	p := newProvider(cluster, mgr.GetAPIReader())
	guarded := guardedClient{Client: mgr.GetClient(), provider: p}
	overlays := nodeoverlay.NewInstanceTypeStore()
	measured := metrics.Decorate(p)
	overlaid := overlay.Decorate(measured, guarded, overlays)
	nodes := state.NewCluster(clock.RealClock{}, guarded, overlaid)
	core := controllers.NewControllers(ctx, mgr, clock.RealClock{}, guarded, p.recorder, overlaid, measured, nodes, overlays,
		controllers.WithRegistrationHook(tokenHook{cluster}), controllers.WithRegistrationHook(zoneHook{cluster.Cache}))
	for _, controller := range core {
		if err := register(ctx, mgr, controller); err != nil {
			return err
		}
	}
	return errors.Join(watchClasses(mgr, p), watchPools(mgr, p, nodes), watchNodes(mgr, p))
}

// addIndexes adds those by which Karpenter's controllers list objects.
func addIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	err := errors.Join(
		index(ctx, indexer, &corev1.Pod{}, "spec.nodeName", func(pod *corev1.Pod) string { return pod.Spec.NodeName }),
		index(ctx, indexer, &corev1.Node{}, "spec.providerID", func(node *corev1.Node) string { return node.Spec.ProviderID }),
		index(ctx, indexer, &storagev1.VolumeAttachment{}, "spec.nodeName", func(a *storagev1.VolumeAttachment) string { return a.Spec.NodeName }),
		indexer.IndexField(ctx, &karpenter.NodeClaim{}, "status.providerID", launchedAs),
	)
	for name, field := range map[string]func(*karpenter.NodeClassReference) string{
		"group": func(class *karpenter.NodeClassReference) string { return class.Group },
		"kind":  func(class *karpenter.NodeClassReference) string { return class.Kind },
		"name":  func(class *karpenter.NodeClassReference) string { return class.Name },
	} {
		ofClaim := func(claim *karpenter.NodeClaim) string { return field(claim.Spec.NodeClassRef) }
		ofPool := func(pool *karpenter.NodePool) string { return field(pool.Spec.Template.Spec.NodeClassRef) }
		err = errors.Join(err,
			index(ctx, indexer, &karpenter.NodeClaim{}, "spec.nodeClassRef."+name, ofClaim),
			index(ctx, indexer, &karpenter.NodePool{}, "spec.template.spec.nodeClassRef."+name, ofPool))
	}
	return err
}

// launchedAs leaves out a claim without a server. Each change of a Node that the CCM has yet to see would else wake them all.
func launchedAs(claim client.Object) []string {
	if id := claim.(*karpenter.NodeClaim).Status.ProviderID; id != "" {
		return []string{id}
	}
	return nil
}

func index[T client.Object](ctx context.Context, indexer client.FieldIndexer, kind T, field string, value func(T) string) error {
	return indexer.IndexField(ctx, kind, field, func(object client.Object) []string { return []string{value(object.(T))} })
}
