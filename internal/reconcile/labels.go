package reconcile

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// labels gives each Node those of its pool's labels that a kubelet may not set itself.
type labels struct{}

func (labels) Steps(p *pass) error {
	registered := p.registered()
	for _, pool := range p.resolved.Desired.Pools {
		wanted := machineconfig.RestrictedLabels(pool.NodePool)
		lacking := slices.DeleteFunc(slices.Clone(p.layout.Nodes), func(node *infra.Node) bool {
			waits := p.running() && p.decision.Waits(node.Name)
			return node.Pool != pool || waits || !node.MayAnswer() || kube.LabelPatch(registered[node.Name], wanted) == nil
		})
		if len(lacking) == 0 {
			continue
		}
		p.graph.Add(graph.Step{
			Action: graph.Update, Resource: api.ResourcePoolLabels, Lead: "labels of pool", Name: pool.Name, After: []graph.Key{steps.Nodes},
			Detail: problem.List(slices.Sorted(maps.Keys(wanted))),
			Run: p.connect().WithKube(func(ctx context.Context, _ *progress.Task, kubeClient *kube.Client) error {
				for _, node := range lacking {
					if err := labelNode(ctx, kubeClient, node, registered[node.Name]); err != nil {
						return err
					}
				}
				return nil
			}),
		})
	}
	return nil
}

// labelNode patches a Node with what it lacked when the plan read it. planned is the zero Node for a new one.
func labelNode(ctx context.Context, kubeClient *kube.Client, node *infra.Node, planned corev1.Node) error {
	changes := kube.LabelPatch(planned, machineconfig.RestrictedLabels(node.Pool.NodePool))
	if changes == nil {
		return nil
	}
	patch, err := json.Marshal(changes)
	if err != nil {
		return err
	}
	return kube.Retry(ctx, "the Node "+node.Name+" to take its labels", time.Minute, func(ctx context.Context) error {
		_, err := kubeClient.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	})
}
