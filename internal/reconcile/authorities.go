package reconcile

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
)

// `talosctl rotate-ca` makes three passes over the nodes, control planes first, for
// the Talos CA and then for the Kubernetes CA: it adds the new CA to acceptedCAs,
// swaps it with the issuing one, and drops the old. It can be stopped anywhere.

var stepAuthorities = graph.NewKey("authorities")

// authority is one of a cluster's signing keys.
type authority struct {
	// id names it in a Status.
	id, name string
	// data tells it from another: its certificate, or else its key. It is nil where a worker has none.
	data []byte
}

func authoritiesOf(certs *secrets.Certs) []authority {
	crt := func(ca *x509.PEMEncodedCertificateAndKey) []byte {
		if ca == nil {
			return nil
		}
		return ca.Crt
	}
	all := []authority{
		{"talosCA", "Talos CA", crt(certs.OS)}, {"kubernetesCA", "Kubernetes CA", crt(certs.K8s)},
		{"etcdCA", "etcd CA", crt(certs.Etcd)}, {"aggregatorCA", "aggregator CA", crt(certs.K8sAggregator)}, {name: "service account key"},
	}
	if certs.K8sServiceAccount != nil {
		all[len(all)-1].data = certs.K8sServiceAccount.Key
	}
	return all
}

func certsIn(running config.Provider) *secrets.Certs {
	cluster := running.Cluster()
	return &secrets.Certs{
		OS: running.Machine().Security().IssuingCA(), K8s: cluster.IssuingCA(),
		Etcd: cluster.Etcd().CA(), K8sAggregator: cluster.AggregatorCA(), K8sServiceAccount: cluster.ServiceAccount(),
	}
}

// changedAuthorities names those that theirs has, and that are not ours.
func changedAuthorities(ours, theirs *secrets.Certs) (names []string) {
	held := authoritiesOf(ours)
	for i, found := range authoritiesOf(theirs) {
		if len(found.data) > 0 && !bytes.Equal(bytes.TrimSpace(found.data), bytes.TrimSpace(held[i].data)) {
			names = append(names, found.name)
		}
	}
	return names
}

func rotated(names []string) error {
	return problem.New("the nodes have another %s than the state folder, as after `talosctl rotate-ca`, and the old one is never pushed back", strings.Join(names, " and ")).
		Next("Take over the new one with `up --talosconfig FILE`, where FILE is a talosconfig that the nodes accept. If a colleague has done so, get their state folder.")
}

// checkAuthorities refuses nodes that sign with other keys than those of bundle. With
// replacing, workers that a rotation missed do not count, as that is the way to be rid of them.
func checkAuthorities(bundle *secrets.Bundle, found *cluster.State, replacing bool) error {
	if found.TalosErr != nil && strings.Contains(found.TalosErr.Error(), "certificate signed by unknown authority") {
		return rotated([]string{"Talos CA"})
	}
	var changed, same, others []string
	for _, node := range found.Launched() {
		name := node.Name
		if node.Talos.Err != nil || replacing && !node.ControlPlane {
			continue
		}
		if names := changedAuthorities(bundle.Certs, certsIn(node.Talos.Value.Config)); len(names) > 0 {
			changed, others = append(changed, names...), append(others, name)
		} else {
			same = append(same, name)
		}
	}
	switch changed = slices.Compact(slices.Sorted(slices.Values(changed))); {
	case len(others) == 0:
		return nil
	case len(same) == 0:
		return rotated(changed)
	}
	return problem.New("the nodes differ in their %s, as when `talosctl rotate-ca` is under way, was stopped or left nodes out: %s against %s",
		strings.Join(changed, " and "), problem.List(same), problem.List(others)).
		Next("Let it end, or run it again for all nodes, or `node replace` the workers that it missed. Then run `up --talosconfig FILE`.")
}

// AdoptAuthorities returns the stored secrets with the CAs that the control planes
// were found to sign with. Each plan then checks those against all nodes.
func AdoptAuthorities(stored, found *secrets.Bundle) *secrets.Bundle {
	if len(changedAuthorities(stored.Certs, found.Certs)) == 0 {
		return stored
	}
	adopted := *stored
	adopted.Certs = found.Certs
	return &adopted
}

// keepingCAs makes the configs of running nodes. A config never takes a CA away
// from a node, other than one that it merely accepts, and then only with Intent.AdoptCAs.
func keepingCAs(b *basis, addresses func() infra.Addresses) roll.Configure {
	return func(subject roll.Subject) ([]byte, error) {
		text, err := b.configure(subject, addresses())
		if err != nil || subject.Running == nil || b.Intent.oneNode() {
			return text, err
		}
		drops, err := dropsAcceptedCA(b.Secrets.Certs, subject.Running, text)
		if err != nil {
			return nil, err
		}
		if drops && !b.Intent.AdoptCAs {
			return nil, problem.New("nodes accept a CA that neither the state folder nor a patch names, as when `talosctl rotate-ca` is under way or was stopped").
				Next("Let it end. If it is not running, `up --talosconfig FILE` keeps the CAs that the nodes sign with, and drops the others.")
		}
		return text, nil
	}
}

// dropsAcceptedCA reports whether a node accepts a CA that its desired config does not.
// It is an error if the node signs with other CAs than ours.
func dropsAcceptedCA(ours *secrets.Certs, running config.Provider, desired []byte) (bool, error) {
	if names := changedAuthorities(ours, certsIn(running)); len(names) > 0 {
		return false, rotated(names)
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

// authorities takes over the nodes' CAs after a rotation, and asks before a node loses one that it accepts.
type authorities struct {
	dropsAccepted bool
}

// Diff leaves a config that cannot be made for the component nodes to report.
func (a *authorities) Diff(_ context.Context, b *basis, _ warn) error {
	if !b.running() || !b.Intent.AdoptCAs || b.Intent.oneNode() {
		return nil
	}
	a.dropsAccepted = slices.ContainsFunc(b.decision.Subjects(), func(subject roll.Subject) bool {
		text, err := b.configure(subject, b.observedAddresses())
		if err != nil {
			return false
		}
		drops, _ := dropsAcceptedCA(b.Secrets.Certs, subject.Running, text)
		return drops
	})
	return nil
}

func (a *authorities) Steps(p *pass) error {
	if p.Store != nil {
		planAdoption(p)
	}
	if a.dropsAccepted {
		// The work is in the nodes' live changes, which by themselves would not be asked about.
		p.graph.Add(graph.Step{
			Action: graph.Delete, Kind: "accepted CAs", Detail: "certificates from them stop working", Disruptive: true,
			After: []graph.Key{roll.Step}, Run: func(context.Context, *progress.Task) error { return nil },
		})
	}
	return nil
}

// planAdoption saves the run's CAs if the state folder has others.
func planAdoption(p *pass) {
	names := changedAuthorities(p.Store.Secrets.Certs, p.Secrets.Certs)
	if len(names) == 0 {
		return
	}
	p.graph.Add(graph.Step{
		ID: stepAuthorities, Action: graph.Update, Kind: "state folder", Detail: "takes over the nodes' " + strings.Join(names, " and "),
		Run: func(_ context.Context, task *progress.Task) error {
			former, err := p.Store.Adopt(p.Secrets)
			if err == nil {
				task.Notice("The state folder has new secrets: back it up, and share it with your team. The former ones are in %s.", former)
			}
			return err
		},
	})
}
