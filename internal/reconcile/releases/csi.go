package releases

import (
	"context"
	"errors"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/csi"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

var stepCSI = graph.NewKey("csi")

func (s *Set) wantsCSI() bool {
	return s.Resolved.Storage != nil && !s.Target.Spec.GitOps.Managed && !s.external()
}

// csiOptions are for the Kubernetes version that the run ends with, as the driver's step follows the nodes'.
func (s *Set) csiOptions() csi.Options {
	options := csi.FromFile(s.Target.Spec, s.options, s.Resolved.Storage.Zones)
	if s.Decision != nil {
		options.CCM.KubernetesVersion = s.Decision.KubernetesVersion()
	}
	return options
}

// checkCSI follows checkCCM, and leaves the CCM's own faults to it.
func (s *Set) checkCSI(ctx context.Context) error {
	_, badCCM := s.options.Reach()
	if badCCM != nil || !s.Install || !s.wantsCSI() || s.options.KubernetesVersion == "" {
		return nil //nolint:nilerr
	}
	_, err := csi.Images(ctx, s.csiOptions())
	return err
}

func (s *Set) compareCSI(ctx context.Context, warn func(...string)) (err error) {
	switch file := s.Target.Spec; {
	case file.GitOps.Managed:
	// A catalog that has lost Cinder removes nothing: only the file does.
	case file.CSI.Off():
		s.csi, err = csi.PlanRemoval(ctx, s.client)
	case s.wantsCSI():
		s.csi, err = csi.Plan(ctx, s.client, s.csiOptions())
	}
	s.csiTaken = s.yieldsCSI(err)
	if s.csiTaken {
		warn(problem.OneLine(err))
		return nil
	}
	return err
}

// yieldsCSI reports whether err is another tool's driver, which stays unless the file asks for ours.
func (s *Set) yieldsCSI(err error) bool {
	return errors.Is(err, csi.ErrTaken) && !s.Target.Spec.CSI.Demanded()
}

func (s *Set) addCSI(g *graph.Graph, to steps.Cluster) {
	step := s.csi.Step(stepCSI, api.ResourceCSI, CCMStep, stepCCMFollows, steps.Nodes)
	step.Kind, step.Run = "Cinder CSI driver", to.WithKube(s.installCSI)
	switch {
	case s.csi.Action == graph.Delete:
		step.Run = to.WithKube(csi.Uninstall)
	case !s.wantsCSI() || s.csiTaken:
		return
	case s.unreachable:
		step.Action, step.Detail = graph.Update, ifNeedBe
	case s.client == nil || s.csi.Action == graph.Create:
		step.Action, step.Detail = graph.Create, s.csiOptions().Summary()
	}
	g.Add(step)
}

func (s *Set) installCSI(ctx context.Context, task *progress.Task, client *kube.Client) error {
	err := csi.Install(ctx, task, client, s.csiOptions())
	if s.yieldsCSI(err) {
		// The plan could not see it: the cluster was silent, or Talos brought it with its manifests.
		task.Result("left to the tool that installed it")
		return nil
	}
	return err
}
