package reconcile

import (
	"github.com/openstack-talos/openstack-talos/internal/reconcile/releases"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/restore"
)

// restoration replaces the control planes, and starts etcd from a snapshot. Package restore does the work.
type restoration struct {
	releases *releases.Set
}

func (r restoration) Steps(p *pass) error {
	return p.restore.Steps(p.graph, restore.Tools{
		Cluster:    p.connect(),
		Store:      p.Store,
		Resolved:   p.resolved,
		CCMStep:    releases.CCMStep,
		InstallCCM: r.releases.For(p.Observed).InstallCCM(p.connect()),
	})
}
