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

// adopting names the authorities that --talosconfig has found in place of the folder's.
func (r *run) adopting() []string {
	if r.folder == nil || r.opts.Talosconfig == "" {
		return nil
	}
	return changedAuthorities(r.folder.Secrets.Certs, r.known.given.Certs)
}

// adoptAuthorities has the run go by what the control planes sign with. Each plan then checks that against all nodes.
func (r *run) adoptAuthorities() {
	if len(r.adopting()) > 0 {
		adopted := *r.folder.Secrets
		adopted.Certs = r.known.given.Certs
		r.secrets = &adopted
	}
}

// guarded wraps what makes the configs of running nodes. A config never takes a
// CA away from a node, other than one that it merely accepts, and then only with --talosconfig.
func (r *run) guarded(configure roll.Configure) roll.Configure {
	return func(subject roll.Subject) ([]byte, error) {
		text, err := configure(subject)
		if err != nil || subject.Running == nil || r.opts.request.Node != "" {
			return text, err
		}
		if names := changedAuthorities(r.secrets.Certs, certsIn(subject.Running)); len(names) > 0 {
			return nil, rotated(names)
		}
		wanted, err := machineconfig.Load(text)
		if err != nil {
			return nil, err
		}
		kept := acceptedIn(wanted)
		if !slices.ContainsFunc(acceptedIn(subject.Running), func(ca string) bool { return !slices.Contains(kept, ca) }) {
			return text, nil
		}
		if r.opts.Talosconfig == "" {
			return nil, problem.New("nodes accept a CA that neither the state folder nor a patch names, as when `talosctl rotate-ca` is under way or was stopped").
				Next("Let it end. If it is not running, `up --talosconfig FILE` keeps the CAs that the nodes sign with, and drops the others.")
		}
		r.known.dropsCAs.Store(true)
		return text, nil
	}
}

func acceptedIn(cfg config.Provider) (cas []string) {
	for _, ca := range slices.Concat(cfg.Machine().Security().AcceptedCAs(), cfg.Cluster().AcceptedCAs()) {
		cas = append(cas, string(bytes.TrimSpace(ca.Crt)))
	}
	return cas
}

// planAuthorities adds what --talosconfig does after a rotation.
func (r *run) planAuthorities() {
	if names := r.adopting(); len(names) > 0 {
		r.graph.Add(graph.Step{
			ID: stepAuthorities, Action: graph.Update, Kind: "state folder", Detail: "takes over the nodes' " + strings.Join(names, " and "),
			Run: func(_ context.Context, task *progress.Task) error {
				former, err := r.folder.Adopt(r.secrets)
				if err == nil {
					task.Notice("The state folder has new secrets: back it up, and share it with your team. The former ones are in %s.", former)
				}
				return err
			},
		})
	}
	if r.known.dropsCAs.Load() {
		// The work is in the nodes' live changes, which by themselves would not be asked about.
		r.graph.Add(graph.Step{
			Action: graph.Delete, Kind: "accepted CAs", Detail: "certificates from them stop working", Disruptive: true,
			After: []graph.Key{roll.Step}, Run: func(context.Context, *progress.Task) error { return nil },
		})
	}
}
