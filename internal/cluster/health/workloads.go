package health

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"

	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/workload"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/csi"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// The parts that every cluster has. An add-on is "add-on NAME".
const (
	CCM = "cloud controller manager"
	CSI = "Cinder CSI driver"
	CNI = "CNI"
)

// calicoNamespace is where Calico's operator runs it.
const calicoNamespace = "calico-system"

// Addon names an add-on as the subject of a fault.
func Addon(name string) string { return "add-on " + name }

// parts tells which part of the cluster a workload belongs to, by the namespace and name of its release.
type parts map[[2]string]string

func partsOf(file *spec.Cluster) parts {
	known := parts{{ccm.Namespace, ccm.ReleaseName}: CCM, {csi.Namespace, csi.ReleaseName}: CSI}
	if file == nil {
		return known
	}
	for _, r := range addons.Resolve(file, addons.Addresses{ControlPlanes: []string{addons.SampleAddress}}) {
		known[[2]string{r.Namespace, r.Name}] = Addon(r.Name)
		if r.CNI {
			known[[2]string{r.Namespace, r.Name}] = CNI
		}
	}
	return known
}

// of returns "" for a workload that is the user's own. It goes by labels too, as Talos and Argo CD keep no Helm release.
func (p parts) of(workload metav1.ObjectMeta) string {
	name := cmp.Or(workload.Annotations["meta.helm.sh/release-name"], workload.Labels["app.kubernetes.io/instance"])
	if part := p[[2]string{workload.Namespace, name}]; part != "" {
		return part
	}
	if workload.Namespace != metav1.NamespaceSystem && workload.Namespace != calicoNamespace {
		return ""
	}
	switch workload.Labels["k8s-app"] {
	case "flannel", "cilium", "calico-node":
		return CNI
	case "kube-proxy":
		return "kube-proxy"
	case "kube-dns":
		return "CoreDNS"
	}
	if workload.Labels["app"] == "openstack-cinder-csi" { // upstream's chart
		return CSI
	}
	return ""
}

// Workloads returns a fault for each workload that lacks pods, among those of the CCM, the CSI driver,
// the CNI, kube-proxy, CoreDNS and the file's add-ons. The file may be nil.
func Workloads(ctx context.Context, kubeClient *kube.Client, file *spec.Cluster) (faults []Fault, err error) {
	client, err := metadata.NewForConfig(kubeClient.Config)
	if err != nil {
		return nil, err
	}
	known := partsOf(file)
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
			if rollout.Pending != "" {
				faults = append(faults, Fault{WorkloadNotReady, part, rollout.Pending, "Look at `kubectl get pods,events -n " + item.Namespace + "`."})
			} else if err != nil && !apierrors.IsNotFound(err) {
				return nil, err
			}
		}
	}
	slices.SortFunc(faults, func(a, b Fault) int { return cmp.Compare(a.String(), b.String()) })
	return faults, nil
}
