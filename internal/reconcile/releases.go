package reconcile

import (
	"context"

	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/releases"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// helmReleases is the CCM, the CSI driver, the CNI and the add-ons. Package releases does the work.
type helmReleases struct {
	set     *releases.Set
	planner *addons.Planner
}

func newReleases(b *basis) helmReleases {
	planner := &addons.Planner{File: b.file, DeleteData: b.Intent.DeleteLocalData}
	if b.Previous != nil {
		planner = b.Previous.releases.planner
	}
	set := releases.New(releases.Input{
		Target: b.observedCluster(), Observed: b.Observed, Resolved: b.resolved, Planner: planner, Decision: b.decision, Restore: b.restore,
		Install: b.Intent.reaches(api.Installed), Provision: b.Intent.reaches(api.Provisioned),
	})
	return helmReleases{set, planner}
}

func (r helmReleases) Check(ctx context.Context, _ *basis, warn warn) error {
	return r.set.Check(ctx, warn)
}

func (r helmReleases) Diff(ctx context.Context, _ *basis, warn warn) error {
	return r.set.Compare(ctx, warn)
}

func (r helmReleases) Render(ctx context.Context, _ *basis, warn warn) error {
	return r.set.Render(ctx, warn)
}

func (r helmReleases) Steps(p *pass) error { return r.set.For(p.Observed).Steps(p.graph, p.connect()) }
