package cluster

import (
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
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
	CredentialValid   = cloudconfig.CredentialValid
	CredentialRefused = cloudconfig.CredentialRefused
	CredentialUnknown = cloudconfig.CredentialUnknown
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
type NodeAction = roll.Action

// The actions. NodeUnknown is for a node that could not be read.
const (
	NodeNone    = roll.None
	NodeLive    = roll.Live
	NodeReboot  = roll.Reboot
	NodeUpgrade = roll.Upgrade
	NodeReplace = roll.Replace
	NodeRemove  = roll.Remove
	NodeCreate  = roll.Create
	NodeUnknown = roll.Unknown
)

// EventKind says what an Event is.
type EventKind = progress.Kind

// The kinds of Event. A task may be queued, is started, is updated any number
// of times, and is then done or has failed. Warnings and notices have no task.
const (
	EventQueued  = progress.Queued
	EventStarted = progress.Started
	EventUpdated = progress.Updated
	EventDone    = progress.Done
	EventFailed  = progress.Failed
	EventWarning = progress.Warning
	EventNotice  = progress.Notice
)
