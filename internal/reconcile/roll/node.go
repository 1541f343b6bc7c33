package roll

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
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
func (j job) result(text string, err error) error {
	if err == nil {
		j.task.Result("%s", text)
	}
	return err
}

// stage is one part of the work on a node.
type stage func(context.Context, *node) error

// runStages runs them in order, up to the first that fails.
func runStages(ctx context.Context, n *node, stages ...stage) error {
	for _, run := range stages {
		if err := run(ctx, n); err != nil {
			return err
		}
	}
	return nil
}

// join waits for a new node, and only then sends it traffic.
func (j job) join(ctx context.Context, n *node) error {
	n.busy.Store(true)
	n.present.Store(true)
	n.subject.FloatingIP = n.FloatingIP
	if n.Pool.ControlPlane {
		balance := func(ctx context.Context, n *node) error {
			return j.layout.SetPoolMember(ctx, j.task, n.Node, true)
		}
		return j.result("joined", runStages(ctx, n, j.awaitInitialised, j.confirmVersion, balance))
	}
	if j.CloudOnly {
		return nil
	}
	return j.result("joined", runStages(ctx, n, j.finishJoin, j.awaitInitialised, j.confirmVersion))
}

func (j job) awaitInitialised(ctx context.Context, n *node) error {
	return j.awaitHealthy(ctx, n, &effect{}, initialised)
}

// confirmVersion keeps a pool from being replaced for ever by nodes whose image is not what the file says.
func (j job) confirmVersion(ctx context.Context, n *node) error {
	if j.File.Talos.Version != n.subject.Talos {
		return nil
	}
	return j.retry(ctx, "the node's version", func(ctx context.Context, p poll) error {
		version, err := p.machine(n).Version(ctx)
		if err == nil && version != n.subject.Talos {
			return problem.New("its image is Talos %s, and the file says %s", version, n.subject.Talos).Next("Change one of the two.")
		}
		return err
	})
}

// settle waits for a node that was left in the middle of something, and lets pods back onto it.
func (j job) settle(ctx context.Context, n *node) error {
	if j.interrupted(n.was) {
		if err := j.awaitRebootEnd(ctx, n); err != nil {
			return err
		}
	}
	if err := j.awaitInitialised(ctx, n); err != nil || j.CloudOnly {
		return err
	}
	return j.result("healthy", j.uncordon(ctx, n))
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
func (j job) snapshot(ctx context.Context) error {
	return j.awaitEtcd(ctx, "a snapshot of etcd", returnTimeout, func(ctx context.Context, p poll, members etcd.Members) (string, error) {
		if leader := j.leader(members); leader != nil {
			return pendingOr(j.Snapshot(ctx, j.task, p.machine(leader)))
		}
		return "etcd has no healthy leader", nil
	})
}

// backUp saves etcd before a control plane is touched.
func (j job) backUp(ctx context.Context, n *node) error {
	if !n.Pool.ControlPlane {
		return nil
	}
	return j.snapshot(ctx)
}

// remove takes a node out of Kubernetes, the load balancer, etcd and the cloud.
func (j job) remove(ctx context.Context, n *node) error {
	if err := j.awaitSpare(ctx, n, etcd.Members.AgainstRemoving); err != nil {
		return err
	}
	// The second check is for a volume that was made during the drain.
	if err := runStages(ctx, n, j.awaitSuccessors, j.checkLosses, j.drain, j.checkLosses, j.backUp); err != nil {
		return err
	}
	// From here on there is no way back, even if the file is changed again.
	if err := runStages(ctx, n, j.markForRemoval, j.leaveServices, j.leaveControlPlane); err != nil {
		return err
	}
	n.present.Store(false)
	deleteServer := func(ctx context.Context, n *node) error {
		return j.layout.DeleteNode(ctx, j.task, n.Node)
	}
	// The Node is deleted once while the server still leads a later run here, and once more in case its kubelet came back.
	return j.result("removed", runStages(ctx, n, j.awaitReset, j.deleteObject, deleteServer, j.deleteObject, j.deletePods))
}

func (j job) markForRemoval(ctx context.Context, n *node) error {
	return j.Observed.MarkForRemoval(ctx, *n.was.server)
}

// leaveControlPlane takes a control plane out of the API's load balancer, and then out of etcd.
func (j job) leaveControlPlane(ctx context.Context, n *node) error {
	if !n.Pool.ControlPlane {
		return nil
	}
	if err := j.layout.SetPoolMember(ctx, j.task, n.Node, false); err != nil {
		return err
	}
	return j.removeMember(ctx, n.Name, n)
}

// deletePods removes the pods and the VolumeAttachments of a deleted server. Kubernetes would keep them for minutes.
func (j job) deletePods(ctx context.Context, n *node) error {
	return j.retry(ctx, "its pods to be deleted", func(ctx context.Context, p poll) error {
		ctx, cancel := context.WithTimeout(ctx, 3*wait.CallTimeout)
		defer cancel()
		if err := p.kubernetes.DeletePodsOn(ctx, n.Name); err != nil {
			return err
		}
		_, err := p.kubernetes.DeleteAttachments(ctx, func(node string) bool { return node == n.Name })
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
func (j job) awaitReset(ctx context.Context, n *node) error {
	if !j.serves(n.was) {
		return nil
	}
	err := j.await(ctx, "Talos to shut it down", resetTimeout, func(ctx context.Context, p poll) (string, error) {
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
		j.task.Warn("%s is deleted though Talos has not shut it down: %s", n.Name, cause)
	}
	return ctx.Err()
}

func (j job) deleteObject(ctx context.Context, n *node) error {
	return j.await(ctx, "the Node to be deleted", gateTimeout, func(ctx context.Context, p poll) (string, error) {
		ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
		defer cancel()
		if err := p.kubernetes.DeleteNode(ctx, n.Name); err != nil {
			return err.Error(), nil
		}
		return "", nil
	})
}

// removeMember reads the member list anew before each call, and goes on until the member is not in it.
// n is nil if the member has no server.
func (j job) removeMember(ctx context.Context, name string, n *node) error {
	return j.awaitEtcd(ctx, name+" to leave etcd", resetTimeout, func(ctx context.Context, p poll, members etcd.Members) (_ string, err error) {
		member, leader := members.Find(name), j.leader(members)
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
func (j job) change(ctx context.Context, n *node) error {
	var stages []stage
	switch {
	case j.Request.Action == api.NodeReboot:
		stages = []stage{j.awaitRebootEnd, j.awaitStoppable, j.backUp, j.drain, j.awaitStoppable, j.reboot, j.uncordon}
	case n.action() == api.NodeUpgrade:
		stages = []stage{j.awaitRebootEnd, j.pullInstaller, j.awaitStoppable, j.backUp, j.drain, j.awaitStoppable, j.upgrade, j.uncordon}
	case n.action() == api.NodeLive:
		stages = []stage{j.awaitRebootEnd, j.awaitStoppable, j.backUp, j.configure, j.uncordon}
	default:
		stages = []stage{j.awaitRebootEnd, j.awaitStoppable, j.backUp, j.drain, j.awaitStoppable, j.configure, j.uncordon}
	}
	return j.result(n.was.describe(), runStages(ctx, n, stages...))
}

func (j job) reboot(ctx context.Context, n *node) error {
	return j.restart(ctx, n, "the reboot", talos.Node.Reboot)
}

// restart makes a call that ends in a reboot, and waits until the node is back and healthy.
func (j job) restart(ctx context.Context, n *node, what string, trigger func(talos.Node, context.Context) error) error {
	var before string
	if err := j.retry(ctx, "the node to answer", func(ctx context.Context, p poll) (err error) {
		if n.Pool.ControlPlane && len(j.controlPlanes()) > 1 {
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
	err := j.await(ctx, what, returnTimeout, func(ctx context.Context, p poll) (string, error) {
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
	return j.awaitHealthy(ctx, n, &effect{}, func(_ context.Context, _ poll, object corev1.Node) string {
		if object.Status.NodeInfo.BootID == before {
			return "its kubelet has not reported since the reboot"
		}
		return ""
	})
}
