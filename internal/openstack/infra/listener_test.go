package infra

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/catalog/firewall"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
)

func TestAnOctaviaThatNothingHasTriedIsCalledPieceByPiece(t *testing.T) {
	for _, c := range []struct {
		front   Backend
		octavia *gophercloud.ServiceClient
		want    bool
	}{
		{BackendSharedIP, &gophercloud.ServiceClient{}, true},
		{BackendLoadBalancer, &gophercloud.ServiceClient{}, false},
		{BackendSharedIP, nil, false},
	} {
		observed := &Observed{Project: Project{Session: &openstack.Session{LoadBalancer: c.octavia}, Owner: owner.ID{Name: "demo", ClusterID: "0123456789ab"}}}
		first := &Layout{changes: newChanges(observed, nil), desired: &Desired{Endpoint: Endpoint{Backend: c.front}}}
		if first.SerialOctavia() != c.want {
			t.Errorf("the first run of %+v gives %v", c, !c.want)
		}
		observed.SecurityGroups = []groups.SecGroup{{Description: observed.Owner.With("role", roleNode, "front", string(c.front))}}
		if observed.SerialOctavia() != c.want {
			t.Errorf("a later run of %+v gives %v", c, !c.want)
		}
	}
}

func TestPartsGetTimeFromTheLastChange(t *testing.T) {
	const members, each = 5, 70 * time.Second
	for name, c := range map[string]struct {
		provider string
		// built is how many members the cloud ever finishes.
		built   int
		givesUp bool
	}{
		"a busy OVN":                    {ProviderOVN, members, false},
		"an OVN that stops":             {ProviderOVN, members - 1, true},
		"an amphora that finishes none": {"amphora", 0, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				inside, err := awaitParts(t.Context(), partsTimeout(c.provider), func(context.Context) (balancing, error) {
					var found []pools.Member
					for i := range members {
						member := pools.Member{ID: string(rune('a' + i)), ProvisioningStatus: "PENDING_CREATE"}
						if i < min(c.built, int(time.Since(start)/each)) {
							member.ProvisioningStatus = statusActive
						}
						found = append(found, member)
					}
					return balancing{
						listeners: []listeners.Listener{{ProtocolPort: firewall.PortTalos, DefaultPoolID: "pool"}},
						pools:     []pools.Pool{{ID: "pool", Members: found}},
					}, nil
				})
				if wait.IsTimeout(err) != c.givesUp || inside.pending() != c.givesUp {
					t.Errorf("got %v, with the parts %v", err, inside.parts())
				}
			})
		})
	}
}
