package helm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"helm.sh/helm/v3/pkg/action"
	helmrelease "helm.sh/helm/v3/pkg/release"
	"helm.sh/helm/v3/pkg/releaseutil"
	"helm.sh/helm/v3/pkg/storage/driver"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/kube"
)

const (
	maxHistory  = 10
	hookTimeout = 5 * time.Minute
)

// Apply installs or upgrades the release, and returns a summary of what changed. If nothing did, it returns "" and
// makes no new revision. It waits for hooks but not for pods.
func (r *Release) Apply(ctx context.Context, kubeClient *kube.Client) (string, error) {
	conn := connect(kubeClient, r.Namespace)
	p, err := r.plan(ctx, conn)
	if err != nil || p.change == "" {
		return "", r.redactError(err, nil)
	}
	result, err := r.apply(ctx, conn, p)
	if err == nil {
		return p.change, nil
	}
	return "", r.redactError(fmt.Errorf("installing Helm release %s: %w", r.Name, err), p.secrets(r.Values, result))
}

func (r *Release) apply(ctx context.Context, conn *connection, p *plan) (*helmrelease.Release, error) {
	parsed, values, err := r.chartAndValues()
	if err != nil {
		return nil, err
	}
	if err := r.refuseLosses(ctx, conn, p.history, p.manifest); err != nil {
		return nil, err
	}
	for _, work := range p.preApply {
		if err := work.write(ctx); err != nil {
			return nil, fmt.Errorf("%s: %w", work.change, err)
		}
	}
	if err := r.adoptRetained(ctx, conn, p); err != nil {
		return nil, err
	}
	if err := recoverFailedRevision(ctx, conn, p.history, p.manifest); err != nil {
		return nil, err
	}
	labels, renderer := map[string]string{keys.Managed: "true"}, kustomizer{r, io.Discard}
	if r.Role != "" {
		labels[keys.Role] = r.Role
		labels[keys.Overlay] = p.overlay
	}
	if upgradable(p.history) {
		upgrade := action.NewUpgrade(conn.Configuration)
		upgrade.Namespace, upgrade.Labels, upgrade.Description = r.Namespace, labels, p.description()
		upgrade.PostRenderer, upgrade.Timeout = renderer, hookTimeout
		upgrade.ResetValues, upgrade.MaxHistory = true, maxHistory
		return upgrade.RunWithContext(ctx, r.Name, parsed, values)
	}
	install := action.NewInstall(conn.Configuration)
	install.ReleaseName, install.Namespace, install.Labels, install.Description = r.Name, r.Namespace, labels, p.description()
	install.PostRenderer, install.Timeout = renderer, hookTimeout
	install.Replace, install.SkipCRDs = true, true
	return install.RunWithContext(ctx, parsed, values)
}

// Remove uninstalls a release of ours, with its history. It needs no chart, and one that is gone is no error.
func (r *Release) Remove(ctx context.Context, kubeClient *kube.Client) error {
	conn := connect(kubeClient, r.Namespace)
	all, err := r.ownHistory(conn)
	if len(all) == 0 {
		return err
	}
	if err := r.refuseLosses(ctx, conn, all, ""); err != nil {
		return err
	}
	err = recoverFailedRevision(ctx, conn, all, all[len(all)-1].Manifest)
	if err == nil {
		uninstall := action.NewUninstall(conn.Configuration)
		uninstall.Timeout, uninstall.DeletionPropagation = hookTimeout, "background"
		// An object's finalizer may need the release that goes next, and a successor may need its name.
		uninstall.Wait = r.Role != ""
		_, err = interruptibly(ctx, func() (*helmrelease.UninstallReleaseResponse, error) { return uninstall.Run(r.Name) })
	}
	if err != nil && ctx.Err() == nil {
		err = errors.Join(err, finalizerErrors(conn, all[len(all)-1].Manifest))
	}
	if err != nil {
		return r.redactError(fmt.Errorf("removing Helm release %s: %w", r.Name, err), secretsOf(all...))
	}
	return nil
}

// finalizerErrors returns an error for each object that waits for a finalizer. Helm's own error does not name them.
func finalizerErrors(conn *connection, manifest string) (held error) {
	for _, o := range split(manifest) {
		_, live, err := readLive(conn, o)
		if err != nil {
			break
		}
		if live != nil && live.GetDeletionTimestamp() != nil && len(live.GetFinalizers()) > 0 {
			held = errors.Join(held, fmt.Errorf("%s waits for the finalizer %s", o, problem.List(live.GetFinalizers())))
		}
	}
	return held
}

// interruptibly runs one of Helm's calls that take no context.
func interruptibly[T any](ctx context.Context, call func() (*T, error)) (*T, error) {
	var result *T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = call()
		done <- err
	}()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case err := <-done:
		return result, err
	}
}

func history(conn *connection, name string) ([]*helmrelease.Release, error) {
	all, err := conn.Releases.History(name)
	if err != nil && !errors.Is(err, driver.ErrReleaseNotFound) {
		return nil, fmt.Errorf("reading Helm release %s: %w", name, err)
	}
	releaseutil.SortByRevision(all)
	return all, nil
}

func (r *Release) ownHistory(conn *connection) ([]*helmrelease.Release, error) {
	all, err := history(conn, r.Name)
	if len(all) > 0 {
		last := all[len(all)-1]
		err = r.Owns(&Info{Ours: ours(last), Role: last.Labels[keys.Role]})
	}
	if err != nil {
		return nil, err
	}
	return all, nil
}

// Owns returns an error if found, which may be nil, is a release of the same name that belongs to another tool or
// role.
func (r *Release) Owns(found *Info) error {
	switch {
	case found == nil:
	case !found.Ours:
		return problem.New("Helm release %s in %s was installed by another tool", r.Name, r.Namespace).
			Next("Keep managing it there, or remove it first with `helm uninstall %s -n %s`.", r.Name, r.Namespace)
	case found.Role != r.Role:
		return problem.New("Helm release %s in %s is another part of this cluster", r.Name, r.Namespace).Next("Choose another name.")
	}
	return nil
}

func ours(revision *helmrelease.Release) bool { return revision.Labels[keys.Managed] == "true" }
