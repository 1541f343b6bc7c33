package heal

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
)

// noteZones remembers the zones of the fixed workers, as a port records only one that was asked for.
func (h *healer) noteZones(o *observed) {
	if !o.lacksFixedWorker() {
		clear(h.zones)
	}
	for _, server := range o.servers {
		if server.Claim() == "" && !server.NeverRan() {
			h.zones[server.NodeName()] = server.Zone
		}
	}
}

// tiedZones returns those of Nova's zones to which a claimed volume is tied.
func tiedZones(volumes []corev1.PersistentVolume, zones []string) (tied []string) {
	for _, volume := range volumes {
		if volume.Spec.ClaimRef == nil || kube.Released(volume) {
			continue
		}
		for _, term := range kube.VolumeTerms(volume) {
			for _, rule := range term.MatchExpressions {
				// Kubernetes and each CSI driver have a label of their own.
				if rule.Operator == corev1.NodeSelectorOpIn && strings.HasSuffix(rule.Key, "/zone") {
					tied = append(tied, rule.Values...)
				}
			}
		}
	}
	return slices.DeleteFunc(pick.Distinct(tied), func(zone string) bool { return !slices.Contains(zones, zone) })
}

// chooseZone returns the zone of a fixed worker's successor, or "" if Nova is to choose.
// last is the zone that the worker was in, if known, and allowed are its pool's.
func chooseZone(pool, last string, allowed, tied []string, servers []infra.Server) string {
	choices := allowed
	if len(allowed) == 0 {
		choices = tied
	}
	switch {
	case slices.Contains(choices, last):
		return last
	case len(choices) == 0, len(allowed) == 0 && last != "":
		return ""
	}
	// The zone with the fewest of the pool's workers is the likeliest to have lost one.
	workers := map[string]int{}
	for _, server := range servers {
		if server.Pool() == pool && server.Claim() == "" {
			workers[server.Zone]++
		}
	}
	return slices.MinFunc(choices, func(a, b string) int { return workers[a] - workers[b] })
}
