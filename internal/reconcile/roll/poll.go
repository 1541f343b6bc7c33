package roll

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
)

// poll is one try of a wait: a connection to Talos of its own, as the last one
// may have led to a node that has since gone. The field kubernetes is nil if the run does without.
type poll struct {
	*roll
	talosClient *talos.Client
	kubernetes  *kube.Client
}

func (r *roll) controlPlanes() []*node {
	return r.pick(func(n *node) bool { return n.Pool.ControlPlane && n.present.Load() })
}

// presentControlPlanes returns them as the layout has them.
func (r *roll) presentControlPlanes() []*infra.Node {
	var nodes []*infra.Node
	for _, n := range r.controlPlanes() {
		nodes = append(nodes, n.Node)
	}
	return nodes
}

func (r *roll) open(ctx context.Context) (p poll, err error) {
	p.roll = r
	if !r.CloudOnly {
		if p.kubernetes, err = r.kubeClient(); err != nil {
			return p, err
		}
	}
	p.talosClient, err = r.Cluster.Via(r.presentControlPlanes()).DialTalos(ctx)
	return p, err
}

// await repeats check until it has nothing against going on.
func (r *roll) await(ctx context.Context, task *progress.Task, what string, limit time.Duration, check func(context.Context, poll) (string, error)) error {
	task.Status("waiting for %s", what)
	err := wait.For(ctx, what, limit, func(ctx context.Context) (string, error) {
		p, err := r.open(ctx)
		if err != nil {
			return "", err
		}
		defer p.talosClient.Close()
		pending, err := check(ctx, p)
		if pending != "" && ctx.Err() == nil {
			task.Status("waiting for %s: %.160s", what, pending)
		}
		return pending, err
	})
	if wait.IsTimeout(err) {
		return problem.New("%w", err).Next("The roll stops here. `doctor` looks for the cause, and the next `up` goes on.")
	}
	return err
}

// call repeats a call that is safe to repeat, for as long as it gets no answer.
func (r *roll) call(ctx context.Context, task *progress.Task, what string, n *node, call func(context.Context, talos.Node) error) error {
	return r.await(ctx, task, what, gateTimeout, func(ctx context.Context, p poll) (string, error) {
		return pendingOr(call(ctx, p.talosClient.Node(n.Address)))
	})
}

func pendingOr(err error) (string, error) {
	if err != nil && (talos.Transient(err) || kube.Transient(err) || apierrors.IsConflict(err)) {
		return talos.Reason(err), nil
	}
	return "", err
}

// checkEtcd reads the member list, and returns what against has against it. A list that cannot be read is a reason too.
func (p poll) checkEtcd(ctx context.Context, against func(etcd.Members) string) string {
	members, err := etcd.Read(ctx, p.talosClient, cluster.RefsOf(p.presentControlPlanes()))
	if err != nil {
		return err.Error()
	}
	return against(members)
}
