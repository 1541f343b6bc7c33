package cluster

import (
	"context"

	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Adopt takes over a running Talos cluster that was built some other way. It writes a cluster file, its patches and
// the state, and records the cluster in the cloud. It can be cancelled at any instant and called again.
// If only the closing plan fails, the result comes with the error.
func Adopt(ctx context.Context, opts Options, adopt api.AdoptOptions) (*api.Adoption, error) {
	c, err := ops.NewWithoutFile(opts)
	if err != nil {
		return nil, err
	}
	adoption, err := c.Adopt(ctx, adopt)
	return adoption, c.Redact(err)
}

// UndoAdoption lets go of an adopted cluster, which goes on running.
func (c *Cluster) UndoAdoption(ctx context.Context, opts api.UndoOptions) (*Removal, error) {
	removal, err := c.ops.UndoAdoption(ctx, opts)
	return removal, c.ops.Redact(err)
}
