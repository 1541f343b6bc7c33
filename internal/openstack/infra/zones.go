package infra

import (
	"fmt"
	"maps"
	"slices"
)

// checkQuorumByZone warns where control planes are spread over zones, and etcd still hangs on one of them.
func (l *Layout) checkQuorumByZone() {
	controlPlanes := l.ControlPlanes()
	perZone := map[string]int{}
	for _, node := range controlPlanes {
		perZone[node.Zone]++
	}
	if len(controlPlanes) == 1 || perZone[""] > 0 || len(l.desired.Spec.ControlPlane.Zones) < 2 {
		return
	}
	for _, zone := range slices.Sorted(maps.Keys(perZone)) {
		if left := len(controlPlanes) - perZone[zone]; left <= len(controlPlanes)/2 {
			l.Warnings = append(l.Warnings, fmt.Sprintf("the zone %s holds %d of the %d control planes, so losing it stops etcd and the Kubernetes API; "+
				"to outlast the loss of any zone, spread them over three or more controlPlane.zones", zone, perZone[zone], len(controlPlanes)))
		}
	}
}
