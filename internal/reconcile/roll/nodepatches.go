package roll

import (
	"fmt"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// spentNodePatches names the entries of talos.nodePatches that reach no node.
func (d *Decision) spentNodePatches() (warnings []string) {
	for i, group := range d.File.Talos.NodePatches {
		if !slices.ContainsFunc(group.Nodes, func(name string) bool { return d.byName[name] != nil }) {
			warnings = append(warnings, fmt.Sprintf("%s: the cluster has no node %s, so this entry can be removed",
				d.File.Locate(fmt.Sprintf("talos.nodePatches[%d]", i)), problem.List(group.Nodes)))
		}
	}
	return warnings
}
