package cluster

import (
	"cmp"
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/catalog/cni"
	"github.com/openstack-talos/openstack-talos/internal/catalog/release"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/workload"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// The parts that every cluster has.
const (
	PartCCM = "cloud controller manager"
	PartCSI = "Cinder CSI driver"
	PartCNI = "CNI"
)

// PartController is a part of a cluster whose file needs it.
const PartController = "controller"

// calicoNamespace is where Calico's operator runs it.
const calicoNamespace = "calico-system"

// PartAddon names an add-on as a part of the cluster.
func PartAddon(name string) string { return "add-on " + name }

// Workload is a DaemonSet, Deployment or StatefulSet of the CCM, the CSI driver,
// the CNI, kube-proxy, CoreDNS, the controller or one of the file's add-ons.
type Workload struct {
	Part, Namespace string
	// Pending says what it still lacks, or is "".
	Pending string
}

// ReadWorkloads reads the workloads of the cluster's own parts. The file may be nil.
func ReadWorkloads(ctx context.Context, kubeClient *kube.Client, file *spec.Cluster) ([]Workload, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*wait.CallTimeout)
	defer cancel()
	client, err := metadata.NewForConfig(kubeClient.Config)
	if err != nil {
		return nil, err
	}
	known := partsOf(file)
	var workloads []Workload
	for kind, resource := range map[string]string{"DaemonSet": "daemonsets", "Deployment": "deployments", "StatefulSet": "statefulsets"} {
		list, err := client.Resource(appsv1.SchemeGroupVersion.WithResource(resource)).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, fmt.Errorf("listing %s: %w", resource, err)
		}
		for _, item := range list.Items {
			part := known.of(item.ObjectMeta)
			if part == "" {
				continue
			}
			rollout, err := workload.Rollout(ctx, kubeClient, kind, item.Namespace, item.Name)
			if rollout.Pending == "" && err != nil && !apierrors.IsNotFound(err) {
				return nil, err
			}
			workloads = append(workloads, Workload{Part: part, Namespace: item.Namespace, Pending: rollout.Pending})
		}
	}
	return workloads, nil
}

type releaseKey struct{ namespace, name string }

// parts tells which part of the cluster a workload belongs to, by its release.
type parts map[releaseKey]string

func partsOf(file *spec.Cluster) parts {
	known := parts{
		{release.CloudNamespace, release.CCM}:             PartCCM,
		{release.CloudNamespace, release.CSI}:             PartCSI,
		{release.ControllerNamespace, release.Controller}: PartController,
	}
	if file == nil {
		return known
	}
	if file.CNI.HasChart() {
		known[releaseKey{cni.ChartOf(file, nil).Namespace, file.CNI.Name}] = PartCNI
	}
	for _, addon := range file.Addons {
		known[releaseKey{release.AddonNamespace(addon), addon.Name}] = PartAddon(addon.Name)
	}
	return known
}

// of returns "" for a workload that is the user's own. It goes by labels too, as Talos and Argo CD keep no Helm release.
func (p parts) of(object metav1.ObjectMeta) string {
	name := cmp.Or(object.Annotations["meta.helm.sh/release-name"], object.Labels["app.kubernetes.io/instance"])
	if part := p[releaseKey{object.Namespace, name}]; part != "" {
		return part
	}
	if object.Namespace != metav1.NamespaceSystem && object.Namespace != calicoNamespace {
		return ""
	}
	switch object.Labels["k8s-app"] {
	case "flannel", "cilium", "calico-node":
		return PartCNI
	case "kube-proxy":
		return "kube-proxy"
	case "kube-dns":
		return "CoreDNS"
	}
	if object.Labels["app"] == "openstack-cinder-csi" { // upstream's chart
		return PartCSI
	}
	return ""
}
