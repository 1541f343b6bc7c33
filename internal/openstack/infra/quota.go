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

// Frees is the quota that the node's removal gives back, as Step.Needs has it.
func (n *Node) Frees() map[string]int {
	needs := map[string]int{QuotaServers: -1, QuotaCores: -n.server.Flavor.VCPUs, QuotaRAM: -n.server.Flavor.RAM}
	if size := n.server.volumeGiB(); size > 0 {
		needs[QuotaVolumes], needs[QuotaVolumeGiB] = -1, -size
		if volumeType := n.Setting("volumeType"); volumeType != "" {
			needs[OfType(QuotaVolumes, volumeType)], needs[OfType(QuotaVolumeGiB, volumeType)] = -1, -size
		}
	}
	return needs
}

// Frees is the quota that the server's removal gives back.
func (s *Server) Frees() map[string]int { return (&Node{server: s}).Frees() }
