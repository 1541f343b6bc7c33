// Package certs is unwritten.
package certs

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/openstack-talos/openstack-talos/internal/controller/managed"
)

// Register adds this part to a manager that has not started.
func Register(ctx context.Context, mgr manager.Manager, cluster *managed.Cluster) error {
	return nil // unwritten
}
