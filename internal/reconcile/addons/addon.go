// Package addons owns the one way in which a Helm release is applied, awaited and removed, be it
// the CCM, the CSI driver, the CNI or one of the user's charts. It also plans the last two from the file.
package addons

import (
	"cmp"
	"context"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/kube/workload"
)

const (
	// apiTimeout outlasts an API server that restarts, and webhookTimeout a webhook that is ready a little after its pod.
	apiTimeout     = 6 * time.Minute
	webhookTimeout = 3 * time.Minute
	// helmTimeout also outlasts one hook.
	helmTimeout = 12 * time.Minute
)

// Addon is a Helm release with its hooks. Each of its methods can be repeated, and stopped at any instant.
type Addon struct {
	// Release has no chart if there is nothing to apply, as when another engine does that.
	*helm.Release
	// Before, if set, writes what must be in place ahead of the release.
	Before func(context.Context, *kube.Client) error
	// Ready, if set, looks once at whether it works. Without it, the release's workloads must be rolled out.
	Ready func(ctx context.Context, task *progress.Task, client *kube.Client, restartCrashed bool) (workload.Progress, error)
	// Subject names it in the wait for Ready, and Grace is how long a pod's fault may last there.
	Subject string
	Grace   time.Duration
}

// Install applies the release and waits until it works.
func (a *Addon) Install(ctx context.Context, task *progress.Task, client *kube.Client) error {
	changed, err := a.Apply(ctx, task, client)
	if err != nil {
		return err
	}
	return a.Await(ctx, task, client, !changed)
}

// Apply installs or upgrades the release, and does not wait for its pods.
func (a *Addon) Apply(ctx context.Context, task *progress.Task, client *kube.Client) (changed bool, err error) {
	if a.Chart != nil {
		task.Status("applying Helm release %s", a.Name)
	}
	if a.Before != nil {
		if err := Retry(ctx, func(ctx context.Context) error { return a.Before(ctx, client) }); err != nil {
			return false, redact.New(a.Secrets...).Error(err)
		}
	}
	if a.Chart == nil {
		return false, nil
	}
	err = a.retryHelm(ctx, task, func(ctx context.Context) error {
		change, err := a.Release.Apply(ctx, client)
		changed = change != ""
		return err
	})
	return changed, err
}

// Await waits until the release works. With restartCrashed, Ready first starts anew a pod
// that crashed before this run, as the cause may be gone.
func (a *Addon) Await(ctx context.Context, task *progress.Task, client *kube.Client, restartCrashed bool) error {
	if a.Ready == nil {
		err := helm.Await(ctx, client, a.Namespace, a.Name, task)
		if err == nil {
			task.Result("ready in %s", a.Namespace)
		}
		return err
	}
	pods := workload.Wait{Subject: a.Subject, Grace: a.Grace, Secrets: a.Secrets}
	return pods.For(ctx, task, func(ctx context.Context) (workload.Progress, error) {
		p, err := a.Ready(ctx, task, client, restartCrashed)
		if err == nil {
			restartCrashed = false
		}
		return p, err
	})
}

// Remove uninstalls the release. It needs no chart.
func (a *Addon) Remove(ctx context.Context, task *progress.Task, client *kube.Client) error {
	task.Status("removing Helm release %s", a.Name)
	err := a.retryHelm(ctx, task, func(ctx context.Context) error { return a.Release.Remove(ctx, client) })
	switch {
	case err == nil:
		task.Result("removed")
	case ctx.Err() == nil && a.Role != "":
		return problem.New("%w", err).Next("Run `up` again. If one of its hooks cannot succeed, use `helm uninstall %s -n %s --no-hooks`.", a.Name, a.Namespace)
	}
	return err
}

// Retry repeats work while the API server is restarting or out of reach, or another writer was quicker.
func Retry(ctx context.Context, work func(context.Context) error) error {
	return kube.Retry(ctx, "the Kubernetes API", apiTimeout, work, raced)
}

func raced(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

// retryHelm is Retry for Helm. Each timeout counts from the first failure of its kind, as one attempt may wait for a hook.
func (a *Addon) retryHelm(ctx context.Context, task *progress.Task, work func(context.Context) error) error {
	failingSince := map[time.Duration]time.Time{}
	return wait.For(ctx, "Helm", helmTimeout, func(ctx context.Context) (string, error) {
		err := work(ctx)
		timeout := a.retryTimeout(err)
		failingSince[timeout] = cmp.Or(failingSince[timeout], time.Now())
		if time.Since(failingSince[timeout]) >= timeout {
			return "", err
		}
		task.Status("trying again: %.200s", firstLine(err))
		// Each attempt is a revision.
		return err.Error(), wait.Sleep(ctx, 2*time.Second)
	})
}

// retryTimeout says how long Helm is tried again after that error, which is not at all for most.
func (a *Addon) retryTimeout(err error) time.Duration {
	switch {
	case err == nil:
		return 0
	case strings.Contains(err.Error(), "failed calling webhook"):
		return webhookTimeout
	// In a chart that is not ours, an object that exists already is rather a hook's leftover, and stays.
	case kube.Transient(err), a.Role == "" && raced(err):
		return apiTimeout
	}
	return 0
}
