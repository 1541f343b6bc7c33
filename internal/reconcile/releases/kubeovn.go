package releases

import (
	"context"
	"slices"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/loss"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// addOVNMembers covers Kube-OVN's databases, which live on the control planes and know each other by address.
func (s *Set) addOVNMembers(g *graph.Graph, to steps.Cluster) error {
	file, layout := s.Target.Spec, to.Layout
	if file.CNI.Name != spec.CNIKubeOVN || s.Decision == nil {
		return nil
	}
	leaving := xslices.Filter(layout.Leaving, func(node *infra.Node) bool { return node.Pool.ControlPlane })
	joining := slices.ContainsFunc(layout.ControlPlanes(), func(node *infra.Node) bool { return node.ServerID == "" })
	staying := slices.ContainsFunc(layout.ControlPlanes(), func(node *infra.Node) bool { return node.ServerID != "" })
	switch {
	case len(leaving) > 1:
		return problem.New("%s: %d control planes would go in one run, and Kube-OVN's databases with them", file.Locate("controlPlane"), len(leaving)).
			Next("Replace them one at a time with `talosctl openstack node replace`, as docs/addons.md#kube-ovn describes.")
	case len(leaving) == 0 && !joining:
		return nil
	case len(leaving) == 1 && !staying:
		g.Add(graph.Step{
			Action: graph.Delete, Resource: api.ResourceCNIDatabase, Kind: "databases of Kube-OVN", Detail: "their only copy is on " + leaving[0].Name, Disruptive: true,
			Losses: loss.Of("removing "+leaving[0].Name, api.Destroys, "Kube-OVN database", []string{"northbound", "southbound"}),
			After:  []graph.Key{roll.Step}, Run: func(context.Context, *progress.Task) error { return nil }, // They go with the node.
		})
	}
	layout.Warnings = append(layout.Warnings,
		"the control planes change, and Kube-OVN keeps one that is gone among its databases' members until you remove it; see docs/addons.md#kube-ovn")
	// Also in `node replace`, as `up` is refused while several control planes are outdated.
	if !s.Provision || file.GitOps.Managed {
		return nil
	}
	g.Add(graph.Step{
		ID: stepCNIFollows, Action: graph.Update, Resource: api.ResourceCNI, Kind: "CNI", Name: "for the new control planes", Subject: new(spec.CNIKubeOVN),
		Disruptive: true, After: []graph.Key{CNIStep, steps.Nodes},
		Run: to.WithKube(func(ctx context.Context, task *progress.Task, client *kube.Client) error {
			known := finalAddresses(layout)
			w, err := s.Planner.PlanCNI(ctx, addons.Environment{Cluster: client, Addresses: known})
			if err != nil || w == nil {
				return err
			}
			return w.Addon(known).Install(ctx, task, client)
		}),
	})
	return nil
}
