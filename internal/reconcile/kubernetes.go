package reconcile

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
)

const (
	oldAPITimeout = 5 * time.Minute
)

// probe is what a plan read of the running cluster.
type probe struct {
	// answered is false for a cluster that does not exist yet, or is unreachable.
	answered    bool
	unreachable error
	nodes       map[string]corev1.Node
	ccmChange   string
	csi         csiProbe
}

// probeCluster does not fail for an unreachable cluster, as the run may be
// about to mend the way to it.
func (r *run) probeCluster(ctx context.Context) error {
	if r.found = (probe{}); r.decision == nil || r.opts.Until > Provisioned {
		return nil
	}
	if r.found.nodes, r.found.unreachable = r.decision.Live.KubeNodes(), r.decision.Live.KubeErr; r.found.unreachable != nil {
		return nil
	}
	kubeClient, err := r.Via(cluster.Route{Secrets: r.secrets, Public: r.observed.PublicAddress()}).Kube(ctx)
	if err != nil {
		return err
	}
	if r.found.answered = true; r.opts.Until <= Installed {
		r.found.ccmChange, err = ccm.Pending(ctx, kubeClient, r.observed.Session, r.ccmOptions())
	}
	return err
}

func (r *run) planKubernetes() {
	r.graph.Add(graph.Step{ID: steps.API, Action: graph.Wait, Kind: "Kubernetes API", After: append(infra.AfterEndpoint(), steps.Etcd), Run: r.steps().WithKube(r.awaitAPI)})
	r.graph.Add(graph.Step{
		ID: steps.Nodes, Action: graph.Wait, Kind: "nodes",
		After: []graph.Key{steps.API, infra.StepControlPlanes, infra.StepWorkers, roll.Step}, Run: r.steps().WithKube(r.awaitNodes),
	})
	for _, pool := range r.resolved.Desired.Pools {
		labels := machineconfig.RestrictedLabels(pool.NodePool)
		lacking := slices.DeleteFunc(slices.Clone(r.layout.Nodes), func(node *infra.Node) bool {
			return node.Pool != pool || !node.MayAnswer() || labelPatch(r.found.nodes[node.Name], labels) == nil
		})
		if len(lacking) == 0 {
			continue
		}
		r.graph.Add(graph.Step{
			Action: graph.Update, Kind: "pool labels", Lead: "labels of pool", Name: pool.Name, After: []graph.Key{steps.Nodes},
			Detail: problem.List(slices.Sorted(maps.Keys(labels))),
			Run: r.steps().WithKube(func(ctx context.Context, _ *progress.Task, kubeClient *kube.Client) error {
				return r.labelNodes(ctx, kubeClient, lacking, labels)
			}),
		})
	}
}

func (r *run) awaitAPI(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
	limit := steps.StartTimeout
	if r.observed.Bootstrap().Done && r.recovery == nil {
		limit = oldAPITimeout
	}
	task.Status("waiting for %s", kubeClient.Config.Host)
	err := wait.For(ctx, "the Kubernetes API at "+kubeClient.Config.Host, limit, func(ctx context.Context) (string, error) {
		ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
		defer cancel()
		if err := kubeClient.Clientset.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error(); err != nil {
			return fmt.Sprintf("%.200s", err), nil
		}
		return "", nil
	})
	if wait.IsTimeout(err) {
		return problem.New("%w", err).Next("Check that endpoint.allow holds this machine's address, and that the nodes can pull images. `talosctl health` says more.")
	}
	task.Result("%s", kubeClient.Config.Host)
	return err
}

// awaitNodes waits for registration and for the end of each boot. Whether a Node is Ready is for the proof to say.
func (r *run) awaitNodes(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
	var missing []string
	err := wait.For(ctx, "the nodes to register", steps.StartTimeout, func(ctx context.Context) (string, error) {
		nodes, err := cluster.ListNodes(ctx, kubeClient)
		if kube.Transient(err) || errors.Is(err, context.DeadlineExceeded) {
			return err.Error(), nil
		} else if err != nil {
			return "", err
		}
		missing = nil
		for _, node := range r.layout.Nodes {
			if _, ok := nodes[node.Name]; !ok && node.MayAnswer() {
				missing = append(missing, node.Name)
			}
		}
		task.Status("%d of %d registered", len(r.layout.Nodes)-len(missing), len(r.layout.Nodes))
		return problem.List(missing), nil
	})
	if wait.IsTimeout(err) && len(missing) > 0 {
		return problem.New("%w", err).Next("Read `openstack console log show %s`.", missing[0])
	} else if err != nil {
		return err
	}
	if err := r.awaitBoots(ctx, task); err != nil {
		return err
	}
	task.Result("%d of %d registered", len(r.layout.Nodes), len(r.layout.Nodes))
	return nil
}

// labelPatch returns the merge patch that gives a Node exactly those of our labels, or nil if it has them.
func labelPatch(node corev1.Node, labels map[string]string) map[string]any {
	changes := map[string]any{}
	for key := range strings.FieldsSeq(node.Annotations[keys.Labels]) {
		if _, wanted := labels[key]; !wanted {
			changes[key] = nil
		}
	}
	for key, value := range labels {
		if have, ok := node.Labels[key]; !ok || have != value {
			changes[key] = value
		}
	}
	if len(changes) == 0 {
		return nil
	}
	record := map[string]any{keys.Labels: strings.Join(slices.Sorted(maps.Keys(labels)), " ")}
	return map[string]any{"metadata": map[string]any{"labels": changes, "annotations": record}}
}

// labelNodes sets the labels that a worker may not give itself.
func (r *run) labelNodes(ctx context.Context, kubeClient *kube.Client, nodes []*infra.Node, labels map[string]string) error {
	for _, node := range nodes {
		patch, err := json.Marshal(labelPatch(r.found.nodes[node.Name], labels))
		if err != nil {
			return err
		}
		err = kube.Retry(ctx, "the Node "+node.Name+" to take its labels", time.Minute, func(ctx context.Context) error {
			_, err := kubeClient.Clientset.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{})
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
