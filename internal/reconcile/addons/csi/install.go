package csi

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"helm.sh/helm/v3/pkg/releaseutil"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
)

// ErrTaken means that the driver, or the name of one of its classes, belongs to another tool.
var ErrTaken = errors.New("the Cinder CSI driver cannot be installed")

// rendering is what the chart, the values and the overlay come to.
type rendering struct {
	classes []storagev1.StorageClass
	images  []string
}

func render(ctx context.Context, chart *helm.Release, o Options) (*rendering, error) {
	manifest, err := chart.Render(ctx, o.CCM.KubernetesVersion)
	if err != nil {
		return nil, err
	}
	const next = "Check csi.values and csi.kustomize."
	var result rendering
	for _, document := range releaseutil.SplitManifests(manifest) {
		var kind metav1.TypeMeta
		var class storagev1.StorageClass
		var template corev1.PodTemplateSpec
		switch err = yaml.Unmarshal([]byte(document), &kind); kind.Kind {
		case "StorageClass":
			err = yaml.Unmarshal([]byte(document), &class)
			result.classes = append(result.classes, class)
		case "DaemonSet", "Deployment":
			template, err = helm.PodTemplate(document)
		}
		if err != nil {
			return nil, problem.Usage("the CSI driver's %s is not valid: %w", kind.Kind, err).Next(next)
		}
		pod := template.Spec
		for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
			result.images = append(result.images, container.Image)
			if name, isController := clusterOf(container); isController && name != o.CCM.ClusterName {
				return nil, problem.Usage("the CSI driver would mark its volumes as those of cluster %q, where `down` looks for %q", name, o.CCM.ClusterName).Next(next)
			}
		}
	}
	result.images = slices.Compact(slices.Sorted(slices.Values(result.images)))
	return &result, nil
}

func clusterOf(container corev1.Container) (name string, isController bool) {
	args := slices.Concat(container.Command, container.Args)
	for i, arg := range args {
		if value, ok := strings.CutPrefix(arg, "--cluster="); ok {
			name = value
		} else if arg == "--cluster" && i+1 < len(args) {
			name = args[i+1]
		}
	}
	return name, isPlugin(container) && !slices.Contains(args, "--provide-controller-service=false")
}

// Images returns the images that the driver's pods run. It fails if the values or the overlay do not render.
func Images(ctx context.Context, o Options) ([]string, error) {
	chart, err := Release(o)
	if err != nil {
		return nil, err
	}
	rendered, err := render(ctx, chart, o)
	if err != nil {
		return nil, err
	}
	return rendered.images, nil
}

// IsDefault reports whether a class serves the claims that name none.
func IsDefault(class storagev1.StorageClass) bool {
	return class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" ||
		class.Annotations["storageclass.beta.kubernetes.io/is-default-class"] == "true"
}

func inOurRelease(object metav1.ObjectMeta) bool {
	return object.Annotations["meta.helm.sh/release-name"] == ReleaseName && object.Annotations["meta.helm.sh/release-namespace"] == Namespace
}

// prepare fits the release to the cluster. It also returns our classes that must be made anew, as
// Kubernetes refuses to change what a class makes.
func prepare(ctx context.Context, kubeClient *kube.Client, o Options) (chart *helm.Release, outdated []storagev1.StorageClass, err error) {
	storage := kubeClient.Clientset.StorageV1()
	installed, err := helm.Find(kubeClient, Namespace, ReleaseName)
	if err != nil {
		return nil, nil, err
	}
	driver, err := storage.CSIDrivers().Get(ctx, Driver, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, nil, fmt.Errorf("reading CSIDriver %s: %w", Driver, err)
	}
	if err == nil && !inOurRelease(driver.ObjectMeta) || installed != nil && !installed.Ours {
		return nil, nil, problem.New("%w, as this cluster has one that was installed another way", ErrTaken).
			Next("Keep that one and set csi.enabled to false, or remove it first. Its volumes stay, and ours serves them.")
	}
	live, err := storage.StorageClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, nil, fmt.Errorf("listing StorageClasses: %w", err)
	}
	o.NotDefault = slices.ContainsFunc(live.Items, func(class storagev1.StorageClass) bool { return IsDefault(class) && !inOurRelease(class.ObjectMeta) })
	if chart, err = Release(o); err != nil {
		return nil, nil, err
	}
	rendered, err := render(ctx, chart, o)
	if err != nil {
		return nil, nil, err
	}
	for _, have := range live.Items {
		i := slices.IndexFunc(rendered.classes, func(class storagev1.StorageClass) bool { return class.Name == have.Name })
		switch {
		case i < 0:
		case !inOurRelease(have.ObjectMeta):
			cause := ErrTaken
			if installed != nil {
				cause = errors.New("the Cinder CSI driver cannot be updated")
			}
			return nil, nil, problem.New("%w, as this cluster has a StorageClass %s that was made another way", cause, have.Name).
				Next("Delete that class, which leaves its volumes as they are, or change the csi section.")
		case !makesTheSame(have, rendered.classes[i]):
			outdated = append(outdated, have)
		}
	}
	return chart, outdated, nil
}

func makesTheSame(have, want storagev1.StorageClass) bool {
	return have.Provisioner == want.Provisioner && maps.Equal(have.Parameters, want.Parameters) &&
		(want.ReclaimPolicy == nil || reflect.DeepEqual(have.ReclaimPolicy, want.ReclaimPolicy)) &&
		(want.VolumeBindingMode == nil || reflect.DeepEqual(have.VolumeBindingMode, want.VolumeBindingMode))
}

// Pending says what Install would change, or "" if nothing, and how the objects differ. It changes nothing itself.
func Pending(ctx context.Context, kubeClient *kube.Client, o Options) (change string, diff []string, err error) {
	chart, outdated, err := prepare(ctx, kubeClient, o)
	if err != nil {
		return "", nil, err
	}
	change, diff, err = chart.Preview(ctx, kubeClient)
	if apierrors.IsInvalid(err) && len(outdated) > 0 {
		// A class was made anew by hand, and no patch can undo that.
		return "restore edited StorageClass " + outdated[0].Name, nil, nil
	}
	return change, diff, err
}

// patiently repeats work while the API server is restarting or out of reach.
func patiently(ctx context.Context, work func(context.Context) error) error {
	return wait.For(ctx, "the Kubernetes API", 6*time.Minute, func(ctx context.Context) (string, error) {
		err := work(ctx)
		if kube.Transient(err) || apierrors.IsConflict(err) {
			return err.Error(), nil
		}
		return "", err
	})
}

// Install brings the driver to a cluster that has the CCM's Secret, and waits until
// it runs on every node. It can be repeated, and stopped at any instant.
func Install(ctx context.Context, kubeClient *kube.Client, o Options, task *progress.Task) error {
	task.Status("applying Helm release %s", ReleaseName)
	var change string
	if err := patiently(ctx, func(ctx context.Context) error {
		chart, outdated, err := prepare(ctx, kubeClient, o)
		if err != nil {
			return err
		}
		for _, class := range outdated {
			// A class is read only when a volume is made or grown, so those that exist lose nothing.
			err := kubeClient.Clientset.StorageV1().StorageClasses().Delete(ctx, class.Name, *metav1.NewPreconditionDeleteOptions(string(class.UID)))
			if err != nil && !apierrors.IsNotFound(err) {
				return fmt.Errorf("replacing StorageClass %s: %w", class.Name, err)
			}
		}
		change, err = chart.Apply(ctx, kubeClient)
		return err
	}); err != nil {
		return err
	}
	return awaitRunning(ctx, kubeClient, task, change == "")
}

// Installed reports whether the cluster has our release, and names the volumes that depend on it.
func Installed(ctx context.Context, kubeClient *kube.Client) (installed bool, volumes []string, err error) {
	found, err := helm.Find(kubeClient, Namespace, ReleaseName)
	if found == nil || !found.Ours {
		return false, nil, err
	}
	volumes, err = kubeClient.VolumesOf(ctx, Driver)
	return true, volumes, err
}

// Uninstall removes our release with its classes. Claims, PersistentVolumes and Cinder's volumes stay.
func Uninstall(ctx context.Context, kubeClient *kube.Client, task *progress.Task) error {
	task.Result("removed")
	return patiently(ctx, func(context.Context) error { return helm.Uninstall(kubeClient, Namespace, ReleaseName) })
}
