package cluster

import (
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// The values of Status.State, which package api explains.
const (
	StateAbsent      = api.StateAbsent
	StateIncomplete  = api.StateIncomplete
	StateUnreachable = api.StateUnreachable
	StateDegraded    = api.StateDegraded
	StateRunning     = api.StateRunning
)

// The values of Credential.State.
const (
	CredentialValid   = api.CredentialValid
	CredentialRefused = api.CredentialRefused
	CredentialUnknown = api.CredentialUnknown
)

// The values of Proof.Name.
const (
	NodesCheck        = verify.NodesCheck
	LoadBalancerCheck = verify.LoadBalancerCheck
	VolumeCheck       = verify.VolumeCheck
)

// Outcome is how a check ended.
type Outcome = verify.Outcome

// The outcomes. CheckNotRun means that nothing was shown either way. CheckNotApplicable
// means that the cloud or the cluster is meant to lack what the check is about.
const (
	CheckPassed        = verify.Passed
	CheckFailed        = verify.Failed
	CheckNotApplicable = verify.NotApplicable
	CheckNotRun        = verify.NotRun
)

// NodeAction is what a Plan does to a node.
type NodeAction = api.NodeAction

// The actions. NodeUnknown is for a node that could not be read.
const (
	NodeNone    = api.NodeNone
	NodeLive    = api.NodeLive
	NodeReboot  = api.NodeReboot
	NodeUpgrade = api.NodeUpgrade
	NodeReplace = api.NodeReplace
	NodeRemove  = api.NodeRemove
	NodeCreate  = api.NodeCreate
	NodeUnknown = api.NodeUnknown
)

// EventKind says what an Event is.
type EventKind = api.EventKind

// The kinds of Event. A task may be queued, is started, is updated any number
// of times, and is then done or has failed. Warnings and notices have no task.
const (
	EventQueued  = api.EventQueued
	EventStarted = api.EventStarted
	EventUpdated = api.EventUpdated
	EventDone    = api.EventDone
	EventFailed  = api.EventFailed
	EventWarning = api.EventWarning
	EventNotice  = api.EventNotice
)
