package ops

import (
	"context"
	"fmt"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// OwnFileIfAny is FileIfAny, but passes over a cluster.yaml of some other tool.
func (s Selector) OwnFileIfAny(ctx context.Context) (*Cluster, error) {
	if s.hasFile() {
		return s.File(ctx)
	}
	return s.NoFile(ctx)
}

// List returns the clusters of the login's project and region. It needs no file and no state, and asks only OpenStack.
func (c *Cluster) List(ctx context.Context) ([]api.Listed, error) {
	session, err := c.Session(ctx)
	if err != nil {
		return nil, err
	}
	if err := session.Require(openstack.Compute, openstack.Network); err != nil {
		return nil, err
	}
	clusters, err := infra.ObserveClusters(ctx, session)
	if err != nil {
		return nil, err
	}
	return append([]api.Listed{}, xslices.Map(clusters, listed)...), nil
}

func listed(observed *infra.Observed) api.Listed {
	servers, versions := observed.AllServers(), observed.Versions()
	controlPlanes := len(infra.ControlPlaneServers(servers))
	entry := api.Listed{
		Cluster: observed.Owner.Name, ID: observed.Owner.ClusterID, State: api.StateRunning,
		ControlPlanes: controlPlanes, Workers: len(servers) - controlPlanes, TalosVersion: versions.Talos, KubernetesVersion: versions.Kubernetes,
		Created: observed.Created(), Adopted: observed.Adopted(), DeletionProtection: observed.Protected(),
	}
	down := pick.First(servers, func(server infra.Server) bool { return openstack.ServerDown(server.Status) })
	switch {
	case observed.Restore().Snapshot != "":
		entry.State, entry.Reason = api.StateIncomplete, "a restore is not finished"
	case !observed.Bootstrap().Done:
		entry.State, entry.Reason = api.StateIncomplete, "it is not finished"
	case observed.Stopped():
		entry.State, entry.Reason = api.StateStopped, stillAwake(observed)
	case controlPlanes == 0:
		entry.State, entry.Reason = api.StateDegraded, "all its control planes are gone"
	case down != nil:
		entry.State, entry.Reason = api.StateDegraded, fmt.Sprintf("%s is %s", down.NodeName(), down.Status)
	}
	return entry
}
