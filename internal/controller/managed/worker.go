package managed

import (
	"context"

	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
)

// Worker describes one worker to build.
type Worker struct {
	Template *controllerconfig.Template
	Flavor   infra.Flavor
	// Name is from NodeName. Zone is "" if Nova is to choose.
	Name, Zone string
	// Claim and Registration are for a scaled node, and Vacancy is for a fixed one.
	Claim        string
	Registration *machineconfig.Registration
	Vacancy      *infra.Vacancy
}

// NodeName returns NAME-POOL-SUFFIX. The same seed gives the same name.
func NodeName(cluster, pool, seed string) string { panic("unwritten") }

// Launch makes a worker's bootstrap token valid and builds its server, as infra.Fleet.Launch does.
// It refuses while the cluster is being removed.
func (c *Cluster) Launch(ctx context.Context, worker Worker) (*infra.Server, error) {
	panic("unwritten")
}

// RevokeToken ends the bootstrap token of a node that has joined, or is gone.
func (c *Cluster) RevokeToken(ctx context.Context, node string) error { panic("unwritten") }

// LocalData names, by node, the PersistentVolumes that exist only there.
func (c *Cluster) LocalData(ctx context.Context) (map[string][]string, error) { panic("unwritten") }
