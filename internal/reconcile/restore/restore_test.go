package restore

import (
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"

	"github.com/openstack-talos/openstack-talos/internal/catalog/firewall"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/internal/talos/backup"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// The servers are off, so nothing is asked whether etcd has a quorum.
func TestWhichControlPlanesGo(t *testing.T) {
	server := func(id, pool string) infra.Server {
		return infra.Server{ID: id, Status: "SHUTOFF", Metadata: map[string]string{"openstack-talos.pool": pool}}
	}
	servers := []infra.Server{server("a", spec.ControlPlanePool), server("b", spec.ControlPlanePool), server("c", "web")}
	description := owner.ID{Name: "demo", ClusterID: "0123456789abcdef"}.With("role", firewall.Nodes)
	for name, c := range map[string]struct {
		tags []string
		// old holds the IDs of those that go, and chosen the one that stays on record as recovering etcd.
		old, chosen string
	}{
		"a first run":                          {old: "ab"},
		"built for a restore, and still empty": {tags: []string{"restore-of=other"}},
		"one is recovering this snapshot":      {tags: []string{"restore-of=this", "restore-on=a"}, chosen: "a"},
		"one is recovering another snapshot":   {tags: []string{"restore-of=other", "restore-on=a"}, old: "ab"},
		"the one that was recovering is gone":  {tags: []string{"restore-of=this", "restore-on=z"}, old: "ab"},
	} {
		t.Run(name, func(t *testing.T) {
			observed := &infra.Observed{Servers: servers, SecurityGroups: []groups.SecGroup{{Description: description, Tags: c.tags}}}
			d := &Decision{Restore: &Restore{database: &backup.Database{Sum: "this"}}, observed: observed}
			if err := d.chooseOld(t.Context()); err != nil {
				t.Fatal(err)
			}
			var old string
			for _, server := range d.old {
				old += server.ID
			}
			if old != c.old || d.record != (infra.Restore{Snapshot: "this", Chosen: c.chosen}) {
				t.Errorf("%q go, and the record is %+v", old, d.record)
			}
		})
	}
}
