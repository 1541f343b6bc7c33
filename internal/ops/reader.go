package ops

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/internal/store/userconfig"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// FileToCompare is File, but accepts one whose only fault is that its !env and !file values cannot be read.
// A reader's plan does without them, and any other returns that fault.
func (s Selector) FileToCompare(ctx context.Context) (*Cluster, error) {
	c, fault := s.File(ctx)
	if fault == nil {
		return c, nil
	}
	s.Lenient = true
	c, err := s.File(ctx)
	if err != nil || c.Spec.Incomplete() == nil {
		return nil, fault
	}
	if _, err := c.Spec.WithoutSecrets(); err != nil {
		return nil, err
	}
	c.missingSecrets = fault
	return c, nil
}

// isReader reports whether the user lacks the cluster's secrets or the right to write, given how the usual look at the cluster ended.
// A store that is down makes no reader of someone who has both.
func (c *Cluster) isReader(ctx context.Context, err error) bool {
	unreachable := errors.Is(err, state.ErrUnreachable)
	switch {
	case errors.As(err, new(*state.Sealed)), problem.HasCode(err, api.ErrorStateMissing), unreachable && c.lacksAgeKey():
		return true
	case err != nil && !unreachable && !openstack.IsForbidden(err):
		return false
	}
	session, err := c.Session(ctx)
	return err == nil && session.ReadOnly()
}

func (c *Cluster) lacksAgeKey() bool { return errors.Is(c.StoreOptions().Check(), state.ErrLocked) }

// identifyAndPlanToShow is identifyAndPlan for a plan that this run does not apply, which may therefore be a reader's.
func (u *update) identifyAndPlanToShow(ctx context.Context) error {
	if u.opts.Secrets == "" && userconfig.OnlyReads(u.opts.Talosconfig) {
		return u.planAsReader(ctx, u.opts.Talosconfig)
	}
	err := u.identify(ctx)
	switch {
	case u.isReader(ctx, err), err == nil && u.found.Secrets == nil && u.lacksAgeKey():
		return u.planAsReader(ctx, u.Options.Talosconfig)
	case err != nil || u.missingSecrets != nil:
		return cmp.Or(u.missingSecrets, err)
	}
	return u.makePlan(ctx)
}

func (u *update) planAsReader(ctx context.Context, talosconfig string) error {
	r, err := u.read(ctx, talosconfig, false)
	if err != nil {
		return err
	}
	u.found = identified{observed: r.observed}
	u.plan, err = r.plan(ctx, u.intent)
	return err
}

// reading is what a reader has seen of a cluster.
type reading struct {
	*cluster.Target
	observed *infra.Observed
	// seen is nil until etcd has been bootstrapped, and while the cluster is stopped.
	seen      *cluster.State
	unchecked []api.Unchecked
	// faults are the APIs that do not answer to a config that the reader has.
	faults []api.Finding
}

// read finds the cluster in the cloud, and asks Kubernetes and Talos as far as the user has configs for them.
func (c *Cluster) read(ctx context.Context, talosconfig string, backups bool) (*reading, error) {
	r := &reading{Target: c.Target}
	store, err := r.find(ctx)
	if err != nil {
		return nil, err
	}
	if r.observed.OctaviaRefusal != nil && (r.observed.LoadBalancerUnseen() || r.observed.Empty()) {
		r.skip(api.PartLoadBalancer, "the endpoint's load balancer and its allow-lists, as Octavia refuses this login",
			"Before OpenStack 2025.1 a reader usually needs the role load-balancer_observer too.")
	}
	if !r.observed.Bootstrap().Done || r.observed.Stopped() {
		return r, nil
	}
	var noKube, noTalos error
	route := cluster.RouteOf(nil, r.observed)
	if store != nil {
		route.Secrets = store.Secrets
	} else {
		own := userconfig.Cluster{ID: r.observed.Owner.ClusterID, ProjectID: r.observed.ProjectID, Region: r.observed.Region}
		route.Kube, noKube = ownKube(c.Options.Kubeconfig, own)
		route.Talos, noTalos = ownTalos(talosconfig, own, r.observed)
	}
	r.Target = c.Via(route)
	scope := cluster.Everything(r.observed)
	scope.Kube, scope.Talos, scope.Backup, scope.Reader = noKube == nil, noTalos == nil, backups, true
	r.seen = cluster.Observe(ctx, r.Target, scope)
	r.noteKubernetes(noKube)
	r.noteTalos(noTalos)
	return r, ctx.Err()
}

// find observes the cluster by the ID in its state, or else by its name. It returns the state if that can be opened.
func (r *reading) find(ctx context.Context) (*state.Store, error) {
	store, unread := r.Store(ctx)
	known := store
	if sealed, ok := errors.AsType[*state.Sealed](unread); ok {
		known = &state.Store{Record: sealed.Record}
	} else if unread != nil && !errors.Is(unread, state.ErrUnreachable) {
		return nil, unread
	}
	if known != nil && known.Name != r.Name {
		return nil, problem.New("%s is that of the cluster %q, and the file says %q", r.StatePlace(), known.Name, r.Name).
			Next("A cluster cannot be renamed. Give each cluster a state of its own.")
	}
	project, err := r.Project(ctx, known)
	if err != nil {
		return nil, err
	}
	if known == nil {
		ids, err := infra.ClusterIDs(ctx, project.Session, r.Name)
		switch {
		case err != nil:
			return nil, err
		case len(ids) > 1:
			return nil, problem.New("the project has several clusters named %q: %s", r.Name, strings.Join(ids, ", ")).
				Next("Only its state tells which is the file's. Point --state-dir at a copy of it, which may stay encrypted.")
		case len(ids) == 1:
			project.Owner.ClusterID = ids[0]
		}
	}
	if r.observed, err = infra.ObserveAsReader(ctx, project); err != nil {
		return nil, err
	}
	if r.observed.Empty() && len(r.observed.OtherIDs) > 0 {
		return nil, r.NameTaken(known, r.observed.OtherIDs)
	}
	const withKey = "An administrator's age key and login compare everything."
	switch {
	case unread != nil:
		r.skip(api.PartState, "the cluster's secrets: "+problem.Cause(unread), withKey)
	case store == nil && !r.observed.Empty():
		r.skip(api.PartState, "the cluster's secrets: there is no state, so it was found by its name",
			"If that is another cluster, choose another name. `up` needs --state-dir, --secrets or --talosconfig.")
	case store == nil && r.observed.ReadOnly():
		r.skip(api.PartState, "whether the login and the age key of `up` can store the secrets, and give the cluster a credential", withKey)
	case store == nil:
		r.skip(api.PartState, "whether `up` can store the secrets: none of your age identities is among state.ageRecipients", withKey)
	}
	return store, nil
}

func ownKube(path string, own userconfig.Cluster) (*kube.Client, error) {
	config, err := userconfig.FindKubeconfig(path, own)
	if err != nil {
		return nil, err
	}
	return kube.FromKubeconfig(config)
}

func ownTalos(path string, own userconfig.Cluster, observed *infra.Observed) (*talos.Options, error) {
	config, err := userconfig.FindTalosconfig(path, own)
	if err != nil {
		return nil, err
	}
	endpoints, _ := observed.TalosAccess()
	options := &talos.Options{Talosconfig: config, Endpoints: endpoints}
	if !observed.Adopted() {
		options.ServerName = observed.PrivateAddress() // A new floating IP is in no certificate yet.
	}
	return options, nil
}

func (r *reading) skip(part api.Part, reason, next string) {
	r.unchecked = append(r.unchecked, api.Unchecked{Part: part, Reason: reason, Next: next})
}

// silent notes an API that was asked in vain. That is a fault, so that a nightly check fails when the cluster is down.
func (r *reading) silent(subject string, err error) {
	r.faults = append(r.faults, api.Finding{
		Code: api.CouldNotRun, Subject: subject, Cause: "it does not answer: " + err.Error(),
		Next: "See that your config for it has not expired, and that endpoint.allow holds this machine's address. `doctor` looks for other causes.",
	})
}

const useKubeconfig = "Point KUBECONFIG at a reader's kubeconfig: see docs/readers.md."

func (r *reading) noteKubernetes(noConfig error) {
	s := r.seen
	if noConfig == nil && s.KubeErr != nil && !apierrors.IsForbidden(s.KubeErr) {
		r.silent("Kubernetes API", s.KubeErr)
	}
	if err := cmp.Or(noConfig, s.KubeErr); err != nil {
		r.skip(api.PartKubernetes, "the Nodes, the workloads, and the volumes that a removal would lose: "+problem.Cause(err), useKubeconfig)
		return
	}
	// What the reader's role leaves out is no fault of the cluster.
	for _, part := range []struct {
		what string
		err  *error
	}{{"the workloads", &s.Workloads.Err}, {"the volumes that a removal would lose", &s.Volumes.Err}, {"the controller's health", &s.Controller.Err}} {
		if err := *part.err; err != nil {
			r.skip(api.PartKubernetes, part.what+": "+problem.Cause(err), useKubeconfig)
			*part.err = cluster.ErrNotAsked
		}
	}
}

func (r *reading) noteTalos(noConfig error) {
	if noConfig == nil && r.seen.TalosErr != nil {
		r.silent("Talos API", r.seen.TalosErr)
	}
	if err := cmp.Or(noConfig, r.seen.TalosErr); err != nil {
		r.skip(api.PartTalos, "etcd, and the Talos versions and extensions that run: "+problem.Cause(err),
			"Point TALOSCONFIG at a file from `talosctl openstack talosconfig --roles os:reader`.")
	}
}

// plan compares what was seen with the file. It may return a plan beside findings.
func (r *reading) plan(ctx context.Context, intent reconcile.Intent) (_ *reconcile.Plan, err error) {
	target := r.Via(r.Route)
	if r.Spec.Incomplete() != nil {
		if target.Spec, err = r.Spec.WithoutSecrets(); err != nil {
			return nil, err
		}
	}
	plan, err := reconcile.NewPlan(ctx, reconcile.Input{Target: target, Observed: r.observed, State: r.seen, Intent: intent})
	if plan != nil {
		plan.Summary.Unchecked = slices.Concat(r.unchecked, plan.Summary.Unchecked)
		plan.Summary.Faults = slices.Concat(r.faults, plan.Summary.Faults)
	}
	return plan, err
}

// OnlyReads reports whether the cloud login has no role but a reader's. It is for a cluster that has logged in.
func (c *Cluster) OnlyReads(ctx context.Context) bool { return c.isReader(ctx, nil) }
