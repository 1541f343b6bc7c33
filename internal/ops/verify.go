package ops

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/repair"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// VerifyOptions choose the checks, and adjust each.
type VerifyOptions struct {
	// Checks names those to run.
	Checks []string
	// FailFast leaves out the other checks if that of the nodes does not pass.
	FailFast bool
	// Nodes.Expect is filled in for the cluster of a file.
	Nodes        verify.NodesOptions
	LoadBalancer verify.LoadBalancerOptions
	Volume       verify.VolumeOptions
	// Repair, if set, is done before the nodes are checked.
	Repair *RepairOptions
}

// AllChecks names the checks in the order of their results.
func AllChecks() []string {
	return []string{api.NodesCheck, api.LoadBalancerCheck, api.VolumeCheck}
}

// ChecksOfUp returns the options with which Up checks a cluster.
func ChecksOfUp() VerifyOptions {
	// The wait allows for the CCM to take its lead and for the CNI to start.
	return VerifyOptions{Checks: AllChecks(), FailFast: true, Nodes: verify.NodesOptions{Wait: 10 * time.Minute}}
}

func (o VerifyOptions) has(check string) bool { return slices.Contains(o.Checks, check) }

// Verify checks the cloud integration of any running cluster. The error holds the findings
// of the checks that did not pass. There are no results if no check could be started.
func (c *Cluster) Verify(ctx context.Context, opts VerifyOptions) ([]api.CheckResult, error) {
	target := c.Target
	if c.Spec != nil && (c.Route.Kube == nil || opts.has(api.NodesCheck)) {
		connected, observed, err := c.Connect(ctx)
		if err != nil {
			return nil, err
		}
		if c.Route.Kube == nil {
			target = connected
		}
		opts.Nodes.Expect = map[string]string{}
		for _, server := range observed.Launched() {
			opts.Nodes.Expect[server.NodeName()] = server.ID
		}
	}
	if _, err := target.Cloud(ctx); err != nil {
		return nil, err
	}
	if opts.Repair == nil {
		return runChecks(ctx, target, opts)
	}

	worthChecking, repairErr := repairNodes(ctx, target, *opts.Repair, opts.Nodes)
	if !worthChecking {
		return nil, repairErr
	}
	if repairErr != nil {
		opts.Nodes.Wait = 0 // One look shows where the failed repair left things.
	}
	results, err := runChecks(ctx, target, opts)
	return results, errors.Join(repairErr, err)
}

// runChecks checks the nodes first. The other two checks run side by side, as each mostly waits for the cloud.
func runChecks(ctx context.Context, target *cluster.Target, opts VerifyOptions) ([]api.CheckResult, error) {
	results := make([]api.CheckResult, len(opts.Checks))
	var nodesErr error
	if i := slices.Index(opts.Checks, api.NodesCheck); i >= 0 {
		results[i] = verify.Nodes(ctx, target, opts.Nodes)
		nodesErr = results[i].Err()
	}
	stop := opts.FailFast && nodesErr != nil

	var running sync.WaitGroup
	for i, name := range opts.Checks {
		switch {
		case name == api.NodesCheck:
		case stop:
			results[i] = verify.Stopped(name, errors.New("the check of the nodes did not pass"))
		case name == api.LoadBalancerCheck:
			running.Go(func() { results[i] = verify.LoadBalancer(ctx, target, opts.LoadBalancer) })
		case name == api.VolumeCheck:
			running.Go(func() { results[i] = verify.Volume(ctx, target, opts.Volume) })
		}
	}
	running.Wait()
	if stop {
		return results, nodesErr
	}
	return results, verify.Errs(results...)
}

// RepairOptions adjust the repair of nodes that joined without the external cloud provider.
type RepairOptions struct {
	// Talosconfig.Path defaults to the file that talosctl would read.
	Talosconfig Talosconfig
	// Nodes limits the repair to these, by name or address.
	Nodes []string
	// Approve sees a plan that has steps, and stops the repair with an error.
	Approve func(*repair.Plan) error
}

// repairNodes reports whether the cluster is worth checking afterwards.
// It is not if the repair was refused or declined as a whole.
func repairNodes(ctx context.Context, target *cluster.Target, opts RepairOptions, nodes verify.NodesOptions) (worthChecking bool, err error) {
	target, err = opts.Talosconfig.connect(ctx, target, "--repair")
	if err != nil {
		return false, err
	}
	defer target.Close()
	plan, err := repair.NewPlan(ctx, target, repair.Options{Nodes: opts.Nodes, Expect: nodes.Expect, Wait: nodes.Wait})
	if err != nil {
		return false, err
	}
	if len(plan.Steps) == 0 {
		target.Report.Notice("There is no node that --repair can fix.")
		return plan.Refused == nil, plan.Refused
	}
	if err := opts.Approve(plan); err != nil {
		return false, errors.Join(plan.Refused, err)
	}
	return true, errors.Join(plan.Apply(ctx), plan.Refused)
}
