package adopt

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

const (
	defaultPool = "workers"
	// longestNames is what a host name leaves to the names of the cluster and the pool.
	longestNames = 56
	// everyCloudsZone is where Nova puts all hosts until an operator makes zones.
	everyCloudsZone = "nova"
)

// placed is what decides the pool of a node.
type placed struct {
	name, zone   string
	controlPlane bool
	// shape is the cloud's side, and profile stands for the config's.
	shape   spec.Machine
	profile string
}

// formPools fills in the file's pools, and returns the pool of each node by its name. The nodes are sorted by name.
func formPools(file *spec.Cluster, nodes []placed) (pools map[string]string, notes []string) {
	pools = map[string]string{}
	var controlPlanes, workers []placed
	for _, node := range nodes {
		if node.controlPlane {
			controlPlanes = append(controlPlanes, node)
			pools[node.name] = spec.ControlPlanePool
		} else {
			workers = append(workers, node)
		}
	}

	shapes := groupBy(controlPlanes, placed.shapeKey)
	usual := slices.MaxFunc(shapes, func(a, b []placed) int { return len(a) - len(b) })[0]
	file.ControlPlane.Count, file.ControlPlane.Machine = len(controlPlanes), usual.shape
	file.ControlPlane.Zones = zonesOf(controlPlanes)
	for _, node := range controlPlanes {
		if node.shapeKey() != usual.shapeKey() {
			notes = append(notes, fmt.Sprintf("the control planes are one pool, and %s differs from %s in its flavor, disk, networks or groups; "+
				"it stays as it is, and its replacement is built like %[2]s", node.name, usual.name))
		}
	}

	taken := []string{spec.ControlPlanePool}
	for _, group := range groupBy(workers, func(node placed) string { return node.shapeKey() + node.profile }) {
		pool := spec.Pool{Name: poolName(file.Name, group, taken), Count: new(len(group)), Machine: group[0].shape}
		pool.Zones = zonesOf(group)
		file.Workers, taken = append(file.Workers, pool), append(taken, pool.Name)
		for _, node := range group {
			pools[node.name] = pool.Name
		}
	}
	return pools, notes
}

func (p placed) shapeKey() string {
	text, _ := json.Marshal(p.shape) // Plain data always encodes.
	return string(text)
}

// groupBy keeps the order of the nodes.
func groupBy(nodes []placed, key func(placed) string) (groups [][]placed) {
	places := map[string]int{}
	for _, node := range nodes {
		i, known := places[key(node)]
		if !known {
			i, groups = len(groups), append(groups, nil)
			places[key(node)] = i
		}
		groups[i] = append(groups[i], node)
	}
	return groups
}

// zonesOf keeps new nodes where the volumes of the old ones can be attached.
func zonesOf(nodes []placed) (zones []string) {
	for _, node := range nodes {
		if node.zone != "" {
			zones = append(zones, node.zone)
		}
	}
	if zones = pick.Distinct(zones); slices.Equal(zones, []string{everyCloudsZone}) {
		return nil
	}
	return zones
}

var word = regexp.MustCompile(`[a-z0-9]+`)

// poolName takes the words that the nodes' names start with, less the cluster's own and less their numbers: "gpu" from prod-gpu-01.
func poolName(cluster string, nodes []placed, taken []string) string {
	var shared []string
	for i, node := range nodes {
		host, _, _ := strings.Cut(strings.ToLower(node.name), ".")
		var words []string
		for _, w := range word.FindAllString(strings.TrimPrefix(host, cluster+"-"), -1) {
			if w = strings.TrimRight(w, "0123456789"); w != "" && w != cluster && w != "talos" {
				words = append(words, w)
			}
		}
		if i == 0 {
			shared = words
		}
		same := 0
		for same < min(len(shared), len(words)) && shared[same] == words[same] {
			same++
		}
		shared = shared[:same]
	}
	stem := strings.Join(shared, "-")
	if len(stem) < 2 {
		stem = defaultPool
	}
	for n, suffix := 2, ""; ; n, suffix = n+1, fmt.Sprint("-", n) {
		room := max(longestNames-len(cluster)-len(suffix), 1)
		name := strings.TrimRight(stem[:min(len(stem), room)], "-") + suffix
		if !slices.Contains(taken, name) {
			return name
		}
	}
}
