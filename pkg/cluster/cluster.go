// Package cluster lets a Go program do what the plugins' plan, up, status,
// verify and down do.
//
//	file, err := spec.Load("cluster.yaml")
//	c, err := cluster.New(file, cluster.Options{})
//	result, err := c.Up(ctx, cluster.UpOptions{})
//
// The results marshal to the JSON that the commands print with -o json. Package api defines them,
// and has the constants for their fields, such as api.StateRunning and api.CheckPassed.
package cluster

import (
	"context"
	"errors"

	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/openstack/lease"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/review"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// What the methods take.
type (
	// Options say where credentials and state are found, and who hears of progress.
	Options = api.Options
	// UpOptions adjust Plan and Up.
	UpOptions = api.UpOptions
	// DownOptions adjust Down.
	DownOptions = api.DownOptions
	// StopOptions adjust Stop.
	StopOptions = api.StopOptions
	// StartOptions adjust Start.
	StartOptions = api.StartOptions
	// Stage is how far Up goes.
	Stage = api.Stage
	// Event is one piece of progress.
	Event = api.Event
)

// The stages.
const (
	// Verified, the default, is a cluster whose checks have passed.
	Verified = api.Verified
	// Installed is a cluster with a running cloud controller manager.
	Installed = api.Installed
	// Provisioned is a cluster whose Nodes have registered.
	Provisioned = api.Provisioned
	// Active is servers and a load balancer that OpenStack reports as ACTIVE.
	Active = api.Active
)

// What the methods return.
type (
	// Plan is what Up would do.
	Plan = api.Plan
	// SavedPlan is a Plan that Up can be held to.
	SavedPlan = api.SavedPlan
	// Change is one step of a Plan or a Removal.
	Change = api.Change
	// NodeChange is what a Plan does to one node.
	NodeChange = api.NodeChange
	// ReleaseChange is what a Plan does to the CNI or an add-on.
	ReleaseChange = api.ReleaseChange
	// Loss is data that a Plan destroys or strands.
	Loss = api.Loss
	// Quota compares what a Plan needs with what is free.
	Quota = api.Quota
	// Endpoint is how a cluster's APIs are reached.
	Endpoint = api.Endpoint
	// DNSRecord is the record that endpoint.dnsName needs.
	DNSRecord = api.DNSRecord
	// UpResult is a cluster as Up left it.
	UpResult = api.UpResult
	// Node is a server and the Kubernetes Node on it.
	Node = api.Node
	// Status is what there is of a cluster.
	Status = api.Status
	// Pool is the size of a pool that the controller scales.
	Pool = api.Pool
	// Controller is the state of the controller in a cluster.
	Controller = api.Controller
	// Backup is the state of the scheduled backups of etcd.
	Backup = api.Backup
	// Fault is something wrong with a cluster that Up does not fix.
	Fault = api.Finding
	// Drift is how a cluster differs from its file.
	Drift = api.Drift
	// Etcd is etcd's health by its own member list.
	Etcd = api.Etcd
	// Credential describes the cloud credential in a cluster.
	Credential = api.Credential
	// Certificate says when one that does not renew itself expires.
	Certificate = api.Certificate
	// Proof is the outcome of one check, with its evidence.
	Proof = api.CheckResult
	// Removal is what Down is about to do, or did.
	Removal = api.Removal
	// Kept is a resource that Down leaves on purpose.
	Kept = api.Kept
)

// Cluster is one cluster.yaml. Its methods must not be called side by side.
type Cluster struct{ ops *ops.Cluster }

// New checks the file, and makes no call.
func New(file *spec.Cluster, opts Options) (*Cluster, error) {
	c, err := ops.New(file, opts)
	if err != nil {
		return nil, err
	}
	return &Cluster{ops: c}, nil
}

// Plan says what Up would do, and writes nothing. If the preflight has findings,
// the error joins them all, and the plan goes as far as it can or is nil.
func (c *Cluster) Plan(ctx context.Context, opts UpOptions) (*Plan, error) {
	plan, err := c.ops.Plan(ctx, opts)
	return plan, c.ops.Redact(err)
}

// SavePlan is Plan for a later Up, which takes the result as UpOptions.Plan. It marshals to the file of `plan --out`.
func (c *Cluster) SavePlan(ctx context.Context, opts UpOptions) (*SavedPlan, error) {
	_, saved, err := c.ops.SavePlan(ctx, opts)
	return saved, c.ops.Redact(err)
}

// Up brings the cluster to what its file says. It can be cancelled at any instant
// and called again. If only a check fails, or the cluster is not healthy,
// the result comes with the error.
func (c *Cluster) Up(ctx context.Context, opts UpOptions) (*UpResult, error) {
	result, err := c.ops.Up(ctx, opts)
	return result, c.ops.Redact(err)
}

// Status reads the cloud and the cluster.
func (c *Cluster) Status(ctx context.Context) (*Status, error) {
	status, err := c.ops.Status(ctx)
	return status, c.ops.Redact(err)
}

// Verify checks the nodes' ProviderIDs, and then a load balancer and a volume, as Up does.
// If the nodes do not pass, the other two are not run. The error holds the findings.
func (c *Cluster) Verify(ctx context.Context) ([]Proof, error) {
	results, err := c.ops.Verify(ctx, ops.ChecksOfUp())
	return results, c.ops.Redact(err)
}

// Down removes the cluster and what its cloud controller manager made.
func (c *Cluster) Down(ctx context.Context, opts DownOptions) (*Removal, error) {
	removal, err := c.ops.Down(ctx, opts)
	return removal, c.ops.Redact(err)
}

// ErrorCode returns the code that the plugins print for an error, and "" for nil. Of joined errors, one decides.
func ErrorCode(err error) api.ErrorCode { return ops.ErrorCode(err) }

// Stop takes a snapshot of etcd, pauses healing and scaling, and shelves the servers. It can be cancelled and called again.
func (c *Cluster) Stop(ctx context.Context, opts StopOptions) (*api.Power, error) {
	power, err := c.ops.Stop(ctx, opts)
	return power, c.ops.Redact(err)
}

// Start wakes a stopped cluster, and waits for its nodes. It can be cancelled and called again.
func (c *Cluster) Start(ctx context.Context, opts StartOptions) (*api.Power, error) {
	power, err := c.ops.Start(ctx, opts)
	return power, c.ops.Redact(err)
}

// List returns the clusters of the login's project and region. It needs no file.
func List(ctx context.Context, opts Options) ([]api.Listed, error) {
	c, err := ops.Selector{Options: opts, Secrets: redact.New()}.NoFile(ctx)
	if err != nil {
		return nil, err
	}
	clusters, err := c.List(ctx)
	return clusters, c.Redact(err)
}

// LeaseHeld reports whether Up or Down was refused because another run is changing the cluster.
func LeaseHeld(err error) bool { return errors.Is(err, lease.ErrHeld) }

// PlanStale reports whether Up refused UpOptions.Plan, as it would have done something else.
func PlanStale(err error) bool { return errors.Is(err, review.ErrStale) }

// NothingChanged reports whether Up or Down failed before its first write.
func NothingChanged(err error) bool { return errors.As(err, new(ops.Unchanged)) }
