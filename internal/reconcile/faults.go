package reconcile

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

const (
	// mendTime is how long a fault from before a run gets to clear, as the run may have mended it.
	mendTime = time.Minute
	// startTime is that for pods, which may have images to pull.
	startTime = 5 * time.Minute
)

// poolsOf gives each node its pool, if the file still has that.
func (c *Cluster) poolsOf(observed *infra.Observed) map[string]spec.NodePool {
	pools := map[string]spec.NodePool{}
	for _, pool := range c.Spec.Pools() {
		for _, server := range observed.Launched() {
			if server.Pool() == pool.Name {
				pools[server.NodeName()] = pool
			}
		}
	}
	return pools
}

// faults applies all the rules of package health. Without cluster, it judges only the machines.
func (c *Cluster) faults(ctx context.Context, nodes *cluster.Cluster, pools map[string]spec.NodePool, kubeClient *kube.Client) ([]health.Fault, error) {
	faults := health.Nodes(nodes)
	if kubeClient == nil || nodes.NoKubernetes != nil {
		return slices.DeleteFunc(faults, func(f health.Fault) bool { return !f.OfMachine() }), nil
	}
	faults = append(faults, health.UnlikePools(nodes.Kubernetes, pools)...)
	ctx, cancel := context.WithTimeout(ctx, 3*wait.CallTimeout)
	defer cancel()
	workloads, err := health.Workloads(ctx, kubeClient, c.Spec)
	return append(faults, workloads...), err
}

// unplannedFaults returns the faults that no step of the plan is about.
func (r *run) unplannedFaults(ctx context.Context) (faults []health.Fault, err error) {
	if r.decision == nil || r.opts.request.Node != "" || r.recovery != nil {
		return nil, nil
	}
	planned := map[string]bool{health.CCM: r.found.ccmChange != "", health.CSI: r.found.csi.change != "" || r.found.csi.remove}
	// No Node is Ready, and few pods run, until these two are installed.
	installing := false
	for _, node := range r.found.nodes {
		installing = installing || r.found.ccmChange != "" && verify.Tainted(&node)
	}
	for _, w := range r.releases.work {
		if w.CNI {
			planned[health.CNI], installing = true, installing || w.Action == graph.Create || !w.Ready
		} else {
			planned[health.Addon(w.Name)] = true
		}
	}
	relabelled := map[string]bool{}
	for _, change := range r.nodeChanges {
		planned[change.Node] = !slices.Contains([]roll.Action{roll.None, roll.Unknown, roll.Live}, change.Action)
		relabelled[change.Node] = change.Action == roll.Live
	}
	var kubeClient *kube.Client
	if r.opts.Until <= Installed && r.found.answered && !installing {
		if kubeClient, err = r.Via(cluster.Route{Secrets: r.secrets, Public: r.observed.PublicAddress()}).Kube(ctx); err != nil {
			return nil, err
		}
	}
	pools := r.poolsOf(r.observed)
	for name, pool := range pools {
		// The restricted labels have a step of their own.
		if relabelled[name] || labelPatch(r.found.nodes[name], machineconfig.RestrictedLabels(pool)) != nil {
			delete(pools, name)
		}
	}
	faults, err = r.faults(ctx, r.decision.Live, pools, kubeClient)
	return slices.DeleteFunc(append(faults, r.decision.Faults()...), func(f health.Fault) bool {
		return planned[f.Subject] || r.opts.Until == Active && f.Code != health.ServerDown
	}), err
}

// currentFaults reads the cluster as the run has left it.
func (r *run) currentFaults(ctx context.Context) ([]health.Fault, error) {
	var machines []cluster.Machine
	pools := map[string]spec.NodePool{}
	for _, node := range r.layout.Nodes {
		pools[node.Name] = node.Pool.NodePool
		machines = append(machines, cluster.Machine{Name: node.Name, Address: node.Address, ControlPlane: node.Pool.ControlPlane, Status: node.Status})
	}
	kubeClient, err := r.Via(cluster.Route{Secrets: r.secrets, Public: r.layout.Addresses().Public.String()}).Kube(ctx)
	if err != nil {
		return nil, err
	}
	talosClient, err := r.Via(cluster.Route{Secrets: r.secrets, TalosEndpoints: r.layout.TalosEndpoints(r.layout.ControlPlanes()), Private: r.layout.Addresses().Private.String()}).DialTalos(ctx)
	if err != nil {
		return nil, err
	}
	defer talosClient.Close()
	nodes := cluster.Read(ctx, talosClient, kubeClient, machines)
	if nodes.NoKubernetes != nil {
		return nil, nodes.NoKubernetes
	}
	if r.opts.Until > Installed {
		kubeClient = nil
	}
	return r.faults(ctx, nodes, pools, kubeClient)
}

// checkOldFaults ends a run whose plan had faults, if they are still there. That spares the long waits that follow.
func (r *run) checkOldFaults(ctx context.Context, old []health.Fault, changed bool) error {
	// Only a plan finds an invalid config, and no step of it has touched that node.
	invalid := slices.ContainsFunc(old, func(f health.Fault) bool { return f.Code == health.InvalidConfig })
	if len(old) == 0 || invalid || r.opts.Until == Active {
		return unhealthy(old)
	}
	start := time.Now()
	return r.awaitFaults(ctx, func(faults []health.Fault) ([]health.Fault, bool) {
		faults = slices.DeleteFunc(faults, func(f health.Fault) bool {
			return !slices.ContainsFunc(old, func(o health.Fault) bool { return o.Subject == f.Subject })
		})
		var limit time.Duration
		switch starting := !slices.ContainsFunc(faults, func(f health.Fault) bool { return !f.MayBeStarting() }); {
		case changed && starting:
			limit = startTime
		case changed || starting:
			limit = mendTime
		}
		return faults, time.Since(start) >= limit
	})
}

// awaitHealth keeps a run from ending well while a node or one of the cluster's workloads is not.
func (r *run) awaitHealth(ctx context.Context) error {
	return r.awaitFaults(ctx, func(faults []health.Fault) ([]health.Fault, bool) { return faults, false })
}

// awaitFaults waits until pick finds no fault, or says that they are final.
func (r *run) awaitFaults(ctx context.Context, pick func([]health.Fault) (faults []health.Fault, final bool)) error {
	task := r.Report.Task("", "health")
	return task.Run(func() error {
		return wait.For(ctx, "the cluster to be healthy", nodesProofWait, func(ctx context.Context) (string, error) {
			faults, err := r.currentFaults(ctx)
			if kube.Transient(err) || errors.Is(err, context.DeadlineExceeded) {
				return err.Error(), nil
			} else if err != nil {
				return "", err
			}
			faults, final := pick(faults)
			if final || len(faults) == 0 {
				return "", unhealthy(faults)
			}
			task.Status("%.160s", faults[0])
			return faults[0].String(), nil
		})
	})
}

func unhealthy(faults []health.Fault) error {
	var all []error
	for _, fault := range faults {
		all = append(all, problem.New("%s", fault).Next("%s", fault.Next))
	}
	return errors.Join(all...)
}
