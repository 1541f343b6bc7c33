package verify

import (
	"context"
	"math"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/dial"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// run is one run of a check, with the target's connections made.
type run struct {
	kube   *kube.Client
	cloud  *openstack.Session
	dial   dial.Func
	report progress.Reporter
	task   *progress.Task
	// deadline ends the wait for findings that may still mend themselves.
	deadline time.Time
}

// runCheck connects, and runs a check as a task. A check that sets no outcome has not run.
func runCheck(ctx context.Context, target *cluster.Target, name string, timeout time.Duration, check func(*run, *api.CheckResult)) api.CheckResult {
	start := time.Now()
	result := api.CheckResult{Name: name, Outcome: api.CheckNotRun}
	r := &run{dial: target.Dial, report: target.Report, task: target.Report.Task("", "verify "+name), deadline: start.Add(timeout)}
	_ = r.task.Run(func() error { // The error is in the result.
		if err := r.connect(ctx, target); err != nil {
			conclude(&result, nil, err)
		} else {
			check(r, &result)
		}
		r.task.Result("%s", result.Summary)
		return result.Err()
	})
	result.Seconds = math.Round(time.Since(start).Seconds()*1000) / 1000
	return result
}

func (r *run) connect(ctx context.Context, target *cluster.Target) (err error) {
	if r.kube, err = target.Kube(ctx); err != nil {
		return err
	}
	r.cloud, err = target.Cloud(ctx)
	return err
}

// await polls a probe that finds one thing at most, until the run's deadline.
func (r *run) await(ctx context.Context, probe func(context.Context) (*pendingFinding, error)) ([]api.Finding, error) {
	return pollFindings(ctx, r.task, r.deadline, single(probe))
}
