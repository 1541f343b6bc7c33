package cluster

import (
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// UseFile gives a cluster that is being adopted its file, which need not be at that path yet. A login that was made stays.
func (t *Target) UseFile(file *spec.Cluster, path string) {
	t.Spec, t.Name, t.StateDir = file, file.Name, state.Dir(path, file.Name, t.Options.StateDir)
}
