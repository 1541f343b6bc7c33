package etcd

import "github.com/openstack-talos/openstack-talos/internal/base/graph"

// Resource is the subject of the steps that bootstrap or restore etcd.
const Resource graph.Resource = "etcd"
