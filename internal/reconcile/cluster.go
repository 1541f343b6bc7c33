// Package reconcile owns the flows that span subjects: it joins a cluster's
// file, its secrets and its cloud, and puts the steps of all of them into one graph.
package reconcile

import "github.com/openstack-talos/openstack-talos/internal/cluster"

// Cluster plans and applies one cluster.yaml.
type Cluster struct {
	*cluster.Target
	// KeepLog is called once the state folder exists.
	KeepLog func()
}
