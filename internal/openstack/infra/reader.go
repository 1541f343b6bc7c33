package infra

import (
	"cmp"
	"context"
	"slices"
)

// ObserveAsReader is Observe for a plan that is only shown. It does without Octavia
// if that refuses the login, as it does the role reader before OpenStack 2025.1.
func ObserveAsReader(ctx context.Context, project Project) (*Observed, error) {
	return observe(ctx, &Observed{Project: project, Reader: true})
}

// LoadBalancerUnseen reports whether the endpoint has a load balancer that the reader may not read.
func (s *Observed) LoadBalancerUnseen() bool {
	endpoint, _ := s.Endpoint()
	return s.Reader && s.OctaviaRefusal != nil && endpoint.Backend == BackendLoadBalancer
}

// assumeLoadBalancer takes an unseen one to be where the endpoint's floating IP leads.
func (l *Layout) assumeLoadBalancer() {
	address := l.observed.PublicAddress()
	for _, ip := range slices.Concat(l.observed.FloatingIPs, l.observed.OtherFloatingIPs) {
		if ip.FloatingIP == address {
			l.vipPortID = cmp.Or(l.vipPortID, ip.PortID)
		}
	}
}
