package restore

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

var (
	stepDeparted  = graph.NewKey("departed Nodes")
	stepRejoin    = graph.NewKey("workers rejoin")
	stepBalancers = graph.NewKey("lost load balancers")
)

// planCleanup brings what the snapshot says in line with what the cloud holds.
func (r *runner) planCleanup() {
	r.graph.Add(graph.Step{
		ID: stepDeparted, Action: graph.Wait, Kind: "Nodes without a server", After: []graph.Key{steps.API, infra.StepWorkers},
		Run: r.retrying(r.deleteDeparted),
	})
	r.graph.Add(graph.Step{
		ID: stepBalancers, Action: graph.Wait, Kind: "Services without their load balancer", After: []graph.Key{steps.API}, Run: r.retrying(r.forgetBalancers),
	})
	// The pods of departed Nodes would pass for a running CCM.
	r.graph.Add(graph.Step{
		ID: r.CCMStep, Action: graph.Update, Resource: api.ResourceCCM, Kind: "cloud controller manager", Detail: "and its credential",
		After: []graph.Key{stepDeparted, stepBalancers}, Run: r.renewCCM,
	})
	r.graph.Add(graph.Step{
		ID: stepRejoin, Action: graph.Wait, Kind: "workers", After: []graph.Key{steps.API},
		Run: r.WithBoth(r.awaitWorkers),
	})
	r.graph.Add(graph.Step{
		Action: graph.Wait, Kind: "attachments of volumes", After: []graph.Key{stepDeparted, stepRejoin}, Run: r.retrying(r.fixAttachments),
	})
	r.graph.Delay(steps.Nodes, stepRejoin, steps.Members)
	r.graph.Add(graph.Step{Action: graph.Wait, Kind: "orphans", After: []graph.Key{steps.API}, Run: r.retrying(r.findOrphans)})
}

// retrying repeats work while API servers come and etcd's members join.
func (r *runner) retrying(work func(context.Context, *progress.Task, *kube.Client) error) steps.Run {
	return r.WithKube(func(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
		return kube.Retry(ctx, "the Kubernetes API", steps.StartTimeout, func(ctx context.Context) error {
			return work(ctx, task, kubeClient)
		}, kube.TimedOut)
	})
}

// renewCCM leaves a CCM that another tool manages alone, as the restore could otherwise never end.
func (r *runner) renewCCM(ctx context.Context, task *progress.Task) error {
	var found *api.CCM
	err := r.retrying(func(ctx context.Context, _ *progress.Task, kubeClient *kube.Client) (err error) {
		found, err = ccm.Status(ctx, kubeClient)
		return err
	})(ctx, task)
	switch {
	case err != nil:
		return err
	// A GitOps engine may keep no Helm record, and the Secret is still ours to renew.
	case found.Ours, r.separation.hadCCM, found.Installed && r.file.GitOps.Managed:
		return r.InstallCCM(ctx, task)
	case found.Installed && len(r.separation.secrets) > 0:
		task.Warn("the CCM was installed another way; with the same tool, give it a credential for this project")
	case found.Installed:
		task.Warn("the CCM was installed another way, so it keeps the credential that it had at the snapshot; replace that with the same tool")
	default:
		task.Warn("the snapshot holds no cloud controller manager; `up` installs it")
	}
	task.Result("left as it is")
	return nil
}

// deleteDeparted deletes the Nodes whose server is gone, and their pods and VolumeAttachments, which no kubelet will ever end.
func (r *runner) deleteDeparted(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
	nodes, err := cluster.ListNodes(ctx, kubeClient)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		if gone, err := r.departed(ctx, nodes[name]); err != nil {
			return err
		} else if !gone {
			continue
		}
		// The pods go first, as after that nothing would lead a later run to them.
		if err := kubeClient.DeletePodsOn(ctx, name); err != nil {
			return err
		}
		if err := deleteNode(ctx, kubeClient, nodes[name]); err != nil {
			return err
		}
		r.Result.DeletedNodes = append(r.Result.DeletedNodes, name)
		delete(nodes, name)
	}
	_, err = kubeClient.DeleteAttachments(ctx, func(name string) bool {
		_, registered := nodes[name]
		return !registered && !r.hasNode(name)
	})
	if err != nil {
		return err
	}
	task.Result("%d deleted", len(r.Result.DeletedNodes))
	return nil
}

// deleteNode lifts Karpenter's finalizer, as there is nothing to drain, and the restored cluster may never run Karpenter.
func deleteNode(ctx context.Context, kubeClient *kube.Client, node corev1.Node) error {
	const finalizer = kube.KarpenterPrefix + "termination"
	nodes := kubeClient.CoreV1().Nodes()
	if slices.Contains(node.Finalizers, finalizer) {
		const lift = `{"metadata":{"$deleteFromPrimitiveList/finalizers":["` + finalizer + `"]}}`
		if _, err := nodes.Patch(ctx, node.Name, types.StrategicMergePatchType, []byte(lift), metav1.PatchOptions{}); err != nil {
			return kube.IgnoreNotFound(err)
		}
	}
	return kube.IgnoreNotFound(nodes.Delete(ctx, node.Name, metav1.DeleteOptions{}))
}

// hasNode reports whether the cluster has a server of that name, or is getting one.
func (r *runner) hasNode(name string) bool {
	return slices.ContainsFunc(r.Layout.Nodes, func(n *infra.Node) bool { return n.Name == name }) || hasServer(r.Remaining, name)
}

// departed spares a Node that someone joined by hand, unless Nova says that its server is gone.
func (r *runner) departed(ctx context.Context, node corev1.Node) (bool, error) {
	if r.hasNode(node.Name) {
		return false, nil
	}
	if r.separation.copy {
		return true, nil // It is the original's.
	}
	if id, ok := kube.ParseProviderID(node.Spec.ProviderID); ok && (id.Region == "" || id.Region == r.observed.Region) {
		exists, err := r.observed.ServerExists(ctx, id.ServerID)
		return !exists, err
	}
	return node.Spec.ProviderID == "" && slices.ContainsFunc(r.file.Pools(), func(pool spec.NodePool) bool {
		return strings.HasPrefix(node.Name, r.file.Name+"-"+pool.Name+"-")
	}), nil
}

// awaitWorkers waits for a sign of life from each worker that outlived etcd. That its
// Node is Ready is no such sign, as the snapshot says so too.
func (r *runner) awaitWorkers(ctx context.Context, task *progress.Task, kubeClient *kube.Client, talosClient *talos.Client) error {
	workers := slices.DeleteFunc(r.Remaining.Launched(), func(server infra.Server) bool {
		return server.Pool() == spec.ControlPlanePool || !openstack.ServerRuns(server.Status)
	})
	total, restarted := len(workers), map[string]bool{}
	err := wait.For(ctx, "the workers to rejoin", steps.StartTimeout, func(ctx context.Context) (string, error) {
		nodes, err := cluster.ListNodes(ctx, kubeClient)
		if err != nil {
			return err.Error(), nil
		}
		leases, err := kubeClient.CoordinationV1().Leases(corev1.NamespaceNodeLease).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err.Error(), nil
		}
		for _, lease := range leases.Items {
			revision, _ := strconv.ParseInt(lease.ResourceVersion, 10, 64)
			if _, known := nodes[lease.Name]; known && revision > r.database.Revision {
				workers = slices.DeleteFunc(workers, func(server infra.Server) bool { return server.NodeName() == lease.Name })
			}
		}
		var pending []string
		for _, server := range workers {
			name := server.NodeName()
			// One that is younger than the snapshot has no Node, and a kubelet registers only when it starts.
			if _, known := nodes[name]; !known && !restarted[name] {
				err := talosClient.Node(r.Remaining.Address(server)).RestartKubelet(ctx)
				restarted[name] = err == nil
				if err != nil {
					name += " (" + talos.Reason(err) + ")"
				}
			}
			pending = append(pending, name)
		}
		task.Status("%d of %d rejoined", total-len(workers), total)
		return problem.List(pending), nil
	})
	return wait.Advise(err, "Reboot, stop or delete the server of one that is dead.")
}
