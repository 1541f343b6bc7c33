package ops

import (
	"context"
	"errors"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/doctor"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// DoctorOptions adjust Doctor.
type DoctorOptions struct {
	doctor.Options
	// Talosconfig and Nodes are for a cluster that was built elsewhere.
	Talosconfig Talosconfig
	Nodes       []string
}

// NamesMachines reports whether the options lead to machines without the help of Kubernetes.
func (o DoctorOptions) NamesMachines() bool { return o.Talosconfig.Path != "" || len(o.Nodes) > 0 }

// Doctor says what is wrong with any cluster, and why. It writes nothing.
func (c *Cluster) Doctor(ctx context.Context, opts DoctorOptions) (*doctor.Report, error) {
	if c.Spec != nil {
		if opts.NamesMachines() {
			return nil, problem.Usage("--talosconfig and --nodes are for a cluster built elsewhere, and %s is that of %s", c.Name, c.Spec.File()).
				Next("Leave them out, or name the other cluster with --context.")
		}
		c.Report.Notice("Examining the cluster %s of %s.", c.Name, c.Spec.File())
		if err := c.Spec.Incomplete(); err != nil {
			c.Report.Notice("Its values and patches are not examined: %v", err)
		}
	}
	return c.examine(ctx, opts)
}

// examination is what doctor is given, and the state folder if the cluster has a file.
type examination struct {
	doctor.Input
	target *cluster.Target
	folder *state.Store
}

func (c *Cluster) examine(ctx context.Context, opts DoctorOptions) (*doctor.Report, error) {
	reach := c.reachOwn
	if c.Spec == nil {
		reach = c.reachElsewhere
	}
	e, err := reach(ctx, opts)
	if err != nil {
		return nil, err
	}
	defer e.target.Close()
	report, found := doctor.Examine(ctx, e.target, e.Input, opts.Options)
	if opts.Collect {
		bounded, cancel := context.WithTimeout(ctx, opts.CloudTimeout())
		defer cancel()
		c.attachStatus(bounded, report, e, found.WithoutSearch())
		if c.Spec != nil {
			c.attachFiles(report)
		}
	}
	return report, ctx.Err()
}

func (c *Cluster) reachElsewhere(ctx context.Context, opts DoctorOptions) (*examination, error) {
	e := &examination{target: c.Via(c.Route)}
	e.Nodes = opts.Nodes
	e.NoKubeconfig = errors.New("the kubeconfig has no current context")
	e.NoTalosconfig = errors.New("no --talosconfig was given")
	if opts.Talosconfig.Path == "" {
		return e, nil
	}
	var err error
	e.target, err = opts.Talosconfig.route(c.Target)
	if err == nil {
		_, err = e.target.Talos(ctx)
	}
	if err != nil {
		return nil, problem.Usage("--talosconfig: %w", err).
			Next("Check the path and --talos-context. One fresh from `talosctl gen config` has no endpoints: give them with --endpoints.")
	}
	return e, nil
}

// reachOwn takes the route from the cloud, or from the state folder if the cloud cannot be read.
func (c *Cluster) reachOwn(ctx context.Context, opts DoctorOptions) (*examination, error) {
	folder, err := c.Store(ctx)
	if errors.Is(err, state.ErrUnreachable) && state.LastSeen(c.StateDir).URL != "" {
		// The store may be down with the cloud, and the folder's configs still lead to the cluster.
		e := &examination{folder: &state.Store{Dir: c.StateDir}}
		e.Secrets, e.CloudErr = c.secretsOf(e.folder), err
		e.target = c.Via(e.storedRoute())
		return e, nil
	}
	if err != nil {
		return nil, err
	}
	if folder == nil {
		return nil, problem.WithCode(api.ErrorStateMissing, problem.New("the cluster %s has %s", c.Name, c.StatePlace().Absent()).
			Next("Build it with `up`, point --state-dir at its folder, or name it with --context."))
	}
	e := &examination{folder: folder}
	e.Secrets = c.secretsOf(folder)
	e.Plan = e.plan
	if err := c.readCloud(ctx, e, opts.CloudTimeout()); err != nil {
		return nil, err
	}
	var route cluster.Route
	switch {
	case e.CloudErr != nil:
		route = e.storedRoute()
	case e.Observed.Stopped():
		e.NoKubeconfig = errors.New("the cluster is stopped")
		e.NoTalosconfig = e.NoKubeconfig
	case e.Observed.PublicAddress() == "":
		e.NoKubeconfig = errors.New("the cluster has no server that was launched")
		e.NoTalosconfig = e.NoKubeconfig
	default:
		route = cluster.RouteOf(folder.Secrets, e.Observed)
	}
	e.target = c.Via(route)
	return e, nil
}

// readCloud fails only if the login leads elsewhere. A cloud that cannot be read is for doctor to tell.
func (c *Cluster) readCloud(ctx context.Context, e *examination, timeout time.Duration) error {
	// The login may ask for a password, so it is bounded by the cloud's own timeouts.
	if _, e.CloudErr = c.Cloud(ctx); e.CloudErr != nil {
		return ctx.Err()
	}
	project, err := c.Project(ctx, e.folder)
	if err != nil {
		return err
	}
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	observed, err := infra.Observe(bounded, project)
	if err != nil {
		e.CloudErr = err
		return ctx.Err()
	}
	e.Observed = observed
	return nil
}

// storedRoute returns the route of the state folder's configs, as far as they can be read.
func (e *examination) storedRoute() (route cluster.Route) {
	kubeconfig, err := e.folder.Read(state.Kubeconfig)
	if err == nil {
		route.Kube, err = kube.FromKubeconfig(kubeconfig)
	}
	e.NoKubeconfig = err
	talosconfig, err := e.folder.Read(state.Talosconfig)
	if err == nil {
		route.Talos = &talos.Options{Talosconfig: talosconfig}
	}
	e.NoTalosconfig = err
	return route
}

// plan returns the changes that `up` would make in the cloud, and those that it refuses.
func (e *examination) plan(ctx context.Context) (changes []*graph.Step, refusals, err error) {
	plan, err := reconcile.NewPlan(ctx, reconcile.Input{
		Target: e.target, Identity: reconcile.IdentityOf(e.folder, e.Observed), Observed: e.Observed,
		Intent: reconcile.Intent{Until: api.Active, CloudOnly: true},
	})
	if plan == nil {
		return nil, nil, err
	}
	return plan.Changes(), err, nil
}
