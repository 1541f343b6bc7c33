package api

import "time"

// Listed is one of a project's clusters, as far as OpenStack alone tells.
type Listed struct {
	Cluster string `json:"cluster"`
	ID      string `json:"id"`
	// State goes by the servers. It is never unreachable, as the cluster is not asked.
	State  string `json:"state"`
	Reason string `json:"reason,omitempty"`
	// ControlPlanes and Workers count servers, the scaled ones too.
	ControlPlanes int `json:"controlPlanes"`
	Workers       int `json:"workers"`
	// The versions are those of the last finished upgrade.
	TalosVersion      string `json:"talosVersion,omitempty"`
	KubernetesVersion string `json:"kubernetesVersion,omitempty"`
	// Created is when it was begun or adopted, if the cloud tells.
	Created            time.Time `json:"created,omitzero"`
	Adopted            bool      `json:"adopted,omitempty"`
	DeletionProtection bool      `json:"deletionProtection,omitempty"`
}

// StopOptions adjust Stop.
type StopOptions struct {
	// Force goes on if no snapshot can be taken, or the controller cannot be paused.
	Force bool
	// DeleteLocalData shelves servers whose flavor has an ephemeral disk, which Nova does not keep.
	DeleteLocalData bool
	// BreakLease takes the lease from another run, which then stops.
	BreakLease bool
	// Approve sees the changes before the first is made, and stops the run with an error.
	Approve func(*Power) error
}

// StartOptions adjust Start.
type StartOptions struct {
	// BreakLease takes the lease from another run, which then stops.
	BreakLease bool
}

// Power is what Stop or Start is about to do, or did.
type Power struct {
	Cluster string   `json:"cluster"`
	ID      string   `json:"id"`
	Changes []Change `json:"changes"`
	// Snapshot is the path or URL of the one that Stop has taken.
	Snapshot string `json:"snapshot,omitempty"`
	// Billable is what the project still holds after Stop.
	Billable []Billable `json:"billable,omitempty"`
}

// Billable is resources of one type that a cloud may charge for while their cluster is stopped.
type Billable struct {
	Resource Resource `json:"resource"`
	Count    int      `json:"count"`
	// GiB is their size in all, for volumes and images.
	GiB    int    `json:"gib,omitempty"`
	Detail string `json:"detail,omitempty"`
	// Unchecked says that they could not be read. Detail says why.
	Unchecked bool `json:"unchecked,omitempty"`
}
