package csi

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/loss"
	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/kube/workload"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// ErrTaken means that the driver, or the name of one of its classes, belongs to another tool.
var ErrTaken = errors.New("the Cinder CSI driver cannot be installed")

// rendering is what the chart, the values and the overlay come to.
type rendering struct {
	release *helm.Release
	classes []storagev1.StorageClass
	images  []string
}

func render(ctx context.Context, o Options) (r rendering, err error) {
	if r.release, err = Release(o); err != nil {
		return r, err
	}
	manifest, err := r.release.Render(ctx, o.CCM.KubernetesVersion)
	if err != nil {
		return r, err
	}
	const next = "Check csi.values and csi.kustomize."
	pods, err := helm.Pods(manifest)
	if err == nil {
		r.classes, err = helm.Decode[storagev1.StorageClass](manifest, "StorageClass")
	}
	if err != nil {
		return r, problem.Usage("the CSI driver's %w", err).Next(next)
	}
	for _, pod := range pods {
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			r.images = append(r.images, container.Image)
			if name := workload.Flag(container, "cluster"); isController(container) && name != o.CCM.ClusterName {
				return rendering{}, problem.Usage("the CSI driver would label its volumes as those of cluster %q, where `down` looks for %q", name, o.CCM.ClusterName).
					Next(next)
			}
		}
	}
	return r, nil
}

func isController(container corev1.Container) bool {
	return isPlugin(container) && workload.Flag(container, "provide-controller-service") != "false"
}

// Images returns the images that the driver's pods run. It fails if the values or the overlay do not render.
func Images(ctx context.Context, o Options) ([]string, error) {
	rendered, err := render(ctx, o)
	return pick.Distinct(rendered.images), err
}

// IsDefault reports whether a class serves the claims that name none.
func IsDefault(class storagev1.StorageClass) bool {
	return class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" ||
		class.Annotations["storageclass.beta.kubernetes.io/is-default-class"] == "true"
}

func inOurRelease(object metav1.ObjectMeta) bool {
	return helm.InRelease(object.Annotations, Namespace, ReleaseName)
}

// madeFromOurChart also holds once Argo CD has taken over, which leaves no mark of Helm's.
func madeFromOurChart(object metav1.ObjectMeta) bool {
	return inOurRelease(object) || strings.HasPrefix(object.Annotations["argocd.argoproj.io/tracking-id"], ReleaseName+":")
}

// readDriver returns nil if the cluster has no Cinder CSI driver.
func readDriver(ctx context.Context, kubeClient *kube.Client) (*storagev1.CSIDriver, error) {
	driver, err := kubeClient.StorageV1().CSIDrivers().Get(ctx, Driver, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading CSIDriver %s: %w", Driver, err)
	}
	return driver, nil
}

// yieldDefault leaves another default class its place. It returns the cluster's classes.
func (o *Options) yieldDefault(ctx context.Context, kubeClient *kube.Client) ([]storagev1.StorageClass, error) {
	live, err := kubeClient.StorageClasses(ctx)
	o.NotDefault = slices.ContainsFunc(live, func(class storagev1.StorageClass) bool {
		return IsDefault(class) && !madeFromOurChart(class.ObjectMeta)
	})
	return live, err
}

// Fit returns the options with which another engine takes over the cluster's driver, or nil if that is another tool's.
func Fit(ctx context.Context, kubeClient *kube.Client, o Options) (*Options, error) {
	driver, err := readDriver(ctx, kubeClient)
	if err != nil || driver != nil && !madeFromOurChart(driver.ObjectMeta) {
		return nil, err
	}
	_, err = o.yieldDefault(ctx, kubeClient)
	return &o, err
}

// prepare fits the release to the cluster. It also returns our classes that must be made anew, as
// Kubernetes refuses to change what a class makes.
func prepare(ctx context.Context, kubeClient *kube.Client, o Options) (chart *helm.Release, outdated []storagev1.StorageClass, err error) {
	installed, err := helm.Find(kubeClient, Namespace, ReleaseName)
	if err != nil {
		return nil, nil, err
	}
	driver, err := readDriver(ctx, kubeClient)
	if err != nil {
		return nil, nil, err
	}
	if driver != nil && !inOurRelease(driver.ObjectMeta) || installed != nil && !installed.Ours {
		return nil, nil, problem.New("%w, as this cluster has one that was installed another way", ErrTaken).
			Next("Keep that one and set csi.enabled to false, or remove it first. Its volumes stay, and ours serves them.")
	}
	live, err := o.yieldDefault(ctx, kubeClient)
	if err != nil {
		return nil, nil, err
	}
	rendered, err := render(ctx, o)
	if err != nil {
		return nil, nil, err
	}
	for _, have := range live {
		want := pick.First(rendered.classes, func(class storagev1.StorageClass) bool { return class.Name == have.Name })
		switch {
		case want == nil:
		case !inOurRelease(have.ObjectMeta):
			cause := ErrTaken
			if installed != nil {
				cause = errors.New("the Cinder CSI driver cannot be updated")
			}
			return nil, nil, problem.New("%w, as this cluster has a StorageClass %s that was made another way", cause, have.Name).
				Next("Delete that class, which leaves its volumes as they are, or change the csi section.")
		case !makesTheSame(have, *want):
			outdated = append(outdated, have)
		}
	}
	return rendered.release, outdated, nil
}

func makesTheSame(have, want storagev1.StorageClass) bool {
	return have.Provisioner == want.Provisioner && maps.Equal(have.Parameters, want.Parameters) &&
		(want.ReclaimPolicy == nil || reflect.DeepEqual(have.ReclaimPolicy, want.ReclaimPolicy)) &&
		(want.VolumeBindingMode == nil || reflect.DeepEqual(have.VolumeBindingMode, want.VolumeBindingMode))
}

// Plan says what Install would change. It changes nothing itself.
func Plan(ctx context.Context, kubeClient *kube.Client, o Options) (addons.Plan, error) {
	chart, outdated, err := prepare(ctx, kubeClient, o)
	if err != nil {
		return addons.Plan{}, err
	}
	found, err := chart.Compare(ctx, kubeClient)
	if apierrors.IsInvalid(err) && len(outdated) > 0 {
		// A class was made anew by hand, and no patch can undo that.
		found.Change, err = "restore edited StorageClass "+outdated[0].Name, nil
	}
	plan := addons.Plan{ReleaseChange: api.ReleaseChange{Name: ReleaseName, Namespace: Namespace, Diff: found.Diff}, Detail: found.Change}
	if found.First {
		plan.Action = graph.Create
	} else if found.Change != "" {
		plan.Action = graph.Update
	}
	return plan, err
}

// Install brings the driver to a cluster that has the CCM's Secret, and waits until it runs on every node.
func Install(ctx context.Context, task *progress.Task, kubeClient *kube.Client, o Options) error {
	driver := addons.Addon{Subject: "the CSI driver", Ready: running, Grace: grace}
	var outdated []storagev1.StorageClass
	err := addons.Retry(ctx, func(ctx context.Context) (err error) {
		driver.Release, outdated, err = prepare(ctx, kubeClient, o)
		return err
	})
	if err != nil {
		return err
	}
	driver.Before = func(ctx context.Context, kubeClient *kube.Client) error {
		// This costs the volumes that exist nothing, as a class is read only when one is made or grown.
		for _, class := range outdated {
			err := kubeClient.StorageV1().StorageClasses().Delete(ctx, class.Name, *metav1.NewPreconditionDeleteOptions(string(class.UID)))
			// With a conflict, the name is another object's by now.
			if kube.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
				return fmt.Errorf("replacing StorageClass %s: %w", class.Name, err)
			}
		}
		return nil
	}
	return driver.Install(ctx, task, kubeClient)
}

// PlanRemoval says what Uninstall would do. It has no action unless the cluster has our release.
func PlanRemoval(ctx context.Context, kubeClient *kube.Client) (plan addons.Plan, err error) {
	found, err := helm.Find(kubeClient, Namespace, ReleaseName)
	if found == nil || !found.Ours {
		return plan, err
	}
	volumes, err := kubeClient.VolumesOf(ctx, Driver)
	plan.Action = graph.Delete
	plan.Losses = loss.Of("removing the Cinder CSI driver", api.Strands, "PersistentVolume", volumes)
	if len(volumes) > 0 {
		plan.Disruptive = true
		plan.Detail = fmt.Sprintf("its volumes (%d) stay in Cinder, but can then be neither mounted nor unmounted", len(volumes))
	}
	return plan, err
}

// Uninstall removes our release with its classes. Claims, PersistentVolumes and Cinder's volumes stay.
func Uninstall(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
	driver := addons.Addon{Release: &helm.Release{Name: ReleaseName, Namespace: Namespace}}
	return driver.Remove(ctx, task, kubeClient)
}
