package infra

import (
	"context"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/attributestags"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
)

// tagProtected is on the state group, so that it holds for every copy of the file, and without any.
const tagProtected = "deletion-protection"

// Protected reports whether the cloud records that the cluster must not be removed.
func (s *Observed) Protected() bool {
	stateGroup := s.securityGroup(roleNode)
	return stateGroup != nil && slices.Contains(stateGroup.Tags, tagProtected)
}

// UnprotectCommand lifts the protection of a cluster that has it, without an `up`.
func (s *Observed) UnprotectCommand() string {
	return "openstack security group unset --tag " + tagProtected + " " + s.securityGroup(roleNode).ID
}

func (l *Layout) planProtection() {
	step := graph.Step{ID: graph.NewKey("deletion protection"), Kind: "deletion protection", After: []graph.Key{stepStateGroup}}
	switch wanted, held := l.desired.Spec.DeletionProtection, l.observed.Protected(); {
	case wanted && !held:
		step.Action, step.Detail = graph.Create, "makes `down` refuse, from any copy of the file"
		step.Run = func(ctx context.Context, _ *progress.Task) error { return l.tagStateGroup(ctx, tagProtected) }
		l.graph.Add(step)
	case held && !wanted && !l.desired.KeepProtection:
		step.Action, step.Detail, step.Disruptive = graph.Delete, "the file does not set deletionProtection: true", true
		step.Run = func(ctx context.Context, _ *progress.Task) error {
			l.tagging.Lock()
			defer l.tagging.Unlock()
			return gone(attributestags.Delete(ctx, l.observed.Network, "security-groups", l.nodeGroupID, tagProtected).ExtractErr())
		}
		l.graph.Add(step)
	}
}
