package reconcile

import "github.com/openstack-talos/openstack-talos/internal/reconcile/restore"

// restoration replaces the control planes, and starts etcd from a snapshot. Package restore does the work.
type restoration struct {
	releases *releases
}

func (r restoration) Steps(p *pass) error {
	releases := r.releases.in(p)
	refusals := p.restore.Steps(p.graph, restore.Tools{
		Cluster:    p.connect(),
		Store:      p.Store,
		Desired:    p.resolved.Desired,
		Trial:      p.trialInput,
		CCMStep:    stepCCM,
		InstallCCM: releases.installCCM(releases.ccm.KubernetesVersion),
	})
	if p.restore.RemovedCSI() && p.resolved.Storage != nil {
		releases.planCSI()
	}
	return refusals
}
