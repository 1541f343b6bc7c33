package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
)

func (r *run) writeAccess(ctx context.Context, task *progress.Task) (err error) {
	controlPlanes := r.layout.ControlPlanes()
	if len(controlPlanes) == 0 {
		return errors.New("the cluster has no control plane")
	}
	// In the order in which the next run will see them, so that it changes no file.
	slices.SortFunc(controlPlanes, func(a, b *infra.Node) int { return cmp.Compare(a.Name, b.Name) })
	r.configs, err = r.Cluster.WriteConfigs(ctx, r.folder, r.layout.Addresses().Public.String(), r.layout.TalosEndpoints(controlPlanes), controlPlanes[0].Address)
	task.Result("in %s", r.folder.Dir)
	return err
}

// mergeAccess waits for a cluster that answers, so that a failed run leaves the
// user's current context alone. A file that cannot be merged into fails nothing.
func (r *run) mergeAccess(result *UpResult) {
	result.Kubeconfig, result.Talosconfig = r.folder.Path(state.Kubeconfig), r.folder.Path(state.Talosconfig)
	if r.opts.NoMerge {
		return
	}
	use := !r.opts.KeepContext
	if merged, err := r.configs.MergeKubeconfig(r.Options.Kubeconfig, use); err != nil {
		r.Report.Warn("your kubeconfig is as it was; use %s: %v", result.Kubeconfig, err)
	} else {
		result.Context = merged.Context
	}
	if merged, err := r.configs.MergeTalosconfig(r.Options.Talosconfig, use); err != nil {
		r.Report.Warn("your talosconfig is as it was; use %s: %v", result.Talosconfig, err)
	} else {
		result.TalosContext = merged.Context
	}
}

// ExpectedNodes maps the name of each Node that the cluster should have to its server's ID.
func (c *Cluster) ExpectedNodes(ctx context.Context) (map[string]string, error) {
	_, observed, err := c.Existing(ctx)
	if err != nil {
		return nil, err
	}
	return ExpectedNodes(observed.Launched()), nil
}
