package helm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"helm.sh/helm/v3/pkg/action"
	helmrelease "helm.sh/helm/v3/pkg/release"
	"helm.sh/helm/v3/pkg/releaseutil"
	"helm.sh/helm/v3/pkg/storage/driver"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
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
	conn := r.connect(kubeClient)
	p, err := conn.plan(ctx)
	if err != nil || p.change == "" {
		return "", r.redactError(err, nil)
	}
	result, err := conn.apply(ctx, p)
	if err == nil {
		return p.change, nil
	}
	// These are the secrets in everything that the attempt has sent or replaced.
	secrets := slices.Concat(secretsIn(p.manifest+p.hooks, r.Values), secretsOf(result), secretsOf(conn.history...))
	for _, revision := range conn.history {
		secrets = append(secrets, redact.FindAll(revision.Config)...)
	}
	return "", r.redactError(fmt.Errorf("installing Helm release %s: %w", r.Name, err), secrets)
}

func (conn *connection) apply(ctx context.Context, p *plan) (*helmrelease.Release, error) {
	parsed, values, err := conn.chartAndValues()
	if err != nil {
		return nil, err
	}
	if err := conn.refuseLosses(ctx, p.manifest); err != nil {
		return nil, err
	}
	for _, work := range p.preApply {
		if err := work.write(ctx); err != nil {
			return nil, fmt.Errorf("%s: %w", work.change, err)
		}
	}
	if err := conn.adoptRetained(ctx, p); err != nil {
		return nil, err
	}
	if err := conn.recoverFailedRevision(ctx, p.manifest); err != nil {
		return nil, err
	}
	labels, renderer := map[string]string{keys.Managed: "true"}, kustomizer{conn.Release, io.Discard}
	if conn.Role != "" {
		labels[keys.Role] = conn.Role
		labels[keys.Overlay] = p.overlay
	}
	if conn.upgradable() {
		upgrade := action.NewUpgrade(conn.Configuration)
		upgrade.Namespace, upgrade.Labels, upgrade.Description = conn.Namespace, labels, p.description()
		upgrade.PostRenderer, upgrade.Timeout = renderer, hookTimeout
		upgrade.ResetValues, upgrade.MaxHistory = true, maxHistory
		return upgrade.RunWithContext(ctx, conn.Name, parsed, values)
	}
	install := action.NewInstall(conn.Configuration)
	install.ReleaseName, install.Namespace, install.Labels, install.Description = conn.Name, conn.Namespace, labels, p.description()
	install.PostRenderer, install.Timeout = renderer, hookTimeout
	install.Replace, install.SkipCRDs = true, true
	return install.RunWithContext(ctx, parsed, values)
}

// Remove uninstalls a release of ours, with its history. It needs no chart, and one that is gone is no error.
func (r *Release) Remove(ctx context.Context, kubeClient *kube.Client) error {
	conn := r.connect(kubeClient)
	err := conn.readOwnHistory()
	if err != nil || conn.last == nil {
		return err
	}
	if err := conn.refuseLosses(ctx, ""); err != nil {
		return err
	}
	err = conn.recoverFailedRevision(ctx, conn.last.Manifest)
	if err == nil {
		uninstall := action.NewUninstall(conn.Configuration)
		uninstall.Timeout, uninstall.DeletionPropagation = hookTimeout, "background"
		// An object's finalizer may need the release that goes next, and a successor may need its name.
		uninstall.Wait = r.Role != ""
		_, err = interruptibly(ctx, func() (*helmrelease.UninstallReleaseResponse, error) { return uninstall.Run(r.Name) })
	}
	if err != nil && ctx.Err() == nil {
		err = errors.Join(err, conn.finalizerErrors())
	}
	if err != nil {
		return r.redactError(fmt.Errorf("removing Helm release %s: %w", r.Name, err), secretsOf(conn.history...))
	}
	return nil
}

// finalizerErrors returns an error for each object that waits for a finalizer. Helm's own error does not name them.
func (conn *connection) finalizerErrors() (held error) {
	for _, o := range split(conn.last.Manifest) {
		_, live, err := conn.readLive(o)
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

func (conn *connection) readHistory() (err error) {
	conn.history, err = conn.Releases.History(conn.Name)
	if err != nil && !errors.Is(err, driver.ErrReleaseNotFound) {
		return fmt.Errorf("reading Helm release %s: %w", conn.Name, err)
	}
	releaseutil.SortByRevision(conn.history)
	if len(conn.history) > 0 {
		conn.last = conn.history[len(conn.history)-1]
	}
	return nil
}

// readOwnHistory refuses a release that belongs to another tool or role.
func (conn *connection) readOwnHistory() error {
	if err := conn.readHistory(); err != nil {
		return err
	}
	return conn.Owns(conn.info())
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
