package verify

// Code names a kind of finding. Scripts may rely on it, unlike on the wording.
type Code string

// Findings of any check.
const (
	CouldNotRun Code = "CouldNotRun"
	Interrupted Code = "Interrupted"
	NoCCM       Code = "NoCCM"
	CCMFailing  Code = "CCMFailing"
)

// Findings about nodes.
const (
	NoNodes             Code = "NoNodes"
	NodeMissing         Code = "NodeMissing"
	NodeNotReady        Code = "NodeNotReady"
	NotPatched          Code = "NotPatched"
	Uninitialized       Code = "Uninitialized"
	NameMismatch        Code = "NameMismatch"
	NodeIPMismatch      Code = "NodeIPMismatch"
	DuplicateServerName Code = "DuplicateServerName"
	DuplicateProviderID Code = "DuplicateProviderID"
	WrongProviderID     Code = "WrongProviderID"
	WrongRegion         Code = "WrongRegion"
	ServerNotFound      Code = "ServerNotFound"
	ServerDown          Code = "ServerDown"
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

// Meaning says in a few words what the code stands for.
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

// inconclusive reports whether the finding leaves open that the cluster is sound.
func (c Code) inconclusive() bool { return c == CouldNotRun || c == Interrupted || c == NotRoutable }
