package releases

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const podNetworkTimeout = 10 * time.Minute

var (
	// CNIStep is done once the CNI's chart is applied.
	CNIStep        = graph.NewKey("cni")
	stepCNIFollows = graph.NewKey("cni follows")
	stepPodNetwork = graph.NewKey("pod network")
)

// firstAddresses are for a CNI that is applied before any control plane is replaced.
func (s *Set) firstAddresses(layout *infra.Layout) addons.Addresses {
	known := finalAddresses(layout)
	if s.Decision != nil {
		known.ControlPlanes = ObservedAddresses(s.Observed).ControlPlanes
	}
	return known
}

func (s *Set) addCNI(g *graph.Graph, to steps.Cluster, w *addons.Work) {
	step := w.Step(CNIStep, api.ResourceCNI, steps.API)
	step.Kind, step.Name = "CNI", w.Name
	unready := func(server infra.Server) bool { return !kube.NodeReady(s.nodes[server.NodeName()]) }
	if w.Disruptive && w.Ready && !slices.ContainsFunc(s.Observed.Launched(), unready) {
		// The roll does not need this, and its drains should not meet restarting agents.
		step.After = append(step.After, roll.Step)
	}
	step.Run = to.WithKube(func(ctx context.Context, task *progress.Task, client *kube.Client) error {
		_, err := w.Addon(s.firstAddresses(to.Layout)).Apply(ctx, task, client)
		return err
	})
	g.Add(step)
	g.Add(graph.Step{
		ID: stepPodNetwork, Action: graph.Wait, Kind: "pod network", After: []graph.Key{CCMStep, steps.Nodes, CNIStep, stepCNIFollows},
		Run: to.WithKube(func(ctx context.Context, task *progress.Task, client *kube.Client) error {
			if err := w.Addon(addons.Addresses{}).Await(ctx, task, client, false); err != nil {
				return err
			}
			return awaitNodesReady(ctx, task, client)
		}),
	})
}

// addPostponedCNI keeps the plan from looking empty. A CNI that is missing cannot wait for the second pass.
func (s *Set) addPostponedCNI(g *graph.Graph, to steps.Cluster) {
	g.Add(graph.Step{
		ID: CNIStep, Action: graph.Update, Resource: api.ResourceCNI, Kind: "CNI and add-ons", Operation: api.OperationCompare, Detail: ifNeedBe, After: []graph.Key{steps.API},
		Run: to.WithKube(func(ctx context.Context, task *progress.Task, client *kube.Client) error {
			known := s.firstAddresses(to.Layout)
			w, err := s.Planner.PlanCNI(ctx, addons.Environment{Cluster: client, Addresses: known})
			if err != nil || w == nil || w.Disruptive {
				return err
			}
			_, err = w.Addon(known).Apply(ctx, task, client)
			return err
		}),
	})
}

// awaitNodesReady follows the CNI's own rollout, as an operator's chart does not hold the agents.
func awaitNodesReady(ctx context.Context, task *progress.Task, client *kube.Client) error {
	err := wait.For(ctx, "the nodes to be Ready", podNetworkTimeout, func(ctx context.Context) (string, error) {
		nodes, err := cluster.ListNodes(ctx, client)
		for name, node := range nodes {
			// Unknown is a node that is gone, which no CNI can help. Scaled nodes come and go.
			condition := kube.ReadyCondition(node)
			if condition.Status == corev1.ConditionFalse && !kube.Scaled(&node) {
				task.Status("%s is not Ready", name)
				return name + ": " + condition.Message, nil
			}
		}
		return kube.Pending(err, kube.TimedOut)
	})
	return wait.Advise(err, "Look at the CNI's pods with `kubectl get pods -A`.")
}
