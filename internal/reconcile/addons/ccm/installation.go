package ccm

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/kube/workload"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
)

// installation is what a cluster holds that concerns the CCM.
type installation struct {
	cloudconfig.Cluster
	version string
	// taken says that someone else's Secret has the name of ours.
	taken bool
	// release may be someone else's.
	release   *helm.Info
	workloads []instance
	// handedOver lets another engine run the CCM that reads our Secret.
	handedOver bool
}

// instance is a workload that runs a CCM.
type instance struct {
	*workload.Workload
	container corev1.Container
}

func survey(ctx context.Context, kubeClient *kube.Client) (*installation, error) {
	system, err := kubeClient.CoreV1().Namespaces().Get(ctx, Namespace, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reaching the cluster: %w", err)
	}
	version, err := kubeClient.Discovery().ServerVersion()
	if err != nil {
		return nil, fmt.Errorf("reading the cluster's version: %w", err)
	}
	found := &installation{Cluster: cloudconfig.Cluster{Client: kubeClient, UID: string(system.UID), CCM: addon()}, version: version.GitVersion}
	// Someone who may not read Secrets can still be told what runs.
	if found.workloads, err = findInstances(ctx, kubeClient, metav1.NamespaceAll); err != nil {
		return nil, err
	}
	if found.Secret, err = cloudconfig.ReadSecret(ctx, kubeClient, Namespace, cloudconfig.SecretName); err != nil {
		return found, err
	}
	if found.Secret != nil && !cloudconfig.IsOurs(found.Secret) {
		found.Secret, found.taken = nil, true
	}
	found.release, err = helm.Find(kubeClient, Namespace, ReleaseName)
	return found, err
}

func findInstances(ctx context.Context, kubeClient *kube.Client, namespace string) ([]instance, error) {
	all, err := workload.List(ctx, kubeClient, namespace, workload.DaemonSet, workload.Deployment)
	if err != nil {
		return nil, fmt.Errorf("looking for a CCM: %w", err)
	}
	pods, err := workload.List(ctx, kubeClient, Namespace, workload.Pod)
	if err != nil {
		return nil, fmt.Errorf("looking for a CCM: %w", err)
	}
	// What is left are static pods, bare pods and those of other controllers.
	for _, pod := range pods {
		if owner := metav1.GetControllerOf(pod); owner == nil || owner.Kind != workload.DaemonSet && owner.Kind != "ReplicaSet" {
			all = append(all, pod)
		}
	}
	var found []instance
	for _, w := range all {
		c := pick.First(w.Template.Spec.Containers, cloudconfig.IsCCM)
		// One elsewhere that has a kubeconfig serves a control plane that this cluster only hosts.
		if c != nil && (w.Namespace == Namespace || workload.Flag(*c, "kubeconfig") == "") {
			found = append(found, instance{w, *c})
		}
	}
	return found, nil
}

func (w instance) clusterName() string {
	return cmp.Or(workload.Flag(w.container, "cluster-name"), "kubernetes")
}

// settings reads the cloud.conf that the workload mounts. It returns nil if that is not in a Secret that we may read.
func (w instance) settings(ctx context.Context, kubeClient *kube.Client) (*cloudconfig.Settings, error) {
	file := workload.Flag(w.container, "cloud-config")
	for _, mount := range w.container.VolumeMounts {
		volume := pick.First(w.Template.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name && v.Secret != nil })
		if folder := path.Clean(mount.MountPath); volume == nil || folder != path.Dir(file) && folder != file {
			continue
		}
		source, key := volume.Secret, cmp.Or(mount.SubPath, path.Base(file))
		if item := pick.First(source.Items, func(item corev1.KeyToPath) bool { return item.Path == key }); item != nil {
			key = item.Key
		}
		secret, err := cloudconfig.ReadSecret(ctx, kubeClient, w.Namespace, source.SecretName)
		if secret != nil {
			return cloudconfig.ParseConf(secret.Data[key]), nil
		} else if !apierrors.IsForbidden(err) {
			return nil, err
		}
	}
	return nil, nil
}

func (w instance) inOurRelease() bool { return helm.InRelease(w.Annotations, Namespace, ReleaseName) }

func (w instance) usesOurSecret() bool {
	return w.Namespace == Namespace && cloudconfig.ReadsSecret(w.Template.Spec)
}

func (s *installation) installed() bool { return s.release != nil && s.release.Ours }

// foreign returns a CCM that we did not install.
func (s *installation) foreign() *instance {
	for _, w := range s.workloads {
		if s.handedOver && !s.taken && w.usesOurSecret() {
			continue
		}
		// Helm's mark outlives a record that was deleted by hand, and our Secret then vouches for it.
		if !w.inOurRelease() || !s.installed() && (s.release != nil || s.Secret == nil) {
			return &w
		}
	}
	return nil
}

// clusterName is the name that a CCM here has or had, or "".
func (s *installation) clusterName() string {
	if len(s.workloads) > 0 {
		return s.workloads[0].clusterName()
	}
	if s.Secret != nil {
		return s.Secret.Annotations[keys.ClusterName]
	}
	return ""
}

// admit surveys the cluster, and refuses an install that would harm a CCM that is there, or its load balancers.
func (s *setup) admit(ctx context.Context, kubeClient *kube.Client) error {
	found, err := survey(ctx, kubeClient)
	if err != nil {
		return err
	}
	s.found = found
	found.handedOver = s.options.SecretOnly
	const next = "Two would fight over the load balancers. Keep that one and check it with `verify`, or remove it first"
	if other := found.foreign(); other != nil {
		return problem.New("this cluster already has a CCM that was installed another way: %s, with cluster name %q", other, other.clusterName()).
			Next(next+" and install with --cluster-name %s.", other.clusterName())
	}
	if found.taken {
		return cloudconfig.ForeignSecret()
	}
	if name := found.clusterName(); name != "" && name != s.options.ClusterName {
		return problem.Usage("the CCM's cluster name is %q and cannot become %q", name, s.options.ClusterName).
			Next("Its load balancers are known by that name. Leave the name as it is.")
	}
	if found.release != nil || found.Secret != nil || found.handedOver {
		return nil
	}
	// A CCM that runs outside the cluster shows only in the lease that it keeps renewing.
	before, err := leaseRenewal(ctx, kubeClient)
	if err != nil || time.Since(before).Abs() > 10*time.Minute {
		return err
	}
	if err := wait.Sleep(ctx, 5*time.Second); err != nil {
		return err
	}
	after, err := leaseRenewal(ctx, kubeClient)
	if err == nil && after.After(before) {
		return problem.New("a CCM that is not among this cluster's workloads keeps renewing Lease %s in %s", leaseName, Namespace).Next(next + ".")
	}
	return err
}

// leaseRenewal returns when a CCM last said that it leads, or the zero time.
func leaseRenewal(ctx context.Context, kubeClient *kube.Client) (time.Time, error) {
	lease, err := kubeClient.CoordinationV1().Leases(Namespace).Get(ctx, leaseName, metav1.GetOptions{})
	if err != nil || lease.Spec.RenewTime == nil {
		return time.Time{}, kube.IgnoreNotFound(err)
	}
	return lease.Spec.RenewTime.Time, nil
}

// RunsIn reports whether the pod runs a CCM for OpenStack, whoever installed it.
func RunsIn(pod corev1.PodSpec) bool { return slices.ContainsFunc(pod.Containers, cloudconfig.IsCCM) }
