package reconcile

import (
	"slices"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/loss"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/preflight"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Stage is how far Up goes.
type Stage int

// The stages, from the farthest to the nearest.
const (
	// Verified is a cluster whose proofs have passed.
	Verified Stage = iota
	// Installed is a cluster with a running CCM.
	Installed
	// Provisioned is a cluster whose Nodes have registered.
	Provisioned
	// Active is servers and a load balancer that OpenStack reports as ACTIVE.
	Active
)

// Change is one step of a plan.
type Change struct {
	// Action is create, update or delete.
	Action string `json:"action"`
	Kind   string `json:"kind"`
	Name   string `json:"name,omitempty"`
	Detail string `json:"detail,omitempty"`
	// Disruptive changes interrupt a running cluster.
	Disruptive bool `json:"disruptive,omitempty"`
}

// Plan is what Up would do.
type Plan struct {
	Cluster string `json:"cluster"`
	// ID is empty for a cluster that has no secrets yet.
	ID                string       `json:"id,omitempty"`
	Project           string       `json:"project"`
	Region            string       `json:"region"`
	TalosVersion      string       `json:"talosVersion"`
	KubernetesVersion string       `json:"kubernetesVersion"`
	Endpoint          api.Endpoint `json:"endpoint"`
	// MTU is that of the nodes' network, once it exists.
	MTU     int      `json:"mtu,omitempty"`
	Changes []Change `json:"changes"`
	// Nodes says what happens to each node of a cluster that runs.
	Nodes []roll.Change `json:"nodes,omitempty"`
	// Releases says what happens to the objects of the CSI driver, the CNI and the add-ons.
	Releases []addons.Change `json:"releases,omitempty"`
	// Faults are what is wrong with the running cluster, and stays so after the changes.
	Faults []api.Finding `json:"faults,omitempty"`
	// Losses are refused without UpOptions.DeleteLocalData.
	Losses   []loss.Loss       `json:"losses,omitempty"`
	Quotas   []preflight.Quota `json:"quotas,omitempty"`
	Warnings []string          `json:"warnings,omitempty"`
}

// Disruptive reports whether any change interrupts the running cluster.
func (p *Plan) Disruptive() bool {
	return slices.ContainsFunc(p.Changes, func(change Change) bool { return change.Disruptive })
}

// UpOptions adjust Plan and Up. The zero value builds the cluster and proves it.
type UpOptions struct {
	Until Stage
	// Secrets is a file from `talosctl gen secrets`, to use in place of new secrets.
	Secrets string
	// Talosconfig is an administrator's talosconfig, with which a lost state folder is
	// rebuilt, or the CAs are taken over after `talosctl rotate-ca`.
	Talosconfig string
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

// UpResult is a cluster as Up left it.
type UpResult struct {
	Cluster  string       `json:"cluster"`
	ID       string       `json:"id"`
	Endpoint api.Endpoint `json:"endpoint"`
	// Kubeconfig and Talosconfig are the files in the state folder.
	Kubeconfig  string `json:"kubeconfig"`
	Talosconfig string `json:"talosconfig"`
	// Context and TalosContext are the names in the user's own files.
	Context      string          `json:"context,omitempty"`
	TalosContext string          `json:"talosContext,omitempty"`
	Changes      []Change        `json:"changes"`
	Nodes        []api.Node      `json:"nodes"`
	Proofs       []verify.Result `json:"proofs,omitempty"`
}

// Unchanged wraps the error of a run that stopped before its first write.
type Unchanged struct{ Err error }

func (u Unchanged) Error() string { return u.Err.Error() }

func (u Unchanged) Unwrap() error { return u.Err }
