// Package verify owns the checks that a cluster's cloud integration works:
// each ProviderID is compared with Nova, real requests are sent through a load
// balancer that the cluster made, and a volume carries data from pod to pod.
package verify

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/dial"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Errs joins the errors of several checks. What stopped them all is told once.
func Errs(results ...api.CheckResult) error {
	var all []error
	for _, result := range results {
		if err := result.Err(); err != nil {
			all = append(all, problem.Split(err)...)
		}
	}
	return problem.WithCode(api.ErrorCheckFailed, errors.Join(xslices.Deduplicate(all, error.Error)...))
}

// Stopped is the result of a check that err kept from running, such as a
// failed login.
func Stopped(name string, err error) api.CheckResult {
	result := api.CheckResult{Name: name}
	conclude(&result, err)
	return result
}

// conclude sets the outcome of a check from its findings and the error that it ended with.
func conclude(r *api.CheckResult, err error) {
	switch {
	case errors.As(err, new(notApplicable)):
		r.Outcome = api.CheckNotApplicable
		r.Summary = err.Error()
		return
	case err != nil && !errors.Is(err, errFound):
		stop := api.Finding{Code: api.Interrupted, Subject: r.Name, Cause: "the run was interrupted", Next: "Run it again."}
		if !errors.Is(err, context.Canceled) {
			if problem.NextStep(err) == "" {
				err = problem.New("%w", err).Next("Check the kubeconfig context and the cloud credentials, then run it again.")
			}
			stop = api.Finding{Code: api.CouldNotRun, Subject: r.Name, Cause: problem.Cause(err), Next: problem.NextStep(err)}
		}
		r.Findings = slices.Insert(r.Findings, 0, stop)
		r.Stopped = err
	case len(r.Findings) == 0:
		r.Outcome = api.CheckPassed
		return
	}
	r.Outcome = api.CheckNotRun
	if slices.ContainsFunc(r.Findings, func(f api.Finding) bool { return !inconclusive(f.Code) }) {
		r.Outcome = api.CheckFailed
	}
	r.Summary = r.Findings[0].Code.Meaning()
}

// inconclusive reports whether a finding leaves open that the cluster is healthy.
func inconclusive(code api.Code) bool {
	return code == api.CouldNotRun || code == api.Interrupted || code == api.NotRoutable
}

// run is one run of a check, with the target's connections made.
type run struct {
	kube   *kube.Client
	cloud  *openstack.Session
	dial   dial.Func
	report progress.Reporter
	task   *progress.Task
	// deadline ends the wait for findings that may still clear.
	deadline time.Time
	result   api.CheckResult

	// file is nil for a cluster that was built elsewhere. mayScale is false only if it says that the cluster does not.
	file     *spec.Cluster
	mayScale bool
	// futureNodes stand for the nodes that Karpenter may make. extended says that the deadline allows for one.
	futureNodes []corev1.Node
	extended    bool
}

// errFound ends a check whose result has findings.
var errFound = errors.New("the check has findings")

// notApplicable ends a check that the cloud or the cluster is not meant to pass. It says what they lack.
type notApplicable string

func (e notApplicable) Error() string { return string(e) + ", so nothing was tested" }

// runCheck connects, and runs a check as a task. The check returns its summary, which counts only without errors and findings.
func runCheck(ctx context.Context, target *cluster.Target, name string, timeout time.Duration, check func(*run) (string, error)) api.CheckResult {
	start := time.Now()
	r := &run{dial: target.Dial, report: target.Report, task: target.Report.Task("", "verify "+name), deadline: start.Add(timeout)}
	r.file, r.mayScale = target.Spec, target.Spec == nil || target.Spec.Scales()
	r.result.Name = name
	_ = r.task.Run(func() error { // The error is in the result.
		var err error
		r.kube, err = target.Kube(ctx)
		if err == nil {
			r.cloud, err = target.Cloud(ctx)
		}
		if err == nil {
			r.result.Summary, err = check(r)
		}
		conclude(&r.result, err)
		r.task.Result("%s", r.result.Summary)
		return r.result.Err()
	})
	r.result.Seconds = math.Round(time.Since(start).Seconds()*1000) / 1000
	return r.result
}

// await polls a probe until the run's deadline, which the probe may move. What it still finds then goes into the result, and the error is errFound.
func (r *run) await(ctx context.Context, probe probeFunc) (err error) {
	deadline := r.deadline
	r.result.Findings, err = pollFindings(ctx, r.task, deadline, probe)
	if len(r.result.Findings) > 0 && r.deadline.After(deadline) && !time.Now().Before(deadline) && ctx.Err() == nil {
		r.result.Findings, err = pollFindings(ctx, r.task, r.deadline, probe)
	}
	if len(r.result.Findings) > 0 {
		return errFound
	}
	return err
}
