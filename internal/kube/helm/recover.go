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
func (conn *connection) upgradable() bool {
	if conn.last == nil || conn.last.Info.Status == helmrelease.StatusUninstalled {
		return false
	}
	// Only an install runs the install hooks.
	return slices.ContainsFunc(conn.history, succeeded) || hooksOf(conn.last) == ""
}

// recoverFailedRevision cleans up after a revision that failed or was interrupted, so that Helm can make the next. It
// keeps the objects of manifest.
func (conn *connection) recoverFailedRevision(ctx context.Context, manifest string) error {
	last := conn.last
	if last == nil || succeeded(last) || last.Info.Status == helmrelease.StatusUninstalled {
		return nil
	}
	if last.Info.Status != helmrelease.StatusFailed {
		// Helm would wait for it for ever.
		last.SetStatus(helmrelease.StatusFailed, "Interrupted while "+last.Info.Status.String())
		if err := conn.Releases.Update(last); err != nil {
			return err
		}
	}
	return errors.Join(conn.removeHooks(ctx), conn.removeOrphans(manifest))
}

// removeHooks deletes the hooks that Helm would refuse to create again.
func (conn *connection) removeHooks(ctx context.Context) error {
	for _, hook := range conn.last.Hooks {
		if hook.LastRun.StartedAt.IsZero() || len(hook.DeletePolicies) == 0 || slices.Contains(hook.DeletePolicies, helmrelease.HookBeforeHookCreation) {
			continue
		}
		record, err := conn.kube.CoreV1().Secrets(conn.Namespace).Get(ctx, recordName(conn.last), metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, o := range split(hook.Manifest) {
			// A hook has no owner annotation. An object older than the revision is not ours, but what it failed on.
			if err := conn.removeIf(o, func(live *unstructured.Unstructured) bool {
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
func (conn *connection) removeOrphans(manifest string) error {
	seen := idsIn(manifest, conn.Namespace)
	for _, revision := range slices.Backward(conn.history) {
		for _, o := range split(revision.Manifest) {
			id := o.idIn(conn.Namespace)
			if seen[id] {
				continue
			}
			seen[id] = true
			if err := conn.removeIf(o, func(live *unstructured.Unstructured) bool {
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

func (conn *connection) removeIf(o object, ours func(*unstructured.Unstructured) bool) error {
	if o.retained() || o.kept() {
		return nil
	}
	info, live, err := conn.readLive(o)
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
