package reconcile

import (
	"context"
	"fmt"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
)

// runningAPITimeout is how long an API that has run before gets to come back.
const runningAPITimeout = 5 * time.Minute

// kubernetesAPI waits until the API behind the endpoint is ready.
type kubernetesAPI struct{}

func (kubernetesAPI) Steps(p *pass) error {
	timeout := steps.StartTimeout
	if p.running() {
		timeout = runningAPITimeout
	}
	p.graph.Add(graph.Step{
		ID: steps.API, Action: graph.Wait, Kind: "Kubernetes API", After: append(infra.AfterEndpoint(), steps.Etcd),
		Run: p.connect().WithKube(func(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
			err := awaitAPI(ctx, task, kubeClient, timeout)
			p.apiAnswered = err == nil
			return err
		}),
	})
	return nil
}

func awaitAPI(ctx context.Context, task *progress.Task, kubeClient *kube.Client, timeout time.Duration) error {
	task.Status("waiting for %s", kubeClient.Config.Host)
	err := wait.For(ctx, "the Kubernetes API at "+kubeClient.Config.Host, timeout, func(ctx context.Context) (string, error) {
		ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
		defer cancel()
		if err := kubeClient.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error(); err != nil {
			return fmt.Sprintf("%.200s", err), nil
		}
		return "", nil
	})
	if err == nil {
		task.Result("%s", kubeClient.Config.Host)
	}
	return wait.Advise(err, "Check that endpoint.allow holds this machine's address, and that the nodes can pull images. `talosctl health` says more.")
}
