package helm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	helmkube "helm.sh/helm/v3/pkg/kube"
	helmrelease "helm.sh/helm/v3/pkg/release"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func succeeded(revision *helmrelease.Release) bool {
	return revision.Info.Status == helmrelease.StatusDeployed || revision.Info.Status == helmrelease.StatusSuperseded
}

// upgradable reports whether the next revision is an upgrade.
func upgradable(history []*helmrelease.Release) bool {
	if len(history) == 0 || history[len(history)-1].Info.Status == helmrelease.StatusUninstalled {
		return false
	}
	// Only an install runs the install hooks.
	return slices.ContainsFunc(history, succeeded) || hooksOf(history[len(history)-1]) == ""
}

// recoverFailedRevision cleans up after a revision that failed or was interrupted, so that Helm can make the next. It
// keeps the objects of manifest.
func recoverFailedRevision(ctx context.Context, conn *connection, history []*helmrelease.Release, manifest string) error {
	if len(history) == 0 {
		return nil
	}
	last := history[len(history)-1]
	if succeeded(last) || last.Info.Status == helmrelease.StatusUninstalled {
		return nil
	}
	if last.Info.Status != helmrelease.StatusFailed {
		// Helm would wait for it for ever.
		last.SetStatus(helmrelease.StatusFailed, "Interrupted while "+last.Info.Status.String())
		if err := conn.Releases.Update(last); err != nil {
			return err
		}
	}
	return errors.Join(removeHooks(ctx, conn, last), removeOrphans(conn, history, manifest))
}

// removeHooks deletes the hooks that Helm would refuse to create again.
func removeHooks(ctx context.Context, conn *connection, last *helmrelease.Release) error {
	for _, hook := range last.Hooks {
		if hook.LastRun.StartedAt.IsZero() || len(hook.DeletePolicies) == 0 || slices.Contains(hook.DeletePolicies, helmrelease.HookBeforeHookCreation) {
			continue
		}
		record, err := conn.kube.CoreV1().Secrets(last.Namespace).Get(ctx, recordName(last), metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, o := range split(hook.Manifest) {
			// A hook has no owner annotation. An object older than the revision is not ours, but what it failed on.
			if err := removeIf(conn, o, func(live *unstructured.Unstructured) bool {
				return !live.GetCreationTimestamp().Time.Before(record.CreationTimestamp.Time)
			}); err != nil {
				return err
			}
		}
	}
	return nil
}

// removeOrphans deletes the objects of failed revisions that manifest lacks. Helm would lose track of them, as it
// compares only two revisions.
func removeOrphans(conn *connection, history []*helmrelease.Release, manifest string) error {
	seen := map[string]bool{}
	first := func(o object) bool {
		id := o.idIn(history[0].Namespace)
		before := seen[id]
		seen[id] = true
		return !before
	}
	for _, o := range split(manifest) {
		first(o)
	}
	for _, revision := range slices.Backward(history) {
		for _, o := range split(revision.Manifest) {
			if !first(o) {
				continue
			}
			if err := removeIf(conn, o, func(live *unstructured.Unstructured) bool {
				return InRelease(live.GetAnnotations(), revision.Namespace, revision.Name)
			}); err != nil {
				return err
			}
		}
		if succeeded(revision) {
			break
		}
	}
	return nil
}

func removeIf(conn *connection, o object, ours func(*unstructured.Unstructured) bool) error {
	if o.retained() || o.kept() {
		return nil
	}
	info, live, err := readLive(conn, o)
	if live == nil || !ours(live) || live.GetAnnotations()[helmkube.ResourcePolicyAnno] == helmkube.KeepPolicy {
		return err
	}
	if _, errs := conn.KubeClient.Delete(helmkube.ResourceList{info}); len(errs) > 0 {
		return fmt.Errorf("removing %s, which a failed revision left: %w", o, errors.Join(errs...))
	}
	return nil
}

// recordName is that of the Secret in which Helm keeps a revision.
func recordName(revision *helmrelease.Release) string {
	return fmt.Sprintf("sh.helm.release.v1.%s.v%d", revision.Name, revision.Version)
}
