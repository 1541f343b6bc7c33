package infra

// The quotas that steps use up, named as the user reads them.
const (
	QuotaServers        = "servers"
	QuotaCores          = "cores"
	QuotaRAM            = "RAM (MiB)"
	QuotaServerGroups   = "server groups"
	QuotaNetworks       = "networks"
	QuotaSubnets        = "subnets"
	QuotaRouters        = "routers"
	QuotaPorts          = "ports"
	QuotaFloatingIPs    = "floating IPs"
	QuotaSecurityGroups = "security groups"
	QuotaRules          = "security group rules"
	QuotaVolumes        = "volumes"
	QuotaVolumeGiB      = "volume space (GiB)"
	QuotaLoadBalancers  = "load balancers"
	QuotaListeners      = "listeners"
	QuotaPools          = "load balancer pools"
	QuotaMembers        = "load balancer members"
	QuotaMonitors       = "health monitors"
)

// OfType names a volume quota that counts one volume type.
func OfType(quota, volumeType string) string { return quota + " of type " + volumeType }

// JoinNeeds is the quota that SetPoolMember uses up for a node.
func (l *Layout) JoinNeeds(n *Node) map[string]int {
	if !n.Pool.ControlPlane || l.desired.Endpoint.Backend != BackendLoadBalancer {
		return nil
	}
	return map[string]int{QuotaMembers: len(l.apis())}
}

// Needs is the quota that one server of the pool uses up.
func (p *Pool) Needs() map[string]int {
	needs := volumeNeeds(1, p.VolumeGiB, p.VolumeType)
	needs[QuotaServers], needs[QuotaCores], needs[QuotaRAM] = 1, p.VCPUs, p.RAM
	return needs
}

// Frees is the quota that the server's removal gives back, as Step.Needs has it.
func (s *Server) Frees() map[string]int {
	needs := volumeNeeds(-1, s.volumeGiB(), s.Setting("volumeType"))
	needs[QuotaServers], needs[QuotaCores], needs[QuotaRAM] = -1, -s.Flavor.VCPUs, -s.Flavor.RAM
	return needs
}

// Frees is that of the node's server.
func (n *Node) Frees() map[string]int { return n.server.Frees() }

// volumeNeeds is the quota of count boot volumes. A size of 0 stands for no volume.
func volumeNeeds(count, size int, volumeType string) map[string]int {
	if size == 0 {
		return map[string]int{}
	}
	needs := map[string]int{QuotaVolumes: count, QuotaVolumeGiB: count * size}
	if volumeType != "" {
		needs[OfType(QuotaVolumes, volumeType)], needs[OfType(QuotaVolumeGiB, volumeType)] = count, count*size
	}
	return needs
}
