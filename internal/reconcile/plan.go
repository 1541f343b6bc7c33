// Package reconcile brings a cluster to what its file says. NewPlan compares the two and writes
// nothing; Plan.Apply runs the steps. Each part of a cluster is a component, in a file of its own.
package reconcile

import (
	"context"
	"errors"
	"fmt"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// components lists the parts of a cluster that a plan covers. They are checked, compared and shown
// in this order. The order of the work comes only from the keys that each step waits for.
func components(b *basis, releases helmReleases, inCluster *inClusterController, record *fileRecord) (list []component) {
	var (
		running    = b.running()
		restoring  = b.restore != nil
		kubernetes = b.Intent.reaches(api.Provisioned)
		cas        = &authorities{}
		newEtcd    = kubernetes && !restoring && !b.Observed.Bootstrap().Done
	)
	for _, entry := range []struct {
		component
		wanted bool
	}{
		{images{}, true},
		{cas, true},
		{infrastructure{}, true},
		{etcdBootstrap{}, newEtcd},
		{nodes{cas}, running},
		{newMembers{}, newEtcd || restoring},
		{&stuckMembers{}, running && !b.Intent.oneNode() && b.Intent.Scope.Covers(spec.ControlPlanePool)},
		{recipients{}, b.Store != nil},
		{stateLocation{}, true},
		{allowLists{}, running},
		{userConfigs{}, true},
		{kubernetesAPI{}, kubernetes},
		{registration{}, kubernetes},
		{labels{}, kubernetes},
		{joins{}, kubernetes && !running},
		{restoration{releases.set}, restoring},
		{releases, true},
		{inCluster, b.keepsController()},
		{&controlledPools{}, b.only != nil},
		{record, b.coversFile() || b.reader()},
	} {
		if entry.wanted {
			list = append(list, entry.component)
		}
	}
	if b.reader() {
		return forReader(list, record)
	}
	return list
}

// Plan is the way from an observed cluster to its file.
type Plan struct {
	// Summary is what users see. It is nil for Intent.CloudOnly.
	Summary *api.Plan

	basis      *basis
	components []component
	releases   helmReleases
	controller *inClusterController
	record     *fileRecord
	// preview has the steps with made-up names for new nodes. It is never run.
	preview  *pass
	warnings []string
	// compared says that nothing is wrong, unless with the steps themselves.
	compared bool
}

// NewPlan compares a cluster with its file. It writes nothing. With findings it
// returns them all, together with the plan as far as it goes, or nil.
func NewPlan(ctx context.Context, in Input) (*Plan, error) {
	if in.Intent.CloudOnly {
		return planCloud(ctx, in)
	}
	if err := in.Target.StoreOptions().Check(); err != nil && (!in.Observed.Reader || !errors.Is(err, state.ErrLocked)) {
		return nil, err
	}
	if err := in.Target.Spec.Incomplete(); err != nil {
		return nil, err
	}
	if err := checkScope(in); err != nil {
		return nil, err
	}
	p, findings := planOnce(ctx, in, nil)
	// Which nodes leave must be known before the preflight, and a config can be made only after it.
	// So a config that turns out to take a new server makes for a second round.
	if (findings == nil || p.narrowable()) && p.Running() && len(p.basis.decision.Unfit) > 0 {
		in.Previous = p
		p, findings = planOnce(ctx, in, p.basis.decision.Unfit)
	}
	if p.narrowable() {
		p, findings = narrow(ctx, in, p)
	} else if in.Intent.limited() {
		return nil, findings
	}
	if p == nil {
		return nil, findings
	}
	findings = errors.Join(findings, p.summarize(ctx))
	if findings == nil {
		p.preview.graph.Log(ctx, in.Target.Options.Log)
	}
	return p, findings
}

// planOnce takes the components through their phases. outdated holds, by node, why its config takes a new server.
func planOnce(ctx context.Context, in Input, outdated map[string]string) (*Plan, error) {
	b, findings := resolve(ctx, in, outdated)
	if b == nil {
		return nil, findings
	}
	p := assemble(b)
	p.warn(b.resolved.Warnings...)
	each(p.components, func(c checker) { findings = errors.Join(findings, c.Check(ctx, b, p.warn)) })
	if findings == nil {
		each(p.components, func(c differ) { findings = errors.Join(findings, c.Diff(ctx, b, p.warn)) })
	}
	if findings == nil || !b.running() {
		each(p.components, func(c renderer) { findings = errors.Join(findings, c.Render(ctx, b, p.warn)) })
	}
	p.warn(b.nodeWarnings()...)
	p.compared = findings == nil
	refusals := p.buildPreview()
	p.warn(p.preview.layout.Warnings...)
	return p, errors.Join(findings, refusals)
}

func (p *Plan) warn(warnings ...string) { p.warnings = append(p.warnings, warnings...) }

// planCloud ignores the preflight's findings, unless they leave too little to plan with.
func planCloud(ctx context.Context, in Input) (*Plan, error) {
	b := newBasis(in)
	if err := b.preflight(ctx, infra.Membership{}); b.resolved.Desired == nil {
		return nil, err
	}
	p := assemble(b)
	return p, p.buildPreview()
}

func assemble(b *basis) *Plan {
	releases := newReleases(b)
	inCluster := &inClusterController{releases: releases.set}
	record := &fileRecord{}
	return &Plan{basis: b, components: components(b, releases, inCluster, record), releases: releases, controller: inCluster, record: record}
}

func (p *Plan) buildPreview() (refusals error) {
	count := 0
	p.preview, refusals = p.build(func() string {
		count++
		return fmt.Sprintf("<new%d>", count)
	})
	return refusals
}

// build turns what was read into steps. It makes no call, so that `plan` prints the very graph that `up` runs.
func (p *Plan) build(newSuffix func() string) (_ *pass, refusals error) {
	built := &pass{basis: p.basis, graph: &graph.Graph{}, newSuffix: newSuffix}
	for _, c := range p.components {
		refusals = errors.Join(refusals, c.Steps(built))
	}
	return built, refusals
}

// Changes returns the steps that change something. They are to be read, not run.
func (p *Plan) Changes() []*graph.Step { return p.preview.graph.Changes() }

// Running reports whether the plan is for a cluster that has been bootstrapped, and is not being restored.
func (p *Plan) Running() bool { return p.basis.running() }
