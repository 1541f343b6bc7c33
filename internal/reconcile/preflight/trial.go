package preflight

import (
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// TrialInput is like the nodes' own, but with throw-away secrets and a made-up endpoint.
func (r *Result) TrialInput(file *spec.Cluster) (machineconfig.Input, error) {
	desired := r.Desired
	trial, err := machineconfig.Offline(file)
	trial.NodeSubnet = desired.Subnet()
	trial.Endpoint = desired.Subnet().Addr().Next()
	trial.TalosVersion = desired.Versions.Talos
	trial.KubernetesVersion = desired.Versions.Kubernetes
	trial.Contract = desired.Versions.Contract
	trial.SharedVIP = desired.Endpoint.Backend == infra.BackendSharedIP
	return trial, err
}
