package controller

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
)

// stopTimeout is a pod's time to end, and a little more.
const stopTimeout = 40 * time.Second

// Uninstall removes the release, the credential and the Secrets. Backups stay, and so do the namespace and Karpenter's
// definitions, which may hold objects of the user's. Of d it needs only the file, the session and the cluster's name.
func (d Desired) Uninstall(ctx context.Context, task *progress.Task, client *kube.Client) error {
	installed, err := readPatiently(ctx, client)
	if err != nil {
		return err
	}
	release := addons.Addon{Release: &helm.Release{Name: ReleaseName, Namespace: Namespace}}
	if err := release.Remove(ctx, task, client); err != nil {
		return err
	}
	d.Settings = &controllerconfig.Settings{}
	if _, err := d.credentials(installed, nil).Settle(ctx, task.Reporter, nil); err != nil {
		return err
	}
	err = addons.Retry(ctx, func(ctx context.Context) error {
		status := client.CoreV1().ConfigMaps(Namespace).Delete(ctx, controllerconfig.StatusConfigMap, metav1.DeleteOptions{})
		lease := client.CoordinationV1().Leases(Namespace).Delete(ctx, controllerconfig.LeaderLease, metav1.DeleteOptions{})
		return errors.Join(kube.IgnoreNotFound(status), kube.IgnoreNotFound(lease), endTalosAccess(ctx, client))
	})
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(installed)) {
		if err := installed.remove(ctx, client, name); err != nil {
			return err
		}
	}
	return nil
}

// endTalosAccess deletes the ServiceAccount that the controller has made for backups, and the key that Talos gave it.
func endTalosAccess(ctx context.Context, client *kube.Client) error {
	const name = controllerconfig.TalosSecret
	account := client.Discovery().RESTClient().Delete().AbsPath("/apis/talos.dev/v1alpha1/namespaces", Namespace, "serviceaccounts", name)
	if err := account.Do(ctx).Error(); err != nil {
		return kube.IgnoreNotFound(err)
	}
	return kube.IgnoreNotFound(client.CoreV1().Secrets(Namespace).Delete(ctx, name, metav1.DeleteOptions{}))
}

// HasPods reports whether the controller's Deployment asks for any.
func HasPods(ctx context.Context, client *kube.Client) (bool, error) {
	deployment, err := readDeployment(ctx, client)
	return deployment != nil && deployment.Desired > 0, err
}

// Stop scales the controller to zero, and waits a short while for its pods to end. The next Install starts it again.
func Stop(ctx context.Context, client *kube.Client) error {
	return wait.For(ctx, "the controller to stop", stopTimeout, func(ctx context.Context) (string, error) {
		deployment, err := readDeployment(ctx, client)
		if deployment == nil {
			return "", err
		}
		if deployment.Desired > 0 {
			const none = `{"spec":{"replicas":0}}`
			_, err := client.AppsV1().Deployments(Namespace).Patch(ctx, ReleaseName, types.MergePatchType, []byte(none), metav1.PatchOptions{})
			return "it is told to stop", err
		}
		pods, err := deployment.Pods(ctx, client)
		for _, pod := range pods {
			if pod.Status.Phase == corev1.PodRunning {
				return "pod " + pod.Name + " still runs", nil
			}
		}
		return "", err
	})
}
