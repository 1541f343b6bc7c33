// Package verify owns the checks that a cluster's cloud integration works:
// each ProviderID is compared with Nova, real requests are sent through a load
// balancer that the cluster made, and a volume carries data from pod to pod.
package verify

import (
	"context"
	"errors"
	"slices"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Errs joins the errors of several checks. What stopped them all is told once.
func Errs(results ...api.CheckResult) error {
	var all []error
	for _, result := range results {
		if err := result.Err(); err != nil {
			all = append(all, problem.Split(err)...)
		}
	}
	return errors.Join(xslices.Deduplicate(all, error.Error)...)
}

// Stopped is the result of a check that err kept from running, such as a
// failed login.
func Stopped(name string, err error) api.CheckResult {
	result := api.CheckResult{Name: name}
	conclude(&result, nil, err)
	return result
}

// conclude sets the outcome of a check that has findings or was stopped.
func conclude(r *api.CheckResult, findings []api.Finding, err error) {
	switch {
	case errors.Is(err, context.Canceled):
		findings = slices.Insert(findings, 0, api.Finding{Code: api.Interrupted, Subject: r.Name, Cause: "the run was interrupted", Next: "Run it again."})
	case err != nil:
		if problem.NextStep(err) == "" {
			err = problem.New("%w", err).Next("Check the kubeconfig context and the cloud credentials, then run it again.")
		}
		findings = slices.Insert(findings, 0, api.Finding{Code: api.CouldNotRun, Subject: r.Name, Cause: problem.Cause(err), Next: problem.NextStep(err)})
	}
	r.Findings = findings
	r.Stopped = err
	if len(r.Findings) == 0 {
		return
	}
	r.Outcome = api.CheckNotRun
	if slices.ContainsFunc(r.Findings, func(f api.Finding) bool { return !inconclusive(f.Code) }) {
		r.Outcome = api.CheckFailed
	}
	r.Summary = r.Findings[0].Code.Meaning()
}

// inconclusive reports whether a finding leaves open that the cluster is sound.
func inconclusive(code api.Code) bool {
	return code == api.CouldNotRun || code == api.Interrupted || code == api.NotRoutable
}
