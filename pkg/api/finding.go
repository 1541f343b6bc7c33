package api

// Code names a kind of finding. Scripts may rely on it, unlike on the wording.
type Code string

// The codes of the health rules, which status, plan, doctor and verify share.
const (
	ServerDown       Code = "ServerDown"
	NodeSilent       Code = "NodeSilent"
	BootUnfinished   Code = "BootUnfinished"
	EtcdMemberDown   Code = "EtcdMemberDown"
	InvalidConfig    Code = "InvalidConfig"
	NodeMissing      Code = "NodeMissing"
	NodeNotReady     Code = "NodeNotReady"
	NodeUnlikePool   Code = "NodeUnlikePool"
	WorkloadNotReady Code = "WorkloadNotReady"
)

// Finding is one thing that is wrong, and the way out of it.
type Finding struct {
	Code Code `json:"code"`
	// Subject is a node's name, or a part of the cluster.
	Subject string `json:"subject"`
	Cause   string `json:"cause"`
	Next    string `json:"next"`
}

// String returns the subject and the cause on one line.
func (f Finding) String() string {
	if f.Subject == "" {
		return f.Cause
	}
	return f.Subject + ": " + f.Cause
}
