package roll

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
)

// tryOut makes a change, and undoes it if it fails. The change returns no undo if it has touched nothing.
// One that is interrupted has not failed, and stays for the next run to finish.
func (j job) tryOut(ctx context.Context, n *node, change func() (undo func() error, err error)) error {
	j.trials.RLock()
	if j.stopping.Load() {
		j.trials.RUnlock()
		<-ctx.Done()
		return ctx.Err()
	}
	defer j.trials.RUnlock()
	undo, err := change()
	if err == nil || undo == nil || ctx.Err() != nil {
		return err
	}
	j.stopping.Store(true)
	cause := err.Error()
	if timeout, ok := errors.AsType[*wait.TimeoutError](err); ok {
		cause = timeout.Error()
	}
	headline, _, _ := strings.Cut(cause, "\n")
	j.task.Warn("the change of %s is being undone: %s", n.Name, headline)
	// The node gets the time of a gate to answer, and to end a reboot that it is in.
	err = j.await(ctx, n.Name+" to answer", gateTimeout, func(ctx context.Context, p poll) (string, error) {
		return p.shutdownStage(ctx, n), nil
	})
	if err == nil {
		err = undo()
	}
	if err == nil {
		err = j.uncordon(ctx, n)
	}
	if err != nil {
		return problem.New("%s\n  Undoing the change failed too: %w", cause, err).
			Next("If %s stays so, correct the file and run `talosctl openstack node replace %[1]s`.", n.Name)
	}
	j.task.Result("undone")
	return problem.New("%s", cause).Next("The change was undone on this node. Remove the cause, and run `up` again.")
}

// stop lets the changes that are under way pass their gate or be undone, and
// no other begin. The failure of a step would cut them off.
func (r *roll) stop() {
	r.stopping.Store(true)
	r.trials.Lock()
	defer r.trials.Unlock()
}

// revert gives a node back the config that it had before a delivery.
func (j job) revert(ctx context.Context, n *node, sent *delivery) error {
	back, err := j.sendBack(ctx, n, sent, asNeeded)
	if err != nil {
		return err
	}
	if back.staged {
		if err := j.awaitSpareForUndo(ctx, n); err != nil {
			return err
		}
	} else if !sent.staged {
		// What Talos did not render has no way back to go.
		back.programs = back.before.movedSince(*sent.before)
	}
	return j.awaitEffect(ctx, n, back, nil)
}

// awaitSpareForUndo is the gate of a reboot that undoes a change. That change may be why etcd cannot be read.
func (j job) awaitSpareForUndo(ctx context.Context, n *node) error {
	if !n.Pool.ControlPlane {
		return nil
	}
	return j.await(ctx, "etcd to do without "+n.Name, gateTimeout, func(ctx context.Context, p poll) (string, error) {
		members, err := p.etcdMembers(ctx)
		if err != nil || !members.Healthy(n.Name) {
			return "", nil // The undo goes ahead without the list.
		}
		return members.AgainstStopping(n.Name), nil
	})
}

const (
	// trialTime is when Talos takes a config back that was not confirmed. A node must answer well before.
	trialTime, answerTime = 2 * time.Minute, time.Minute
	// linkTime lets Talos's controllers bring the links in line.
	linkTime = 3 * time.Second
)

var networkDocument = regexp.MustCompile(`Link|Rout|Network|DHCP|Bond|Bridge|VLAN|VRF|Wireguard|Ethernet|VIP|KubeSpan`)

// mayCutOff reports whether the edit may take away the very way by which it would be undone.
func (e edit) mayCutOff() bool {
	for _, side := range []settings{e.from, e.to} {
		for kind := range side {
			if networkDocument.MatchString(kind) && e.touches(kind) {
				return true
			}
		}
	}
	return e.touches("machine.network.interfaces", "machine.network.kubespan")
}

// rehearse has a node run a config that it drops by itself, and waits for it to answer with that config.
// It does nothing for a config that cannot cut the node off.
func (j job) rehearse(ctx context.Context, n *node, text []byte) error {
	wanted, err := machineconfig.Load(text)
	if err != nil {
		return err
	}
	change, err := editBesideMetadataBlock(n.subject.Running, wanted)
	if err != nil || !change.mayCutOff() {
		return err
	}
	trial, err := machineconfig.ForTrial(text, j.Secrets)
	if err != nil {
		return err
	}
	accepted := false
	return j.await(ctx, n.Name+" to answer with its new network settings", answerTime, func(ctx context.Context, p poll) (string, error) {
		machine := p.machine(n)
		running, err := machine.Config(ctx)
		switch {
		case err != nil:
			return talos.Reason(err), nil
		case machineconfig.OnTrial(running):
			// A second trial would make the first the config to go back to.
			return "", nil
		case accepted:
			return "", errors.New("Talos took its new network settings back before it answered with them") //nolint:staticcheck // a name
		}
		err = machine.TryConfig(ctx, trial, trialTime)
		if err != nil && !talos.Transient(err) {
			return "", errors.New(machineconfig.Hide(talos.Reason(err), text))
		}
		accepted = err == nil
		return "it has only just got them", wait.Sleep(ctx, linkTime)
	})
}
