package api

// Findings of any check of verify.
const (
	CouldNotRun Code = "CouldNotRun"
	Interrupted Code = "Interrupted"
	NoCCM       Code = "NoCCM"
	CCMFailing  Code = "CCMFailing"
)

// Findings about nodes.
const (
	NoNodes             Code = "NoNodes"
	NotPatched          Code = "NotPatched"
	Uninitialized       Code = "Uninitialized"
	NameMismatch        Code = "NameMismatch"
	NodeIPMismatch      Code = "NodeIPMismatch"
	DuplicateServerName Code = "DuplicateServerName"
	DuplicateProviderID Code = "DuplicateProviderID"
	WrongProviderID     Code = "WrongProviderID"
	WrongRegion         Code = "WrongRegion"
	ServerNotFound      Code = "ServerNotFound"
)

// Findings about the test load balancer.
const (
	NoEligibleNodes Code = "NoEligibleNodes"
	BackendNotReady Code = "BackendNotReady"
	NoAddress       Code = "NoAddress"
	OctaviaError    Code = "OctaviaError"
	QuotaExceeded   Code = "QuotaExceeded"
	NotInOctavia    Code = "NotInOctavia"
	NodePortClosed  Code = "NodePortClosed"
	NoTraffic       Code = "NoTraffic"
	NotRoutable     Code = "NotRoutable"
	WrongBackend    Code = "WrongBackend"
	AnswerCutShort  Code = "AnswerCutShort"
	NotRemoved      Code = "NotRemoved"
)

// Findings about the test volume.
const (
	DriverNotReady    Code = "DriverNotReady"
	NoStorageClass    Code = "NoStorageClass"
	NotProvisioned    Code = "NotProvisioned"
	VolumeQuota       Code = "VolumeQuota"
	NotInCinder       Code = "NotInCinder"
	CinderError       Code = "CinderError"
	NotAttached       Code = "NotAttached"
	NotMounted        Code = "NotMounted"
	VolumePodNotReady Code = "VolumePodNotReady"
	NotWritable       Code = "NotWritable"
	DataLost          Code = "DataLost"
	VolumeNotRemoved  Code = "VolumeNotRemoved"
)

// Findings that only doctor makes.
const (
	LoginRefused        Code = "LoginRefused"
	CloudUnreachable    Code = "CloudUnreachable"
	ClusterStopped      Code = "ClusterStopped"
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
	NoConfig            Code = "NoConfig"
	NoDNS               Code = "NoDNS"
	NoTimeSync          Code = "NoTimeSync"
	ImagePullFailed     Code = "ImagePullFailed"
	NoNodeIP            Code = "NoNodeIP"
	NotBootstrapped     Code = "NotBootstrapped"
	EtcdNoQuorum        Code = "EtcdNoQuorum"
	EtcdStaleMember     Code = "EtcdStaleMember"
	ServiceUnhealthy    Code = "ServiceUnhealthy"
	APIUnreachable      Code = "APIUnreachable"
	CredentialRevoked   Code = "CredentialRevoked"
	ServiceNotBalanced  Code = "ServiceNotBalanced"
	PlanRefused         Code = "PlanRefused"
	Drifted             Code = "Drift"
	Unfinished          Code = "Unfinished"
)

// Meaning says in a few words what a code of verify stands for. It is "" for any other.
func (c Code) Meaning() string { return meanings()[c] }

func meanings() map[Code]string {
	return map[Code]string{
		CouldNotRun:         "the check could not run",
		Interrupted:         "the check was interrupted",
		NoCCM:               "no cloud controller manager is installed",
		CCMFailing:          "the cloud controller manager is not working",
		NoNodes:             "the cluster has no nodes",
		NodeMissing:         "a server has not joined the cluster",
		NodeNotReady:        "a node is not Ready",
		NotPatched:          "a node joined without the external cloud provider",
		Uninitialized:       "a node has not been initialised",
		NameMismatch:        "a node is named unlike its server",
		NodeIPMismatch:      "a node uses an address that its server lacks",
		DuplicateServerName: "several servers bear a node's name",
		DuplicateProviderID: "several nodes have the same ProviderID",
		WrongProviderID:     "a ProviderID does not name the node's server",
		WrongRegion:         "a ProviderID names another region",
		ServerNotFound:      "a node has no server in this project",
		ServerDown:          "a node's server is not running",
		NoEligibleNodes:     "no node may serve a load balancer",
		BackendNotReady:     "the test backend cannot start",
		NoAddress:           "the Service got no address",
		OctaviaError:        "the load balancer went into ERROR",
		QuotaExceeded:       "a quota leaves no room for the load balancer",
		NotInOctavia:        "the address is not an Octavia load balancer's",
		NodePortClosed:      "security groups close the NodePort",
		NoTraffic:           "the address carries no traffic",
		NotRoutable:         "the address is not routable from here",
		WrongBackend:        "the answer came from another backend",
		AnswerCutShort:      "large answers do not arrive whole",
		NotRemoved:          "the test load balancer was not removed",
		DriverNotReady:      "the Cinder CSI driver is not working",
		NoStorageClass:      "there is no StorageClass for Cinder",
		NotProvisioned:      "the claim got no volume",
		VolumeQuota:         "a quota leaves no room for the volume",
		NotInCinder:         "the claim's volume is not in this project",
		CinderError:         "the volume went into error",
		NotAttached:         "the volume was not attached",
		NotMounted:          "the volume was not mounted",
		VolumePodNotReady:   "a test pod cannot start",
		NotWritable:         "the volume cannot be written to",
		DataLost:            "the volume lost what was written to it",
		VolumeNotRemoved:    "the test volume was not removed",
	}
}
