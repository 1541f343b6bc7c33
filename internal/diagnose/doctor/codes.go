package doctor

import (
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Code names a kind of finding. Those about Nodes and the CCM are verify's.
type Code = verify.Code

// The codes that verify lacks.
const (
	LoginRefused        Code = "LoginRefused"
	CloudUnreachable    Code = "CloudUnreachable"
	NoValidHost         Code = "NoValidHost"
	ServerError         Code = "ServerError"
	ServerBuilding      Code = "ServerBuilding"
	ServerMissing       Code = "ServerMissing"
	NoRoute             Code = "NoRoute"
	LoadBalancerError   Code = "LoadBalancerError"
	LoadBalancerPending Code = "LoadBalancerPending"
	LoadBalancerBroken  Code = "LoadBalancerBroken"
	FloatingIPDetached  Code = "FloatingIPDetached"
	PortClosed          Code = "PortClosed"
	CallerNotAllowed    Code = "CallerNotAllowed"
	AccessRefused       Code = "AccessRefused"
	BootFailed          Code = "BootFailed"
	InvalidConfig       Code = Code(api.InvalidConfig)
	NoConfig            Code = "NoConfig"
	NoDNS               Code = "NoDNS"
	NoTimeSync          Code = "NoTimeSync"
	ImagePullFailed     Code = "ImagePullFailed"
	NoNodeIP            Code = "NoNodeIP"
	NodeSilent          Code = Code(api.NodeSilent)
	NotBootstrapped     Code = "NotBootstrapped"
	EtcdNoQuorum        Code = "EtcdNoQuorum"
	EtcdMemberDown      Code = Code(api.EtcdMemberDown)
	EtcdStaleMember     Code = "EtcdStaleMember"
	ServiceUnhealthy    Code = "ServiceUnhealthy"
	BootUnfinished      Code = Code(api.BootUnfinished)
	APIUnreachable      Code = "APIUnreachable"
	CredentialRevoked   Code = "CredentialRevoked"
	NodeUnlikePool      Code = Code(api.NodeUnlikePool)
	WorkloadNotReady    Code = Code(api.WorkloadNotReady)
	ServiceNotBalanced  Code = "ServiceNotBalanced"
	PlanRefused         Code = "PlanRefused"
	Drift               Code = "Drift"
	Unfinished          Code = "Unfinished"
)

// Codes lists every code that a report can hold, causes before what they lead to.
func Codes() []Code {
	return []Code{
		LoginRefused, CloudUnreachable,
		NoValidHost, ServerError, verify.ServerDown, ServerBuilding, ServerMissing,
		NoRoute, LoadBalancerError, LoadBalancerPending, LoadBalancerBroken, FloatingIPDetached, PortClosed, CallerNotAllowed, AccessRefused,
		BootFailed, InvalidConfig, NoConfig, NoDNS, NoTimeSync, ImagePullFailed, NoNodeIP, NodeSilent,
		NotBootstrapped, EtcdNoQuorum, EtcdMemberDown, EtcdStaleMember, ServiceUnhealthy, BootUnfinished, APIUnreachable,
		CredentialRevoked, verify.NoCCM, verify.CCMFailing,
		verify.NoNodes, verify.NodeMissing, verify.ServerNotFound, verify.WrongRegion, verify.DuplicateServerName, verify.NameMismatch,
		verify.WrongProviderID, verify.DuplicateProviderID, verify.NodeIPMismatch, verify.NotPatched, verify.Uninitialized, verify.NodeNotReady,
		NodeUnlikePool, WorkloadNotReady, ServiceNotBalanced, PlanRefused, Drift, Unfinished,
	}
}
