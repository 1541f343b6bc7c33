package health

import (
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
)

// CheckAuthorities refuses nodes that sign with other keys than those of the state folder. With
// replacing, workers that a rotation missed do not count, as that is the way to be rid of them.
func CheckAuthorities(s *cluster.State, replacing bool) error {
	if s.Certs == nil {
		return nil
	}
	if s.TalosErr != nil && strings.Contains(s.TalosErr.Error(), "certificate signed by unknown authority") {
		return Rotated([]string{"Talos CA"})
	}
	var changed, same, others []string
	for _, node := range cluster.ByName(s.Launched()) {
		if node.Talos.Err != nil || replacing && !node.ControlPlane {
			continue
		}
		names := cluster.ChangedAuthorities(s.Certs, cluster.CertsIn(node.Talos.Value.Config))
		if len(names) == 0 {
			same = append(same, node.Name)
			continue
		}
		changed = append(changed, names...)
		others = append(others, node.Name)
	}
	changed = pick.Distinct(changed)
	switch {
	case len(others) == 0:
		return nil
	case len(same) == 0:
		return Rotated(changed)
	}
	return problem.New("the nodes differ in their %s, as when `talosctl rotate-ca` is under way, was stopped or left nodes out: %s against %s",
		strings.Join(changed, " and "), problem.List(same), problem.List(others)).
		Next("Let it end, or run it again for all nodes, or `node replace` the workers that it missed. Then run `up --talosconfig FILE`.")
}

// Rotated is the error for authorities that the nodes have, and the state folder has not.
func Rotated(names []string) error {
	return problem.New("the nodes have another %s than the state folder, as after `talosctl rotate-ca`, and the old one is never pushed back",
		strings.Join(names, " and ")).
		Next("Take over the new one with `up --talosconfig FILE`, where FILE is a talosconfig that the nodes accept. " +
			"If a colleague has done so, get their state folder.")
}
