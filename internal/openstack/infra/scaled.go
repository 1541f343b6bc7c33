package infra

import (
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"

	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Claim is the name of the NodeClaim that the server was built for, or "" for a fixed node.
func (s *Server) Claim() string { return s.metadata(metaClaim) }

// TemplateHash is that of the template that the controller built the server from, or "" if a plugin built it.
func (s *Server) TemplateHash() string { return s.metadata(metaTemplate) }

// FlavorID is that of a server that the controller built.
func (s *Server) FlavorID() string { return s.metadata(metaFlavorID) }

func isScaledPort(port ports.Port) bool {
	return owner.Attribute(port.Description, attributeScaled) != ""
}

// setScaledApart takes the controller's nodes out of what a plan looks at.
func (s *Observed) setScaledApart() {
	s.Scaled, s.Servers = split(s.Servers, func(server Server) bool { return server.Claim() != "" })
	s.scaledPorts, s.Ports = split(s.Ports, isScaledPort)
}

// claimScaled keeps what the controller's nodes use. In a cluster that scales, that includes the empty server
// groups of the workers, which the controller may be about to fill, and deletes by itself.
func (c *changes) claimScaled(desired *Desired) {
	for _, server := range c.observed.Scaled {
		c.claim(server.ID)
	}
	for _, port := range c.observed.scaledPorts {
		for _, id := range port.SecurityGroups {
			c.claim(id)
		}
	}
	for _, group := range c.observed.ServerGroups {
		holdsScaled := slices.ContainsFunc(c.observed.Scaled, func(server Server) bool { return slices.Contains(group.Members, server.ID) })
		if holdsScaled || slices.ContainsFunc(desired.Pools, func(pool *Pool) bool {
			return desired.mayScale(pool) && isGroupOf(group.Name, pool.Name, pool.AntiAffinity)
		}) {
			c.claim(group.ID)
		}
	}
}

// mayScale holds for every pool of workers once Karpenter runs, as a user's NodePool can name any.
func (d *Desired) mayScale(pool *Pool) bool { return !pool.ControlPlane && d.Spec.Scales() }

// groupIsOptional reports whether a pool's node goes without a server group if the quota of those is full,
// as the controller may have used it up.
func (d *Desired) groupIsOptional(pool *Pool) bool {
	return d.mayScale(pool) && pool.AntiAffinity != spec.AntiAffinityHard
}
