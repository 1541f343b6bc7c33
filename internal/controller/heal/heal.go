// Package heal replaces workers that have failed, and frees their volumes.
//
// Each look decides from the caches. If a repair is due, it takes the cluster's lease and decides again from fresh reads.
package heal

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/openstack-talos/openstack-talos/internal/base/parallel"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
	"github.com/openstack-talos/openstack-talos/internal/controller/managed"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/openstack/lease"
)

const (
	// lookEvery finds a deleted server before Kubernetes misses its kubelet, and so before the CCM deletes its Node.
	lookEvery = 25 * time.Second
	// oldestList keeps an idle cluster to three lists of servers a minute, however often Nodes change.
	oldestList = 20 * time.Second
	// retryPause follows a look that failed, or that met another's lease.
	retryPause  = 10 * time.Second
	lookTimeout = time.Minute
	// repairTimeout bounds how long a plugin waits for the lease. A later look goes on with a step that takes longer.
	repairTimeout = 5 * time.Minute
	repairsAtOnce = 8
)

// healer is used by one look at a time.
type healer struct {
	cluster *managed.Cluster
	// api reads past the cache.
	api    client.Reader
	kube   *kube.Client
	meters meters
	// nodeFailed has the next look ask Nova at once, as the CCM is about to delete the Node if its server is gone.
	nodeFailed atomic.Bool

	memory
	// zones holds, by name, where Nova put the fixed workers.
	zones map[string]string
	// finished holds the IDs of the servers whose join needs nothing more.
	finished map[string]bool
	// reported is the last report, by node.
	reported map[string]controllerconfig.HeldNode
}

// Register adds this part to a manager that has not started.
func Register(_ context.Context, mgr manager.Manager, cluster *managed.Cluster) error {
	meters, err := registerMeters()
	if err != nil {
		return err
	}
	h := &healer{
		cluster: cluster, api: mgr.GetAPIReader(), kube: &kube.Client{Interface: cluster.Kube}, meters: meters,
		memory: memory{attempts: map[string]attempt{}}, zones: map[string]string{},
	}
	if err := mgr.Add(manager.RunnableFunc(h.tidyLease)); err != nil {
		return err
	}
	once := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request { return []reconcile.Request{{}} })
	changed := predicate.Or(predicate.Funcs{UpdateFunc: h.noteReadiness}, predicate.AnnotationChangedPredicate{})
	return builder.ControllerManagedBy(mgr).Named("heal").
		Watches(&corev1.Node{}, once, builder.WithPredicates(changed)).Watches(&corev1.Secret{}, once).Complete(h)
}

// tidyLease removes the lease of a controller that was killed after its last repair.
func (h *healer) tidyLease(ctx context.Context) error {
	for {
		fleet, err := h.cluster.Fleet(ctx)
		if err == nil {
			err = lease.TidyRepairs(ctx, fleet.Session, fleet.Owner.Name)
		}
		if err == nil || wait.Sleep(ctx, time.Minute) != nil {
			return nil // Each look reports a cloud that does not answer.
		}
	}
}

// noteReadiness reports whether a Node has become Ready, or has stopped being so.
func (h *healer) noteReadiness(e event.UpdateEvent) bool {
	was, is := kube.NodeReady(*e.ObjectOld.(*corev1.Node)), kube.NodeReady(*e.ObjectNew.(*corev1.Node))
	if was && !is {
		h.nodeFailed.Store(true)
	}
	return was != is
}

// A look is one observation with what follows from it.
type look struct {
	*observed
	details
	decision
}

func (h *healer) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	l, err := h.heal(ctx)
	pause := lookEvery
	if err != nil {
		pause, l.held = retryPause, append(l.held, h.heldBy(ctx, l, err)...)
	} else if l.next > 0 {
		pause = min(pause, l.next)
	}
	if err := h.report(ctx, l.held); err != nil {
		h.cluster.Log.Error("the repairs cannot be reported", "error", problem.Cause(err))
	}
	return reconcile.Result{RequeueAfter: pause}, nil
}

// heal repairs what is due, and returns its last look.
func (h *healer) heal(ctx context.Context) (l look, err error) {
	ctx, cancel := context.WithTimeout(ctx, repairTimeout)
	defer cancel()
	fleet, err := h.cluster.Fleet(ctx)
	if err != nil {
		return l, err
	}
	cached := source{h.cluster.Cache, fleet, oldestList}
	failed := h.nodeFailed.Swap(false)
	if failed {
		cached.maxAge = time.Second
	}
	if l, err = h.look(ctx, cached); err != nil {
		return l, err
	}
	if err := h.finishJoins(ctx, l.observed); err != nil {
		h.cluster.Log.Error("a new worker's join cannot be finished", "error", problem.Cause(err))
	}
	if len(l.due) == 0 {
		return l, nil
	}
	err = lease.Hold(ctx, fleet.Session, lease.Options{Name: fleet.Owner.Name, Command: lease.Repair}, func(ctx context.Context) (err error) {
		// The first round leaves vacant ports, the second fills them, and the last only sees what is left.
		for round := 1; ; round++ {
			if l, err = h.look(ctx, source{h.api, fleet, 0}); err != nil || len(l.due) == 0 || round == 3 {
				return err
			}
			h.repairAll(ctx, fleet, l)
		}
	})
	return l, err
}

func (h *healer) look(ctx context.Context, from source) (l look, err error) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	if l.observed, err = from.observe(ctx); err != nil || !l.settings.Repair.Enabled {
		return l, err
	}
	h.noteZones(l.observed)
	h.advance(l.now)
	l.decision = decide(l.observed, h.memory)
	h.clocks = l.clocks
	h.meters.unhealthy.Set(float64(l.unhealthy))
	if len(l.due) == 0 {
		return l, nil
	}
	if l.details, err = from.details(ctx, h.kube, l.due); err != nil {
		return l, err
	}
	l.holdBack(l.details)
	return l, nil
}

func (h *healer) repairAll(ctx context.Context, fleet *infra.Fleet, l look) {
	errs := make([]error, len(l.due))
	parallel.Each(l.due, repairsAtOnce, func(i int, n sickNode) { errs[i] = h.repair(ctx, fleet, l, n) })
	for i, n := range l.due {
		h.record(n, time.Now(), errs[i])
		h.reportStep(n, errs[i])
	}
}

// heldBy returns the nodes that an error keeps from repair. If the look itself failed, those are all that are not Ready.
func (h *healer) heldBy(ctx context.Context, l look, err error) (held []heldNode) {
	against := veto{controllerconfig.HeldLeaseHeld, problem.Cause(err)}
	if !errors.Is(err, lease.ErrHeld) {
		against.reason = controllerconfig.HeldCallFailed
		h.cluster.Log.Error("no node can be repaired", "error", against.message)
	}
	for _, n := range l.due {
		held = append(held, heldNode{n, against})
	}
	var nodes corev1.NodeList
	if len(held) > 0 || h.cluster.Cache.List(ctx, &nodes) != nil {
		return held
	}
	for _, object := range nodes.Items {
		if finding := health.KubeNode(object.Name, &object); finding != nil {
			held = append(held, heldNode{sickNode{name: object.Name, cause: finding.Cause, object: &object}, against})
		}
	}
	return held
}
