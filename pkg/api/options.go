// Package api holds what the methods of package cluster take and return. It is plain
// data, and the results marshal to the JSON that the commands print with -o json.
package api

import (
	"context"
	"log/slog"
	"time"
)

// Options say where a cluster's credentials and state are found. The zero value is usable.
type Options struct {
	// Cloud is a clouds.yaml entry that overrides the file's.
	Cloud string
	// StateDir replaces .openstack-talos/NAME beside the file.
	StateDir string
	// Kubeconfig and Talosconfig are the user's own files, into which contexts
	// are merged. The defaults are those of kubectl and talosctl.
	Kubeconfig, Talosconfig string
	// Getenv replaces os.Getenv for OS_* and OPENSTACK_TALOS_* variables.
	Getenv func(string) string
	// LookupHost replaces this machine's resolver for endpoint.dnsName.
	LookupHost func(ctx context.Context, name string) (addresses []string, err error)
	// Password asks for a password that clouds.yaml lacks.
	Password func(label string) (string, error)
	// Progress receives events, from many goroutines at once.
	Progress func(Event)
	// Log receives a record for each OpenStack request and each planned step, without secrets.
	Log *slog.Logger
}

// Stage is how far Up goes.
type Stage int

// The stages, from the farthest to the nearest.
const (
	// Verified is a cluster whose checks have passed.
	Verified Stage = iota
	// Installed is a cluster with a running CCM.
	Installed
	// Provisioned is a cluster whose Nodes have registered.
	Provisioned
	// Active is servers and a load balancer that OpenStack reports as ACTIVE.
	Active
)

// UpOptions adjust Plan and Up. The zero value builds the cluster and checks it.
type UpOptions struct {
	Until Stage
	// Secrets is a file from `talosctl gen secrets`, to use in place of new secrets.
	Secrets string
	// Talosconfig is an administrator's talosconfig, with which a lost state folder is
	// rebuilt, or the CAs are taken over after `talosctl rotate-ca`.
	Talosconfig string
	// Pools and Limit bound a run on a cluster that runs: it makes, changes, replaces or removes only nodes of those pools,
	// and at most that many. The control planes are the pool "cp". With either, the releases and the controller wait too.
	Pools []string
	Limit int
	// Plan makes Up apply a saved plan, with its Pools and Limit, and refuse if it would do anything else. Approve is then
	// asked only about what AllowUnchecked admits: changes that the plan lacks, in parts that it could not compare.
	Plan           *SavedPlan
	AllowUnchecked bool
	// BreakLease takes the lease from another run, which then stops.
	BreakLease bool
	// DeleteLocalData allows a plan's Losses, and lets nodes be drained of pods
	// that no controller would recreate.
	DeleteLocalData bool
	// DrainTimeout is how long the pods of one node may take to leave. The default is ten minutes.
	DrainTimeout time.Duration
	// NoMerge leaves the user's kubeconfig and talosconfig alone. KeepContext
	// merges into them, but does not switch to the cluster.
	NoMerge, KeepContext bool
	// Approve sees the plan before anything is written, and stops the run with
	// an error. Without it, a plan with a disruptive change is refused. It is
	// called again if, by the time the lease is held, there is more to change.
	Approve func(*Plan) error
}

// DownOptions adjust Down.
type DownOptions struct {
	// ClusterID names the cluster if its state folder is gone.
	ClusterID string
	// ReleaseFloatingIPs releases the CCM's addresses even if the cluster cannot
	// be asked which of them are marked to be kept.
	ReleaseFloatingIPs bool
	// DeleteVolumes deletes the cluster's data volumes.
	DeleteVolumes bool
	// DeleteAdopted deletes what was adopted too, unless something else uses it.
	DeleteAdopted bool
	// BreakLease takes the lease from another run, which then stops.
	BreakLease bool
	// Approve sees what will go before anything does, and stops the run with an
	// error. It is called again if the cluster has gained servers or volumes meanwhile.
	Approve func(*Removal) error
}
