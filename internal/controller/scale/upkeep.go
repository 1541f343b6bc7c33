package scale

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
	karpenter "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
)

// initializationTimeout is how long an unused node may take to become ready and to report its GPUs.
// Karpenter would wait for ever, and count on it for the pending pods.
const initializationTimeout = 30 * time.Minute

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// soon asks for one pass over everything, which serves all the events of a second.
func soon(q queue) { q.AddAfter(reconcile.Request{}, time.Second) }

func onAnyChange() handler.Funcs {
	return handler.Funcs{
		CreateFunc: func(_ context.Context, _ event.CreateEvent, q queue) { soon(q) },
		UpdateFunc: func(_ context.Context, _ event.UpdateEvent, q queue) { soon(q) },
		DeleteFunc: func(_ context.Context, _ event.DeleteEvent, q queue) { soon(q) },
	}
}

// everyPass runs a pass at the start, on events, and when the last pass has asked for it. A pass that fails is repeated
// after retry, and not with the usual backoff, whose first steps would be a burst of calls to the cloud.
func (p *provider) everyPass(b *builder.Builder, name string, pass func(context.Context) (time.Duration, error)) error {
	const retry = 15 * time.Second
	atStart := source.Func(func(_ context.Context, q queue) error {
		q.Add(reconcile.Request{})
		return nil
	})
	return b.Named(name).WatchesRawSource(atStart).Complete(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		next, err := pass(ctx)
		if err != nil && ctx.Err() == nil {
			next = retry
			p.Log.Warn("will try again", "controller", name, "error", err)
		}
		return reconcile.Result{RequeueAfter: next}, nil
	}))
}

// upkeep does for claims, Nodes and servers what Karpenter leaves to its providers.
type upkeep struct {
	*provider
	// removing holds the IDs of the servers that are being collected.
	removing sync.Map
	// untidy says that a claim has gone since the fleet was tidied.
	untidy atomic.Bool
	tidied time.Time
}

func watchNodes(mgr manager.Manager, p *provider) error {
	u := &upkeep{provider: p}
	onClaims := onAnyChange()
	onClaims.DeleteFunc = func(_ context.Context, _ event.DeleteEvent, q queue) {
		u.untidy.Store(true)
		soon(q)
	}
	b := builder.ControllerManagedBy(mgr).Watches(&karpenter.NodeClaim{}, onClaims).
		Watches(&corev1.Node{}, onAnyChange()).Watches(&corev1.PersistentVolume{}, onAnyChange())
	return p.everyPass(b, "scaled-nodes", u.pass)
}

// A view is what one pass has read. Its objects share their maps and slices with the cache.
type view struct {
	// servers are by ID, nodes and local by the node's name.
	servers map[string]*infra.Server
	claims  []*karpenter.NodeClaim
	nodes   map[string]*corev1.Node
	local   map[string][]string
}

func initializing(claim *karpenter.NodeClaim) bool {
	return claim.Status.ProviderID != "" && claim.DeletionTimestamp.IsZero() && !conditions(claim).IsTrue(karpenter.ConditionTypeInitialized)
}

// conditions are read without the defaults that Karpenter would write into a shared object.
func conditions(claim *karpenter.NodeClaim) status.ConditionSet {
	return claim.StatusConditions(status.WithObservedOnly())
}

func (u *upkeep) pass(ctx context.Context) (time.Duration, error) {
	claims, err := u.claims(ctx)
	if err != nil {
		return 0, err
	}
	maxAge := idleAge
	if slices.ContainsFunc(claims, func(claim *karpenter.NodeClaim) bool {
		return initializing(claim) && time.Since(claim.CreationTimestamp.Time) < initializationTimeout
	}) {
		maxAge = bootingAge
	}
	servers, cloudErr := u.scaledServers(ctx, maxAge)
	v, err := u.read(ctx, servers)
	if err != nil {
		return 0, err
	}
	u.learnRoom(v)
	failures := []error{cloudErr}
	for _, claim := range v.claims {
		failures = append(failures, u.keepClaim(ctx, v, claim))
	}
	if cloudErr == nil {
		failures = append(failures, u.collectGarbage(ctx, v), u.tidy(ctx, v))
	}
	if u.untidy.Load() {
		maxAge = min(maxAge, tidyPause)
	}
	return maxAge, errors.Join(failures...)
}

// read comes after the list of servers, so that a listed server's claim cannot be too new to be seen.
func (u *upkeep) read(ctx context.Context, servers map[string]*infra.Server) (*view, error) {
	claims, err := u.claims(ctx)
	if err != nil {
		return nil, err
	}
	var nodes corev1.NodeList
	if err := u.Cache.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	v := &view{servers: servers, claims: claims, nodes: map[string]*corev1.Node{}}
	for i := range nodes.Items {
		v.nodes[nodes.Items[i].Name] = &nodes.Items[i]
	}
	v.local, err = u.LocalData(ctx)
	return v, err
}

// learnRoom records what real nodes have room for. Where that is less than the estimate, as with huge pages,
// Karpenter would else build one node after the other for a pod that fits none.
func (u *upkeep) learnRoom(v *view) {
	least := map[build]corev1.ResourceList{}
	for _, claim := range v.claims {
		node := v.nodes[claim.Annotations[keys.Node]]
		if node == nil {
			continue
		}
		key := build{claim.Annotations[keys.Template], claim.Labels[corev1.LabelInstanceTypeStable]}
		if least[key] == nil {
			least[key] = corev1.ResourceList{}
		}
		for name, quantity := range node.Status.Allocatable {
			before, known := least[key][name]
			if !quantity.IsZero() && (!known || quantity.Cmp(before) < 0) {
				least[key][name] = quantity.DeepCopy()
			}
		}
	}
	for key, room := range least {
		u.seen.Store(key, room)
	}
}

// keepClaim does what it can while Nova does not answer, and v has no servers.
func (u *upkeep) keepClaim(ctx context.Context, v *view, claim *karpenter.NodeClaim) error {
	id, _ := kube.ParseProviderID(claim.Status.ProviderID)
	node, server := v.nodes[claim.Annotations[keys.Node]], v.servers[id.ServerID]
	if node != nil {
		holdsData, err := u.runsLonePod(ctx, claim, node)
		if err != nil {
			return err
		}
		holdsData = holdsData || len(dataOn(v.local, node.Name, server)) > 0
		// Without its server, a node cannot be known to hold nothing.
		if holdsData || server != nil {
			if err := u.protect(ctx, node, holdsData); err != nil {
				return err
			}
		}
		if err := u.followProviderID(ctx, claim, node); err != nil {
			return err
		}
	}
	if v.servers == nil || !initializing(claim) {
		return nil
	}
	return u.checkInitialization(ctx, v, claim, node)
}

// followProviderID gives a claim the spelling of its Node. The CCM may be set to put the region in, and Karpenter
// matches the two by their text.
func (u *upkeep) followProviderID(ctx context.Context, claim *karpenter.NodeClaim, node *corev1.Node) error {
	ours, _ := kube.ParseProviderID(claim.Status.ProviderID)
	theirs, valid := kube.ParseProviderID(node.Spec.ProviderID)
	if !valid || ours.ServerID != theirs.ServerID || claim.Status.ProviderID == node.Spec.ProviderID {
		return nil
	}
	changed := claim.DeepCopy()
	changed.Status.ProviderID = node.Spec.ProviderID
	return client.IgnoreNotFound(u.Cache.Status().Patch(ctx, changed, client.MergeFrom(claim)))
}

// checkInitialization gives up a claim whose node will not become usable, so that its pods get another.
func (u *upkeep) checkInitialization(ctx context.Context, v *view, claim *karpenter.NodeClaim, node *corev1.Node) error {
	server, err := u.confirm(ctx, v.servers, claim.Status.ProviderID)
	if err != nil {
		return err
	}
	var fault string
	switch {
	case server == nil:
		fault = "its server is gone"
	case server.Status == "ERROR":
		fault = "its server has failed: " + cmp.Or(server.Fault.Message, "Nova gives no reason")
		at := place{pool: server.Pool(), flavor: claim.Labels[corev1.LabelInstanceTypeStable], zone: claim.Labels[corev1.LabelTopologyZone]}
		u.shortages.add(at, reasonBuildFailed, fault, time.Now())
	case node != nil && !server.Off() && time.Since(claim.CreationTimestamp.Time) > initializationTimeout:
		pods, err := nodeutils.GetPods(ctx, u.Cache, node)
		if err != nil || slices.ContainsFunc(pods, podutils.IsReschedulable) {
			return err
		}
		condition := conditions(claim).Get(karpenter.ConditionTypeInitialized)
		fault = fmt.Sprintf("its node is not usable after %s: %s", initializationTimeout, ptr.Deref(condition, status.Condition{}).Message)
	default:
		return nil
	}
	if server != nil && len(dataOn(v.local, server.NodeName(), server)) > 0 {
		return nil
	}
	u.Log.Warn("giving up a claim, as "+fault, "claim", claim.Name)
	u.warn(claim, reasonBuildFailed, "The claim is given up, as "+fault)
	return client.IgnoreNotFound(u.Cache.Delete(ctx, claim))
}
