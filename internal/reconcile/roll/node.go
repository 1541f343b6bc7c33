package roll

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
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

// join waits for a new node, and only then sends it traffic.
func (r *roll) join(ctx context.Context, task *progress.Task, n *node) error {
	n.busy.Store(true)
	n.present.Store(true)
	n.subject.FloatingIP = n.FloatingIP
	if r.CloudOnly && !n.Pool.ControlPlane {
		return nil
	}
	if !n.Pool.ControlPlane {
		if err := r.finishJoin(ctx, task, n); err != nil {
			return err
		}
	}
	if err := r.awaitHealthy(ctx, task, n, &effect{}, initialised); err != nil {
		return err
	}
	if err := r.confirmVersion(ctx, task, n); err != nil {
		return err
	}
	if n.Pool.ControlPlane {
		if err := r.layout.SetPoolMember(ctx, task, n.Node, true); err != nil {
			return err
		}
	}
	task.Result("joined")
	return nil
}

// confirmVersion keeps a pool from being replaced for ever by nodes whose image is not what the file says.
func (r *roll) confirmVersion(ctx context.Context, task *progress.Task, n *node) error {
	if r.File.Talos.Version != n.subject.Talos {
		return nil
	}
	return r.call(ctx, task, "the node's version", n, func(ctx context.Context, machine talos.Node) error {
		version, err := machine.Version(ctx)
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
	if err := r.awaitHealthy(ctx, task, n, &effect{}, initialised); err != nil || r.CloudOnly {
		return err
	}
	return result(task, "healthy", r.uncordon(ctx, task, n))
}

// snapshot saves etcd from its leader, which is never behind.
func (r *roll) snapshot(ctx context.Context, task *progress.Task) error {
	return r.await(ctx, task, "a snapshot of etcd", returnTimeout, func(ctx context.Context, p poll) (string, error) {
		var source *node
		if pending := p.checkEtcd(ctx, func(members etcd.Members) string {
			for _, n := range r.controlPlanes() {
				if member := members.Find(n.Name); member != nil && member.Leader {
					source = n
					return ""
				}
			}
			return "etcd has no healthy leader"
		}); pending != "" {
			return pending, nil
		}
		return pendingOr(r.Snapshot(ctx, task, p.talosClient.Node(source.Address)))
	})
}

// remove takes a node out of Kubernetes, the load balancer, etcd and the cloud.
func (r *roll) remove(ctx context.Context, task *progress.Task, n *node) error {
	if err := r.awaitSpare(ctx, task, n, etcd.Members.AgainstRemoving); err != nil {
		return err
	}
	// The second look is for a volume that was made during the drain.
	for _, stage := range []func(context.Context, *progress.Task, *node) error{r.awaitSuccessors, r.checkLosses, r.drain, r.checkLosses} {
		if err := stage(ctx, task, n); err != nil {
			return err
		}
	}
	if n.Pool.ControlPlane {
		if err := r.snapshot(ctx, task); err != nil {
			return err
		}
	}
	// From here on there is no way back, even if the file is changed again.
	if err := r.Observed.MarkForRemoval(ctx, *n.was.Server.Value); err != nil {
		return err
	}
	if err := r.leaveServices(ctx, task, n); err != nil {
		return err
	}
	if n.Pool.ControlPlane {
		if err := r.layout.SetPoolMember(ctx, task, n.Node, false); err != nil {
			return err
		}
		if err := r.removeMember(ctx, task, n.Name, n); err != nil {
			return err
		}
	}
	n.present.Store(false)
	if err := r.awaitReset(ctx, task, n); err != nil {
		return err
	}
	// Once while the server still leads a later run here, and once more in case its kubelet came back.
	if err := r.deleteObject(ctx, task, n); err != nil {
		return err
	}
	if err := r.layout.DeleteNode(ctx, task, n.Node); err != nil {
		return err
	}
	if err := r.deleteObject(ctx, task, n); err != nil {
		return err
	}
	return result(task, "removed", r.deletePods(ctx, task, n))
}

// deletePods removes the pods and the VolumeAttachments of a deleted server. Kubernetes would keep them for minutes.
func (r *roll) deletePods(ctx context.Context, task *progress.Task, n *node) error {
	return r.await(ctx, task, "its pods to be deleted", gateTimeout, func(ctx context.Context, p poll) (string, error) {
		ctx, cancel := context.WithTimeout(ctx, 3*wait.CallTimeout)
		defer cancel()
		core := p.kubernetes.Clientset.CoreV1()
		pods, err := core.Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + n.Name})
		if err != nil {
			return pendingOr(err)
		}
		for _, pod := range pods.Items {
			// A StatefulSet's pod may be back under its name, on another node.
			options := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
			if err := core.Pods(pod.Namespace).Delete(ctx, pod.Name, options); err != nil && !apierrors.IsNotFound(err) {
				return pendingOr(err)
			}
		}
		_, err = p.kubernetes.DeleteAttachments(ctx, func(node string) bool { return node == n.Name })
		return pendingOr(err)
	})
}

// reset has a node withdraw itself, unless it is doing so.
func (p poll) reset(ctx context.Context, n *node) error {
	ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	machine := p.talosClient.Node(n.Address)
	boot, err := machine.Boot(ctx)
	if err != nil || boot.GoingDown() {
		return err
	}
	return machine.Reset(ctx)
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
		nodes := p.kubernetes.Clientset.CoreV1().Nodes()
		// Kubernetes goes by a deleted Node's last word, and would wait six minutes for it to unmount its volumes.
		_, err := nodes.Patch(ctx, n.Name, types.MergePatchType, []byte(`{"status": {"volumesInUse": null}}`), metav1.PatchOptions{}, "status")
		if err == nil {
			err = nodes.Delete(ctx, n.Name, metav1.DeleteOptions{})
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return err.Error(), nil
		}
		return "", nil
	})
}

// removeMember reads the member list anew before each call, and goes on until the member is not in it.
// n is nil if the member has no server.
func (r *roll) removeMember(ctx context.Context, task *progress.Task, name string, n *node) error {
	return r.await(ctx, task, name+" to leave etcd", resetTimeout, func(ctx context.Context, p poll) (string, error) {
		return p.checkEtcd(ctx, func(members etcd.Members) string {
			member := members.Find(name)
			if member == nil {
				return ""
			}
			if against := members.AgainstRemoving(name); against != "" {
				return against
			}
			var err error
			switch {
			case member.Leader:
				err = p.talosClient.Node(n.Address).ForfeitLeadership(ctx)
			case member.Healthy:
				// A member that simply left could no longer give up the shared address.
				err = p.reset(ctx, n)
			default:
				for _, other := range r.controlPlanes() {
					if found := members.Find(other.Name); found != nil && found.Leader {
						err = p.talosClient.Node(other.Address).RemoveEtcdMember(ctx, member.ID)
					}
				}
			}
			if err != nil {
				return talos.Reason(err)
			}
			return "it is still a member"
		}), nil
	})
}

// change applies a node's new config or version, with a drain and a reboot if that takes them.
func (r *roll) change(ctx context.Context, task *progress.Task, n *node) error {
	if err := r.awaitRebootEnd(ctx, task, n); err != nil {
		return err
	}
	var installer image.Installer
	var err error
	if n.action() == api.NodeUpgrade {
		if installer, err = r.pullInstaller(ctx, task, n); err != nil {
			return err
		}
	}
	if err := r.awaitSpare(ctx, task, n, etcd.Members.AgainstStopping); err != nil {
		return err
	}
	if n.Pool.ControlPlane {
		if err := r.snapshot(ctx, task); err != nil {
			return err
		}
	}
	if n.action() != api.NodeLive {
		if err := r.drain(ctx, task, n); err != nil {
			return err
		}
		// A drain can take minutes, in which another member may have failed.
		if err := r.awaitSpare(ctx, task, n, etcd.Members.AgainstStopping); err != nil {
			return err
		}
	}
	switch {
	case r.Request.Action == api.NodeReboot:
		err = r.restart(ctx, task, n, "the reboot", talos.Node.Reboot)
	case n.action() == api.NodeUpgrade:
		err = r.upgrade(ctx, task, n, installer)
	default:
		err = r.configure(ctx, task, n)
	}
	if err == nil {
		err = r.uncordon(ctx, task, n)
	}
	return result(task, n.was.describe(), err)
}

// restart makes a call that ends in a reboot, and waits until the node is back and healthy.
func (r *roll) restart(ctx context.Context, task *progress.Task, n *node, what string, trigger func(talos.Node, context.Context) error) error {
	var before, now string
	if err := r.call(ctx, task, "the node to answer", n, func(ctx context.Context, machine talos.Node) (err error) {
		if n.Pool.ControlPlane && len(r.controlPlanes()) > 1 {
			// An election at shutdown would stall writes for longer than a handover does. A
			// failure stops nothing, as a member that does not answer is a reason to reboot.
			_ = machine.ForfeitLeadership(ctx)
		}
		before, err = machine.BootID(ctx)
		return err
	}); err != nil {
		return err
	}
	var accepted bool
	var unanswered time.Time
	state := "it has not gone down yet"
	err := r.await(ctx, task, what, returnTimeout, func(ctx context.Context, p poll) (pending string, err error) {
		machine := p.talosClient.Node(n.Address)
		now, err = machine.BootID(ctx)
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
		switch err := trigger(machine, ctx); {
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
