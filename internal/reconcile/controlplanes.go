package reconcile

import (
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

func ControlPlaneServers(servers []infra.Server) (controlPlanes []infra.Server) {
	for _, server := range servers {
		if server.Pool() == spec.ControlPlanePool {
			controlPlanes = append(controlPlanes, server)
		}
	}
	return controlPlanes
}

func PlaneOf(observed *infra.Observed, server infra.Server) etcd.Plane {
	return etcd.Plane{Name: server.NodeName(), Address: observed.Address(server)}
}

// FindPlane looks up what --nodes names.
func FindPlane(controlPlanes []etcd.Plane, given string) (etcd.Plane, error) {
	var known []string
	for _, plane := range controlPlanes {
		if known = append(known, plane.Name+" ("+plane.Address+")"); plane.Name == given || plane.Address == given {
			return plane, nil
		}
	}
	return etcd.Plane{}, problem.Usage("--nodes names %q, which is no control plane that runs", given).Next("Leave the flag out, or choose among %s.", problem.List(known))
}
