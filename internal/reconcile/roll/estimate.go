package roll

import (
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Estimate takes the place of Compare where the nodes' configs cannot be read. edited reports whether the
// file is known to give a node another config. Only the node could tell that such a change needs no reboot.
func (d *Decision) Estimate(edited func(pool string, server *infra.Server) bool) error {
	for _, m := range d.existing {
		if m.Talos.Err != nil || m.leaving() || d.unchosen(m) {
			continue
		}
		switch upgrade := d.upgradeOf(m); {
		case upgrade != "" && d.ownImage():
			return d.refuseUpgrade(upgrade)
		case upgrade != "":
			m.Action, m.Reason = api.NodeUpgrade, upgrade
		case edited(m.pool.Name, m.server):
			m.Action, m.Reason = api.NodeReboot, "its patches or settings were edited, which may take a reboot"
		}
	}
	d.postponeWhatCannotBeGated()
	return nil
}
