package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

const (
	keepFloatingIP = "loadbalancer.openstack.org/keep-floatingip"
	// auditRounds is how often what the audit still finds is removed again.
	auditRounds = 6
)

var stepRemoveCredentials = graph.NewKey("remove credentials")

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
		opts: infra.TeardownOptions{ReleaseFloatingIPs: opts.ReleaseFloatingIPs, DeleteVolumes: opts.DeleteVolumes},
	}
	if err := t.prepare(ctx, opts); err != nil {
		return nil, Unchanged{Err: err}
	}
	// With a folder it is never idle: a first `up` may have just saved these secrets.
	w := writer{command: "down", breakLease: opts.BreakLease, freesQuota: true, idle: len(t.removal.Changes)+len(t.removal.Blockers) == 0 && t.folder == nil}
	err = c.exclusively(ctx, w, func(ctx context.Context) error {
		if w.idle {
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
	for round := 1; len(steps.Changes())+len(t.planned.Blockers) > 0; round++ {
		if round > auditRounds {
			var left []string
			for _, step := range steps.Changes() {
				left = append(left, step.Title())
			}
			return problem.New("the cloud still lists %s", problem.List(left)).Next("Run `down` again in a few minutes.")
		}
		known := len(t.planned.Kept)
		if err := steps.RunAll(ctx, t.Report); err != nil {
			return unfinished(err)
		}
		for _, kept := range t.planned.Kept[known:] {
			t.keep(kept)
		}
		audit := t.Report.Task("", "audit")
		if err := audit.Run(func() (err error) {
			steps, err = t.audit(ctx, audit)
			return err
		}); err != nil {
			return err
		}
	}
	return t.forget()
}

// unfinished lists the failures, and then all that still stands because of them.
func unfinished(err error) error {
	const mostAlike = 3
	incomplete, ok := errors.AsType[*graph.Incomplete](err)
	if !ok {
		return err
	}
	var errs []error
	var left []string
	alike := map[string]int{}
	for _, failure := range incomplete.Failures {
		step := failure.Step
		alike[step.Group]++
		if step.Group == "" || alike[step.Group] <= mostAlike {
			errs = append(errs, failure)
		}
		if step.Action != graph.Wait {
			left = append(left, step.Title())
		}
	}
	for _, step := range incomplete.Held {
		if step.Action != graph.Wait {
			left = append(left, step.Title())
		}
	}
	errs = append(errs, incomplete.Stopped)
	if len(left) > 0 {
		errs = append(errs, fmt.Errorf("not removed yet: %s", strings.Join(left, ", ")))
	}
	return errors.Join(errs...)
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
		return problem.New("%s: the cluster is protected", t.Spec.Locate("deletionProtection")).
			Next("If you mean to remove the cluster, set deletionProtection to false. `down` then says how to lift the cloud's record of it.")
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
	if approve != nil && slices.ContainsFunc(t.removal.Changes, func(change api.Change) bool {
		holdsData := change.Kind == string(infra.ResourceServer) || change.Kind == string(infra.ResourceVolume)
		return len(approved) == 0 || holdsData && !slices.Contains(approved, change)
	}) {
		err = approve(t.removal)
	}
	return steps, err
}

// identify never guesses an ID: a cluster of this name may be a colleague's.
func (t *teardown) identify(ctx context.Context, id string) (err error) {
	t.folder, err = t.Store()
	if id != "" && (err != nil || t.folder != nil && t.folder.ClusterID != id) {
		t.folder, err = nil, nil // The ID alone is enough, and the folder is not this cluster's.
	}
	if err != nil {
		return err
	}
	if t.project, err = t.Cluster.Project(ctx, t.folder); err != nil || t.folder != nil {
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
		return problem.Usage("there is no state folder at %s, and the project has a cluster %q with the ID %s", t.StateDir, t.Spec.Name, strings.Join(ids, " and ")).
			Next("It may be a colleague's. If it is yours, name it with --cluster-id.")
	}
	return nil
}

func (t *teardown) plan(ctx context.Context, audit bool) (*graph.Graph, error) {
	steps := &graph.Graph{}
	var credentials, images error
	var beside sync.WaitGroup
	beside.Go(func() {
		credentials = t.planCredentials(ctx, steps)
		images = t.planImages(ctx, steps)
	})
	found, err := infra.ObserveSurroundings(ctx, t.project)
	beside.Wait()
	if err != nil {
		return nil, err
	}
	if found.Protected() {
		return nil, t.refuseProtected(found.Observed)
	}
	if others := found.OtherIDs; len(others) > 0 && !t.asked {
		t.Report.Notice("The cluster %q with the ID %s is another one, and stays.", t.Spec.Name, strings.Join(others, " and "))
	}
	if refusal := found.CinderRefusal; refusal != nil && t.opts.DeleteVolumes {
		return nil, problem.New("the cluster's volumes cannot be found: %w", refusal).Next("Use a login that may list them, or leave out --delete-volumes.")
	} else if refusal != nil && !t.asked {
		t.Report.Warn("this login may not list volumes, so those that stay are not named")
	}
	// A cluster that was silent is not waited for twice.
	if !audit && (!t.asked || t.opts.Services != nil) {
		t.asked = true
		t.askCluster(ctx, found.Observed)
	}
	t.planned = infra.PlanTeardown(steps, found, t.opts)
	steps.Delay(stepRemoveCredentials, found.AfterControlPlanes()...)
	t.planned.Unread("application credentials", credentials)
	t.planned.Unread("unfinished images", images)
	news := t.planned.Kept
	if audit {
		news = t.planned.KeptOfControllers()
	}
	for _, kept := range news {
		t.keep(kept)
	}
	return steps, ctx.Err()
}

// refuseProtected always gives the way without `up`, as not all that stops an `up` shows in the cloud.
func (t *teardown) refuseProtected(observed *infra.Observed) error {
	refusal := problem.New("the cloud records that the cluster %s is protected, whatever this file says", t.Spec.Name)
	planesGone := observed.Bootstrap().Begun() && len(infra.ControlPlaneServers(observed.Launched())) == 0
	if t.folder == nil || planesGone || observed.UnfinishedRestore() != nil {
		return refusal.Next("If you mean to remove the cluster, lift the protection with `%s`.", observed.UnprotectCommand())
	}
	return refusal.Next("If you mean to remove the cluster, run `up` with deletionProtection set to false. If `up` refuses, lift the protection with `%s`.", observed.UnprotectCommand())
}

func (t *teardown) keep(kept api.Kept) {
	if !slices.ContainsFunc(t.removal.Kept, func(known api.Kept) bool { return known.ID == kept.ID }) {
		t.removal.Kept = append(t.removal.Kept, kept)
	}
}

// askCluster reads what only the cluster knows. A dead cluster is removed all the same.
func (t *teardown) askCluster(ctx context.Context, observed *infra.Observed) {
	running := slices.ContainsFunc(observed.Launched(), func(server infra.Server) bool { return server.Pool() == spec.ControlPlanePool })
	if t.folder == nil || !observed.Bootstrap().Done || !running {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	kubeClient, err := t.Via(cluster.Route{Secrets: t.folder.Secrets, Public: observed.PublicAddress()}).Kube(ctx)
	var services corev1.ServiceList
	if err == nil {
		err = listServices(ctx, kubeClient, &services)
	}
	if err != nil {
		t.Report.Warn("the cluster does not answer: %v", err)
		return
	}
	t.opts.Services = map[string]bool{}
	for _, service := range services.Items {
		t.opts.Services[service.Namespace+"/"+service.Name] = service.Annotations[keepFloatingIP] == "true"
	}
	if credential, err := cloudconfig.InstalledCredential(ctx, kubeClient); err == nil && credential != nil && credential.Owner != observed.UserID {
		t.keep(api.Kept{Kind: "application credential", Name: credential.Name, ID: credential.ID, Reason: "only its owner, the user " + credential.Owner + ", can delete it"})
	}
}

// listServices tries a few times, as the load balancer may still count on a control
// plane that is gone. client-go's own repeats would hold up every dead cluster for ten seconds.
func listServices(ctx context.Context, kubeClient *kube.Client, into *corev1.ServiceList) (err error) {
	for try := range 4 {
		if wait.Sleep(ctx, time.Duration(try)*50*time.Millisecond) != nil {
			break
		}
		if err = kubeClient.Clientset.CoreV1().RESTClient().Get().Resource("services").MaxRetries(0).Do(ctx).Into(into); err == nil {
			return nil
		}
	}
	return cmp.Or(err, ctx.Err())
}

func (t *teardown) planCredentials(ctx context.Context, steps *graph.Graph) error {
	session := t.project.Session
	found, err := cloudconfig.Credentials(ctx, session, t.project.Owner.CloudName())
	if openstack.IsForbidden(err) {
		return nil // A login that may not list credentials has made none.
	}
	for _, credential := range found {
		if login := session.ApplicationCredential; login != nil && login.Restricted {
			t.keep(api.Kept{Kind: "application credential", Name: credential.Name, ID: credential.ID, Reason: "this login is restricted, and cannot delete it"})
			continue
		}
		steps.Add(graph.Step{
			ID: stepRemoveCredentials, Action: graph.Delete, Kind: "application credential", Name: credential.Name,
			Run: func(ctx context.Context, _ *progress.Task) error {
				return cloudconfig.DeleteCredential(ctx, session, credential.ID)
			},
		})
	}
	return err
}

// planImages removes only what an interrupted upload left. Finished images serve other clusters.
func (t *teardown) planImages(ctx context.Context, steps *graph.Graph) error {
	if t.project.Image == nil {
		return nil
	}
	found, err := image.Unfinished(ctx, t.project.Session, t.project.Owner.ClusterID)
	for _, unfinished := range found {
		steps.Add(graph.Step{
			ID: graph.NewKey("remove images"), Action: graph.Delete, Kind: "unfinished image", Name: fmt.Sprintf("%s (%.8s)", unfinished.Name, unfinished.ID),
			Run: func(ctx context.Context, _ *progress.Task) error {
				return image.Delete(ctx, t.project.Session, unfinished.ID)
			},
		})
	}
	return err
}

// forget takes the cluster out of the user's files and frees its name.
func (t *teardown) forget() (err error) {
	if t.folder == nil {
		return nil
	}
	t.removeAccess(t.folder)
	t.removal.SecretsDir, err = t.folder.SetAside()
	return err
}
