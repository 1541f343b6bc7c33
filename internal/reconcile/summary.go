package reconcile

import (
	"context"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/openstack/lease"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/preflight"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// summarize fills in the Summary. Its error is for a quota that falls short.
func (p *Plan) summarize(ctx context.Context) error {
	b, desired := p.basis, p.basis.resolved.Desired
	endpoint := api.Endpoint{Mode: desired.Endpoint.Mode, Provider: desired.Endpoint.Provider, Reason: b.resolved.Why}
	summary := &api.Plan{
		Cluster:           b.file.Name,
		Project:           b.Observed.ProjectName,
		Region:            b.Observed.Region,
		TalosVersion:      desired.Versions.Talos,
		KubernetesVersion: desired.Versions.Kubernetes,
		Endpoint:          b.Target.Locate(ctx, endpoint, b.Observed),
		MTU:               b.resolved.MTU,
		Changes:           ChangesOf(p.preview.graph),
		Nodes:             p.preview.nodeChanges,
		Releases:          append(p.releases.set.Changes(), p.controller.changes()...),
		Scope:             b.describeScope(),
		Warnings:          p.warnings,
	}
	p.Summary = summary
	summary.Unchecked = p.unchecked()
	if b.Secrets != nil || b.reader() && !b.Observed.Empty() {
		summary.ID = b.Observed.Owner.ClusterID
	}
	if b.running() {
		summary.KubernetesVersion = b.decision.KubernetesVersion()
		summary.Pools = b.live().ScalingPools()
	}
	for _, step := range p.Changes() {
		summary.Losses = append(summary.Losses, step.Losses...)
	}
	var err error
	if summary.Faults, err = p.unplannedFaults(ctx); err != nil {
		summary.Warnings = append(summary.Warnings, "unchecked: the health of the cluster's workloads: "+err.Error())
	}
	needs, err := p.needs(ctx)
	if err != nil {
		return err
	}
	summary.Quotas, err = preflight.Quotas(ctx, b.Observed.Session, needs)
	for _, quota := range summary.Quotas {
		if quota.Unchecked {
			summary.Warnings = append(summary.Warnings, quota.Warning())
		}
	}
	return err
}

// needs sums the quota of the lease, of the steps, and of what the caller does after them.
func (p *Plan) needs(ctx context.Context) (map[string]int, error) {
	b := p.basis
	// A run without a change takes no lease.
	if changes := p.Changes(); len(changes) > 0 {
		claimed, err := lease.Claimed(ctx, b.Observed.Session, b.file.Name)
		if err != nil {
			return nil, err
		}
		if !claimed {
			changes[0].Needs = sum(changes[0].Needs, map[string]int{infra.QuotaSecurityGroups: lease.Groups, infra.QuotaRules: lease.Rules})
		}
	}
	needs := b.resolved.Needs(p.preview.graph.Needs())
	if b.Intent.ExtraQuota != nil {
		needs = sum(needs, b.Intent.ExtraQuota(b.resolved, len(b.Observed.Scaled)))
	}
	return needs, nil
}

func sum(all ...map[string]int) map[string]int {
	total := map[string]int{}
	for _, needs := range all {
		for quota, amount := range needs {
			total[quota] += amount
		}
	}
	return total
}

// ChangesOf describes the steps that change something.
func ChangesOf(g *graph.Graph) []api.Change {
	changes := []api.Change{}
	for _, step := range g.Changes() {
		changes = append(changes, step.Change())
	}
	return changes
}
