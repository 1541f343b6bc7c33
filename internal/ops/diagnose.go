package ops

import (
	"cmp"
	"context"
	"errors"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/doctor"
)

// DiagnoseOptions adjust Diagnose.
type DiagnoseOptions struct {
	doctor.Options
	// Talosconfig and Nodes are for a cluster that was built elsewhere.
	Talosconfig Talosconfig
	Nodes       []string
}

// NamesMachines reports whether the options lead to machines without the help of Kubernetes.
func (o DiagnoseOptions) NamesMachines() bool { return o.Talosconfig.Path != "" || len(o.Nodes) > 0 }

// Diagnose says what is wrong with any cluster, and why. It writes nothing.
func (c *Cluster) Diagnose(ctx context.Context, opts DiagnoseOptions) (*doctor.Report, error) {
	if c.Spec == nil {
		return c.diagnoseElsewhere(ctx, opts)
	}
	if opts.NamesMachines() {
		return nil, problem.Usage("--talosconfig and --nodes are for a cluster built elsewhere, and %s is that of %s", c.Name, c.Spec.File()).
			Next("Leave them out, or name the other cluster with --context.")
	}
	c.Report.Notice("Examining the cluster %s of %s.", c.Name, c.Spec.File())
	if err := c.Spec.Incomplete(); err != nil {
		c.Report.Notice("Its values and patches are not examined: %v", err)
	}
	return c.Doctor(ctx, opts.Options)
}

func (c *Cluster) diagnoseElsewhere(ctx context.Context, opts DiagnoseOptions) (*doctor.Report, error) {
	target := doctor.Target{
		Cluster: c.Target, Name: cmp.Or(c.Name, "the cluster"), Kube: c.Route.Kube, Dial: c.Dial, Nodes: opts.Nodes,
		TalosErr: errors.New("no --talosconfig was given"),
	}
	if target.Kube == nil {
		target.KubeErr = errors.New("the kubeconfig has no current context")
	} else {
		target.Proxied = target.Kube.Config.Proxy != nil
	}
	if opts.Talosconfig.Path != "" {
		via, err := opts.Talosconfig.route(c.Target)
		if err == nil {
			err = target.UseTalosconfig(ctx, *via.Route.Talos)
		}
		if err != nil {
			return nil, problem.Usage("--talosconfig: %w", err).
				Next("Check the path and --talos-context. One fresh from `talosctl gen config` has no endpoints: give them with --endpoints.")
		}
		defer target.Talos.Close()
	}
	target.Cloud, target.CloudErr = c.Cloud(ctx)
	return c.doctorOf(ctx, target, opts.Options)
}
