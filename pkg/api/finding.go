package api

import (
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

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

// The codes of the rules about the controller and its nodes, which status and doctor share.
const (
	BackupFailing     Code = "BackupFailing"
	BackupOverdue     Code = "BackupOverdue"
	ControllerDown    Code = "ControllerDown"
	ControllerFailing Code = "ControllerFailing"
	NodeClassNotReady Code = "NodeClassNotReady"
	NodeStuck         Code = "NodeStuck"
	RepairHeld        Code = "RepairHeld"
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

// Alike reports whether two findings differ in nothing but their subjects.
func Alike(a, b Finding) bool {
	a.Subject = b.Subject
	return a == b
}

// MergeFindings makes one finding of those that are alike, so that
// a fault of a hundred nodes is told once. It keeps the order, and never returns nil.
func MergeFindings(findings []Finding) []Finding {
	merged := []Finding{}
	var subjects [][]string
	for _, f := range findings {
		i := slices.IndexFunc(merged, func(m Finding) bool { return Alike(m, f) })
		if i < 0 {
			merged = append(merged, f)
			subjects = append(subjects, []string{f.Subject})
			continue
		}
		if !slices.Contains(subjects[i], f.Subject) {
			subjects[i] = append(subjects[i], f.Subject)
		}
	}
	for i := range merged {
		merged[i].Subject = problem.List(subjects[i])
	}
	return merged
}
