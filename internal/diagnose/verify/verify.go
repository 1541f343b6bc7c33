// Package verify owns the checks that a cluster's cloud integration works:
// each ProviderID is compared with Nova, real requests are sent through a load
// balancer that the cluster made, and a volume carries data from pod to pod.
package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// The names of the checks.
const (
	NodesCheck        = "nodes"
	LoadBalancerCheck = "load-balancer"
	VolumeCheck       = "volume"
)

// Outcome is how a check ended.
type Outcome string

// NotRun means that nothing was shown either way. NotApplicable means that
// the cloud or the cluster is meant to lack what the check is about.
const (
	Passed        Outcome = "passed"
	Failed        Outcome = "failed"
	NotApplicable Outcome = "notApplicable"
	NotRun        Outcome = "notRun"
)

// Result is one check with its evidence. People script against its JSON form.
type Result struct {
	Name         string                `json:"name"`
	Outcome      Outcome               `json:"outcome"`
	Summary      string                `json:"summary"`
	Findings     []api.Finding         `json:"findings,omitempty"`
	Nodes        []NodeEvidence        `json:"nodes,omitempty"`
	LoadBalancer *LoadBalancerEvidence `json:"loadBalancer,omitempty"`
	Volume       *VolumeEvidence       `json:"volume,omitempty"`
	Seconds      float64               `json:"seconds"`

	// stopped is the error that kept the check from running.
	stopped error
}

// Err is nil if the check passed or does not apply. Otherwise it holds every
// finding, and wraps the error that stopped the check, if one did.
func (r Result) Err() error {
	if r.Outcome == Passed || r.Outcome == NotApplicable {
		return nil
	}
	var all []error
	for _, finding := range health.Merge(r.Findings) {
		if r.stopped != nil && (finding.Code == api.CouldNotRun || finding.Code == api.Interrupted) {
			stopped := fmt.Errorf("the check could not run: %w", r.stopped)
			if finding.Next == checkAccess {
				stopped = problem.New("%w", stopped).Next(checkAccess)
			}
			all = append(all, stopped)
			continue
		}
		all = append(all, problem.New("%s: %s [%s]", finding.Subject, finding.Cause, finding.Code).Next("%s", finding.Next))
	}
	if len(all) == 0 {
		return fmt.Errorf("the %s check did not pass: %s", r.Name, r.Summary)
	}
	return errors.Join(all...)
}

// Errs joins the errors of several checks. What stopped them all is told once.
func Errs(results ...Result) error {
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
func Stopped(name string, err error) Result {
	result := Result{Name: name}
	result.conclude(nil, err)
	return result
}

const checkAccess = "Check the kubeconfig context and the cloud credentials, then run it again."

// conclude sets the outcome of a check that has findings or was stopped.
func (r *Result) conclude(findings []api.Finding, err error) {
	r.Findings, r.stopped = findings, err
	switch {
	case errors.Is(err, context.Canceled):
		r.Findings = slices.Insert(findings, 0, api.Finding{Code: api.Interrupted, Subject: r.Name, Cause: "the run was interrupted", Next: "Run it again."})
	case err != nil:
		cause, next := problem.Cause(err), problem.NextStep(err)
		r.Findings = slices.Insert(findings, 0, api.Finding{Code: api.CouldNotRun, Subject: r.Name, Cause: cause, Next: cmp.Or(next, checkAccess)})
	}
	if len(r.Findings) == 0 {
		return
	}
	r.Outcome = NotRun
	if slices.ContainsFunc(r.Findings, func(f api.Finding) bool { return !inconclusive(f.Code) }) {
		r.Outcome = Failed
	}
	r.Summary = r.Findings[0].Code.Meaning()
}

// inconclusive reports whether a finding leaves open that the cluster is sound.
func inconclusive(code api.Code) bool {
	return code == api.CouldNotRun || code == api.Interrupted || code == api.NotRoutable
}
