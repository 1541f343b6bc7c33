// Package health owns the rules that say what is wrong with a running cluster.
// A rule is a pure function of a cluster.State, and does not judge a part that could not be read.
package health

import (
	"errors"
	"slices"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Rule returns what is wrong with a cluster in one respect.
type Rule func(*cluster.State) []api.Finding

// Check returns the faults of a cluster: what is wrong with it, and what applying its file would not fix.
// A rule that is listed here shows in `status`, `plan` and `doctor`, and keeps `up` from succeeding.
// Its code may be any new name, which needs no entry elsewhere.
func Check(s *cluster.State) []api.Finding {
	return apply(s,
		firstOf(builtNodes, serverDown, talosSilent, etcdMemberDown, bootUnfinished, nodeNotReady),
		unlikePool,
		workloadsNotReady,
	)
}

// CheckAll adds what is wrong with the controller and its work, for `status` and `doctor`. That does not keep `up` from
// succeeding, which may be the way to fix it, and which cannot wait for nodes that come and go.
func CheckAll(s *cluster.State) []api.Finding {
	toldTwice := func(f api.Finding) bool { return f.Subject == cluster.PartController && ControllerDown(s) != nil }
	return slices.Concat(
		slices.DeleteFunc(Check(s), toldTwice),
		apply(s,
			Controller,
			backups,
			firstOf(settledScaledNodes, scaledNodeStuck, serverDown, nodeNotReady),
		),
	)
}

// Causes explains a cluster that is not healthy, causes before their effects. Among its faults it puts what
// `up` fixes, and what is wrong with machines that it does not own. `status` gives the first as its reason.
func Causes(s *cluster.State, faults []api.Finding) []api.Finding {
	anyNode := (*cluster.State).Unscaled
	return slices.Concat(
		apply(s,
			noNodes,
			firstOf(anyNode, serverDown),
			ccmDown,
			firstOf(anyNode, nodeNotReady, noProviderID),
			etcdIncomplete,
			firstOf(anyNode, bootUnfinished),
			credentialRefused,
		),
		faults,
		apply(s, workloadsUnread, endpointInError, poolTooSmall),
	)
}

func apply(s *cluster.State, rules ...Rule) []api.Finding {
	return xslices.FlatMap(rules, func(rule Rule) []api.Finding { return rule(s) })
}

// MayBeStarting reports whether a finding is also how a node or a pod looks while it starts.
func MayBeStarting(f api.Finding) bool {
	return f.Code == api.NodeNotReady || f.Code == api.WorkloadNotReady
}

// OfMachines keeps the findings that are faults even while the CCM and the CNI are not installed.
func OfMachines(findings []api.Finding) []api.Finding {
	return slices.DeleteFunc(findings, func(f api.Finding) bool { return MayBeStarting(f) || f.Code == api.NodeUnlikePool })
}

// Err joins findings into one error. It is nil if there are none.
func Err(findings []api.Finding) error {
	all := xslices.Map(findings, func(finding api.Finding) error { return problem.New("%s", finding).Next("%s", finding.Next) })
	return problem.WithCode(api.ErrorUnhealthy, errors.Join(all...))
}
