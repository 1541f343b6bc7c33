package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/talos"
)

// DefaultWait covers an API server's restart, which the patch causes below
// Kubernetes 1.33. A CCM that works needs seconds.
const DefaultWait = 5 * time.Minute

// Apply repairs the nodes one at a time, and stops at the first that fails.
// The config comes before the taint, so a repair that is cut short at any point
// is finished by the CCM or by the next run.
func (p *Plan) Apply(ctx context.Context) error {
	for _, step := range p.Steps {
		task := p.report.Task("repair", "repair "+step.Node)
		if err := task.Run(func() error {
			if err := p.patch(ctx, task, step); err != nil {
				return err
			}
			return p.initialise(ctx, task, step)
		}); err != nil {
			return err
		}
	}
	return nil
}

// patch looks again before each try: the plan may be old, and an apply whose
// reply was lost may have taken effect. It ends once the node shows the patch.
func (p *Plan) patch(ctx context.Context, task *progress.Task, step Step) error {
	task.Status("patching its config")
	return wait.For(ctx, "the config of node "+step.Node, p.wait, func(ctx context.Context) (string, error) {
		patched, err := p.inspect(ctx, step)
		if err == nil && patched == nil {
			return "", nil
		}
		if err == nil {
			err = p.talos.Node(step.Address).ApplyConfig(ctx, patched)
			if err == nil {
				return "the patch was accepted, but does not show", nil
			}
			err = problem.New("node %s refused the patched config: %w", step.Node, err).
				Next("%s", byHand(step))
		}
		if talos.Transient(err) {
			return err.Error(), nil
		}
		return "", err
	})
}

// initialise gives the Node the taint that its kubelet would have registered
// with, since a CCM looks at no other Node.
func (p *Plan) initialise(ctx context.Context, task *progress.Task, step Step) error {
	task.Status("waiting for the CCM")
	// The patch may have restarted the API server, and with it the CCM.
	var fault error
	if err := wait.For(ctx, "the CCM", p.wait, func(ctx context.Context) (string, error) {
		fault = p.requireCCM(ctx)
		if fault != nil {
			return "not working", nil
		}
		return "", nil
	}); err != nil {
		return cmp.Or(fault, err)
	}

	var providerID string
	err := p.await(ctx, step, "the CCM to initialise node "+step.Node, p.wait, func(node *corev1.Node) (string, bool) {
		providerID = node.Spec.ProviderID
		switch {
		case kube.Uninitialized(node):
			return "it is still tainted", false
		case providerID != "":
			return "", false
		}
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: kube.UninitializedTaint, Value: "true", Effect: corev1.TaintEffectNoSchedule})
		return "it is still tainted", true
	})
	if err != nil {
		return p.untaint(ctx, step, err)
	}
	if parsed, _ := kube.ParseProviderID(providerID); parsed.ServerID != step.ServerID {
		return problem.New("the CCM gave node %s the ProviderID %s, but it runs on server %s", step.Node, providerID, step.ServerID).
			Next("The CCM's credential may be for another project or region. Correct that before repairing other nodes.")
	}

	defer task.Result("%s", providerID)
	if !step.ready {
		return nil
	}
	task.Status("waiting until it is Ready again")
	return p.await(ctx, step, "node "+step.Node+" to be Ready", p.wait, func(node *corev1.Node) (string, bool) {
		if kube.NodeReady(*node) {
			return "", false
		}
		return "it is not Ready", false
	})
}

// untaint takes our taint back after a failure, so that a node which took pods
// before the repair still does.
func (p *Plan) untaint(ctx context.Context, step Step, cause error) error {
	err := p.await(context.WithoutCancel(ctx), step, "Kubernetes", 30*time.Second, func(node *corev1.Node) (string, bool) {
		if !kube.Uninitialized(node) || node.Spec.ProviderID != "" {
			return "", false
		}
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == kube.UninitializedTaint })
		return "", true
	})
	if err != nil {
		return errors.Join(cause, problem.New("node %s may still be tainted, and then takes no new pods: %w", step.Node, err).
			Next("The CCM removes the taint once it works. Check with `kubectl openstack-talos verify-nodes`."))
	}
	if ctx.Err() != nil {
		return cause
	}
	return problem.New("%w", cause).
		Next("The taint was taken off again. The CCM's log in kube-system says why it did not act; its credential must be for this project and region.")
}

// await reads a Node until look is satisfied, and saves it whenever look has changed it.
func (p *Plan) await(ctx context.Context, step Step, what string, timeout time.Duration, look func(*corev1.Node) (pending string, changed bool)) error {
	nodes := p.kube.CoreV1().Nodes()
	return wait.For(ctx, what, timeout, func(ctx context.Context) (pending string, err error) {
		node, err := nodes.Get(ctx, step.Node, metav1.GetOptions{})
		if err == nil {
			var changed bool
			pending, changed = look(node)
			if changed {
				_, err = nodes.Update(ctx, node, metav1.UpdateOptions{})
			}
		}
		switch {
		case apierrors.IsConflict(err) || kube.Transient(err):
			return err.Error(), nil
		case err != nil:
			return "", fmt.Errorf("node %s: %w", step.Node, err)
		}
		return pending, nil
	})
}
