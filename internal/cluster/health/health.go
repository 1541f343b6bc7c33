// Package health owns the rules that say what is wrong with a running cluster,
// where applying its file would not mend it. It writes nothing.
package health

// Code names a kind of fault. The doctor's findings have the same names.
type Code string

// The codes.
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

// Fault is one thing that is wrong, and the way out of it.
type Fault struct {
	Code Code `json:"code"`
	// Subject is a node's name, or the part of the cluster that a workload belongs to.
	Subject string `json:"subject"`
	Cause   string `json:"cause"`
	Next    string `json:"next"`
}

func (f Fault) String() string { return f.Subject + ": " + f.Cause }

// OfMachine reports whether the fault is one even while the CCM and the CNI are not installed.
func (f Fault) OfMachine() bool {
	return !f.MayBeStarting() && f.Code != NodeUnlikePool
}

// MayBeStarting reports whether the fault is also how a node or a pod looks while it starts.
func (f Fault) MayBeStarting() bool { return f.Code == NodeNotReady || f.Code == WorkloadNotReady }
