package infra

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/catalog/firewall"
)

// AllowEdit is a difference between who may reach one of the two APIs, and who the file says.
type AllowEdit struct {
	Port int
	// Was and Is are sorted ranges. Anyone is 0.0.0.0/0.
	Was, Is []string
}

// Narrows reports whether an address that may reach the API is not within one of the new ranges.
func (e AllowEdit) Narrows() bool {
	return slices.ContainsFunc(e.Was, func(text string) bool {
		was, _ := netip.ParsePrefix(text)
		return !slices.ContainsFunc(e.Is, func(text string) bool {
			is, _ := netip.ParsePrefix(text)
			return is.Bits() <= was.Bits() && is.Contains(was.Addr())
		})
	})
}

// AllowEdits compares the file with what enforces its allow-lists. An API that has lost
// its listener, or all of its rules, is only being repaired.
func (l *Layout) AllowEdits() (edits []AllowEdit) {
	for _, api := range l.apis() {
		edit := AllowEdit{Port: api.port, Was: l.admitted(api.port), Is: api.allow}
		if edit.Was == nil || l.desired.Endpoint.Adopted {
			continue
		}
		if l.desired.Endpoint.Proxied() {
			edit.Is = l.allowedCIDRs(api)
		}
		if len(edit.Is) == 0 {
			edit.Is = []string{firewall.Anyone}
		}
		edit.Was, edit.Is = l.outsiders(edit.Was), l.outsiders(edit.Is)
		if !slices.Equal(edit.Was, edit.Is) {
			edits = append(edits, edit)
		}
	}
	return edits
}

// admitted returns the ranges that reach a port now.
func (l *Layout) admitted(port int) (ranges []string) {
	if l.desired.Endpoint.Proxied() {
		listener := l.observed.balancing.listenerOn(port)
		switch {
		case listener == nil:
			return nil
		case len(listener.AllowedCIDRs) == 0:
			return []string{firewall.Anyone}
		}
		return listener.AllowedCIDRs
	}
	for _, stored := range cmp.Or(l.observed.securityGroup(roleControlPlane), &groups.SecGroup{}).Rules {
		r := l.readRule(stored)
		if stored.RemoteGroupID == "" && l.Owner.On(stored.Description) && r == firewall.TCP(port, r.Peer) {
			ranges = append(ranges, r.Peer)
		}
	}
	return ranges
}

// outsiders leaves out the nodes' subnet, which a load balancer admits whatever the file says.
func (l *Layout) outsiders(ranges []string) (others []string) {
	for _, text := range ranges {
		text = firewall.Rule{Peer: text}.Normal().Peer
		if l.desired.Endpoint.Backend != BackendLoadBalancer || text != l.addresses.Subnet.String() {
			others = append(others, text)
		}
	}
	return pick.Distinct(others)
}

// AfterAllowLists are the steps after which the allow-lists are the file's.
func AfterAllowLists() []graph.Key { return append(AfterEndpoint(), stepRemoveRules) }
