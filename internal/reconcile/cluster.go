package reconcile

import "github.com/openstack-talos/openstack-talos/internal/cluster"

// Cluster reads one cluster.yaml.
type Cluster struct {
	*cluster.Target
}
