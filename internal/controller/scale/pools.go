package scale

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpenter "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/nodeclaim"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// ciliumTaint is put on a node by Cilium's operator until the agent runs there.
const ciliumTaint = "node.cilium.io/agent-not-ready"

var errForeign = errors.New("it is not ours")

// poolKeeper writes a NodePool and a node class for each pool with autoscale.
type poolKeeper struct {
	*provider
	nodes *state.Cluster
}

func watchPools(mgr manager.Manager, p *provider, nodes *state.Cluster) error {
	atOnce := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request { return []reconcile.Request{{}} })
	b := builder.ControllerManagedBy(mgr).
		Watches(&corev1.Secret{}, atOnce).Watches(&karpenter.NodePool{}, onAnyChange()).Watches(&nodeClass{}, onAnyChange())
	return p.everyPass(b, "pools", poolKeeper{p, nodes}.pass)
}

// ours reports whether we wrote an object. A user's copy under another name has the label, but not as its name.
func ours(object client.Object) bool { return object.GetLabels()[keys.Pool] == object.GetName() }

func (k poolKeeper) pass(ctx context.Context) (time.Duration, error) {
	settings, err := k.Settings(ctx)
	if err != nil {
		return 0, client.IgnoreNotFound(err)
	}
	var pools karpenter.NodePoolList
	var classes nodeClassList
	if err := errors.Join(k.Cache.List(ctx, &pools), k.Cache.List(ctx, &classes)); err != nil {
		return 0, err
	}
	var failures []error
	for name, size := range settings.Pools {
		if size.Autoscale != nil {
			failures = append(failures, k.write(ctx, name, size))
		}
	}
	used := map[string]bool{}
	for _, pool := range pools.Items {
		used[pool.Spec.Template.Spec.NodeClassRef.Name] = true
		if !ours(&pool) {
			continue
		}
		size := settings.Pools[pool.Name]
		if size.Autoscale == nil {
			failures = append(failures, k.retire(ctx, &pool))
		}
		failures = append(failures, k.shrink(ctx, pool.Name, scaledMax(size)))
	}
	for _, class := range classes.Items {
		if ours(&class) && settings.Pools[class.Name].Autoscale == nil && !used[class.Name] {
			failures = append(failures, client.IgnoreNotFound(k.Cache.Delete(ctx, &class)))
		}
	}
	return 10 * time.Second, errors.Join(failures...)
}

// write makes or mends a pool's two objects. It waits for the template, which `up` writes later than the settings.
func (k poolKeeper) write(ctx context.Context, name string, size controllerconfig.Size) error {
	template, err := k.Template(ctx, name)
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	desired, err := nodePoolSpec(name, size, template)
	if err != nil {
		return err
	}
	class := &nodeClass{ObjectMeta: metav1.ObjectMeta{Name: name}}
	pool := &karpenter.NodePool{ObjectMeta: metav1.ObjectMeta{Name: name}}
	err = k.own(ctx, class, func() { class.Spec = classSpec{Pool: name, Flavors: size.Autoscale.Flavors} })
	if err == nil {
		err = k.own(ctx, pool, func() { pool.Spec = desired })
	}
	// A conflict is a write that the cache has yet to show, and its event brings another pass.
	if err == nil || errors.Is(err, errForeign) || apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) {
		return nil
	}
	return fmt.Errorf("the pool %s: %w", name, err)
}

// own creates an object or gives it its spec, unless it is someone else's.
func (k poolKeeper) own(ctx context.Context, object client.Object, setSpec func()) error {
	_, err := controllerutil.CreateOrUpdate(ctx, k.Cache, object, func() error {
		if object.GetUID() != "" && !ours(object) {
			k.warn(object, "NameTaken", "The autoscale of the pool of this name in cluster.yaml has no effect while this object exists.")
			return errForeign
		}
		object.SetLabels(labels.Merge(object.GetLabels(), map[string]string{keys.Pool: object.GetName()}))
		setSpec()
		return nil
	})
	return err
}

// retire stops a NodePool from growing, and deletes it once shrink has emptied it.
// Deleting it earlier would delete all its claims, whatever their nodes hold.
func (k poolKeeper) retire(ctx context.Context, pool *karpenter.NodePool) error {
	if !equality.Semantic.DeepEqual(pool.Spec.Limits, nodeLimit(0)) {
		pool.Spec.Limits = nodeLimit(0)
		return client.IgnoreNotFound(k.Cache.Update(ctx, pool))
	}
	var claims karpenter.NodeClaimList
	err := k.Cache.List(ctx, &claims, nodeclaim.ForNodePool(pool.Name), client.UnsafeDisableDeepCopy)
	if err != nil || len(claims.Items) > 0 {
		return err
	}
	return client.IgnoreNotFound(k.Cache.Delete(ctx, pool))
}

// scaledMax is how many nodes a pool may have beside its fixed ones.
func scaledMax(size controllerconfig.Size) int {
	if size.Autoscale == nil {
		return 0
	}
	return max(size.Autoscale.Max-size.Count, 0)
}

func nodeLimit(count int) karpenter.Limits {
	return karpenter.Limits{resources.Node: *resource.NewQuantity(int64(count), resource.DecimalSI)}
}

// nodePoolSpec sets every field that the API has a default for, so that it equals what is read back.
func nodePoolSpec(name string, size controllerconfig.Size, template *controllerconfig.Template) (karpenter.NodePoolSpec, error) {
	config, err := template.Config.Load()
	if err != nil {
		return karpenter.NodePoolSpec{}, fmt.Errorf("the template of the pool %s: %w", name, err)
	}
	claim := karpenter.NodeClaimTemplate{Spec: karpenter.NodeClaimTemplateSpec{
		NodeClassRef: &karpenter.NodeClassReference{Group: controllerconfig.NodeClassGroup, Kind: controllerconfig.NodeClassKind, Name: name},
		ExpireAfter:  karpenter.MustParseNillableDuration(karpenter.Never),
		Requirements: []karpenter.NodeSelectorRequirementWithMinValues{
			{Key: corev1.LabelOSStable, Operator: corev1.NodeSelectorOpIn, Values: []string{string(corev1.Linux)}},
		},
	}}
	// The config adds those of patches, and the project's label.
	claim.Labels = labels.Merge(labels.Set(config.Machine().NodeLabels()), template.Labels)
	maps.DeleteFunc(claim.Labels, func(key, _ string) bool {
		return key == karpenter.NodePoolLabelKey || karpenter.IsRestrictedLabel(key) != nil
	})
	for _, taint := range poolTaints(template, config) {
		if kube.PassingTaint(taint.ToString()) {
			claim.Spec.StartupTaints = append(claim.Spec.StartupTaints, taint)
		} else {
			claim.Spec.Taints = append(claim.Spec.Taints, taint)
		}
	}
	return karpenter.NodePoolSpec{
		Template: claim,
		Limits:   nodeLimit(scaledMax(size)),
		Disruption: karpenter.Disruption{
			ConsolidationPolicy: karpenter.ConsolidationPolicyWhenEmptyOrUnderutilized,
			ConsolidateAfter:    karpenter.MustParseNillableDuration(size.Autoscale.IdleAfter.Value().Round(time.Second).String()),
			Budgets: []karpenter.Budget{
				{Nodes: "100%", Reasons: []karpenter.DisruptionReason{karpenter.DisruptionReasonEmpty}},
				// Karpenter rounds up, so a small pool rolls one node at a time.
				{Nodes: "10%", Reasons: []karpenter.DisruptionReason{karpenter.DisruptionReasonDrifted, karpenter.DisruptionReasonUnderutilized}},
			},
		},
	}, nil
}

// poolTaints returns those of the file, of patches and of the CNI.
func poolTaints(template *controllerconfig.Template, cfg config.Provider) (taints scheduling.Taints) {
	add := func(key, value, effect string) {
		taints = taints.Merge(scheduling.Taints{{Key: key, Value: value, Effect: corev1.TaintEffect(effect)}})
	}
	for _, text := range template.Taints {
		pair, effect, _ := strings.Cut(text, ":")
		key, value, _ := strings.Cut(pair, "=")
		add(key, value, effect)
	}
	for _, taint := range machineconfig.RegisteredTaints(cfg) {
		add(taint[0], taint[1], taint[2])
	}
	if template.CNI == spec.CNICilium {
		add(ciliumTaint, "true", string(corev1.TaintEffectNoSchedule))
	}
	return taints
}
