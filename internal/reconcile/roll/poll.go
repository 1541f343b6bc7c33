package roll

import (
	"context"
	"time"

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
)

// job is the roll at work in one step, whose task shows what it waits for.
type job struct {
	*roll
	task *progress.Task
}

// run makes the work of a job that of a step.
func (r *roll) run(work func(job, context.Context) error) steps.Run {
	return func(ctx context.Context, task *progress.Task) error { return work(job{r, task}, ctx) }
}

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
	return xslices.Map(r.controlPlanes(), func(n *node) *infra.Node { return n.Node })
}

// machine returns the Talos API of a node.
func (p poll) machine(n *node) talos.Node { return p.talosClient.Node(n.Address) }

// object reads a Node. One that does not exist is the zero Node.
func (p poll) object(ctx context.Context, name string) (corev1.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	object, err := p.kubernetes.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return corev1.Node{}, ignoreNotFound(err)
	}
	return *object, nil
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (p poll) etcdMembers(ctx context.Context) (etcd.Members, error) {
	return etcd.Read(ctx, p.talosClient, cluster.RefsOf(p.presentControlPlanes()))
}

// await repeats check until it has nothing against going on.
func (j job) await(ctx context.Context, what string, timeout time.Duration, check func(context.Context, poll) (string, error)) error {
	j.task.Status("waiting for %s", what)
	err := wait.For(ctx, what, timeout, func(ctx context.Context) (_ string, err error) {
		p := poll{roll: j.roll}
		if !j.CloudOnly {
			if p.kubernetes, err = j.kubeClient(); err != nil {
				return "", err
			}
		}
		if p.talosClient, err = j.Cluster.Via(j.presentControlPlanes()).DialTalos(ctx); err != nil {
			return "", err
		}
		defer p.talosClient.Close()
		pending, err := check(ctx, p)
		if pending != "" && ctx.Err() == nil {
			j.task.Status("waiting for %s: %.160s", what, pending)
		}
		return pending, err
	})
	if wait.IsTimeout(err) {
		return problem.New("%w", err).Next("The roll stops here. `doctor` looks for the cause, and the next `up` goes on.")
	}
	return err
}

// retry repeats work that is safe to repeat, for as long as it gets no answer.
func (j job) retry(ctx context.Context, what string, work func(context.Context, poll) error) error {
	return j.await(ctx, what, gateTimeout, func(ctx context.Context, p poll) (string, error) { return pendingOr(work(ctx, p)) })
}

// pendingOr turns an error that may pass into the state of a wait.
func pendingOr(err error) (string, error) {
	if err != nil && (talos.Transient(err) || kube.Transient(err) || apierrors.IsConflict(err)) {
		return talos.Reason(err), nil
	}
	return "", err
}

// awaitEtcd is await with the member list, which each try reads anew. A list that cannot be read keeps the wait going.
func (j job) awaitEtcd(ctx context.Context, what string, timeout time.Duration, check func(context.Context, poll, etcd.Members) (string, error)) error {
	return j.await(ctx, what, timeout, func(ctx context.Context, p poll) (string, error) {
		members, err := p.etcdMembers(ctx)
		if err != nil {
			return err.Error(), nil
		}
		return check(ctx, p, members)
	})
}
