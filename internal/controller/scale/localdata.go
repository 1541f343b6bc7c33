package scale

import (
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpenter "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
)

// Local data is guarded three times, as a volume may appear at any moment: an annotation keeps Karpenter from
// choosing the node, its claim is checked before the drain, and its server before the deletion.

const reasonLocalData = "LocalData"

// dataOn names the volumes that would be lost with a node. server may be nil.
func dataOn(local map[string][]string, node string, server *infra.Server) []string {
	if server == nil {
		return local[node]
	}
	return slices.Concat(local[node], server.DoomedVolumes())
}

// runsLonePod reports whether a node of one of our NodePools has a pod that nothing would make again. As in a drain by
// `up`, that counts as data. A user's own NodePool keeps Karpenter's rule, and evicts it.
func (p *provider) runsLonePod(ctx context.Context, claim *karpenter.NodeClaim, node *corev1.Node) (bool, error) {
	var pool karpenter.NodePool
	err := p.Cache.Get(ctx, client.ObjectKey{Name: claim.Labels[karpenter.NodePoolLabelKey]}, &pool, client.UnsafeDisableDeepCopy)
	if err != nil || !ours(&pool) {
		return false, client.IgnoreNotFound(err)
	}
	var pods corev1.PodList
	err = p.Cache.List(ctx, &pods, client.MatchingFields{"spec.nodeName": node.Name}, client.UnsafeDisableDeepCopy)
	return slices.ContainsFunc(pods.Items, isLone), err
}

// isLone is false for a static pod, which its Node controls.
func isLone(pod corev1.Pod) bool {
	return podutils.IsActive(&pod) && metav1.GetControllerOf(&pod) == nil
}

// protection returns the change to a Node's annotations that keeps Karpenter off it while it holds data, or nil.
// A nil value removes a key. An annotation that the user has set is never taken over, and so never lifted.
func protection(node *corev1.Node, holdsData bool) map[string]*string {
	_, ours := node.Annotations[keys.LocalData]
	switch {
	case holdsData && node.Annotations[karpenter.DoNotDisruptAnnotationKey] != "true":
		return map[string]*string{karpenter.DoNotDisruptAnnotationKey: new("true"), keys.LocalData: new("true")}
	case !holdsData && ours:
		return map[string]*string{karpenter.DoNotDisruptAnnotationKey: nil, keys.LocalData: nil}
	}
	return nil
}

// protect applies the protection, unless the Node has changed since it was read.
func (p *provider) protect(ctx context.Context, node *corev1.Node, holdsData bool) error {
	change := protection(node, holdsData)
	if change == nil {
		return nil
	}
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"resourceVersion": node.ResourceVersion, "annotations": change}})
	if err != nil {
		return err
	}
	return client.IgnoreNotFound(p.Cache.Patch(ctx, node.DeepCopy(), client.RawPatch(types.MergePatchType, patch)))
}

// refuseLocalData fails if a claim's server holds data that nobody has given up.
func (p *provider) refuseLocalData(ctx context.Context, claim *karpenter.NodeClaim, server *infra.Server) error {
	if claim.Annotations[keys.DeleteLocalData] == "true" {
		return nil
	}
	local, err := p.LocalData(ctx)
	if err != nil {
		return err
	}
	volumes := dataOn(local, server.NodeName(), server)
	if len(volumes) == 0 {
		return nil
	}
	err = problem.New("the node %s stays, as it holds the only copy of %s", server.NodeName(), problem.List(volumes)).
		Next("Delete the volumes, or give them up: kubectl annotate nodeclaim %s %s=true", claim.Name, keys.DeleteLocalData)
	p.warn(claim, reasonLocalData, problem.OneLine(err))
	return err
}

// release deletes a claim, which starts its drain, unless its server holds local data.
func (p *provider) release(ctx context.Context, claim *karpenter.NodeClaim, options ...client.DeleteOption) error {
	server, err := p.server(ctx, claim.Status.ProviderID, deletionAge)
	if err == nil && server != nil {
		err = p.refuseLocalData(ctx, claim, server)
	}
	if err != nil {
		// This makes Karpenter give the disruption up, and lift its taint.
		return disruption.NewUnrecoverableError(err)
	}
	return p.Cache.Delete(ctx, claim, options...)
}

// guardedClient is Karpenter's. Karpenter does not look at a node again once it has launched the replacement,
// which may take minutes, and it lets a claim expire whatever the annotations say.
type guardedClient struct {
	client.Client
	provider *provider
}

func (c guardedClient) Delete(ctx context.Context, object client.Object, options ...client.DeleteOption) error {
	claim, isClaim := object.(*karpenter.NodeClaim)
	voluntary := []string{"disruption.queue", "nodeclaim.expiration", "static.deprovisioning"}
	if isClaim && slices.Contains(voluntary, injection.GetControllerName(ctx)) {
		return c.provider.release(ctx, claim, options...)
	}
	return c.Client.Delete(ctx, object, options...)
}
