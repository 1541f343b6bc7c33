package infra

import (
	"context"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// The ingress address is only held here. The CCM attaches it to the Service that asks
// for it, and releases none that lacks its own description.
const roleIngress = "ingress"

func (s *Observed) isIngress(ip floatingips.FloatingIP) bool {
	return ip.Description == s.Owner.With("role", roleIngress)
}

// ingress picks among duplicates the same one every time, whatever the order of Neutron's list.
func (s *Observed) ingress() *floatingips.FloatingIP {
	held := where(s.FloatingIPs, s.isIngress)
	slices.SortFunc(held, func(a, b floatingips.FloatingIP) int { return strings.Compare(a.ID, b.ID) })
	return inUse(held, func(ip floatingips.FloatingIP) bool { return ip.PortID != "" })
}

// IngressAddress returns the reserved ingress address, or "".
func (s *Observed) IngressAddress() string {
	if ip := s.ingress(); ip != nil {
		return ip.FloatingIP
	}
	return ""
}

// IngressAddress may be called once the steps of AfterAddresses are done.
func (l *Layout) IngressAddress() string { return l.ingressAddress }

func (l *Layout) planIngress() {
	found := l.observed.ingress()
	switch wanted := l.desired.Spec.Ingress.ReserveAddress; {
	case wanted && !l.desired.Endpoint.Floating():
		l.refusals = append(l.refusals, problem.New("%s: this cluster is reached without floating IPs, so none can be reserved",
			l.desired.Spec.Locate("ingress.reserveAddress")).
			Next("Remove the field. A Service's load balancer then has an address on the nodes' network."))
	case wanted:
		l.holdFloatingIP(floating{
			name: l.observed.Owner.Name + "-ingress", description: func() string { return l.observed.Owner.With("role", roleIngress) },
			afterDescription: []graph.Key{stepStateGroup}, use: func(address string) { l.ingressAddress = address },
		}, found, new(string))
	case found != nil:
		l.claim(found.ID)
		l.remove(graph.Step{Kind: "floating IP", Name: found.FloatingIP, Detail: "the ingress address, which cannot be had back", Disruptive: true},
			func(ctx context.Context) error { return floatingips.Delete(ctx, l.observed.Network, found.ID).Err })
	}
}
