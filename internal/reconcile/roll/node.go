package roll

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const (
	// repeatTime is how long a call that got no answer has to show its effect before it is repeated.
	repeatTime = 6 * time.Second
	// resetTimeout covers Talos's own drain and the end of the pods.
	resetTimeout = 10 * time.Minute
)

// result says how a task ended, unless it failed: then what it last waited for stands.
func result(task *progress.Task, text string, err error) error {
	if err == nil {
		task.Result("%s", text)
	}
	return err
}

// stage is one part of the work on a node.
type stage func(context.Context, *progress.Task, *node) error

// runStages runs them in order, up to the first that fails.
func runStages(ctx context.Context, task *progress.Task, n *node, stages ...stage) error {
	for _, run := range stages {
		if err := run(ctx, task, n); err != nil {
			return err
		}
	}
	return nil
}

// join waits for a new node, and only then sends it traffic.
func (r *roll) join(ctx context.Context, task *progress.Task, n *node) error {
	n.busy.Store(true)
	n.present.Store(true)
	n.subject.FloatingIP = n.FloatingIP
	if n.Pool.ControlPlane {
		balance := func(ctx context.Context, task *progress.Task, n *node) error {
			return r.layout.SetPoolMember(ctx, task, n.Node, true)
		}
		return result(task, "joined", runStages(ctx, task, n, r.awaitInitialised, r.confirmVersion, balance))
	}
	if r.CloudOnly {
		return nil
	}
	return result(task, "joined", runStages(ctx, task, n, r.finishJoin, r.awaitInitialised, r.confirmVersion))
}

func (r *roll) awaitInitialised(ctx context.Context, task *progress.Task, n *node) error {
	return r.awaitHealthy(ctx, task, n, &effect{}, initialised)
}

// confirmVersion keeps a pool from being replaced for ever by nodes whose image is not what the file says.
func (r *roll) confirmVersion(ctx context.Context, task *progress.Task, n *node) error {
	if r.File.Talos.Version != n.subject.Talos {
		return nil
	}
	return r.retry(ctx, task, "the node's version", func(ctx context.Context, p poll) error {
		version, err := p.machine(n).Version(ctx)
		if err == nil && version != n.subject.Talos {
			return problem.New("its image is Talos %s, and the file says %s", version, n.subject.Talos).Next("Change one of the two.")
		}
		return err
	})
}

// settle waits for a node that was left in the middle of something, and lets pods back onto it.
func (r *roll) settle(ctx context.Context, task *progress.Task, n *node) error {
	if r.interrupted(n.was) {
		if err := r.awaitRebootEnd(ctx, task, n); err != nil {
			return err
		}
	}
	if err := r.awaitInitialised(ctx, task, n); err != nil || r.CloudOnly {
		return err
	}
	return result(task, "healthy", r.uncordon(ctx, task, n))
}

// leader returns the control plane whose member leads etcd, or nil.
func (r *roll) leader(members etcd.Members) *node {
	for _, n := range r.controlPlanes() {
		if members.Leads(n.Name) {
			return n
		}
	}
	return nil
}

// snapshot saves etcd from its leader, which is never behind.
func (r *roll) snapshot(ctx context.Context, task *progress.Task) error {
	return r.awaitEtcd(ctx, task, "a snapshot of etcd", returnTimeout, func(ctx context.Context, p poll, members etcd.Members) (string, error) {
		if leader := r.leader(members); leader != nil {
			return pendingOr(r.Snapshot(ctx, task, p.machine(leader)))
		}
		return "etcd has no healthy leader", nil
	})
}

// backUp saves etcd before a control plane is touched.
func (r *roll) backUp(ctx context.Context, task *progress.Task, n *node) error {
	if !n.Pool.ControlPlane {
		return nil
	}
	return r.snapshot(ctx, task)
}

// remove takes a node out of Kubernetes, the load balancer, etcd and the cloud.
func (r *roll) remove(ctx context.Context, task *progress.Task, n *node) error {
	if err := r.awaitSpare(ctx, task, n, etcd.Members.AgainstRemoving); err != nil {
		return err
	}
	// The second check is for a volume that was made during the drain.
	if err := runStages(ctx, task, n, r.awaitSuccessors, r.checkLosses, r.drain, r.checkLosses, r.backUp); err != nil {
		return err
	}
	// From here on there is no way back, even if the file is changed again.
	if err := runStages(ctx, task, n, r.markForRemoval, r.leaveServices, r.leaveControlPlane); err != nil {
		return err
	}
	n.present.Store(false)
	deleteServer := func(ctx context.Context, task *progress.Task, n *node) error {
		return r.layout.DeleteNode(ctx, task, n.Node)
	}
	// The Node is deleted once while the server still leads a later run here, and once more in case its kubelet came back.
	return result(task, "removed", runStages(ctx, task, n, r.awaitReset, r.deleteObject, deleteServer, r.deleteObject, r.deletePods))
}

func (r *roll) markForRemoval(ctx context.Context, _ *progress.Task, n *node) error {
	return r.Observed.MarkForRemoval(ctx, *n.was.Server.Value)
}

// leaveControlPlane takes a control plane out of the API's load balancer, and then out of etcd.
func (r *roll) leaveControlPlane(ctx context.Context, task *progress.Task, n *node) error {
	if !n.Pool.ControlPlane {
		return nil
	}
	if err := r.layout.SetPoolMember(ctx, task, n.Node, false); err != nil {
		return err
	}
	return r.removeMember(ctx, task, n.Name, n)
}

// deletePods removes the pods and the VolumeAttachments of a deleted server. Kubernetes would keep them for minutes.
func (r *roll) deletePods(ctx context.Context, task *progress.Task, n *node) error {
	return r.retry(ctx, task, "its pods to be deleted", func(ctx context.Context, p poll) error {
		ctx, cancel := context.WithTimeout(ctx, 3*wait.CallTimeout)
		defer cancel()
		core := p.kubernetes.CoreV1()
		pods, err := core.Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + n.Name})
		if err != nil {
			return err
		}
		for _, pod := range pods.Items {
			// A StatefulSet's pod may be back under its name, on another node.
			options := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
			if err := core.Pods(pod.Namespace).Delete(ctx, pod.Name, options); ignoreNotFound(err) != nil {
				return err
			}
		}
		_, err = p.kubernetes.DeleteAttachments(ctx, func(node string) bool { return node == n.Name })
		return err
	})
}

// reset has a node withdraw itself, unless it is doing so.
func (p poll) reset(ctx context.Context, n *node) error {
	ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	boot, err := p.machine(n).Boot(ctx)
	if err != nil || boot.GoingDown() {
		return err
	}
	return p.machine(n).Reset(ctx)
}

// awaitReset lets a node leave the discovery service, which would list it for half an hour more.
// That must not keep its server for ever.
func (r *roll) awaitReset(ctx context.Context, task *progress.Task, n *node) error {
	if !r.serves(n.was) {
		return nil
	}
	err := r.await(ctx, task, "Talos to shut it down", resetTimeout, func(ctx context.Context, p poll) (string, error) {
		switch err := p.reset(ctx, n); {
		case err == nil:
			return "it still answers", nil
		case talos.Transient(err) && ctx.Err() == nil:
			return "", nil
		default:
			return "", err
		}
	})
	if err != nil && ctx.Err() == nil {
		cause, _, _ := strings.Cut(talos.Reason(err), "\n")
		task.Warn("%s is deleted though Talos has not shut it down: %s", n.Name, cause)
	}
	return ctx.Err()
}

func (r *roll) deleteObject(ctx context.Context, task *progress.Task, n *node) error {
	return r.await(ctx, task, "the Node to be deleted", gateTimeout, func(ctx context.Context, p poll) (string, error) {
		ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
		defer cancel()
		nodes := p.kubernetes.CoreV1().Nodes()
		// Kubernetes goes by a deleted Node's last word, and would wait six minutes for it to unmount its volumes.
		_, err := nodes.Patch(ctx, n.Name, types.MergePatchType, []byte(`{"status": {"volumesInUse": null}}`), metav1.PatchOptions{}, "status")
		if err == nil {
			err = nodes.Delete(ctx, n.Name, metav1.DeleteOptions{})
		}
		if ignoreNotFound(err) != nil {
			return err.Error(), nil
		}
		return "", nil
	})
}

// removeMember reads the member list anew before each call, and goes on until the member is not in it.
// n is nil if the member has no server.
func (r *roll) removeMember(ctx context.Context, task *progress.Task, name string, n *node) error {
	return r.awaitEtcd(ctx, task, name+" to leave etcd", resetTimeout, func(ctx context.Context, p poll, members etcd.Members) (_ string, err error) {
		member, leader := members.Find(name), r.leader(members)
		if member == nil {
			return "", nil
		}
		switch against := members.AgainstRemoving(name); {
		case against != "":
			return against, nil
		case member.Leader:
			err = p.machine(n).ForfeitLeadership(ctx)
		case member.Healthy:
			// A member that simply left could no longer give up the shared address.
			err = p.reset(ctx, n)
		case leader != nil:
			err = p.machine(leader).RemoveEtcdMember(ctx, member.ID)
		}
		if err != nil {
			return talos.Reason(err), nil
		}
		return "it is still a member", nil
	})
}

// change applies a node's new config or version, with a drain and a reboot if that takes them.
// The gate is passed again after a drain, which can take minutes in which another member may fail.
func (r *roll) change(ctx context.Context, task *progress.Task, n *node) error {
	var stages []stage
	switch {
	case r.Request.Action == api.NodeReboot:
		stages = []stage{r.awaitRebootEnd, r.awaitStoppable, r.backUp, r.drain, r.awaitStoppable, r.reboot, r.uncordon}
	case n.action() == api.NodeUpgrade:
		stages = []stage{r.awaitRebootEnd, r.pullInstaller, r.awaitStoppable, r.backUp, r.drain, r.awaitStoppable, r.upgrade, r.uncordon}
	case n.action() == api.NodeLive:
		stages = []stage{r.awaitRebootEnd, r.awaitStoppable, r.backUp, r.configure, r.uncordon}
	default:
		stages = []stage{r.awaitRebootEnd, r.awaitStoppable, r.backUp, r.drain, r.awaitStoppable, r.configure, r.uncordon}
	}
	return result(task, n.was.describe(), runStages(ctx, task, n, stages...))
}

func (r *roll) reboot(ctx context.Context, task *progress.Task, n *node) error {
	return r.restart(ctx, task, n, "the reboot", talos.Node.Reboot)
}

// restart makes a call that ends in a reboot, and waits until the node is back and healthy.
func (r *roll) restart(ctx context.Context, task *progress.Task, n *node, what string, trigger func(talos.Node, context.Context) error) error {
	var before string
	if err := r.retry(ctx, task, "the node to answer", func(ctx context.Context, p poll) (err error) {
		if n.Pool.ControlPlane && len(r.controlPlanes()) > 1 {
			// An election at shutdown would stall writes for longer than a handover does. A
			// failure stops nothing, as a member that does not answer is a reason to reboot.
			_ = p.machine(n).ForfeitLeadership(ctx)
		}
		before, err = p.machine(n).BootID(ctx)
		return err
	}); err != nil {
		return err
	}
	var accepted bool
	var unanswered time.Time
	state := "it has not gone down yet"
	err := r.await(ctx, task, what, returnTimeout, func(ctx context.Context, p poll) (string, error) {
		now, err := p.machine(n).BootID(ctx)
		if talos.Transient(err) {
			return "it does not answer yet", nil
		} else if err != nil {
			return talos.Reason(err), nil
		} else if now != before {
			return "", nil
		}
		// A call without an answer may have taken effect, so it gets time to show that before it is repeated.
		if accepted || time.Since(unanswered) < repeatTime {
			return state, nil
		}
		if pending := p.shutdownStage(ctx, n); pending != "" {
			return pending, nil
		}
		switch err := trigger(p.machine(n), ctx); {
		case err == nil:
			accepted, state = true, "it has not gone down yet"
		case talos.Transient(err):
			unanswered, state = time.Now(), "the call got no answer: "+talos.Reason(err)
		default:
			return "", problem.New("Talos refused %s: %s", what, talos.Reason(err)).Next("`doctor` looks for the cause. The next `up` lifts a cordon that is left.")
		}
		return state, nil
	})
	if err != nil {
		return err
	}
	// The Node can stay Ready through a quick reboot, so only the new boot counts.
	return r.awaitHealthy(ctx, task, n, &effect{}, func(_ context.Context, _ poll, object corev1.Node) string {
		if object.Status.NodeInfo.BootID == before {
			return "its kubelet has not reported since the reboot"
		}
		return ""
	})
}
