package controllerconfig

import "time"

// The node class, which the controller defines and the plugins only read.
const (
	NodeClassGroup    = "karpenter.openstack-talos"
	NodeClassVersion  = "v1"
	NodeClassKind     = "OpenStackNodeClass"
	NodeClassResource = "openstacknodeclasses"
)

// Shortage is an entry of a node class's status.shortages: a flavor that the cloud has lately had no room for.
type Shortage struct {
	Flavor string `json:"flavor"`
	// Zone is "" if it holds for all zones, as with a quota.
	Zone string `json:"zone,omitempty"`
	// Reason is QuotaExceeded, NoValidHost or BuildFailed, and Message is the cloud's.
	Reason  string `json:"reason"`
	Message string `json:"message"`
	// Time is that of the last refusal, in RFC 3339.
	Time string `json:"time"`
}

// RepairReport is the status under StatusRepair.
type RepairReport struct {
	// Held lists the sick nodes that are not being replaced.
	Held []HeldNode `json:"held,omitempty"`
}

// The reasons of a HeldNode.
const (
	HeldControlPlane     = "ControlPlane"
	HeldOptedOut         = "OptedOut"
	HeldAdopted          = "Adopted"
	HeldChanging         = "Changing"
	HeldServerOff        = "ServerOff"
	HeldServerLocked     = "ServerLocked"
	HeldServerBusy       = "ServerBusy"
	HeldTooManyUnhealthy = "TooManyUnhealthy"
	HeldControlPlaneDown = "ControlPlaneDown"
	HeldLocalData        = "LocalData"
	HeldNoSuccessor      = "NoSuccessor"
	HeldRetrying         = "Retrying"
	HeldLeaseHeld        = "LeaseHeld"
	HeldCallFailed       = "CallFailed"
)

// HeldNode is a sick node that the controller leaves alone.
type HeldNode struct {
	Node string `json:"node"`
	// Message is a sentence for people.
	Reason  string    `json:"reason"`
	Message string    `json:"message"`
	Since   time.Time `json:"since"`
}
