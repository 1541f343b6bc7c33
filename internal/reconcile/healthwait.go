package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const (
	// mendTime is how long a fault from before a run gets to clear, as the run may have mended it.
	mendTime = time.Minute
	// startTime is that for pods, which may have images to pull.
	startTime = 5 * time.Minute
	// healthTimeout allows for the CCM to take its lead and for the CNI to start.
	healthTimeout = 10 * time.Minute
)

// AwaitHealth keeps a run from ending well while a node or one of the cluster's workloads is not.
func (a *Applied) AwaitHealth(ctx context.Context) error {
	return awaitFaults(ctx, a.Cluster(), a.scope(), func(faults []api.Finding) ([]api.Finding, bool) { return faults, false })
}

// CheckOldFaults ends a run whose plan had faults, if they are still there. That spares the long waits that follow.
func (a *Applied) CheckOldFaults(ctx context.Context, old []api.Finding) error {
	// Only a plan finds an invalid config, and no step of it has touched that node.
	invalid := slices.ContainsFunc(old, func(f api.Finding) bool { return f.Code == api.InvalidConfig })
	if len(old) == 0 || invalid || a.pass.Intent.Until == api.Active {
		return health.Err(old)
	}
	start := time.Now()
	return awaitFaults(ctx, a.Cluster(), a.scope(), func(faults []api.Finding) ([]api.Finding, bool) {
		faults = slices.DeleteFunc(faults, func(f api.Finding) bool {
			return !slices.ContainsFunc(old, func(o api.Finding) bool { return o.Subject == f.Subject })
		})
		return faults, time.Since(start) >= timeToClear(faults, len(a.Changes) > 0)
	})
}

// scope is the cluster as the run has left it.
func (a *Applied) scope() cluster.Scope {
	return cluster.Scope{Planned: a.Layout.Nodes, Talos: true, Kube: true, Workloads: a.pass.Intent.reaches(api.Installed)}
}

// timeToClear returns how long faults from before a run are waited for, by whether the run has changed anything.
func timeToClear(faults []api.Finding, changed bool) time.Duration {
	starting := !slices.ContainsFunc(faults, func(f api.Finding) bool { return !health.MayBeStarting(f) })
	switch {
	case changed && starting:
		return startTime
	case changed || starting:
		return mendTime
	}
	return 0
}

// pickFaults returns the faults that a wait is about, and whether they are final.
type pickFaults func([]api.Finding) (faults []api.Finding, final bool)

// awaitFaults observes the cluster until pick finds no fault, or says that they are final.
func awaitFaults(ctx context.Context, target *cluster.Target, scope cluster.Scope, pick pickFaults) error {
	task := target.Report.Task("", "health")
	return task.Run(func() error {
		return wait.For(ctx, "the cluster to be healthy", healthTimeout, func(ctx context.Context) (string, error) {
			// Each poll has connections of its own, as the last ones may lead to a node that has since gone.
			found := cluster.Observe(ctx, target.Via(target.Route), scope)
			faults, unread := faultsOf(found)
			err := cmp.Or(found.KubeErr, unread)
			if kube.Transient(err) || errors.Is(err, context.DeadlineExceeded) {
				return err.Error(), nil
			} else if err != nil {
				return "", err
			}
			faults, final := pick(faults)
			if final || len(faults) == 0 {
				return "", health.Err(faults)
			}
			task.Status("%.160s", faults[0])
			return faults[0].String(), nil
		})
	})
}
