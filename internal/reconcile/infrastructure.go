package reconcile

import (
	"context"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// infrastructure is the cluster's resources in OpenStack. It gives the pass its layout.
type infrastructure struct{}

// Check makes a config for each pool before any server is made with it.
func (infrastructure) Check(_ context.Context, b *basis, warn warn) error {
	trial, trialErr := b.resolved.TrialInput(b.file)
	if trialErr == nil {
		warn(machineconfig.Warnings(trial)...)
	}
	desired := b.resolved.Desired
	growing := slices.ContainsFunc(desired.Pools, func(pool *infra.Pool) bool {
		return desired.Membership.Missing(b.Observed, pool.Name, pool.Count) > 0
	})
	if (growing || workersWaitToJoin(b)) && !b.reader() {
		if _, err := b.tailscaleKey(); err != nil {
			return err
		}
	}
	if !growing && len(b.templatePools()) == 0 {
		return nil
	}
	if trialErr != nil {
		return trialErr
	}
	return machineconfig.Check(trial)
}

// workersWaitToJoin reports whether the run is to let in workers that an earlier one has built.
func workersWaitToJoin(b *basis) bool {
	if !b.Intent.reaches(api.Provisioned) {
		return false
	}
	if b.running() {
		return b.decision.HasOpenJoins()
	}
	servers := b.Observed.Servers
	return !b.Observed.Bootstrap().Done && len(servers) > len(infra.ControlPlaneServers(servers))
}

func (infrastructure) Steps(p *pass) (refusals error) {
	desired := *p.resolved.Desired
	desired.NewSuffix = p.newSuffix
	desired.UserData = p.userData
	desired.KeepProtection = p.restore != nil || p.Intent.oneNode() || p.Intent.limited()
	for _, pool := range desired.Pools {
		pool.Settings = p.settings(pool.NodePool)
	}
	p.layout, refusals = infra.Plan(p.graph, p.Observed, &desired)
	return refusals
}
