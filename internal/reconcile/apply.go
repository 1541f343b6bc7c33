package reconcile

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/restore"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// With returns the plan for the cluster as it is just before the first write: a new one has only then got its
// secrets and its ID. The observation must hold the same resources as the one that the plan was made from.
func (p *Plan) With(identity Identity, observed *infra.Observed) *Plan {
	b := *p.basis
	b.Identity = identity
	if b.restore == nil {
		b.Observed = observed
	}
	final := *p
	final.basis = &b
	return &final
}

// Restore returns what was decided for Intent.Restore.
func (p *Plan) Restore() *restore.Decision { return p.basis.restore }

// Rehearse tries out what no plan can tell by reading, so that a run which is bound to fail builds nothing.
func (p *Plan) Rehearse(ctx context.Context) error {
	return p.releases.set.For(p.basis.Observed).Rehearse(ctx)
}

// Postponed says what could not be compared with the file, as the cluster does not answer. It is nil if all was.
func (p *Plan) Postponed() error {
	switch b := p.basis; {
	case !b.running():
		return nil
	case b.decision.Postponed != "":
		return problem.New("the nodes cannot be compared with the file, as %s", b.decision.Postponed).Next(checkAllowList)
	case p.releases.set.Postponed:
		return problem.New("the CNI and the add-ons cannot be compared with the file: %w", b.live().KubeErr).Next("Run `up` again.")
	case p.controller.postponed:
		return problem.New("the controller cannot be compared with the file: %w", b.live().KubeErr).Next("Run `up` again.")
	}
	return nil
}

// Applied is a cluster as Apply has left it.
type Applied struct {
	Changes []api.Change
	Layout  *infra.Layout
	// Configs are the administrator's, as written to the state folder.
	Configs cluster.Configs
	// APIAnswered says that the run has seen the Kubernetes API ready.
	APIAnswered bool
	// Incomplete says that the run has repaired or moved the route to the cluster, so that a new plan may find more to do.
	Incomplete bool

	pass *pass
}

// Apply runs the plan, which must have a Store. With an error, the result says only how far the run has come.
func (p *Plan) Apply(ctx context.Context) (*Applied, error) {
	// The graph is built anew, as only now do new nodes get their names.
	final, err := p.build(func() string { return rand.String(5) })
	if err == nil {
		err = final.graph.Run(ctx, final.Target.Report)
	}
	applied := &Applied{Layout: final.layout, Configs: final.configs, APIAnswered: final.apiAnswered, pass: final}
	if err != nil {
		return applied, err
	}
	applied.Changes = ChangesOf(final.graph)
	if only := p.basis.only; only != nil {
		p.basis.spent += only.Count
	}
	// If the endpoint has got a new address, the nodes were compared with the old one.
	moved := final.layout.Addresses().Public.String() != final.Observed.PublicAddress()
	applied.Incomplete = p.Postponed() != nil || p.Running() && moved
	return applied, final.layout.RemoveDuplicates(ctx, final.Target.Report)
}

// Cluster returns new connections to the cluster at its final addresses.
func (a *Applied) Cluster() *cluster.Target { return a.pass.connect().Via(a.Layout.ControlPlanes()) }

// Nodes describes the nodes that the cluster now has. If a zone is unknown, it asks Nova where
// it put the servers. That is only for show, so a failed read fails nothing.
func (a *Applied) Nodes(ctx context.Context) []api.Node {
	nodes := a.describe(a.pass.Observed.Servers)
	if slices.ContainsFunc(nodes, func(node api.Node) bool { return node.Zone == "" }) {
		if now, err := infra.Observe(ctx, a.pass.Observed.Project); err == nil {
			return a.describe(now.Servers)
		}
	}
	return nodes
}

func (a *Applied) describe(servers []infra.Server) (nodes []api.Node) {
	zones := map[string]string{}
	for _, server := range servers {
		zones[server.ID] = server.Zone
	}
	for _, node := range a.Layout.Nodes {
		nodes = append(nodes, api.Node{
			Name: node.Name, Pool: node.Pool.Name, ServerID: node.ServerID, Status: node.Status, Address: node.Address,
			Zone: cmp.Or(node.PlacedIn, zones[node.ServerID], node.Zone), Flavor: cmp.Or(node.Setting("flavor"), node.Pool.Flavor),
		})
	}
	return nodes
}
