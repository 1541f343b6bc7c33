package ops

import (
	"cmp"
	"context"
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
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/controller"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const keepFloatingIP = "loadbalancer.openstack.org/keep-floatingip"

var stepRemoveCredentials = graph.NewKey("remove credentials")

// plan reads what the cluster has in the cloud, and returns the steps that remove it. An audit does not ask the cluster again.
func (t *teardown) plan(ctx context.Context, audit bool) (*graph.Graph, error) {
	steps, elsewhere := &graph.Graph{}, &graph.Graph{}
	var credentials, images error
	var beside sync.WaitGroup
	beside.Go(func() {
		credentials = t.planCredentials(ctx, elsewhere)
		images = t.planImages(ctx, elsewhere)
	})
	found, err := infra.ObserveSurroundings(ctx, t.project)
	beside.Wait()
	if err != nil {
		return nil, err
	}
	if found.Protected() {
		return nil, t.refuseProtected(found.Observed)
	}
	// Without the state, an unfinished adoption of a dead cluster has no other way out.
	if t.folder != nil || !t.opts.DeleteAdopted {
		if err := t.opts.Check(found.Observed); err != nil {
			return nil, err
		}
	}
	t.sawAdoption = t.sawAdoption || found.Adopted()
	t.removal.AdoptedNodesStay = t.opts.Spares(found.Observed)
	if t.removal.AdoptedNodesStay && (t.opts.DeleteVolumes || t.opts.ReleaseFloatingIPs) {
		return nil, problem.Usage("the adopted nodes stay, and need their volumes and their Services' floating IPs").
			Next("Add --delete-adopted, or leave out --delete-volumes and --release-floating-ips.")
	}
	for _, step := range elsewhere.Steps() {
		if step.ID == stepRemoveCredentials && t.removal.AdoptedNodesStay {
			t.keep(api.Kept{Kind: "application credential", Name: step.Name, ID: step.Name, Reason: "the adopted nodes' CCM uses it"})
		} else {
			steps.Add(*step)
		}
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
	t.planController(steps)
	t.planned = infra.PlanTeardown(steps, found, t.opts)
	credentials = cmp.Or(credentials, t.planAdoptedCredentials(ctx, steps, found.Observed))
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
	controlPlanesGone := observed.Bootstrap().Begun() && len(infra.ControlPlaneServers(observed.Launched())) == 0
	if t.folder == nil || controlPlanesGone || observed.UnfinishedRestore() != nil {
		return problem.WithCode(api.ErrorDeletionProtected, refusal.Next("If you mean to remove the cluster, lift the protection with `%s`.", observed.UnprotectCommand()))
	}
	return problem.WithCode(api.ErrorDeletionProtected, refusal.Next("If you mean to remove the cluster, run `up` with deletionProtection set to false. If `up` refuses, lift the protection with `%s`.",
		observed.UnprotectCommand()))
}

func (t *teardown) keep(kept api.Kept) {
	if !slices.ContainsFunc(t.removal.Kept, func(known api.Kept) bool { return known.ID == kept.ID }) {
		t.removal.Kept = append(t.removal.Kept, kept)
	}
}

// askCluster reads what only the cluster knows. A dead cluster is removed all the same.
func (t *teardown) askCluster(ctx context.Context, observed *infra.Observed) {
	if t.folder == nil || !observed.Bootstrap().Done || len(infra.ControlPlaneServers(observed.Launched())) == 0 {
		return
	}
	if observed.Stopped() && stillAwake(observed) == "" {
		t.Report.Notice("The cluster is stopped, so it is not asked which of its Services' floating IPs are to be kept.")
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
	if runs, _ := controller.HasPods(ctx, kubeClient); runs {
		t.controlled = kubeClient
	}
	t.opts.Services = map[string]bool{}
	for _, service := range services.Items {
		t.opts.Services[service.Namespace+"/"+service.Name] = service.Annotations[keepFloatingIP] == "true"
	}
	credential, err := cloudconfig.InstalledCredential(ctx, kubeClient)
	if err != nil || credential == nil {
		return
	}
	t.installedCredential = credential.ID
	if credential.Owner != observed.UserID {
		t.keep(api.Kept{
			Kind: "application credential", Name: credential.Name, ID: credential.ID, Reason: "only its owner, the user " + credential.Owner + ", can delete it",
		})
	}
}

// listServices tries a few times, as the load balancer may still count on a control
// plane that is gone. client-go's own repeats would hold up every dead cluster for ten seconds.
func listServices(ctx context.Context, kubeClient *kube.Client, into *corev1.ServiceList) (err error) {
	for try := range 4 {
		if wait.Sleep(ctx, time.Duration(try)*50*time.Millisecond) != nil {
			break
		}
		err = kubeClient.CoreV1().RESTClient().Get().Resource("services").MaxRetries(0).Do(ctx).Into(into)
		if err == nil {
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
		t.removeCredential(steps, credential)
	}
	return err
}

func (t *teardown) removeCredential(steps *graph.Graph, credential api.ApplicationCredential) {
	session := t.project.Session
	if login := session.ApplicationCredential; login != nil && login.Restricted {
		t.keep(api.Kept{Kind: "application credential", Name: credential.Name, ID: credential.ID, Reason: "this login is restricted, and cannot delete it"})
		return
	}
	id := stepRemoveCredentials
	if cloudconfig.IsControllers(credential, t.project.Owner.CloudName()) {
		id = stepRevokeController
	}
	steps.Add(graph.Step{
		ID: id, Action: graph.Delete, Resource: api.ResourceApplicationCredential, Name: credential.Name,
		Run: func(ctx context.Context, _ *progress.Task) error {
			return cloudconfig.DeleteCredential(ctx, session, credential.ID)
		},
	})
}

// planImages removes only what an interrupted upload left. Finished images serve other clusters.
func (t *teardown) planImages(ctx context.Context, steps *graph.Graph) error {
	if t.project.Image == nil {
		return nil
	}
	found, err := image.Unfinished(ctx, t.project.Session, t.project.Owner.ClusterID)
	for _, unfinished := range found {
		steps.Add(graph.Step{
			ID: graph.NewKey("remove images"), Action: graph.Delete, Resource: api.ResourceImage, Subject: &unfinished.Name,
			Kind: "unfinished image", Name: fmt.Sprintf("%s (%.8s)", unfinished.Name, unfinished.ID),
			Run: func(ctx context.Context, _ *progress.Task) error {
				return image.Delete(ctx, t.project.Session, unfinished.ID)
			},
		})
	}
	return err
}
