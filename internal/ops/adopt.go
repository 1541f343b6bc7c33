package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/openstack-talos/openstack-talos/internal/base/dial"
	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/openstack/lease"
	"github.com/openstack-talos/openstack-talos/internal/reconcile"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/adopt"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/derive"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// NewWithoutFile returns a cluster that Adopt can take over. It makes no call. Commands use a Selector instead.
func NewWithoutFile(opts api.Options) (*Cluster, error) { return open(nil, opts, redact.New()) }

// adoption is one run of Adopt.
type adoption struct {
	*Cluster
	opts       api.AdoptOptions
	identifier *identifier

	// These are of the latest look. draft is nil for a cluster that was adopted before.
	draft   *adopt.Draft
	found   identified
	steps   *graph.Graph
	summary *api.Adoption
}

// Adopt takes over a running cluster that was built elsewhere, and gives c its file. It writes nothing to the cluster.
// It can be stopped at any instant and run again. If only the closing plan fails, the result comes with the error.
func (c *Cluster) Adopt(ctx context.Context, opts api.AdoptOptions) (_ *api.Adoption, err error) {
	if err := adopt.CheckOptions(opts); err != nil {
		return nil, Unchanged{Err: err}
	}
	opts.File = cmp.Or(opts.File, "cluster.yaml")
	a := &adoption{Cluster: c, opts: opts}
	task := c.Report.Task("", "survey")
	err = task.Run(func() error {
		if err := a.look(ctx); err != nil {
			return err
		}
		task.Result("project %s, region %s, %s", a.summary.Project, a.summary.Region, problem.Count(len(a.summary.Nodes), "node"))
		return nil
	})
	switch {
	case err != nil:
		return nil, Unchanged{Err: err}
	case opts.DryRun:
		return a.summary, nil
	}
	if err := a.approve(); err != nil {
		return nil, Unchanged{Err: err}
	}
	defer c.logRun("adopt")(&err)
	if err := c.exclusively(ctx, lease.Options{Command: "adopt", Break: opts.BreakLease}, a.draft == nil, a.write); err != nil {
		return nil, err
	}
	return a.summary, a.check(ctx)
}

// look reads the cluster and the cloud, and works out all that is to be written.
func (a *adoption) look(ctx context.Context) (err error) {
	// The file of an earlier run gives the name, the login and the proxy, so that the same command need not be typed again.
	earlier, _ := spec.LoadLenient(a.opts.File)
	if earlier != nil && earlier.Adopted && cmp.Or(a.opts.Name, earlier.Name) == earlier.Name {
		a.UseFile(earlier, a.opts.File)
		a.opts.SOCKS5 = cmp.Or(a.opts.SOCKS5, earlier.Endpoint.SOCKS5)
	}
	if a.Dial, err = dial.Via(a.opts.SOCKS5); err != nil {
		return err
	}
	// A password is asked for before the nodes are waited for.
	if _, err := a.Cloud(ctx); err != nil {
		return err
	}
	target, err := Talosconfig{Path: a.opts.Talosconfig, Context: a.opts.TalosContext, Endpoints: a.opts.Endpoints}.connect(ctx, a.Target, "adopt")
	if err != nil {
		return err
	}
	defer target.Close()
	talosClient, err := target.Talos(ctx)
	if err != nil {
		return err
	}
	running, err := adopt.Read(ctx, talosClient, a.opts.SOCKS5)
	if err != nil {
		return err
	}
	a.identifier = &identifier{Cluster: a.Cluster, given: running.Secrets}
	if a.Spec != nil {
		if err := a.identify(ctx); err != nil {
			return err
		}
		if a.found.Store != nil && a.found.observed.Bootstrap().Done {
			a.draft, a.summary = nil, a.summarize(a.found.observed.Versions())
			return nil
		}
	}

	if err := running.ReadMembers(ctx); err != nil {
		return err
	}
	name := cmp.Or(a.opts.Name, a.Name, derive.ClusterName(running.Config))
	if a.draft, err = adopt.NewDraft(ctx, a.Target, running, name, a.opts.File); err != nil {
		return err
	}
	a.UseFile(a.draft.File, a.opts.File)
	if err := a.identify(ctx); err != nil {
		return err
	}
	if a.found.observed.Bootstrap().Done {
		return problem.New("the cluster %s (%s) is managed by this plugin already", name, a.found.observed.Owner.ClusterID).
			Next("Use its cluster file. With that, `up --talosconfig FILE` rebuilds a lost state folder.")
	}
	if err := a.draft.CheckFiles(); err != nil {
		return err
	}
	if a.steps, err = a.draft.Steps(a.found.observed); err != nil {
		return err
	}
	a.summary = a.summarize(a.draft.Versions())
	return a.draft.CheckRoute(ctx, a.Target, running)
}

// identify refuses a state or a name that is another cluster's.
func (a *adoption) identify(ctx context.Context) error {
	store, err := a.Store(ctx)
	if err != nil {
		return err
	}
	id := state.ClusterID(a.Name, a.identifier.given)
	if store != nil && store.ClusterID != id {
		return problem.WithCode(api.ErrorWrongCluster,
			problem.New("the talosconfig leads to the cluster %s, and %s holds the secrets of another, %s", id, a.StateDir, store.ClusterID).
				Next("Check --talosconfig and --talos-context. For a second cluster, use another folder, or -f and --name."))
	}
	project, err := a.Project(ctx, store)
	if err != nil {
		return err
	}
	project.Owner.ClusterID = id
	observed, err := infra.Observe(ctx, project)
	if err != nil {
		return err
	}
	if observed.Empty() && len(observed.OtherIDs) > 0 {
		return problem.New("the project has another cluster named %q, with the ID %s", a.Name, problem.List(observed.OtherIDs)).Next("Give this one a name with --name.")
	}
	a.found = identified{Identity: reconcile.Identity{Store: store, Secrets: a.identifier.given}, observed: observed}
	return nil
}

func (a *adoption) summarize(versions infra.Versions) *api.Adoption {
	observed := a.found.observed
	summary := &api.Adoption{
		Cluster: a.Name, ID: observed.Owner.ClusterID, Project: observed.ProjectName, Region: observed.Region,
		TalosVersion: versions.Talos, KubernetesVersion: versions.Kubernetes, StateDir: a.StateDir,
		Nodes: []api.Node{}, Files: []api.AdoptedFile{}, Resources: []api.Kept{}, Changes: []api.Change{}, Notes: []string{},
	}
	if a.draft == nil {
		for _, server := range observed.Servers {
			summary.Nodes = append(summary.Nodes, api.Node{Name: server.NodeName(), Pool: server.Pool(), ServerID: server.ID, Address: observed.Address(server)})
		}
		return summary
	}
	summary.Nodes, summary.Resources, summary.Changes = a.draft.Nodes, a.draft.Resources, reconcile.ChangesOf(a.steps)
	summary.Notes = append(summary.Notes, a.draft.Notes...)
	for _, file := range a.draft.Files {
		shown := api.AdoptedFile{Path: file.Path, Secret: file.Secret}
		if !file.Secret {
			shown.Content = string(file.Text)
		}
		summary.Files = append(summary.Files, shown)
	}
	return summary
}

func (a *adoption) approve() error {
	if a.draft == nil || a.opts.Approve == nil {
		return nil
	}
	return a.opts.Approve(a.summary)
}

// write looks again, as the question may have waited long for its answer. The files and the
// secrets come before the cloud's record, so that whatever is recorded can be found again.
func (a *adoption) write(ctx context.Context) (err error) {
	if a.draft == nil {
		return nil
	}
	approved := a.draft
	if err := a.look(ctx); err != nil {
		return Unchanged{Err: err}
	}
	if a.draft == nil {
		return nil
	}
	if !reflect.DeepEqual([]any{approved.Files, approved.Nodes, approved.Resources}, []any{a.draft.Files, a.draft.Nodes, a.draft.Resources}) {
		if err := a.approve(); err != nil {
			return Unchanged{Err: err}
		}
	}
	if err := a.draft.WriteFiles(); err != nil {
		return err
	}
	// A state that is there stays as it is. The new file names no recipients, so saving would decrypt it.
	if a.found.Store == nil {
		if _, err := a.identifier.save(ctx, a.found); err != nil {
			return err
		}
	}
	a.steps.Log(ctx, a.Options.Log)
	return a.steps.Run(ctx, a.Report)
}

// check plans from the files as they were written, and so shows that the cluster can be managed with them.
func (a *adoption) check(ctx context.Context) error {
	task := a.Report.Task("", "plan")
	err := task.Run(func() error {
		file, err := spec.Load(a.opts.File)
		if err != nil {
			return err
		}
		a.runLog.secrets.Add(file.Secrets()...)
		a.UseFile(file, a.opts.File)
		plan, err := a.Plan(ctx, api.UpOptions{Until: api.Installed})
		if err != nil {
			return err
		}
		a.summary.Pending = plan.Changes
		task.Result("%s", problem.Count(len(plan.Changes), "change"))
		return nil
	})
	if err != nil {
		return errors.Join(fmt.Errorf("the cluster %s is adopted, but `plan` fails", a.Name), err)
	}
	return nil
}
