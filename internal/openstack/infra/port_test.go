package infra

import (
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"

	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
)

func TestAPortThatTheListLacksIsAskedFor(t *testing.T) {
	session := simulated.Start(t, "amphora").Restricted
	observed := &Observed{Project: Project{Session: session, Owner: owner.ID{Name: "demo", ClusterID: "0123456789ab"}}}
	network := must.Get(networks.Create(t.Context(), session.Network, networks.CreateOpts{}).Extract())(t)
	newPort := func(description string) string {
		return must.Get(ports.Create(t.Context(), session.Network, ports.CreateOpts{NetworkID: network.ID, Description: description}).Extract())(t).ID
	}
	ours := newPort(observed.Owner.String())
	for _, port := range []string{ours, newPort("another's"), "deleted"} {
		observed.Servers = append(observed.Servers, Server{Status: statusActive, Metadata: map[string]string{metaPrefix + metaPort: port}})
	}
	must.Succeed(t, observed.observeUnlistedPorts(t.Context()))
	if len(observed.Ports) != 1 || observed.Ports[0].ID != ours {
		t.Errorf("the ports are %+v", observed.Ports)
	}
}
