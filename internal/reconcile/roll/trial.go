package roll

import (
	"context"
	"errors"
	"regexp"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
)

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
func (r *roll) rehearse(ctx context.Context, task *progress.Task, n *node, text []byte) error {
	wanted, err := machineconfig.Load(text)
	if err != nil {
		return err
	}
	change, err := editBesideMetadataBlock(n.subject.Running, wanted)
	if err != nil || !change.mayCutOff() {
		return err
	}
	trial, err := machineconfig.ForTrial(text, r.Secrets)
	if err != nil {
		return err
	}
	accepted := false
	return r.await(ctx, task, n.Name+" to answer with its new network settings", answerTime, func(ctx context.Context, p poll) (string, error) {
		machine := p.talosClient.Node(n.Address)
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
