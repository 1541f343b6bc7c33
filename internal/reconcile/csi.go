package reconcile

import (
	"context"
	"errors"
	"fmt"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/loss"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/csi"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
)

var stepCSI = graph.NewKey("csi")

// csiProbe is what a plan read of the CSI driver in the running cluster.
type csiProbe struct {
	change string
	diff   []string
	// taken says that another tool's driver is left in charge.
	taken bool
	// remove says that ours is there though the file turns it off, and volumes names those that depend on it.
	remove  bool
	volumes []string
}

func (r *releases) wantsCSI() bool { return r.resolved.Storage != nil && !r.file.GitOps.Managed }

// csiOptions are for the Kubernetes version that the run ends with, as the driver's step follows the nodes'.
func (r *releases) csiOptions() csi.Options {
	options := csi.Options{CSI: r.file.CSI, CCM: r.ccmOptions(), Zones: r.resolved.Storage.Zones}
	options.Kustomize = r.file.Resolve(options.Kustomize)
	if r.running() {
		options.CCM.KubernetesVersion = r.decision.KubernetesVersion()
	}
	return options
}

// checkCSI follows checkCCM, and leaves the CCM's own faults to it.
func (r *releases) checkCSI(ctx context.Context) error {
	if _, err := r.ccm.Reach(); err != nil || !r.Intent.reaches(Installed) || !r.wantsCSI() || r.ccm.KubernetesVersion == "" {
		return nil //nolint:nilerr
	}
	_, err := csi.Images(ctx, r.csiOptions())
	return err
}

func (r *releases) probeCSI(ctx context.Context, warn warn) error {
	if !r.answered || !r.Intent.reaches(Installed) || r.file.GitOps.Managed {
		return nil
	}
	kubeClient, err := r.observedCluster().Kube(ctx)
	if err != nil {
		return err
	}
	found := &r.csi
	// A catalog that has lost Cinder removes nothing: only the file does.
	if r.file.CSI.Off() {
		found.remove, found.volumes, err = csi.Installed(ctx, kubeClient)
	} else if r.wantsCSI() {
		found.change, found.diff, err = csi.Pending(ctx, kubeClient, r.csiOptions())
	}
	if found.taken = errors.Is(err, csi.ErrTaken) && !r.file.CSI.Demanded(); found.taken {
		warn(problem.OneLine(err))
		return nil
	}
	return err
}

// csiChanges is the driver's entry among a plan's releases, if it runs and is to differ.
func (r *releases) csiChanges() []addons.Change {
	if found := r.csi; len(found.diff) > 0 && found.change != "install" {
		return []addons.Change{{Name: csi.ReleaseName, Namespace: csi.Namespace, Action: graph.Update, Diff: found.diff}}
	}
	return nil
}

func (r *releases) planCSI() {
	found := r.csi
	step := graph.Step{ID: stepCSI, Action: graph.Update, Kind: "Cinder CSI driver", Detail: found.change, After: []graph.Key{stepCCM, stepCCMFollows, steps.Nodes}}
	if found.remove {
		step.Action, step.Disruptive = graph.Delete, len(found.volumes) > 0
		if step.Disruptive {
			step.Detail = fmt.Sprintf("its volumes (%d) stay in Cinder, but can then be neither mounted nor unmounted", len(found.volumes))
		}
		step.Losses = loss.Of("removing the Cinder CSI driver", loss.Strands, "PersistentVolume", found.volumes)
		step.Run = r.connect().WithKube(func(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
			return csi.Uninstall(ctx, kubeClient, task)
		})
		r.graph.Add(step)
		return
	}
	switch {
	case !r.wantsCSI() || found.taken:
		return
	case r.kubernetesErr() != nil:
		step.Detail = "if need be, once the cluster answers"
	case !r.answered || found.change == "install":
		step.Action, step.Detail = graph.Create, r.csiOptions().Summary()
	case found.change == "":
		step.Action = graph.Wait
	}
	step.Run = r.connect().WithKube(func(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
		err := csi.Install(ctx, kubeClient, r.csiOptions(), task)
		if errors.Is(err, csi.ErrTaken) && !r.file.CSI.Demanded() {
			// The plan could not see it: the cluster was silent, or Talos brought it with its manifests.
			task.Result("left to the tool that installed it")
			return nil
		}
		return err
	})
	r.graph.Add(step)
}
