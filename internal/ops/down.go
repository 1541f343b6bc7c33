package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/openstack/lease"
	"github.com/openstack-talos/openstack-talos/internal/reconcile"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/internal/store/userconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// auditRounds is how often what the audit still finds is removed again.
const auditRounds = 6

// teardown is one run of Down.
type teardown struct {
	*Cluster
	project infra.Project
	folder  *state.Store
	opts    infra.TeardownOptions
	removal *api.Removal
	// planned is the latest plan.
	planned *infra.Teardown
	asked   bool
	// installedCredential is the ID of the CCM's, if we made it and the cluster has said so.
	installedCredential string
	// sawAdoption says that the cloud held the record of one.
	sawAdoption bool
	// controlled is the way to a cluster that runs the controller, or nil.
	controlled *kube.Client
}

// Down removes the cluster and what its CCM made, and then reads the cloud
// again to see that it is gone. It can be stopped at any instant and run again.
// What cannot be removed holds up only what depends on it, and is the error.
func (c *Cluster) Down(ctx context.Context, opts api.DownOptions) (_ *api.Removal, err error) {
	defer c.logRun("down")(&err)
	// The other findings would only say that the cluster is half gone.
	defer c.explainStall(ctx, &err, api.LoginRefused, api.CloudUnreachable, api.ServerError, api.LoadBalancerError, api.LoadBalancerPending)
	t := &teardown{
		Cluster: c, removal: &api.Removal{Cluster: c.Spec.Name, Changes: []api.Change{}, Kept: []api.Kept{}},
		opts: infra.TeardownOptions{ReleaseFloatingIPs: opts.ReleaseFloatingIPs, DeleteVolumes: opts.DeleteVolumes, DeleteAdopted: opts.DeleteAdopted},
	}
	if err := t.prepare(ctx, opts); err != nil {
		return nil, Unchanged{Err: err}
	}
	// With a folder it is never idle: a first `up` may have just saved these secrets.
	idle := len(t.removal.Changes)+len(t.removal.Blockers) == 0 && t.folder == nil
	err = c.exclusively(ctx, lease.Options{Command: "down", Break: opts.BreakLease, EvenIfFull: true}, idle, func(ctx context.Context) error {
		if idle {
			return nil
		}
		steps, err := t.preview(ctx, opts.Approve)
		if err != nil {
			return Unchanged{Err: err}
		}
		return t.remove(ctx, steps)
	})
	if err != nil {
		return nil, err
	}
	return t.removal, nil
}

func (t *teardown) remove(ctx context.Context, steps *graph.Graph) error {
	steps, err := t.stopController(ctx, steps)
	if err != nil {
		return err
	}
	for round := 1; len(steps.Changes())+len(t.planned.Blockers) > 0; round++ {
		if round > auditRounds {
			return problem.New("the cloud still lists %s", problem.List(titles(steps.Steps()))).Next("Run `down` again in a few minutes.")
		}
		planned, known := t.planned, len(t.planned.Kept)
		if err := steps.RunAll(ctx, t.Report); err != nil && !t.grew(ctx, steps) {
			return unfinished(err)
		}
		for _, kept := range planned.Kept[known:] {
			t.keep(kept)
		}
		audit := t.Report.Task("", "audit")
		err := audit.Run(func() (err error) {
			steps, err = t.audit(ctx, audit)
			return err
		})
		if err != nil {
			return err
		}
	}
	return t.forget(ctx)
}

// unfinished lists the failures, and then all that still stands because of them.
func unfinished(err error) error {
	const mostAlike = 3
	incomplete, ok := errors.AsType[*graph.Incomplete](err)
	if !ok {
		return err
	}
	var errs []error
	var undone []*graph.Step
	alike := map[string]int{}
	for _, failure := range incomplete.Failures {
		step := failure.Step
		alike[step.Group]++
		if step.Group == "" || alike[step.Group] <= mostAlike {
			errs = append(errs, failure)
		}
		undone = append(undone, step)
	}
	errs = append(errs, incomplete.Stopped)
	if left := titles(append(undone, incomplete.Held...)); len(left) > 0 {
		errs = append(errs, fmt.Errorf("not removed yet: %s", strings.Join(left, ", ")))
	}
	return errors.Join(errs...)
}

// titles names the steps that change something.
func titles(steps []*graph.Step) (names []string) {
	for _, step := range steps {
		if step.Action != graph.Wait {
			names = append(names, step.Title())
		}
	}
	return names
}

// audit reads the cloud again, and returns what is still to do. Lists lag, each by
// its own amount, so that what has just gone can look like a stranger's for a moment.
func (t *teardown) audit(ctx context.Context, task *progress.Task) (steps *graph.Graph, err error) {
	for look := range auditRounds {
		if steps, err = t.plan(ctx, true); err != nil {
			return nil, err
		}
		if len(t.planned.Blockers) == 0 || wait.Sleep(ctx, 100*time.Millisecond<<look) != nil {
			break
		}
	}
	switch {
	case len(steps.Changes()) > 0:
		task.Result("%d still to remove", len(steps.Changes()))
	case len(t.planned.Blockers) == 0:
		task.Result("nothing is left")
	}
	return steps, nil
}

func (t *teardown) prepare(ctx context.Context, opts api.DownOptions) error {
	if t.Spec.DeletionProtection {
		return problem.WithCode(api.ErrorDeletionProtected, problem.New("%s: the cluster is protected", t.Spec.Locate("deletionProtection")).
			Next("If you mean to remove the cluster, set deletionProtection to false. `down` then says how to lift the cloud's record of it."))
	}
	if err := t.identify(ctx, opts.ClusterID); err != nil || t.project.Owner.ClusterID == cluster.NoClusterID {
		return err
	}
	_, err := t.preview(ctx, opts.Approve)
	return err
}

// preview plans, and has approved what holds data and was not approved before.
// It runs again under the lease, as the question may have waited long for its answer.
func (t *teardown) preview(ctx context.Context, approve func(*api.Removal) error) (*graph.Graph, error) {
	approved := t.removal.Changes
	t.removal.Kept = []api.Kept{}
	steps, err := t.plan(ctx, false)
	if err != nil {
		return nil, err
	}
	steps.Log(ctx, t.Options.Log)
	t.removal.ID, t.removal.Changes, t.removal.Blockers = t.project.Owner.ClusterID, reconcile.ChangesOf(steps), nil
	for _, blocker := range t.planned.Blockers {
		t.removal.Blockers = append(t.removal.Blockers, blocker.Error())
	}
	for i, step := range steps.Changes() {
		holdsData := step.Resource == api.ResourceServer || step.Resource == api.ResourceVolume
		if approve != nil && (len(approved) == 0 || holdsData && !slices.Contains(approved, t.removal.Changes[i])) {
			return steps, approve(t.removal)
		}
	}
	return steps, nil
}

// identify never guesses an ID: a cluster of this name may be a colleague's.
func (t *teardown) identify(ctx context.Context, id string) (err error) {
	t.folder, err = t.Store(ctx)
	if id != "" && (err != nil || t.folder != nil && t.folder.ClusterID != id) {
		t.folder, err = nil, nil // The ID alone is enough, and the folder is not this cluster's.
	}
	if err != nil {
		return err
	}
	if t.project, err = t.Project(ctx, t.folder); err != nil || t.folder != nil {
		return err
	}
	ids, err := infra.ClusterIDs(ctx, t.project.Session, t.Spec.Name)
	switch {
	case err != nil:
		return err
	case id != "" && (len(ids) == 0 || slices.Contains(ids, id)):
		t.project.Owner.ClusterID = id
	case id != "":
		return problem.Usage("the project has no cluster %q with the ID %q", t.Spec.Name, id).Next("%s", problem.Suggest(id, ids))
	case len(ids) > 0:
		return problem.Usage("there is %s, and the project has a cluster %q with the ID %s", t.StatePlace().Absent(), t.Spec.Name, strings.Join(ids, " and ")).
			Next("It may be a colleague's. If it is yours, name it with --cluster-id. %s", cluster.MovedByUp)
	}
	return nil
}

// forget takes the cluster out of the user's files and frees its name. A file that cannot be changed fails nothing.
func (t *teardown) forget(ctx context.Context) (err error) {
	if t.folder == nil || t.removal.AdoptedNodesStay {
		return nil
	}
	remove := func(name, path string, from func(string, userconfig.Cluster, []byte) ([]string, error)) {
		if t.Spec.Adopted && !t.sawAdoption {
			return // It was let go, or never taken over, and may well be running.
		}
		last, err := t.folder.Read(name)
		if err == nil {
			_, err = from(path, t.UserAccess(t.folder, ""), last)
		}
		if err != nil {
			t.Report.Warn("your %s is as it was: %v", name, err)
		}
	}
	remove(state.Kubeconfig, t.Options.Kubeconfig, userconfig.RemoveKubeconfig)
	remove(state.Talosconfig, t.Options.Talosconfig, userconfig.RemoveTalosconfig)
	t.removal.SecretsDir, err = t.folder.SetAside(ctx)
	return err
}
