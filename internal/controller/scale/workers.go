package scale

import (
	"context"

	operator "github.com/awslabs/operatorpkg/controller"
	"github.com/awslabs/operatorpkg/reasonable"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpenter "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodehydration "sigs.k8s.io/karpenter/pkg/controllers/node/hydration"
	"sigs.k8s.io/karpenter/pkg/controllers/node/termination"
	claimhydration "sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/hydration"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"
)

// register adds one of Karpenter's controllers, with as many workers as it needs here.
func register(ctx context.Context, mgr manager.Manager, core operator.Controller) error {
	// The two that add a missing label would keep 1000 workers each, with their stacks, and no option lowers that.
	few := func(name string) *builder.Builder {
		return builder.ControllerManagedBy(mgr).Named(name).
			WithOptions(controller.Options{MaxConcurrentReconciles: 10, RateLimiter: reasonable.RateLimiter()})
	}
	switch core := core.(type) {
	case *claimhydration.Controller:
		return few(core.Name()).For(&karpenter.NodeClaim{}).Complete(reconcile.AsReconciler(mgr.GetClient(), core))
	case *nodehydration.Controller:
		return few(core.Name()).For(&corev1.Node{}).Watches(&karpenter.NodeClaim{}, nodeutils.NodeClaimEventHandler(mgr.GetClient())).
			Complete(reconcile.AsReconciler(mgr.GetClient(), core))
	case *termination.Controller:
		// Each worker waits in Delete until its server is gone. Karpenter derives their number from the CPU that
		// it is told of, so this makes about 500 in place of 100.
		raised := *options.FromContext(ctx)
		raised.CPURequests = max(raised.CPURequests, 6000)
		ctx = raised.ToContext(ctx)
	}
	return core.Register(ctx, mgr)
}
