package reconcile

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// `talosctl rotate-ca` makes three passes over the nodes, control planes first, for
// the Talos CA and then for the Kubernetes CA: it adds the new CA to acceptedCAs,
// swaps it with the issuing one, and drops the old. It can be stopped anywhere.

var stepAuthorities = graph.NewKey("authorities")

// AdoptAuthorities returns the stored secrets with the CAs that the control planes
// were found to sign with. Each plan then checks those against all nodes.
func AdoptAuthorities(stored, found *secrets.Bundle) *secrets.Bundle {
	if len(cluster.ChangedAuthorities(stored.Certs, found.Certs)) == 0 {
		return stored
	}
	adopted := *stored
	adopted.Certs = found.Certs
	return &adopted
}

// authorities takes over the nodes' CAs after a rotation, and asks before a node loses one that it accepts.
type authorities struct {
	// dropsAccepted is set while the nodes' configs are compared, which happens side by side.
	dropsAccepted atomic.Bool
}

// configure makes the configs of running nodes. A config never takes a CA away
// from a node, other than one that it merely accepts, and then only with Intent.AdoptCAs.
func (a *authorities) configure(b *basis, addresses func() infra.Addresses) roll.Configure {
	return func(subject roll.Subject) ([]byte, error) {
		text, err := b.configure(subject, addresses())
		if err != nil || subject.Running == nil || b.Intent.oneNode() {
			return text, err
		}
		drops, err := dropsAcceptedCA(b.Secrets.Certs, subject.Running, text)
		switch {
		case err != nil:
			return nil, err
		case drops && !b.Intent.AdoptCAs:
			return nil, problem.New("nodes accept a CA that neither the state folder nor a patch names, as when `talosctl rotate-ca` is under way or was stopped").
				Next("Let it end. If it is not running, `up --talosconfig FILE` keeps the CAs that the nodes sign with, and drops the others.")
		case drops:
			a.dropsAccepted.Store(true)
		}
		return text, nil
	}
}

// dropsAcceptedCA reports whether a node accepts a CA that its desired config does not.
// It is an error if the node signs with other CAs than ours.
func dropsAcceptedCA(ours *secrets.Certs, running config.Provider, desired []byte) (bool, error) {
	if names := cluster.ChangedAuthorities(ours, cluster.CertsIn(running)); len(names) > 0 {
		return false, health.Rotated(names)
	}
	loaded, err := machineconfig.Load(desired)
	if err != nil {
		return false, err
	}
	kept := acceptedIn(loaded)
	return slices.ContainsFunc(acceptedIn(running), func(ca string) bool { return !slices.Contains(kept, ca) }), nil
}

func acceptedIn(cfg config.Provider) (cas []string) {
	for _, ca := range slices.Concat(cfg.Machine().Security().AcceptedCAs(), cfg.Cluster().AcceptedCAs()) {
		cas = append(cas, string(bytes.TrimSpace(ca.Crt)))
	}
	return cas
}

func (a *authorities) Steps(p *pass) error {
	if p.Store != nil {
		planAdoption(p)
	}
	if a.dropsAccepted.Load() {
		// The work is in the nodes' live changes, which by themselves would not be asked about.
		p.graph.Add(graph.Step{
			Action: graph.Delete, Resource: api.ResourceAcceptedCAs, Kind: "accepted CAs", Detail: "certificates from them stop working", Disruptive: true,
			After: []graph.Key{roll.Step}, Run: noWork,
		})
	}
	return nil
}

// planAdoption saves the run's CAs if the state folder has others.
func planAdoption(p *pass) {
	names := cluster.ChangedAuthorities(p.Store.Secrets.Certs, p.Secrets.Certs)
	if len(names) == 0 {
		return
	}
	p.graph.Add(graph.Step{
		ID: stepAuthorities, Action: graph.Update, Resource: api.ResourceState, Kind: "state folder", Detail: "takes over the nodes' " + strings.Join(names, " and "),
		After: []graph.Key{stepStateLocation},
		Run: func(ctx context.Context, task *progress.Task) error {
			former, err := p.Store.Adopt(ctx, p.Secrets)
			if err == nil && p.Store.URL != "" {
				task.Notice("The state has new secrets. The former ones are in %s.", former)
			} else if err == nil {
				task.Notice("The state folder has new secrets: back it up, and share it with your team. The former ones are in %s.", former)
			}
			return err
		},
	})
}
