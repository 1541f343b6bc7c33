package doctor

import "github.com/openstack-talos/openstack-talos/pkg/api"

// Codes lists the codes that doctor knows, causes before what they lead to. That of a new health rule goes last.
func Codes() []api.Code {
	return []api.Code{
		api.LoginRefused, api.CloudUnreachable,
		api.NoValidHost, api.ServerError, api.ServerDown, api.ServerBuilding, api.ServerMissing,
		api.NoRoute, api.LoadBalancerError, api.LoadBalancerPending, api.LoadBalancerBroken,
		api.FloatingIPDetached, api.PortClosed, api.CallerNotAllowed, api.AccessRefused,
		api.BootFailed, api.InvalidConfig, api.NoConfig, api.NoDNS, api.NoTimeSync, api.ImagePullFailed, api.NoNodeIP, api.NodeSilent,
		api.NotBootstrapped, api.EtcdNoQuorum, api.EtcdMemberDown, api.EtcdStaleMember, api.ServiceUnhealthy, api.BootUnfinished, api.APIUnreachable,
		api.CredentialRevoked, api.NoCCM, api.CCMFailing,
		api.NoNodes, api.NodeMissing, api.ServerNotFound, api.WrongRegion, api.DuplicateServerName, api.NameMismatch,
		api.WrongProviderID, api.DuplicateProviderID, api.NodeIPMismatch, api.NotPatched, api.Uninitialized, api.NodeNotReady,
		api.NodeUnlikePool, api.WorkloadNotReady, api.ServiceNotBalanced, api.PlanRefused, api.Drifted, api.Unfinished,
	}
}
