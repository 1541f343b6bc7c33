// Package releases is the component that keeps a cluster's Helm releases as its file says:
// the CCM, the CSI driver, the CNI and the add-ons. It decides their order among a run's steps.
package releases

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/preflight"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/restore"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// ifNeedBe is the detail of a step for a cluster that could not be asked.
const ifNeedBe = "if need be, once the cluster answers"

// Input is all that the releases are planned from.
type Input struct {
	// Target has the route of the observation.
	Target   *cluster.Target
	Observed *infra.Observed
	Resolved *preflight.Result
	// Planner keeps the charts from one plan of a run to the next.
	Planner *addons.Planner
	// Decision is nil until the cluster runs, and Restore unless etcd is being restored.
	Decision *roll.Decision
	Restore  *restore.Decision
	// Install says that the run installs the releases, and Provision that it goes at least as far as Kubernetes.
	Install, Provision bool
}

// Set is the releases of one plan. Check, Compare and Render fill it in, in that order, and write nothing.
type Set struct {
	// Postponed says that the cluster did not answer, so the CNI and the add-ons take a second pass.
	Postponed bool

	Input
	// client is nil for a cluster that was not asked, or has not answered. unreachable says the latter.
	client      *kube.Client
	unreachable bool
	nodes       map[string]corev1.Node

	options  ccm.Options
	ccm, csi addons.Plan
	// csiTaken says that another tool's driver is left in charge.
	csiTaken bool
	work     []*addons.Work
}

// New makes no call.
func New(in Input) *Set {
	return &Set{Input: in, unreachable: in.Install && in.Decision != nil && in.Decision.Live.KubeErr != nil}
}

// Check renders the CCM and the CSI driver, and finds out whether a new cluster can have a credential.
func (s *Set) Check(ctx context.Context, warn func(...string)) error {
	if !s.Install && s.Restore == nil {
		return nil
	}
	return errors.Join(s.checkCCM(ctx, warn), s.checkCSI(ctx))
}

// Compare reads the CCM and the CSI driver of a running cluster. It does not fail
// for one that is unreachable, as the run may be about to repair the way to it.
func (s *Set) Compare(ctx context.Context, warn func(...string)) (err error) {
	if !s.Install || s.Decision == nil || s.unreachable {
		return nil
	}
	s.nodes = s.Decision.Live.KubeNodes()
	if s.client, err = s.Target.Kube(ctx); err != nil {
		return err
	}
	if !s.external() {
		s.ccm, err = ccm.Plan(ctx, s.client, s.Observed.Session, s.options)
	}
	return errors.Join(err, s.compareCSI(ctx, warn))
}

// For returns the set for a later observation of the same resources, as a new cluster gets its ID only with the first write.
func (s *Set) For(observed *infra.Observed) *Set {
	later := *s
	later.Observed = observed
	later.options.ClusterName, later.options.VolumeOwner = observed.CCMName(), observed.Owner.CloudName()
	return &later
}

// Steps adds the releases' steps. It makes no call.
func (s *Set) Steps(g *graph.Graph, to steps.Cluster) error {
	if s.Install {
		s.addCCM(g, to)
	}
	if s.Install || s.Restore != nil && s.Restore.RemovedCSI() {
		s.addCSI(g, to)
	}
	s.addAddons(g, to)
	return s.addOVNMembers(g, to)
}

// Changes says what happens to the objects of the CNI and the add-ons, and of a CSI driver that runs.
func (s *Set) Changes() (changes []api.ReleaseChange) {
	if s.csi.Action == graph.Update && len(s.csi.Diff) > 0 {
		changes = append(changes, s.csi.ReleaseChange)
	}
	for _, w := range s.work {
		changes = append(changes, w.ReleaseChange)
	}
	return changes
}

// Parts tells, by their names in findings, the parts of the cluster that have a change.
func (s *Set) Parts() map[string]bool {
	parts := map[string]bool{cluster.PartCCM: s.ccm.Action != "", cluster.PartCSI: s.csi.Action != ""}
	for _, w := range s.work {
		if w.CNI {
			parts[cluster.PartCNI] = true
		} else {
			parts[cluster.PartAddon(w.Name)] = true
		}
	}
	return parts
}

// Installing reports whether the CCM or the CNI has yet to take effect. Until then no Node is Ready, and few pods run.
func (s *Set) Installing() bool {
	for _, node := range s.nodes {
		if s.ccm.Action != "" && kube.Uninitialized(&node) && !kube.Scaled(&node) {
			return true
		}
	}
	return slices.ContainsFunc(s.work, func(w *addons.Work) bool { return w.CNI && !w.Ready })
}
