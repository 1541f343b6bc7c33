package addons

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
)

// patienceTimeout outlasts one hook, and a webhook that is ready a little after its pod.
const patienceTimeout = 12 * time.Minute

// patiently repeats work while the API server or a webhook is out of reach.
func patiently(ctx context.Context, task *progress.Task, work func(context.Context) error) error {
	const retryLimit = 3 * time.Minute
	var since time.Time
	return wait.For(ctx, "Helm", patienceTimeout, func(ctx context.Context) (string, error) {
		err := work(ctx)
		if !kube.Transient(err) && (err == nil || !strings.Contains(err.Error(), "failed calling webhook")) {
			return "", err
		}
		if since.IsZero() {
			since = time.Now()
		} else if time.Since(since) > retryLimit {
			return "", err
		}
		task.Status("trying again: %.200s", firstLine(err))
		// Each attempt is a revision.
		return err.Error(), wait.Sleep(ctx, 2*time.Second)
	})
}

// Apply installs or upgrades the release, and does not wait for its pods.
func (w *Work) Apply(ctx context.Context, task *progress.Task, kubeClient *kube.Client, known Addresses) error {
	if w.chart == nil {
		return nil
	}
	releases := Resolve(w.file, known)
	r := releases[slices.IndexFunc(releases, func(r Release) bool { return r.Name == w.Name })]
	task.Status("applying Helm release %s", w.Name)
	return patiently(ctx, task, func(ctx context.Context) error {
		engine := r.engine(w.chart)
		engine.DeleteData = w.deleteData
		_, err := engine.Apply(ctx, kubeClient)
		return err
	})
}

// Await waits until the release's workloads are rolled out.
func (w *Work) Await(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
	err := helm.Await(ctx, kubeClient, w.Namespace, w.Name, task)
	if err == nil {
		task.Result("ready in %s", w.Namespace)
	}
	return err
}

// installed is an add-on that the file no longer has.
func (w *Work) installed() *helm.Release {
	return &helm.Release{Name: w.Name, Namespace: w.Namespace, Role: roleAddon, DeleteData: w.deleteData}
}

// Remove uninstalls an add-on.
func (w *Work) Remove(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
	err := patiently(ctx, task, func(ctx context.Context) error { return w.installed().Remove(ctx, kubeClient) })
	if err != nil && ctx.Err() == nil {
		return problem.New("%w", err).Next("Run `up` again. If one of its hooks cannot succeed, use `helm uninstall %s -n %s --no-hooks`.", w.Name, w.Namespace)
	} else if err == nil {
		task.Result("removed")
	}
	return err
}
