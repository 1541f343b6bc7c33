package roll

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// configure brings a node to the config of its subject, and waits until it is healthy with it.
func (j job) configure(ctx context.Context, n *node) error {
	upgraded := func(_ context.Context, _ poll, object corev1.Node) string {
		if version := n.subject.Components[machineconfig.Kubelet]; version != "" && version == j.kubernetes && object.Status.NodeInfo.KubeletVersion != "v"+version {
			return "its kubelet is still " + object.Status.NodeInfo.KubeletVersion
		}
		return ""
	}
	if err := j.readConfig(ctx, n); err != nil {
		return err
	}
	text, change, err := j.newConfig(n.subject)
	if err != nil {
		return err
	}
	if text == nil {
		return j.awaitHealthy(ctx, n, &effect{}, upgraded)
	}
	if err := j.checkUnedited(n); err != nil {
		return err
	}
	// Until its boot is done, a node may fall back on the Talos that it had, and would then have no config at all.
	if n.was != nil && change.outgrows(n.was.server.TalosVersion()) {
		if err := j.await(ctx, n.Name+" to finish its boot", returnTimeout, func(ctx context.Context, p poll) (string, error) {
			return Booting(ctx, p.machine(n), n.Name)
		}); err != nil {
			return err
		}
	}
	return j.tryOut(ctx, n, func() (undo func() error, err error) {
		mode := onlyLive
		if n.action() == api.NodeReboot || n.action() == api.NodeUpgrade {
			mode = asNeeded
		}
		sent, err := j.prepare(ctx, n, text, mode)
		if err != nil {
			return nil, err
		}
		undo = func() error { return j.revert(ctx, n, sent) }
		if !sent.staged {
			if err := j.rehearse(ctx, n, text); err != nil {
				return undo, err
			}
		}
		err = j.deliver(ctx, n, text, sent)
		if wait.IsTimeout(err) {
			return undo, err
		} else if err != nil {
			return nil, err
		}
		return undo, j.awaitEffect(ctx, n, sent, upgraded)
	})
}

// checkUnedited protects a change that was made with talosctl since the plan, which did not show it.
func (r *roll) checkUnedited(n *node) error {
	if n.was == nil || n.was.origin != machineconfig.Ours {
		return nil
	}
	origin, err := machineconfig.OriginOf(n.subject.Running, r.Secrets)
	if err == nil && origin != machineconfig.Ours {
		return problem.New("its config was changed with talosctl during this run, and is left as it is").Next("Run `plan` again.")
	}
	return err
}

func (j job) readConfig(ctx context.Context, n *node) error {
	return j.retry(ctx, "the node's config", func(ctx context.Context, p poll) (err error) {
		n.subject.Running, err = p.machine(n).Config(ctx)
		return err
	})
}

// newConfig returns the config that the file gives a subject, or no text if that is the one that runs.
func (r *roll) newConfig(subject Subject) ([]byte, edit, error) {
	text, err := r.Configure(subject)
	if err != nil {
		return nil, edit{}, err
	}
	wanted, err := machineconfig.Load(text)
	if err != nil {
		return nil, edit{}, err
	}
	if err := r.checkFixed(subject.Running, wanted); err != nil {
		return nil, edit{}, err
	}
	if diff, err := machineconfig.Changes(subject.Running, wanted); err != nil || len(diff) == 0 {
		return nil, edit{}, err
	}
	change, err := editOf(subject.Running, wanted)
	return text, change, err
}

// sendMode says whether a config may wait for the next boot.
type sendMode int

const (
	onlyLive sendMode = iota
	asNeeded
	onlyStaged
)

// delivery is a config that a node was given.
type delivery struct {
	effect
	staged bool
}

// send applies a config, or stages it. The delivery is nil if the node was given nothing.
func (j job) send(ctx context.Context, n *node, text []byte, mode sendMode) (*delivery, error) {
	sent, err := j.prepare(ctx, n, text, mode)
	if err != nil {
		return nil, err
	}
	return sent, j.deliver(ctx, n, text, sent)
}

// sendBack sends the config that a node had before a delivery.
func (j job) sendBack(ctx context.Context, n *node, sent *delivery, mode sendMode) (*delivery, error) {
	text, err := sent.before.config.Bytes()
	if err != nil {
		return nil, err
	}
	return j.send(ctx, n, text, mode)
}

// prepare is apart from deliver, as a call that got no answer may have taken effect.
func (j job) prepare(ctx context.Context, n *node, text []byte, mode sendMode) (sent *delivery, err error) {
	err = j.offer(ctx, text, func(ctx context.Context, p poll) (err error) {
		sent, err = p.deliveryOf(ctx, n, text, mode)
		return err
	})
	return sent, err
}

func (j job) deliver(ctx context.Context, n *node, text []byte, sent *delivery) error {
	return j.offer(ctx, text, func(ctx context.Context, p poll) error {
		if sent.staged {
			return p.machine(n).StageConfig(ctx, text)
		}
		return p.machine(n).ApplyConfig(ctx, text)
	})
}

// offer repeats a call about a config while it gets no answer, and keeps the config's secrets out of a refusal.
func (j job) offer(ctx context.Context, text []byte, call func(context.Context, poll) error) error {
	return j.await(ctx, "the node to take its config", gateTimeout, func(ctx context.Context, p poll) (string, error) {
		pending, err := pendingOr(call(ctx, p))
		if err != nil {
			err = errors.New(machineconfig.Hide(talos.Reason(err), text))
		}
		return pending, err
	})
}

// deliveryOf notes how the node is before it gets a config.
func (p poll) deliveryOf(ctx context.Context, n *node, text []byte, mode sendMode) (*delivery, error) {
	machine := p.machine(n)
	wanted, err := machineconfig.Load(text)
	if err != nil {
		return nil, err
	}
	version, err := machine.Version(ctx)
	if err != nil {
		return nil, err
	}
	before, err := observe(ctx, machine)
	if err != nil {
		return nil, err
	}
	change, err := editOf(before.config, wanted)
	if err != nil {
		return nil, err
	}
	reboot, err := change.needsReboot(ctx, machine, version, text)
	if err != nil {
		return nil, err
	}
	if reboot && mode == onlyLive {
		return nil, problem.New("its config now takes a reboot, which the plan did not show").Next("Run `plan` again.")
	}
	// Before the config, which is all that remembers the old taints.
	if err := p.retaint(ctx, n, before.config, wanted); err != nil {
		return nil, err
	}
	return &delivery{effect: effect{before: &before, programs: change.programs()}, staged: reboot || mode == onlyStaged}, nil
}

// awaitEffect reboots a node whose config was staged, and waits until it is healthy with it.
func (j job) awaitEffect(ctx context.Context, n *node, sent *delivery, also condition) error {
	if sent.staged {
		return j.reboot(ctx, n)
	}
	return j.awaitHealthy(ctx, n, &sent.effect, also)
}
