package reconcile

import (
	"context"
	"errors"

	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
)

// releases is the CCM, the CSI driver, the CNI and the add-ons.
type releases struct {
	// pass has a graph and a layout only in the copy that in returns.
	*pass
	ccm ccm.Options
	// ccmChange says how the running CCM differs, or is "".
	ccmChange string
	csi       csiProbe
	// answered says that the running cluster's releases were read.
	answered bool

	planner *addons.Planner
	work    []*addons.Work
	// postponed says that the cluster did not answer, so the CNI and the add-ons take a second pass.
	postponed bool
}

func newReleases(b *basis) *releases {
	r := &releases{pass: &pass{basis: b}, planner: &addons.Planner{File: b.file, DeleteData: b.Intent.DeleteLocalData}}
	if b.Previous != nil {
		r.planner = b.Previous.releases.planner
	}
	return r
}

// in returns a copy that adds its steps to p.
func (r *releases) in(p *pass) *releases {
	bound := *r
	bound.pass = p
	return &bound
}

func (r *releases) Check(ctx context.Context, b *basis, warn warn) error {
	if !b.Intent.reaches(Installed) && b.restore == nil {
		return nil
	}
	return errors.Join(r.checkCCM(ctx, warn), r.checkCSI(ctx))
}

func (r *releases) Diff(ctx context.Context, b *basis, warn warn) error {
	r.answered = b.kubernetesAnswered()
	if !r.answered || !b.Intent.reaches(Installed) {
		return nil
	}
	kubeClient, err := b.observedCluster().Kube(ctx)
	if err != nil {
		return err
	}
	r.ccmChange, err = ccm.Pending(ctx, kubeClient, b.Observed.Session, r.ccmOptions())
	return errors.Join(err, r.probeCSI(ctx, warn))
}

func (r *releases) Render(ctx context.Context, _ *basis, warn warn) error {
	return r.probeReleases(ctx, warn)
}

func (r *releases) Steps(p *pass) error {
	r = r.in(p)
	if p.Intent.reaches(Installed) {
		r.planCCM()
		r.planCSI()
	}
	return r.planReleases()
}

func (r *releases) rehearse(ctx context.Context, b *basis) error {
	return r.in(&pass{basis: b}).rehearseCCM(ctx)
}

func (r *releases) changes() []addons.Change { return append(r.csiChanges(), r.releaseChanges()...) }
