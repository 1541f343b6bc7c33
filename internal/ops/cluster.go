// Package ops holds the use cases, one a file. The commands and pkg/cluster both call them.
package ops

import (
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/reconcile"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Cluster is one cluster, and what can be done with it. Its methods must not be called side by side.
type Cluster struct {
	*reconcile.Cluster
	runLog runLog
}

// New checks the file, and makes no call.
func New(file *spec.Cluster, opts api.Options) (*Cluster, error) {
	if err := file.Validate(); err != nil {
		return nil, err
	}
	c := &Cluster{}
	target, err := cluster.NewTarget(file, c.runLog.tap(opts, file.Secrets()))
	if err != nil {
		return nil, err
	}
	c.Cluster = &reconcile.Cluster{Target: target, KeepLog: c.keepLog}
	return c, nil
}
