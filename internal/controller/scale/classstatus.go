package scale

import (
	"context"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// watchClasses keeps the status of each node class current.
func watchClasses(mgr manager.Manager, p *provider) error {
	all := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []reconcile.Request {
		var classes nodeClassList
		_ = p.Cache.List(ctx, &classes) // Each class is also looked at on a timer.
		return xslices.Map(classes.Items, func(class nodeClass) reconcile.Request {
			return reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&class)}
		})
	})
	return builder.ControllerManagedBy(mgr).Named("nodeclass").For(&nodeClass{}).
		Watches(&corev1.Secret{}, all).WatchesRawSource(source.Channel(p.shortages.changed, all)).
		Complete(reconcile.AsReconciler(mgr.GetClient(), classReporter{p}))
}

type classReporter struct{ *provider }

func (r classReporter) Reconcile(ctx context.Context, class *nodeClass) (reconcile.Result, error) {
	stored := class.deepCopy()
	conditions := class.StatusConditions()
	offer, err := r.offerOf(ctx, class)
	switch {
	case err != nil:
		conditions.SetFalse(status.ConditionReady, notReadyReason(err), problem.OneLine(err))
	case offer.unusable != nil:
		conditions.SetTrueWithReason(status.ConditionReady, "SomeFlavorsUnusable", problem.OneLine(offer.unusable))
	default:
		conditions.SetTrue(status.ConditionReady)
	}
	if err == nil {
		class.Status.TemplateHash = offer.template.Hash
	}
	class.Status.Shortages = r.shortages.report(class.Spec.Pool, time.Now())
	if !equality.Semantic.DeepEqual(stored.Status, class.Status) {
		if err := r.Cache.Status().Patch(ctx, class, client.MergeFrom(stored)); err != nil {
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}
	}
	return reconcile.Result{RequeueAfter: offerLifetime}, nil
}
