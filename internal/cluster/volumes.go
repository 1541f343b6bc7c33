package cluster

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/kube"
)

// Volumes are a cluster's PersistentVolumes.
type Volumes struct {
	All []corev1.PersistentVolume
	// Local names, by node, those that exist only there.
	Local map[string][]string
}

// ReadVolumes lists the PersistentVolumes, and finds those that are tied to one node.
func ReadVolumes(ctx context.Context, kubeClient *kube.Client) (Volumes, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*wait.CallTimeout)
	defer cancel()
	all, err := kubeClient.Volumes(ctx)
	if err != nil {
		return Volumes{}, err
	}
	local, err := LocalAmong(all, func(namespace string) ([]corev1.Pod, error) {
		pods, err := kubeClient.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		return pods.Items, nil
	})
	return Volumes{All: all, Local: local}, err
}

// LocalAmong names, by node, the volumes that are tied to it.
func LocalAmong(volumes []corev1.PersistentVolume, podsIn func(namespace string) ([]corev1.Pod, error)) (map[string][]string, error) {
	byNode := map[string][]string{}
	for _, volume := range volumes {
		nodes, err := holders(volume, podsIn)
		if err != nil {
			return nil, err
		}
		for _, node := range pick.Distinct(nodes) {
			byNode[node] = append(byNode[node], kube.VolumeName(volume))
		}
	}
	return byNode, nil
}

// holders names the nodes on whose disk a volume may lie. Provisioners of local
// storage each use a label of their own, with the node's name as its value.
func holders(volume corev1.PersistentVolume, podsIn func(string) ([]corev1.Pod, error)) (nodes []string, err error) {
	terms, claim := kube.VolumeTerms(volume), volume.Spec.ClaimRef
	for _, term := range terms {
		for _, rule := range slices.Concat(term.MatchExpressions, term.MatchFields) {
			// A local volume that several nodes can mount is another folder on each.
			if rule.Operator == corev1.NodeSelectorOpIn && (len(rule.Values) == 1 || volume.Spec.Local != nil) {
				nodes = append(nodes, rule.Values...)
			}
		}
	}
	if volume.Spec.HostPath == nil || claim == nil {
		return nodes, nil
	}
	// A host's path needs no affinity. Its data is where its pods run.
	pods, err := podsIn(claim.Namespace)
	if err != nil {
		return nil, err
	}
	for _, pod := range pods {
		if slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
			return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim.Name
		}) {
			nodes = append(nodes, pod.Spec.NodeName)
		}
	}
	return nodes, nil
}
